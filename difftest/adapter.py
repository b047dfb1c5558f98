"""What a backend implements. Register a subclass of `Adapter` under the entry point `difftest.backends`.

An adapter mostly writes source. Its module must import without the framework, on Python 3.9 and later;
only the methods under "In the worker" may import it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from difftest._data.errors import Unsupported
from difftest._data.limitations import Limitation, Refusal, declare
from difftest._data.model_kit import Members, ModelKit
from difftest._data.outcomes import Capture, Mode

__all__ = [
    "Adapter",
    "Capture",
    "Environment",
    "Gradient",
    "Limitation",
    "Members",
    "Mode",
    "ModelKit",
    "Refusal",
    "Unsupported",
    "declare",
]


@dataclass(frozen=True)
class Environment:
    """An environment that difftest can build for a backend."""

    name: str
    requirements: tuple[str, ...]
    pythons: tuple[str, ...]  # the first that can be had is used
    size: str  # told to the user before the download
    without_dependencies: tuple[str, ...] = ()  # installed last, and with nothing that they ask for
    gigabytes: float = 3  # that it may take on disk
    unavailable: str = ""  # what the user can do if it cannot be installed

    @property
    def packages(self) -> list[str]:
        return [*self.requirements, *self.without_dependencies]


@dataclass(frozen=True)
class Gradient:
    """The names in a gradient program. `f(*inputs)` returns a tuple, with a tensor for each cotangent."""

    inputs: list[str]
    wrt: list[str]
    weights: list[str]  # a layer's parameters, as expressions
    cotangents: list[str]
    with_output: bool  # also leave what `f` returns in `result`
    tangents: list[str] = field(default_factory=list)  # one for each of `wrt`, in `gradgrad` and `jvp`


class Adapter:
    # Distributions that the current interpreter needs to serve, with usable versions. The first names the version.
    requires: ClassVar[Mapping[str, str]] = {}
    modes: ClassVar[tuple[Mode, ...]] = ("eager",)
    checks: ClassVar[tuple[str, ...]] = ("output",)
    default: ClassVar[bool] = False  # runs when the user names no backend
    role: ClassVar[str] = ""  # "reference" when it is listed, or "referee" where a case has a spelling for it
    native: ClassVar[str] = ""  # the backend that this one is a layer on, in the same interpreter
    lenient_modes: ClassVar[Mapping[str, str]] = {}  # for a mode, the one that accepts more syntax
    torch_module: ClassVar[str] = ""  # source that binds `torch` for function cases
    quiet: ClassVar[str] = ""  # source that silences the framework's logs in a reproducer, before its import
    tracer: ClassVar[str] = ""  # the module whose `main(setup)` runs a script for `difftest trace`
    models: ClassVar[ModelKit | None] = None  # for `difftest model`, and for optimizers
    broadcast: ClassVar[str] = "Tensor.broadcast_to"  # takes a tensor and a shape, and gives a view
    spins: ClassVar[bool] = True  # its idle threads keep a core busy, so its workers are paused and pinned
    # The packages that alone decide its answers. With them, what it gives as a reference is cached. No subclass inherits it.
    cached_with: ClassVar[tuple[str, ...]] = ()
    missing_dtypes: ClassVar[tuple[str, ...]] = ()
    limitations: ClassVar[tuple[Limitation, ...]] = ()  # the first that covers an error decides
    # Regular expressions, searched in "TypeName: message".
    unsupported_messages: ClassVar[tuple[str, ...]] = ()  # those of `limitations`, and any that need no scope
    strict_messages: ClassVar[tuple[str, ...]] = ()  # the mode rejects syntax that its lenient mode takes
    untyped_messages: ClassVar[tuple[str, ...]] = ()  # the compiler takes only float64 cotangents here
    fatal_messages: ClassVar[tuple[str, ...]] = ()  # the process is spoilt, and must be replaced

    # Findings are joined into causes by the primitives that ran, and by the place that raised.
    primitive_line: ClassVar[str] = ""  # in the log of `log_primitives`, its one group is a primitive's name
    carriers: ClassVar[str] = ""  # matches the primitives that only make, move or convert data
    shared_files: ClassVar[str] = (
        ""  # is found in "path:function" of the code that raises on behalf of many ops
    )

    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        """`settings` holds `inductor`, then `tuned` and the loaded `versions`, and in a worker its `mode` and `check`.

        While a program is written, `own_modules` names the user's modules that it calls.
        """
        self.settings = settings or {}

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.cached_with = vars(cls).get("cached_with", ())
        if own := [each.message for each in vars(cls).get("limitations", ())]:
            cls.unsupported_messages = tuple(dict.fromkeys([*cls.unsupported_messages, *own]))
        inherited = (each for base in cls.__mro__ for each in vars(base).get("limitations", ()))
        cls.limitations = tuple(dict.fromkeys(inherited))

    def limitation(self, refusal: Refusal) -> Limitation | None:
        """What the error shows the backend to lack. A limitation counts while `unsupported_messages` has its message."""
        listed = dict.fromkeys(self.unsupported_messages)
        declared = [each for each in self.limitations if each.message in listed]
        for each in declared:
            listed.pop(each.message, None)
        unscoped = declare("kernel", "the backend's adapter lists this error as a lack of support", *listed)
        return next((each for each in (*declared, *unscoped) if each.covers(refusal)), None)

    def plans(self, op: str) -> bool:
        """False for an op that belongs to another backend. Unless a case spells it, it gets no result at all."""
        return True

    def environment(self, version: str | None) -> Environment | None:
        """What to build when no interpreter at hand has the framework, or the version asked for."""
        return None

    # Source

    def prelude(self) -> str:
        """What a script must do before the preamble, and `load` does in a worker."""
        return ""

    def preamble(self, device: str, mode: str, check: str) -> str:
        """Imports the framework and selects the device and mode, with NumPy as `np` at hand.

        It defines `tensor(values, dtype)`, `to_numpy(tensor)` and, for methods, the class `Tensor`.
        """
        raise NotImplementedError

    def names(self, op: str) -> Sequence[str]:
        """Where an op that has no spelling may be, likeliest first."""
        return ()

    def dtype_source(self, dtype: str) -> str:
        raise NotImplementedError

    def seed(self) -> str:
        """Seeds the framework's generators with a fixed number, before a random op."""
        return ""

    def exact(self, inputs: list[str], gradient: Gradient | None) -> str:
        """For the referee's backend: leaves in `result`, or in `grads`, what `f` gives in arbitrary precision.

        The inputs are vectors of one length, and `f` takes an element of each. NaN stands for no answer.
        """
        raise Unsupported("the backend has no arbitrary precision")

    def compile(self, function: str, mode: str) -> str:
        """Binds `run` to the function as the mode runs it."""
        return f"run = {function}"

    def batch_inputs(self, check: str, mode: str) -> float:
        """The most input tensors that calls may have between them, to share one compilation."""
        return math.inf

    def grad(self, gradient: Gradient, mode: str) -> str:
        """Leaves in `grads` a gradient or None for each of `wrt`, then for each of `weights`."""
        raise NotImplementedError

    def backward(self, gradient: Gradient) -> str:
        """The same, through `Tensor.backward()` and `.grad`."""
        raise NotImplementedError

    def gradgrad(self, gradient: Gradient) -> str:
        """Leaves in `grads` the gradients of the first gradients, which have the `tangents` for cotangents."""
        raise NotImplementedError

    def jvp(self, gradient: Gradient) -> str:
        """Leaves in `grads` the derivative of each output of `f` along the `tangents`, by forward mode."""
        raise NotImplementedError

    def again(self, mode: str) -> str:
        """Binds `run` to `f`, whose last argument is a Python number that changes from call to call."""
        return self.compile("f", mode)

    def storage(self) -> str:
        """An expression for what tells the memory of the tensor `t` from any other. It is empty if nothing does.

        With it, `t.stride()` must give the tensor's strides.
        """
        return ""

    def vmap(self, inputs: list[str], in_axes: tuple[int | None, ...], out_axes: Any) -> str:
        """Binds `mapped` to `f`, vectorised."""
        raise NotImplementedError

    def dynamic(self, inputs: list[tuple[tuple[int | None, ...] | None, str]], mode: str) -> str:
        """Binds `run` to `f`, compiled for these shapes and dtypes, in which None is unknown."""
        raise NotImplementedError

    def layer_attribute(self, constructor: str, name: str) -> str:
        """The expression for the parameter or buffer of `layer` that PyTorch calls `name`."""
        return f"layer.{name}"

    def layer_input(self, constructor: str, name: str, dtype: str) -> str:
        """The expression that passes the tensor `name` to `layer`."""
        return name

    def prepare_layer(self, state: dict[str, str], training: bool, dtype: str) -> str:
        """Copies each named tensor into its attribute of `layer`, and selects train or eval mode."""
        raise Unsupported("the backend has no layers")

    def count_graphs(self) -> str:
        """For a reproducer: sets `graphs` and `breaks` from `run`, which has been called in mode `pijit`."""
        raise NotImplementedError

    def count_compiles(self) -> str:
        """For a reproducer: sets `compiles` from `run`, which `dynamic` made."""
        raise NotImplementedError

    # In the worker

    def load(self) -> dict[str, str]:
        """Imports the framework and returns its versions. It runs no op: a fork would hang after one."""
        raise NotImplementedError

    def preload(self, mode: str) -> None:
        """Imports, once for all forks, what the mode would otherwise import in each."""

    def devices(self) -> dict[str, int]:
        """How many of each device there are. It runs in a fork of its own."""
        return {"cpu": 1}

    def missing_modes(self) -> dict[str, str]:
        """The modes that do not work in this interpreter, each with the cause."""
        return {}

    def configure(self, device: str, index: int, tuned: bool) -> None:
        """Runs before the preamble: takes device number `index`, and if `tuned`, one thread only.

        In a tuned run, `tuned` is false for the workers that get large and subnormal inputs.
        """

    def keywords(self, function: Any, kwargs: dict[str, str]) -> dict[str, str]:
        """PyTorch's keyword arguments under the names that `function` has for them."""
        return kwargs

    def documented_devices(self, function: Any) -> Collection[str]:
        """The devices that the framework's own docstring lists for the function."""
        return ()

    def documentation(self, function: Any) -> str:
        """The function's docstring, or the one that it refers the reader to."""
        return function.__doc__ or ""

    def log_primitives(self) -> None:
        """From now on, each primitive of eager mode names itself on file descriptor 2 as it starts."""

    def describe(self, value: Any) -> tuple[str, str] | None:
        """A tensor's dtype and the device that it is really on; None for anything else."""
        raise NotImplementedError

    def explain(self, error: Exception) -> str:
        """The error's message, with what matters first."""
        return str(error).strip()

    def recover(self) -> None:
        """Runs after a program has raised, so that the next one does not get its error."""

    def reset(self, mode: str) -> None:
        """Runs before each compiled program."""

    def capture(self, run: Any, mode: str) -> Capture | None:
        """How `run` was compiled; None if there is no record of it."""
        return None

    def samples(self, source: str, name: str) -> list[dict[str, Any]]:
        """Calls from a database of the framework's own, as lines of a call file."""
        raise Unsupported(f"the backend has no {source}")
