"""A fault: a module whose own code is wrong, with the evidence."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from difftest._data.details import Detail
from difftest._data.results import Kind, Verdict
from difftest._models.errors import TensorError
from difftest._models.report import Phase
from difftest._models.snapshots import Snapshot
from difftest._models.worker.lines import Line
from difftest._models.worker.records import ModuleCall, Reply

_GROSS = 1e-3  # an error above this share of a tensor's largest element is a wrong value, not imprecision
_Doing = Literal["making", "forward", "backward"]
_SUBJECTS = {"making": "making the model", "forward": "it", "backward": "its gradient"}


@dataclass(frozen=True)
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
    weight: str = ""  # for the optimizer, the weight with the largest error
    facts: Detail = field(
        default_factory=Detail
    )  # for an exception, its type and text, and when it was raised
    drops: tuple[float, float] | None = None  # for dropout, PyTorch's share of dropped elements and its scale


def wrong_values(
    path: str, phase: Phase, snapshot: Snapshot, call: ModuleCall | None, what: str, error: TensorError
) -> Fault:
    """`what` names the tensor."""
    kind: Kind = "value" if error.relative_size > _GROSS else "precision"
    place = f", at {list(error.index)}" if error.index else ""
    element = f"{error.actual:.7g}, not {error.right:.7g}{place}"
    sizes = f"{error.relative_size:.1e} of its largest element, where {error.relative(error.allowed):.1e} is allowed"
    message = f"{what} is off by {sizes}: it has {element}"
    if error.is_misshapen:
        kind, message = "shape", f"{what} has shape {list(error.shapes[0])}, not {list(error.shapes[1])}"
    elif error.size == float("inf"):
        kind, message = "nonfinite", f"{what} has {element}"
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


def described(name: str) -> str:
    """A tensor's name in a bundle, in words: "d out fc#1 0" is "the gradient of its output"."""
    if name.startswith("d "):
        return f"the gradient of {described(name.removeprefix('d '))}"
    if name.startswith("held "):
        return name.removeprefix("held ")
    what, number = "its output" if name.startswith("out ") else "its input", name.rpartition(" ")[2]
    return what if number == "0" else f"{what} {number}"
