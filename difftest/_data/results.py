"""A result: the verdict of one check of one call on one target."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, get_args

from difftest._data.limitations import Lack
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
Wrong = Literal["target", "reference", "both"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
FAILING: tuple[Verdict, ...] = ("differ", "crash", "timeout")
GRADIENT_CHECKS = ("grad", "backward", "gradgrad", "jvp")
KINDS: tuple[Kind, ...] = get_args(Kind)
ERROR_KINDS: tuple[Kind, ...] = (
    "raises",
    "accepts",
    "message",
)  # a side raised, so its message is the evidence


class Detail(TypedDict, total=False):
    """The evidence for a failing result. Users read it as a dict."""

    call: str  # the call, what the reference gave and what the target gave, as short text
    expected: str
    actual: str
    size: int  # the number of elements in the call's inputs
    where: str  # the output or gradient whose elements differ, in words and as a path
    path: list[Any]
    differing: int
    total: int
    worst: float | str  # the largest error, or "inf", and where it is
    index: list[int]
    elements: list[list[Any]]  # a few that differ, worst first: the index, the wrong value and the right one
    tolerance: str
    errors: dict[str, list[float]]  # for each kind, the largest absolute and the largest relative error
    symptoms: dict[str, list[str]]  # for each kind, what is wrong, such as "output is 0, not nan"
    shares: dict[str, float]  # for each kind, the largest share of an array's elements that differ
    input_ranges: dict[
        str, list[float]
    ]  # for each kind, the least and the greatest finite input that showed it
    own_code: bool  # the user wrote the kernel, the function or the reference
    stage: str  # the check that failed, where it is one that the result's own check builds on
    together: dict[str, list[Any]]  # the `calls` and `checks` of the compilation that it needs
    reduction: list[list[Any]]  # for a program, the changes that leave the least of it that fails
    steps: list[str]  # and what each step of that does: compute, view, write and so on
    witness: list[str]  # for a fault of the reference, the backend, device and mode that disagreed with it
    wrong: Wrong  # this and the next three are the referee's ruling
    referee: str
    truth: str
    ulps: float
    layer: str  # for a module of a whole model: its class, the phase in which it is wrong, and why
    phase: str
    why: str
    # The rest is what findings are joined into causes by.
    primitives: list[str]  # those that compute the output, each once
    gradient_primitives: list[str]  # those that only the gradient runs
    stopped_in: str  # the last primitive that started, if the call raised, crashed or hung
    site: str  # the function of the framework's that raised
    in_float32: bool  # the call fails alike when its inputs are cast to float32
    documented: str  # the sentence of the op's docstring that warns of this difference
    trigger: str  # for an elementwise op, the edge of the inputs at the very elements that differ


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
    note: str = ""  # worth telling, though no difference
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
    required: bool = (
        False  # of a user's kernel, which needs one such result compared for each check and dtype
    )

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
        return from_fields(cls, row)


def why_uncompared(result: Result | None) -> str:
    if result is None:
        return "without a result"
    return f"{'rejected by both sides' if result.rejected else result.verdict}: {first_sentences(result.message, 120)}"


_ALWAYS_WRITTEN = frozenset(
    ("op", "sample", "backend", "spelling", "device", "mode", "check", "verdict", "kind", "known")
)
