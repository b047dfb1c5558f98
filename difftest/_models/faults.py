"""A fault: one module that is wrong in its own right, with the evidence."""

from dataclasses import dataclass

from difftest._data.results import Kind, Verdict
from difftest._models.errors import Error
from difftest._models.report import Phase
from difftest._models.scenes import Scene
from difftest._models.worker.records import Line, Reply, Visit

_GROSS = 1e-3  # a larger share of a tensor's largest element is no matter of precision


@dataclass(frozen=True)
class Fault:
    path: str
    phase: Phase
    scene: Scene
    visit: Visit | None  # the one that its script runs; the optimizer has none
    verdict: Verdict
    kind: Kind | None
    message: str
    line: Line | None = None  # where that says more than the module's own line
    error: Error | None = None
    before: str = ""  # the child that it gives a wrong input, if that is its fault
    weight: str = ""  # for the optimizer, the one that it got most wrong
    drops: tuple[float, float] | None = None  # for dropout, PyTorch's share of dropped elements and its scale


def wrong_values(
    path: str, phase: Phase, scene: Scene, visit: Visit | None, what: str, error: Error
) -> Fault:
    """`what` names the tensor."""
    kind: Kind = "value" if error.relative(error.size) > _GROSS else "precision"
    element = f"{error.actual:.7g}, not {error.right:.7g}" + (
        f", at {list(error.index)}" if error.index else ""
    )
    sizes = f"{error.relative(error.size):.1e} of its largest element, where {error.relative(error.allowed):.1e} is allowed"
    message = f"{what} is off by {sizes}: it has {element}"
    if error.is_misshapen:
        kind, message = "shape", f"{what} has shape {list(error.shapes[0])}, not {list(error.shapes[1])}"
    elif error.size == float("inf"):
        kind, message = "nonfinite", f"{what} has {element}"
    return Fault(path, phase, scene, visit, "differ", kind, message, error=error)


def failure(path: str, phase: Phase, scene: Scene, visit: Visit | None, reply: Reply) -> Fault:
    outcome, subject = reply.outcome, "its gradient" if phase == "backward" else "it"
    if outcome.status == "crash":
        return Fault(
            path, phase, scene, visit, "crash", None, f"{subject} kills the process: {outcome.message}"
        )
    if outcome.status == "timeout":
        return Fault(path, phase, scene, visit, "timeout", None, f"{subject} gives {outcome.message}")
    return Fault(
        path, phase, scene, visit, "differ", "raises", f"{subject} raises {outcome.error}", reply.line
    )


def worst(errors: dict[str, Error]) -> tuple[str, Error] | None:
    """The tensor that is furthest past its allowance, if any is past it."""
    past = [(name, error) for name, error in errors.items() if error.exceeds]
    return max(past, key=lambda pair: pair[1].relative(pair[1].size), default=None)


def described(name: str) -> str:
    """A bundle's name for a tensor, as its own module would speak of it."""
    is_gradient, name = name.startswith("d "), name.removeprefix("d ")
    if name.startswith("held "):
        what = name.removeprefix("held ")
    else:
        number = name.rpartition(" ")[2]
        what = ("its output" if name.startswith("out ") else "its input") + (
            f" {number}" if number != "0" else ""
        )
    return f"the gradient of {what}" if is_gradient else what
