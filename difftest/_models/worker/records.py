"""A user's model as data: its layout, the calls of its modules, and the requests that a worker answers.

Values travel in bundles, which are files, since a model's may be gigabytes. A bundle has a weight or buffer
under `state_key(name)`, a module's input or output under its `Leaf.name`, and a gradient under `gradient_of`
either name. Names and paths are PyTorch's. Those that are called own are the backend's.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from difftest._data.outcomes import Outcome
from difftest._models.worker.lines import Line

MAX_CALLS = 20_000
# These paths hold characters that no module's path does.
LOSS, OPTIMIZER, GENERATE, FILE = "<loss>", "<optimizer>", "<generate>", "<file>"
SCHEDULER, CLIPPING = "<scheduler>", "<clipping>"
# The paths of the file's functions, which are judged like modules.
FUNCTIONS = (LOSS, CLIPPING, OPTIMIZER, SCHEDULER, GENERATE)
Rates = tuple[
    float, ...
]  # the learning rates of an optimizer's groups in ascending order, if they can be read
TOKENS = "tokens"  # in a bundle, those that `generate` returns
Role = Literal["weight", "frozen", "buffer", "attribute"]


def state_key(name: str) -> str:
    return f"held {name}"


def gradient_of(name: str) -> str:
    return f"d {name}"


def logits_key(step: int, row: int) -> str:
    return f"logits {step} {row}"


def step_and_row(key: str) -> tuple[int, int]:
    _, step, row = key.split()
    return int(step), int(row)


def described(name: str) -> str:
    """A tensor's name in a bundle, in words: "d out fc#1 0" is "the gradient of its output"."""
    if name.startswith("d "):
        return f"the gradient of {described(name.removeprefix('d '))}"
    if name == TOKENS:
        return "the list of tokens"
    if name.startswith("logits "):
        return "the list of logits at step {}, for row {},".format(*step_and_row(name))
    if name.startswith("held "):
        return name.removeprefix("held ")
    what, number = "its output" if name.startswith("out ") else "its input", name.rpartition(" ")[2]
    return what if number == "0" else f"{what} {number}"


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def enclosing_paths(path: str) -> Iterator[str]:
    """The path, then that of each module around it, up to the model's own, which is empty."""
    while path:
        yield path
        path = path.rpartition(".")[0]
    yield ""


@dataclass(frozen=True)
class Module:
    kind: str
    training: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    line: Line | None = None  # where the user's code defines what it does, or else makes it
    has_own_backward: bool = False  # its gradient is written by hand, and does not pass through its children


@dataclass(frozen=True)
class TensorInfo:
    """A tensor that the model, or the model's file, holds."""

    shape: tuple[int, ...]
    dtype: str
    role: Role
    first: str  # the first of its names, which differs from its own where weights are tied
    checkpoint_name: str = ""  # under which the framework's loader looks for it, if it does


@dataclass(frozen=True)
class Layout:
    modules: dict[str, Module]  # with those of `FUNCTIONS` that the file defines
    tensors: dict[str, TensorInfo]
    mixed_dtype: str = ""  # the dtype of a port that asks its framework for mixed precision
    selected_mode: str = ""  # the compiled mode that the file asks for, which the worker ignores

    @property
    def distinct_tensors(self) -> dict[str, TensorInfo]:
        """A tied tensor is here once, under its first name."""
        return {name: tensor for name, tensor in self.tensors.items() if tensor.first == name}


@dataclass(frozen=True)
class Leaf:
    """Stands for a tensor among a module's arguments or outputs, or for Python's own numbers among its outputs."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    requires_grad: bool = False  # a gradient flows through it
    is_number: bool = False


@dataclass(frozen=True, eq=False)
class Opaque:
    """Stands for an object that is not plain data. One with `fields`, such as a dataclass, can be looked into."""

    kind: str
    fields: dict[Any, Any] | None = None


class Dropout(NamedTuple):
    """One use of dropout."""

    rate: float
    by_channel: bool


@dataclass(frozen=True, eq=False)
class ModuleCall:
    """One call of a module on PyTorch. `inputs` and `outputs` are keyed by place, which is source such as `[0].logits`."""

    key: str  # the path and the number of the call
    path: str
    caller: str | None  # the key of the call that made this one
    bundle: str  # the file that holds its inputs
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: dict[str, Leaf]
    result: Any = None
    outputs: dict[str, Leaf] = field(default_factory=dict)
    names: tuple[str, ...] = ()  # of the parameters that `args` fill, as far as they have names
    ops: tuple[str, ...] = ()  # the ops that the module's own code calls
    dropouts: tuple[Dropout, ...] = ()  # those that its own code applies
    writes_input: bool = False
    then_loss: bool = False  # it stands for the model and its loss together
    labels: tuple[Any, ...] = ()  # for a batch, what `loss` gets after the model's output
    batch: int = 0  # the number of the batch that leads to the call, from 0

    @property
    def leaves(self) -> list[Leaf]:
        return list(dict.fromkeys([*self.inputs.values(), *self.outputs.values()]))


def call_key(path: str, number: int) -> str:
    return f"{path}#{number}"


@dataclass(frozen=True)
class Returned:
    """What a backend's module returned, beside what PyTorch's did."""

    places: dict[str, Leaf]  # PyTorch's leaf for each place that has one, but with the backend's dtype
    extra: tuple[str, ...] = ()  # the places of tensors and numbers that PyTorch's result lacks
    count: int = 0  # of all its tensors and numbers


@dataclass(frozen=True)
class Loading:
    """How a worker makes the model."""

    file: str
    folder: str  # the user's working folder
    seed: int
    makes_inputs: bool = False
    forward_only: bool = False  # the file's other functions are left out
    float64: bool = False  # the reference computes everything in float64, to give the truth
    widened: str = ""  # a dtype that the weights and inputs get in place of a narrower one
    reseeded: bool = False  # the seeds that the file sets itself are changed too
    stand_ins: tuple[str, ...] | None = None  # the ops that are replaced, if stand-ins are on
    is_generated: bool = False  # difftest wrote the file, so a script has a copy beside it


@dataclass(frozen=True)
class Binding:
    """A backend's own path for each of PyTorch's modules and tensors that has a partner."""

    modules: dict[str, str]
    tensors: dict[str, str]
    trainable: tuple[str, ...]  # the weights that get gradients, each once
    buffers: tuple[str, ...]
    shapes: dict[str, tuple[int, ...]]  # PyTorch's shapes, which bundles use for every backend
    dtypes: dict[str, str]  # PyTorch's
    firsts: dict[str, str]  # the name under which bundles have each tensor
    in_float64: bool  # whether the user's model has float64 weights

    @classmethod
    def none(cls) -> Binding:
        return cls({}, {}, (), (), {}, {}, {}, False)

    def trainable_in(self, path: str) -> list[str]:
        """The weights that a module holds, by their first names."""
        inside = {first for name, first in self.firsts.items() if path in enclosing_paths(name)}
        return [name for name in self.trainable if name in inside]


@dataclass(frozen=True)
class ModelState:
    """What the model holds when a request starts."""

    bundles: tuple[str, ...]  # a later one overrides an earlier one
    # Own paths and their flags. Outer ones come first, as each sets its children.
    training: tuple[tuple[str, bool], ...]
    seed: int = 0
    masks_by_axis: bool = False  # dropout's masks follow the axes of a tensor, and not its order in memory
    disturbance: Disturbance | None = None


class Disturbance(NamedTuple):
    """The reference moves the operands of each arithmetic op at random, to show what rounding can do."""

    draw: int
    steps: dict[str, float]  # the most that an operand of each dtype moves, as a share of its size


class Stepping(NamedTuple):
    """How a worker takes steps of training."""

    rate_factor: float = 1
    scheduled: bool = True  # the file's scheduler is used, if it has one
    descent: float = 0  # the rate of plain descent, for a file without an optimizer


class Trainers(NamedTuple):
    """What a worker has made for training."""

    optimizer: Module = Module("")
    scheduler: Module | None = None
    takes_loss: bool = False  # the scheduler's step does, as it does where the rate falls on a plateau


@dataclass(frozen=True)
class OverriddenPass:
    """The whole model, with the inputs and outputs of the modules at `paths` overridden by PyTorch's."""

    paths: frozenset[str]
    skipped: frozenset[str] = frozenset()  # the keys of calls that do not run at all
    kept: frozenset[str] = frozenset()  # the names of leaves that keep the backend's own value
    differentiate: bool = False


@dataclass(frozen=True)
class Reply:
    """A worker's answer. The value of its outcome depends on the request."""

    outcome: Outcome
    line: Line | None = None  # the user's line that raised


@dataclass
class PassLog:
    """What happened during a pass in which modules were overridden with PyTorch's values."""

    counts: dict[str, int] = field(default_factory=dict)  # calls, by path
    raised: dict[str, Reply] = field(default_factory=dict)  # by key
    called_at: dict[str, Line] = field(default_factory=dict)  # by key
    calls: dict[str, ModuleCall] = field(default_factory=dict)  # by key, as the backend's own code makes them
    returned: dict[str, Returned] = field(default_factory=dict)  # by key
    dropouts: dict[str, list[Dropout]] = field(
        default_factory=dict
    )  # by the key of the call that applies them
