"""Targets, and what they answer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from difftest._data.failures import error_line
from difftest._data.sentences import first_sentences

if TYPE_CHECKING:  # `assert_executed_by_graph_mode` loads this module, and must work without NumPy.
    from difftest._data.arrays import Array
    from difftest._data.details import Detail
    from difftest._data.limitations import Lack
    from difftest._data.steps import Step

Device = Literal["cpu", "gpu", "ascend"]
Mode = Literal["eager", "graph", "lax", "pijit"]
Status = Literal["ok", "raised", "unsupported", "skipped", "crash", "timeout", "error"]
DEVICES: tuple[Device, ...] = get_args(Device)
MODES: tuple[Mode, ...] = get_args(Mode)
OUT_OF_MEMORY = (r"^\w*MemoryError", "can't allocate memory", "out of memory")
_ERROR_LENGTH = 400


class Target(NamedTuple):
    """A backend on one device in one mode."""

    backend: str
    device: Device = "cpu"
    mode: Mode = "eager"

    def __str__(self) -> str:
        return "-".join(self)


@dataclass(frozen=True)
class BackendInfo:
    """A backend as it was found when it started."""

    kind: str = ""  # the adapter's name, which cases and rules use
    python: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    processor: str = ""
    devices: dict[Device, int] = field(default_factory=dict)  # how many there are of each
    modes: list[Mode] = field(default_factory=list)  # those that the run uses
    recorded: bool = False  # it ran on another machine, and its outcomes come from a recording
    packages: str = ""  # the folder of the packages that `--with` adds to its interpreter
    missing_devices: dict[Device, str] = field(
        default_factory=dict
    )  # why each is missing, where that is known

    @property
    def version_text(self) -> str:
        return ", ".join(f"{package} {version}" for package, version in self.versions.items())

    def why_missing(self, device: Device) -> str:
        """The reason in brackets, to follow the backend's name; or "" if none is known."""
        return f" ({self.missing_devices[device]})" if device in self.missing_devices else ""


@dataclass(frozen=True)
class Capture:
    """How a compiler took a function: one record for PI-JIT, graph mode and torch.compile."""

    state: str
    graphs: int = 0
    breaks: int = 0
    compiles: int = 0
    reason: str = ""  # why the graph broke or left something out, where that is known
    calls: int | None = None

    @property
    def whole(self) -> bool:
        return bool(self.graphs) and not self.breaks and not self.reason

    def __str__(self) -> str:
        counts = f"{self.state}, graphs {self.graphs}, breaks {self.breaks}, compiles {self.compiles}"
        return f"{counts} ({self.reason})" if self.reason else counts


@dataclass(frozen=True)
class Unreadable:
    """Stands for an output whose contents difftest cannot read."""

    what: str


class Placement(NamedTuple):
    """Where an output tensor lies."""

    shares: str  # the first input, or else earlier output, that is in the same memory, as source: `x0`, `result[0]`
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Probe:
    """What is seen of a task when it is watched from inside."""

    primitives: tuple[str, ...]  # as they started
    finished: bool  # false if the last primitive, or the code after it, raised, crashed or hung
    site: str = ""
    documentation: str = ""
    parameters: tuple[str, ...] = ()  # the positional ones of the op's function, where Python can tell


@dataclass(frozen=True)
class Batch:
    """Steps that were compiled as one program, and the outcome there of the step at `index`."""

    steps: tuple[Step, ...]
    expressions: tuple[str, ...]
    index: int
    outcome: Outcome


@dataclass(frozen=True)
class Outcome:
    """What a target did with one task."""

    status: Status
    value: Any = None  # the outputs; for a gradient check, a gradient or None for each differentiable input
    message: str = ""
    error_type: str = ""
    changed: tuple[tuple[int, Array], ...] = ()  # the inputs that the call changed, by index
    capture: Capture | None = None
    spelling: str = ""
    expression: str = ""  # the call as source, so that a script needs no framework to be written
    output: Any = None  # set by a step `with_output`
    returns_input: bool = False  # an output is one of the input tensors itself
    lacks: Lack | None = None  # what is missing, if the status is unsupported
    documented: bool = False  # it raised, though the op's docstring lists the target's device
    site: str = ""  # if it raised, the innermost function of the framework's that is not shared by many ops
    out_of_memory: bool = False  # the system killed its worker, so it is skipped
    in_inputs: bool = False  # it raised while an input was made, so the op never ran
    batch: Batch | None = None  # set where the task came out otherwise when it was compiled with others
    memory: tuple[Placement, ...] = ()  # one for each output tensor, if the backend can tell

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def error_fields(self) -> Detail:
        """The exception's type and its first line. MindSpore may open its message with a banner of dashes."""
        lines = [line.strip() for line in self.message.splitlines() if line.strip("- ")]
        text = " ".join(lines[:2] if lines and lines[0].startswith("- ") else lines[:1]).removeprefix("- ")
        text = text if len(text) <= _ERROR_LENGTH else first_sentences(text, _ERROR_LENGTH)
        return {"error_type": self.error_type, "error_text": text}

    @property
    def error(self) -> str:
        return error_line(self.error_fields)

    def matches(self, patterns: Sequence[str]) -> bool:
        text = f"{self.error_type}: {self.message}"
        return self.status == "raised" and any(re.search(pattern, text) for pattern in patterns)
