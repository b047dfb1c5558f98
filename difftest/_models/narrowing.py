"""Narrows a fault down by running modules alone. It needs no taps, so it works in compiled modes too."""

from collections.abc import Iterator, Sequence

from difftest._models.faults import Fault, described, failure, worst, wrong_values
from difftest._models.report import Phase
from difftest._models.scenes import Scene
from difftest._models.sides import Alone, ModelSide
from difftest._models.worker.program import stands_alone
from difftest._models.worker.records import LOSS, Visit, held


class ModuleIncomparable(Exception):
    """A phase cannot be compared, for this reason. `faults` were found before that was clear."""

    def __init__(self, reason: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(reason)
        self.faults = faults


def fault_alone(
    side: ModelSide, scene: Scene, visit: Visit, phase: Phase, eager: ModelSide | None = None
) -> Fault | None:
    """What is wrong with the visit as a whole. What the backend's `eager` mode gets wrong alike is left out."""
    trial = Alone(visit, differentiate=phase == "backward")
    if trial.differentiate and not _has_gradients(side, visit):
        return None
    answer, before = side.run(trial, scene), eager.run(trial, scene) if eager else None
    if answer.outcome.status in ("unsupported", "skipped", "error"):
        raise ModuleIncomparable(answer.outcome.error)
    if not answer.outcome.ok:
        return (
            None
            if before and not before.outcome.ok
            else failure(visit.path, phase, scene, visit, answer.reply)
        )
    if not trial.differentiate and visit is scene.model and len(answer.outcome.value) < len(visit.outputs):
        message = f"it returns {len(answer.outcome.value)} of PyTorch's {len(visit.outputs)} tensors"
        return None if eager else Fault("", phase, scene, visit, "differ", "structure", message)
    yardstick = scene.yardstick(trial)
    # A loss that has fallen to next to nothing still has the rounding of the numbers that it was made from.
    is_loss = (visit.then_loss or visit.path == LOSS) and not trial.differentiate
    slack = {leaf.name: yardstick.floor for leaf in visit.outputs.values() if is_loss}
    errors = yardstick.errors(answer.values, slack=slack)
    if before and before.outcome.ok:
        unlike = yardstick.errors(answer.values, against=before.values, slack=slack)
        errors = {name: error for name, error in errors.items() if name not in unlike or unlike[name].exceeds}
    buffers = set(map(held, side.binding.buffers))
    found = worst(
        {name: error for name, error in errors.items() if (name in buffers) == (phase == "training")}
    )
    return wrong_values(visit.path, phase, scene, visit, described(found[0]), found[1]) if found else None


def _has_gradients(side: ModelSide, visit: Visit) -> bool:
    has_sources = side.binding.trained_in(visit.path) or any(each.learns for each in visit.inputs.values())
    return bool(has_sources) and any(each.learns for each in visit.outputs.values())


def narrowed(
    side: ModelSide,
    scene: Scene,
    visit: Visit,
    phase: Phase,
    *,
    eager: ModelSide | None = None,
    failures_only: bool = False,
) -> list[Fault]:
    """The innermost modules of the visit that are wrong when they run alone. It is empty if the visit is right."""
    seen: set[str] = set()

    def search(outer: Visit) -> list[Fault]:
        fault = fault_alone(side, scene, outer, phase, eager)
        if fault is None or (failures_only and fault.error):
            return []
        return [each for inner in calls(outer) for each in search(inner)] or [fault]

    def calls(outer: Visit) -> Iterator[Visit]:
        for inner in scene.calls_of(outer):
            if inner.path not in side.binding.modules or not stands_alone(inner):
                yield from calls(inner)
            elif inner.path not in seen:
                seen.add(inner.path)
                yield inner

    return search(visit)
