"""What a backend gives `difftest model`: source for workers and scripts, its own names, and access to its modules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple


class Members(NamedTuple):
    """What a module holds itself, by name."""

    children: Mapping[str, Any]
    parameters: Mapping[str, Any]
    buffers: Mapping[str, Any]


class ModelKit:
    ported: ClassVar[bool] = False  # the backend runs a hand port, and not the PyTorch file itself
    entry: ClassVar[str] = "forward"  # the method that a module's author writes
    set_training: ClassVar[str] = "train"  # the method that takes True or False
    unkept: ClassVar[tuple[str, ...]] = ()  # PyTorch's buffers that the backend's layers lack
    backward_advice: ClassVar[str] = ""  # how to get gradients, where `Tensor.backward()` does not give them

    # Source, which follows the adapter's preamble.
    setup: ClassVar[str] = ""  # runs before the user's file is imported
    seed: ClassVar[str] = ""  # `{}` stands for the seed
    reseeding: ClassVar[str] = ""  # for the reference: changes every seed that the user's file sets
    module_class: ClassVar[str] = ""
    parameter: ClassVar[str] = ""  # makes a trainable parameter of the tensor `{value}`, called `{name}`
    assign: ClassVar[str] = ""  # defines `assign(slot, values)`, which copies NumPy values into a tensor
    update: ClassVar[str] = ""  # defines `update(optimizer, parameters, grads)`, which takes one step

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

    def use_float64(self, model: Any) -> None:
        """For the reference: from now on the model, and all that it makes, is in float64."""
        raise NotImplementedError

    def watching(self, notify: Callable[[str], None]) -> AbstractContextManager[Any]:
        """For the reference: `notify` gets the name of each op that is called."""
        return nullcontext()
