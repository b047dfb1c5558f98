"""Verdicts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

VERDICTS = ("agree", "differ", "crash", "timeout", "unsupported", "skipped", "error")
FAILING = ("differ", "crash", "timeout")
# Gravest first.
KINDS = (
    "value",
    "nonfinite",
    "missing",
    "mutation",
    "shape",
    "raises",
    "precision",
    "structure",
    "capture",
    "dtype",
    "accepts",
    "message",
    "default",
    "subgradient",
    "subnormal",
    "zero-sign",
)


@dataclass(frozen=True)
class Result:
    """The verdict of one check of one outcome against the reference's: a line of results.jsonl."""

    op: str
    sample: str
    backend: str
    spelling: str
    device: str
    mode: str
    check: str
    verdict: str
    kind: str | None = None
    known: bool = False
    dtype: str = ""
    edge: str = ""
    unit: str = ""  # the part of the plan that it came from
    kinds: list[str] = field(default_factory=list)
    message: str = ""
    rejected: bool = False  # both sides raised, so no value was compared
    note: str = ""  # worth telling, though no difference
    reason: str = ""  # why the difference is known
    cause: str = ""  # what tells this difference from others of its op and kind
    detail: dict[str, Any] = field(default_factory=dict)
    capture: dict[str, Any] | None = None
    meta: Any = None
    finding: str = ""
    label: str = ""  # of its finding: "unstable" or "needs earlier calls"
    repro: str = ""

    @property
    def target(self) -> str:
        return f"{self.backend}-{self.device}-{self.mode}"

    @property
    def failing(self) -> bool:
        return self.verdict in FAILING

    @property
    def new(self) -> bool:
        return self.failing and not self.known

    @property
    def key(self) -> tuple[str, ...]:
        """What identifies it from one run to the next."""
        return (self.op, self.sample, self.backend, self.spelling, self.device, self.mode, self.check)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value or name in _ALWAYS_WRITTEN}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Result:
        return cls(**{name: value for name, value in row.items() if name in cls.__dataclass_fields__})


_ALWAYS_WRITTEN = frozenset(
    ("op", "sample", "backend", "spelling", "device", "mode", "check", "verdict", "kind", "known")
)
