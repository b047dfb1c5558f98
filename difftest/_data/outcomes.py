"""What a worker is asked to do, and what it answers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from difftest._data.arrays import Array
from difftest._data.calls import Call
from difftest._data.trees import Path

DEVICES = ("cpu", "gpu", "ascend")
MODES = ("eager", "graph", "lax", "pijit")
CHECKS = ("output", "grad", "backward", "capture", "vmap", "dynamic")
GRADIENT_CHECKS = ("grad", "backward")


@dataclass(frozen=True)
class Target:
    """A backend on one device in one mode."""

    backend: str
    device: str = "cpu"
    mode: str = "eager"

    def __str__(self) -> str:
        return f"{self.backend}-{self.device}-{self.mode}"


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
class Task:
    """One call, in one spelling, for one check."""

    call: Call
    check: str = "output"
    spelling: str = ""  # empty: look the op up by name
    params: str = ""
    function: str = ""  # a function case's source
    through: str = ""  # what to differentiate in place of the outputs
    cotangents: tuple[tuple[Path, Array], ...] = ()
    with_output: bool = False  # a gradient program that returns the output too, to save a compile


@dataclass(frozen=True)
class Outcome:
    """`status` is ok, raised, unsupported, skipped, crash, timeout or error."""

    status: str
    value: Any = None  # the outputs; for a gradient check, a gradient or None for each differentiable input
    message: str = ""
    error_type: str = ""
    changed: tuple[tuple[int, Array], ...] = ()  # the inputs that the call changed, by index
    capture: Capture | None = None
    spelling: str = ""
    expression: str = ""  # the call as source, so that a reproducer needs no framework to be written
    output: Any = None  # set by a task `with_output`
    returns_input: bool = False  # an output is one of the input tensors itself

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def error(self) -> str:
        """The exception in a line. MindSpore may open its message with a banner of dashes."""
        lines = [line.strip() for line in self.message.splitlines() if line.strip("- ")]
        text = " ".join(lines[:2] if lines and lines[0].startswith("- ") else lines[:1]).removeprefix("- ")
        return f"{self.error_type}: {text[:400]}" if self.error_type else text[:400]

    def matches(self, patterns: Sequence[str]) -> bool:
        text = f"{self.error_type}: {self.message}"
        return self.status == "raised" and any(re.search(pattern, text) for pattern in patterns)
