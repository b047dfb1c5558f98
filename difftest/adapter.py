"""What a backend implements. Register a subclass of `Adapter` under the entry point `difftest.backends`.

An adapter mostly writes source. Its module must import without the framework, on Python 3.9 and later;
only the methods that run in a worker may import it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from difftest._data.errors import Unsupported
from difftest._data.limitations import Limitation, Refusal, declare
from difftest._data.model_kit import Members, ModelKit
from difftest._data.model_library import ModelLibrary, ModelRequest, PortLibrary
from difftest._data.outcomes import Capture, Mode
from difftest._data.script_kit import Derivative, ScriptKit

__all__ = [
    "Adapter",
    "Capture",
    "Derivative",
    "Environment",
    "Gradient",
    "Limitation",
    "Members",
    "Mode",
    "ModelKit",
    "ModelLibrary",
    "ModelRequest",
    "PortLibrary",
    "Refusal",
    "ScriptKit",
    "Unsupported",
    "declare",
]


@dataclass(frozen=True)
class Environment:
    """An environment that difftest can build for a backend."""

    name: str
    requirements: tuple[str, ...]
    pythons: tuple[str, ...]  # versions or paths; the first that is available is used
    size: str  # told to the user before the download
    without_dependencies: tuple[str, ...] = ()  # installed last, without their own requirements
    gigabytes: float = 3  # the most that it takes on disk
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
    """A backend implements the group "Required". Each later group is optional, and adds what its heading says."""

    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        """`settings` holds `inductor`, then `tuned` and the loaded `versions`, and in a worker its `mode` and `check`.

        In a run of a whole model, `models` is true.
        While a program is written, `own_modules` names the user's modules that it calls, and `autocast` the dtype
        of the region in which `compile` is to put `run`.
        """
        self.settings = settings or {}

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.cached_with = vars(cls).get("cached_with", ())
        inherited = (limitation for base in cls.__mro__ for limitation in vars(base).get("limitations", ()))
        cls.limitations = tuple(dict.fromkeys(inherited))

    # Required

    # The distributions that an interpreter needs to run the backend, with their usable versions.
    # The version of the first is the backend's version.
    requires: ClassVar[Mapping[str, str]] = {}

    def preamble(self, device: str, mode: str, check: str) -> str:
        """Source that imports the framework and selects the device and mode. NumPy is at hand as `np`.

        It defines `tensor(values, dtype)`, `to_numpy(tensor)` and, for methods, the class `Tensor`.
        """
        raise NotImplementedError

    def names(self, op: str) -> Sequence[str]:
        """The backend's possible names for an op that its case does not spell, likeliest first."""
        return ()

    def dtype_source(self, dtype: str) -> str:
        raise NotImplementedError

    def load(self) -> dict[str, str]:
        """In the worker: imports the framework and returns its versions. A fork would hang if this ran an op."""
        raise NotImplementedError

    def describe(self, value: Any) -> tuple[str, str] | None:
        """In the worker: a tensor's dtype and the device that it is really on; None for anything else."""
        raise NotImplementedError

    # More kinds of call

    torch_module: ClassVar[str] = ""  # source that binds `torch` for function cases
    broadcast: ClassVar[str] = "Tensor.broadcast_to"  # takes a tensor and a shape, and gives a view
    has_autocast: ClassVar[bool] = False  # whether `compile` heeds the setting `autocast`

    def plans(self, op: str) -> bool:
        """False for an op that belongs to another backend. Unless a case spells it, it gets no result at all."""
        return True

    def keywords(self, function: Any, kwargs: dict[str, str]) -> dict[str, str]:
        """In the worker: PyTorch's keyword arguments under the names that `function` has for them."""
        return kwargs

    def seed(self) -> str:
        """Source that seeds the framework's generators with a fixed number, before a random op."""
        return ""

    def storage(self) -> str:
        """An expression that identifies the memory of the tensor `t`, or "" if the framework has none.

        If there is one, `t.stride()` must give the tensor's strides.
        """
        return ""

    def tensor_sizes(self) -> contextlib.AbstractContextManager[list[int]]:
        """In a reference's worker: lists the number of elements of each tensor that a kernel makes meanwhile."""
        return contextlib.nullcontext([])

    # Gradients and other transforms

    checks: ClassVar[tuple[str, ...]] = ("output",)  # a further check needs the method of its name

    def grad(self, gradient: Gradient, mode: str) -> str:
        """Source that leaves in `grads` a gradient or None for each of `wrt`, then for each of `weights`."""
        raise NotImplementedError

    def backward(self, gradient: Gradient) -> str:
        """The same as `grad`, through `Tensor.backward()` and `.grad`."""
        raise NotImplementedError

    def gradgrad(self, gradient: Gradient) -> str:
        """Source that leaves in `grads` the gradients of the first gradients, with the `tangents` as cotangents."""
        raise NotImplementedError

    def jvp(self, gradient: Gradient) -> str:
        """Source that leaves in `grads` the derivative of each output of `f` along the `tangents`, by forward mode."""
        raise NotImplementedError

    def vmap(self, inputs: list[str], in_axes: tuple[int | None, ...], out_axes: Any) -> str:
        """Source that binds `mapped` to `f`, vectorised."""
        raise NotImplementedError

    # Compiled modes

    modes: ClassVar[tuple[Mode, ...]] = ("eager",)
    lenient_modes: ClassVar[Mapping[str, str]] = {}  # for a mode, the one that accepts more syntax
    # These two hold regular expressions, which are searched in an error's "TypeName: message".
    strict_messages: ClassVar[tuple[str, ...]] = ()  # the mode rejects syntax that its lenient mode takes
    untyped_messages: ClassVar[tuple[str, ...]] = ()  # the compiler takes only float64 cotangents here

    def compile(self, function: str, mode: str) -> str:
        """Source that binds `run` to the function, compiled for the mode."""
        return f"run = {function}"

    def compiled_gradgrad(self, gradient: Gradient, mode: str) -> str:
        """Like `gradgrad`, by one compiled function that is bound to `run`."""
        raise Unsupported("the backend takes second-order gradients only in eager mode", lacks="mode")

    def dynamic(self, inputs: list[tuple[tuple[int | None, ...] | None, str]], mode: str) -> str:
        """Source that binds `run` to `f`, compiled for these shapes and dtypes, in which None is unknown."""
        raise NotImplementedError

    def again(self, mode: str) -> str:
        """Source that binds `run` to `f`, which is called several times, with other Python numbers or other tensors."""
        return self.compile("f", mode)

    def batch_inputs(self, check: str, mode: str) -> float:
        """The most input tensors that calls may have in total, if they are to share one compilation."""
        return math.inf

    def batches_programs(self) -> bool:
        """Whether compiling is so slow that programs of several steps should share compilations too."""
        return False

    def count_graphs(self) -> str:
        """A script's source that sets `graphs` and `breaks` from `run`, which has been called in mode `pijit`."""
        raise NotImplementedError

    def count_compiles(self) -> str:
        """A script's source that sets `compiles` from the `run` that `dynamic` made."""
        raise NotImplementedError

    def capture(self, run: Any, mode: str) -> Capture | None:
        """In the worker: how `run` was compiled; None if there is no record of it."""
        return None

    def reset(self, mode: str) -> None:
        """In the worker: runs before each compiled program."""

    def missing_modes(self) -> dict[str, str]:
        """In the worker: the modes that do not work in this interpreter, each with the reason."""
        return {}

    # Layers and models

    models: ClassVar[ModelKit | None] = None  # for `difftest model`, and for optimizers

    def layer_attribute(self, constructor: str, name: str) -> str:
        """The expression for the parameter or buffer of `layer` that PyTorch calls `name`."""
        return f"layer.{name}"

    def layer_input(self, constructor: str, name: str, dtype: str) -> str:
        """The expression that passes the tensor `name` to `layer`."""
        return name

    def prepare_layer(self, state: dict[str, str], training: bool, dtype: str) -> str:
        """Source that copies each named tensor into its attribute of `layer`, and selects train or eval mode."""
        raise Unsupported("the backend has no layers")

    # Limitations

    limitations: ClassVar[tuple[Limitation, ...]] = ()  # a subclass's come before those of its bases
    missing_dtypes: ClassVar[tuple[str, ...]] = ()

    def limitation(self, refusal: Refusal) -> Limitation | None:
        """The first limitation that covers the error."""
        return next((limitation for limitation in self.limitations if limitation.covers(refusal)), None)

    def documented_devices(self, function: Any) -> Collection[str]:
        """In the worker: the devices that the framework's own docstring lists for the function."""
        return ()

    # Devices and workers

    # Regular expressions for the errors after which the worker is unusable, and must be replaced.
    fatal_messages: ClassVar[tuple[str, ...]] = ()
    spins: ClassVar[bool] = True  # the framework's idle threads use a core, so workers are paused and pinned
    # Even in eager mode the framework may read a function's source, so each program is a file of its own.
    parses: ClassVar[bool] = True

    def devices(self) -> dict[str, int]:
        """In a worker of its own: how many of each device there are."""
        return {"cpu": 1}

    def missing_devices(self) -> dict[str, str]:
        """In that worker, after `devices`: the devices that the framework cannot use here, each with the reason."""
        return {}

    def preload(self, mode: str) -> None:
        """In the workers' parent: imports once what the mode would otherwise import in each worker."""

    def configure(self, device: str, index: int, tuned: bool) -> None:
        """In the worker, before the preamble: takes device number `index`, and if `tuned`, one thread only.

        Even in a tuned run, `tuned` is false for the workers that get large and subnormal inputs.
        """

    def use_threads(self, count: int) -> None:
        """In a worker that is timed, after `configure`: gives the framework's kernels that many threads."""

    def synchronize(self, device: str) -> None:
        """In a worker that is timed: waits until every call so far has been computed."""

    def recover(self) -> None:
        """In the worker: runs after a program has raised, so that the next one does not get its error."""

    # Environments

    def environment(self, version: str | None) -> Environment | None:
        """What to build when no interpreter at hand has the framework, or the version asked for."""
        return None

    # Scripts

    title: ClassVar[str] = ""  # the framework's name, as a bug report spells it
    scripts: ClassVar[ScriptKit] = ScriptKit()

    def prelude(self) -> str:
        """Source that does in a script, before the preamble, what `load` does in a worker."""
        return ""

    def optional_settings(self, device: str, mode: str, check: str) -> Sequence[str]:
        """The parts of the preamble that a script has only if its bug needs them, likeliest first."""
        return ()

    # Causes

    native: ClassVar[str] = ""  # the backend that this one is a layer on, in the same interpreter
    # Findings are joined into causes by the primitives that ran, and by the place that raised.
    # These three are regular expressions.
    primitive_line: ClassVar[str] = ""  # in the log of `log_primitives`, its one group is a primitive's name
    carriers: ClassVar[str] = ""  # matches the primitives that only make, move or convert data
    shared_files: ClassVar[str] = ""  # is found in the "path:function" of code that raises for many ops

    def log_primitives(self) -> None:
        """In the worker: from now on, each primitive of eager mode writes its name to file descriptor 2 as it starts."""

    def explain(self, error: Exception) -> str:
        """In the worker: the error's message, with what matters first."""
        return str(error).strip()

    def documentation(self, function: Any) -> str:
        """In the worker: the function's docstring, or the one that it refers the reader to."""
        return function.__doc__ or ""

    # Serving as a default, a reference or a source of calls

    default: ClassVar[bool] = False  # the backend runs when the user names none
    # "reference" makes the backend the reference when a run lists it. "referee" makes its spellings the truth.
    role: ClassVar[str] = ""
    # The packages whose versions alone decide the backend's answers, which are then cached when it is the reference.
    # A subclass may answer differently, so it does not inherit this.
    cached_with: ClassVar[tuple[str, ...]] = ()
    tracer: ClassVar[str] = ""  # the module whose `main(setup)` runs a script for `difftest trace`

    def exact(self, inputs: list[str], gradient: Gradient | None) -> str:
        """A referee's source that leaves in `result`, or in `grads`, what `f` gives in arbitrary precision.

        The inputs are vectors of one length, and `f` takes an element of each. NaN stands for no answer.
        """
        raise Unsupported("the backend has no arbitrary precision")

    def samples(self, source: str, name: str) -> list[dict[str, Any]]:
        """In the worker: calls from a database of the framework's own, as lines of a call file."""
        raise Unsupported(f"the backend has no {source}")
