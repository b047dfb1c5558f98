"""A result: the verdict of one check of one call on one target."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from difftest._data.details import Detail as Detail
from difftest._data.details import Wrong as Wrong
from difftest._data.failures import Failure
from difftest._data.limitations import Lack
from difftest._data.old_messages import with_facts
from difftest._data.outcomes import Device, Mode
from difftest._data.records import from_fields
from difftest._data.sentences import first_sentences

Verdict = Literal["agree", "differ", "crash", "timeout", "unsupported", "skipped", "error"]
# The ways in which two outcomes can differ, gravest first.
Kind = Literal[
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
    "aliasing",
    "strides",
    "default",
    "triangle",
    "subgradient",
    "subnormal",
    "zero-sign",
]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
FAILING: tuple[Verdict, ...] = ("differ", "crash", "timeout")
GRADIENT_CHECKS = ("grad", "backward", "gradgrad", "jvp")
KINDS: tuple[Kind, ...] = get_args(Kind)
# In these kinds a side raised, so its error is the evidence.
ERROR_KINDS: tuple[Kind, ...] = ("raises", "accepts", "message")


@dataclass(frozen=True)
class Result:
    """A line of results.jsonl."""

    op: str
    sample: str
    backend: str
    spelling: str
    device: Device
    mode: Mode
    check: str
    verdict: Verdict
    kind: Kind | None = None
    known: bool = False
    dtype: str = ""
    edge: str = ""
    unit: str = ""  # the part of the plan that it came from
    kinds: list[Kind] = field(default_factory=list)
    message: str = ""
    rejected: bool = False  # both sides raised, so no value was compared
    note: str = ""  # something that the user should know, though it is no difference
    reason: str = ""  # why the difference is known, or why the call is unsupported
    cause: str = ""  # what tells this difference from others of its op and kind
    detail: Detail = field(default_factory=Detail)
    capture: dict[str, Any] | None = None
    meta: Any = None
    finding: str = ""
    label: str = ""  # of its finding: "unstable" or "needs earlier calls"
    repro: str = ""
    lacks: Lack | None = None  # what the backend is missing, if the call is unsupported
    content: str = ""  # for a call from a file, a digest of it, by which it is found again on another line
    resolution: float | None = None  # for floats that agree, the least relative error that would have shown
    # It is of a user's kernel, which needs one such result compared for each check and dtype.
    required: bool = False

    @property
    def target(self) -> str:
        return f"{self.backend}-{self.device}-{self.mode}"

    @property
    def part(self) -> str:
        """The target whose work gave this result."""
        return "-".join(self.detail.get("witness", ())) or self.target

    @property
    def failed_check(self) -> str:
        return self.detail.get("stage", self.check)

    @property
    def failure(self) -> Failure:
        return Failure.of(self.verdict, tuple(self.kinds or filter(None, [self.kind])), self.detail)

    @property
    def failing(self) -> bool:
        return self.verdict in FAILING

    @property
    def compared(self) -> bool:
        """Whether what the two sides returned was compared."""
        return self.verdict == "differ" or (self.verdict == "agree" and not self.rejected)

    @property
    def conclusive(self) -> bool:
        """Whether it says anything of the target: a comparison, a call that both sides reject, a crash or a hang."""
        return self.compared or self.rejected or self.failing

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
        return from_fields(cls, with_facts(row))


def why_uncompared(result: Result | None) -> str:
    if result is None:
        return "without a result"
    return f"{'rejected by both sides' if result.rejected else result.verdict}: {first_sentences(result.message, 120)}"


_ALWAYS_WRITTEN = frozenset(
    ("op", "sample", "backend", "spelling", "device", "mode", "check", "verdict", "kind", "known")
)
