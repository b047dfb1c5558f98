"""What a backend gives `difftest model`: source for workers and scripts, its own names, and access to its modules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple

_CLIP_IN_PLACE = """\
def clipped(clip_gradients, parameters, grads):
    for parameter, gradient in zip(parameters, grads): parameter.grad = gradient
    clip_gradients(list(parameters))
    grads = [parameter.grad for parameter in parameters]
    for parameter in parameters: parameter.grad = None
    return grads
"""


class Members(NamedTuple):
    """What a module holds itself, by name."""

    children: Mapping[str, Any]
    parameters: Mapping[str, Any]
    buffers: Mapping[str, Any]


class ModelKit:
    ported: ClassVar[bool] = False  # the backend runs a hand port, and not the PyTorch file itself
    # The installed packages that are the framework. A line in any other is shown as a library's.
    packages: ClassVar[tuple[str, ...]] = ()
    entry: ClassVar[str] = "forward"  # the method that a module's author writes
    set_training: ClassVar[str] = "train"  # the method that takes True or False
    unkept: ClassVar[tuple[str, ...]] = ()  # PyTorch's buffers that the backend's layers lack
    # The attribute in which each class of wrapper keeps its module. A path leaves the wrappers out.
    wrappers: ClassVar[Mapping[str, str]] = {}
    backward_advice: ClassVar[str] = ""  # how to get gradients, where `Tensor.backward()` does not give them
    # A package of stand-ins for missing kernels, with `install()`, `lacking()`, `use(ops)`, `called()` and `Unhandled`.
    stand_ins: ClassVar[str] = ""
    checkpoints: ClassVar[tuple[str, ...]] = ()  # the suffixes of the files that `save_checkpoint` writes

    # Source, which follows the adapter's preamble.
    setup: ClassVar[str] = ""  # runs before the user's file is imported
    overrides: ClassVar[str] = ""  # the same, for what a script has only if its bug needs it
    seed: ClassVar[str] = ""  # `{}` stands for the seed
    reseeding: ClassVar[str] = ""  # for the reference: changes every seed that the user's file sets
    module_class: ClassVar[str] = ""
    parameter: ClassVar[str] = ""  # makes a trainable parameter of the tensor `{value}`, called `{name}`
    assign: ClassVar[str] = ""  # defines `assign(slot, values)`, which copies NumPy values into a tensor
    # The same for a script, as a statement with `{slot}`, and `{values}` of its shape.
    plain_assign: ClassVar[str] = ""
    update: ClassVar[str] = ""  # defines `update(optimizer, parameters, grads)`, which takes one step
    # Defines `clipped(clip_gradients, parameters, grads)`, which gives what the user's function makes of the gradients.
    clip: ClassVar[str] = _CLIP_IN_PLACE
    scale_rate: ClassVar[str] = ""  # defines `scale_rate(optimizer, factor)`, which changes the learning rate
    # Makes dropout multiply by `dropout_factors(shape, p, shared_axes)`, a NumPy array that is the same along that many
    # last axes. Each use appends `(p, shared_axes > 0)` to the list `dropout["used"]`.
    dropout: ClassVar[str] = ""

    def module_names(self, name: str) -> Sequence[str]:
        """What the backend may call a child that PyTorch calls `name`, likeliest first."""
        return [name]

    def tensor_names(self, name: str) -> Sequence[str]:
        """The same for a parameter or a buffer."""
        return [name]

    # In the worker

    def members(self, module: Any) -> Members:
        raise NotImplementedError

    def settings(self, holder: Any) -> dict[str, Any]:
        """A module's or an optimizer's attributes, under PyTorch's names and in its sense."""
        return dict(vars(holder))

    def remarks(self, module: Any) -> dict[str, str]:
        """A hint for each setting that the module's constructor takes in another form than PyTorch's."""
        return {}

    def backward_entry(self, module: Any) -> str:
        """The method that runs a module whose gradient is written by hand. It is empty for any other module."""
        return ""

    def mixed_dtype(self, model: Any) -> str:
        """The dtype of a model that was wrapped for mixed precision."""
        return ""

    def as_plain_python(self, modules: Sequence[Any]) -> AbstractContextManager[Any]:
        """Within it each module's code runs once and as Python: nothing is compiled or recomputed."""
        return nullcontext()

    def widen(self, model: Any, dtype: str) -> None:
        """Gives the model's floating weights and buffers this dtype."""
        raise NotImplementedError

    def take_step(
        self,
        update: Callable[..., Any],
        optimizer: Any,
        parameters: list[Any],
        gradient_at: Callable[[int], Any],
        in_float64: bool,
    ) -> None:
        """Calls `update`, with the gradient for each position. The reference may take one weight at a time, to save memory."""
        update(optimizer, parameters, list(map(gradient_at, range(len(parameters)))))

    def forget_optimizer(self, parameters: Sequence[Any]) -> None:
        """Drops what the parameters themselves hold of an optimizer that is no longer used."""

    def checkpoint_name(self, tensor: Any) -> str:
        """The name under which the framework's loader looks for the tensor. It is empty if no checkpoint holds it."""
        return ""

    def save_checkpoint(self, model: Any, path: str) -> None:
        raise NotImplementedError

    def load_checkpoint(self, model: Any, path: str) -> Sequence[str]:
        """Loads the file as the framework's users would, and gives the names that were left over on either side."""
        raise NotImplementedError

    def as_stored(self) -> AbstractContextManager[Any]:
        """For the reference: within it tensors have the dtypes in which they are stored, even after `use_float64`."""
        return nullcontext()

    def use_float64(self, model: Any) -> None:
        """For the reference: from now on the model, and all that it makes, is in float64."""
        raise NotImplementedError

    def watching(self, notify: Callable[[str], None]) -> AbstractContextManager[Any]:
        """For the reference: `notify` gets the name of each op that is called."""
        return nullcontext()

    def disturbing(self, seed: int, steps: Mapping[str, float]) -> AbstractContextManager[Any]:
        """For the reference: each operand of arithmetic moves at random, by up to its dtype's share in `steps`."""
        raise NotImplementedError
