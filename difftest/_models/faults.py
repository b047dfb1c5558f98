"""A fault: a module whose own code is wrong, with the evidence."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from difftest._data.arrays import Values
from difftest._data.details import Detail
from difftest._data.results import Kind, Verdict
from difftest._models.errors import Expectation, TensorError
from difftest._models.report import Phase
from difftest._models.sides import Bundle
from difftest._models.snapshots import Crossing, Snapshot
from difftest._models.worker.lines import Line
from difftest._models.worker.records import ModuleCall, Reply, Stepping

_GRAVER = 10  # an error is another fault, and not the same one again, from this many times the size
_Doing = Literal["making", "forward", "backward"]
_SUBJECTS = {"making": "making the model", "forward": "it", "backward": "its gradient"}


class Update(NamedTuple):
    """What a script needs to repeat an optimizer's update of one weight. There is no truth if the update failed."""

    weight: str
    stepping: Stepping
    before: Values  # these three have a row for each step, up to the wrong one
    gradients: Values
    losses: Values
    truth: Values | None
    allowed: Values | None


class Clipping(NamedTuple):
    """The gradients that were to be clipped, and the weight whose gradient came out wrong, if any did."""

    gradients: Bundle
    weight: str = ""
    truth: Values | None = None
    allowed: Values | None = None


class Schedule(NamedTuple):
    losses: list[float]  # of the steps before the wrong one
    rates: Values
    allowed: Values


class LossCurve(NamedTuple):
    """PyTorch's losses, up to the first that the backend has wrong. There are none if its training failed."""

    truth: Values | None = None
    allowed: Values | None = None


@dataclass(frozen=True, eq=False)
class Fault:
    path: str
    phase: Phase
    snapshot: Snapshot
    call: ModuleCall | None  # the call that its script runs; the optimizer has none
    verdict: Verdict
    kind: Kind | None
    message: str
    line: Line | None = None  # the line that raised or made a wrong call, if it is known
    error: TensorError | None = None
    before: str = ""  # the path of the child to which the module passes a wrong input, if it does
    why: str = ""  # a reason that was found along with it
    evidence: Update | Clipping | Schedule | LossCurve | None = None  # for a fault that only training shows
    crossing: tuple[Crossing, Expectation] | None = (
        None  # the wrong tensor of an overridden pass, and its truth
    )
    generated: str = ""  # the name of the logits, or of the tokens, that `generate` got wrong
    # For an exception, its type and text, and when it was raised.
    facts: Detail = field(default_factory=Detail)

    @property
    def sort(self) -> tuple[object, ...]:
        """Wrong numbers are of one sort, however far off they are."""
        is_numeric = self.kind in ("precision", "value")
        return self.path, self.phase, "numbers" if is_numeric else self.kind or self.verdict

    @property
    def size(self) -> float:
        return self.error.relative_size if self.error else math.inf

    def is_graver_than(self, other: "Fault") -> bool:
        return self.size > _GRAVER * other.size


def wrong_values(
    path: str, phase: Phase, snapshot: Snapshot, call: ModuleCall | None, what: str, error: TensorError
) -> Fault:
    """`what` names the tensor."""
    kind: Kind = "value" if error.is_gross else "precision"
    place = f" at {list(error.index)}" if error.index else ""
    message = f"{what} is {error.actual:.7g}, not {error.right:.7g}{place}"
    if error.is_misshapen:
        kind, message = "shape", f"{what} has shape {list(error.shapes[0])}, not {list(error.shapes[1])}"
    elif error.size == math.inf:
        kind = "nonfinite"
    elif (count := math.prod(error.shapes[1])) > 1:
        message += f"; {error.wrong:,} of {count:,} elements are off, by up to {error.relative_size:.1e} of the largest"
    return Fault(path, phase, snapshot, call, "differ", kind, message, error=error)


def failure(path: str, phase: Phase, snapshot: Snapshot, call: ModuleCall | None, reply: Reply) -> Fault:
    """The fault of a module that raised, crashed or hung."""
    # The model itself has no call while it is being made.
    doing: _Doing = "making" if not (path or call) else "backward" if phase == "backward" else "forward"
    outcome, subject, fault = reply.outcome, _SUBJECTS[doing], partial(Fault, path, phase, snapshot, call)
    if outcome.status == "crash":
        return fault("crash", None, f"{subject} kills the process: {outcome.message}")
    if outcome.status == "timeout":
        return fault("timeout", None, f"{subject} gives {outcome.message}")
    facts = outcome.error_fields | {"raised_in": doing}
    return fault("differ", "raises", f"{subject} raises {outcome.error}", reply.line, facts=facts)


def worst(errors: dict[str, TensorError]) -> tuple[str, TensorError] | None:
    """Of the tensors that are past their tolerance, the one with the largest relative error."""
    past = [(name, error) for name, error in errors.items() if error.exceeds]
    return max(past, key=lambda pair: pair[1].relative_size, default=None)
