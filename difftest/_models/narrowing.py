"""Narrows a fault down by running modules in isolation. This needs no hooks, so it works in compiled modes too."""

from collections.abc import Iterator, Sequence

from difftest._models.faults import Fault, described, failure, worst, wrong_values
from difftest._models.report import Phase
from difftest._models.sides import IsolatedPass, ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.program import can_be_isolated
from difftest._models.worker.records import LOSS, ModuleCall, state_key


class ModuleIncomparable(Exception):
    """A phase cannot be compared, for this reason. `faults` were found before that was clear."""

    def __init__(self, reason: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(reason)
        self.faults = faults


def isolated_fault(
    side: ModelSide, snapshot: Snapshot, call: ModuleCall, phase: Phase, eager: ModelSide | None = None
) -> Fault | None:
    """The fault of the call as a whole, if any. An error that the same backend has in `eager` mode too is left out."""
    request = IsolatedPass(call, differentiate=phase == "backward")
    if request.differentiate and not _has_gradients(side, call):
        return None
    answer, in_eager = snapshot.run(side, request), snapshot.run(eager, request) if eager else None
    if answer.outcome.status in ("unsupported", "skipped", "error"):
        raise ModuleIncomparable(answer.outcome.error)
    if not answer.outcome.ok:
        fails_in_eager = in_eager and not in_eager.outcome.ok
        return None if fails_in_eager else failure(call.path, phase, snapshot, call, answer.reply)
    if not request.differentiate and call is snapshot.model and len(answer.outcome.value) < len(call.outputs):
        message = f"it returns {len(answer.outcome.value)} of PyTorch's {len(call.outputs)} tensors"
        return None if eager else Fault("", phase, snapshot, call, "differ", "structure", message)
    expectation = snapshot.expectation(request)
    # A loss near zero still carries the rounding of the larger numbers that it was computed from.
    is_loss = (call.then_loss or call.path == LOSS) and not request.differentiate
    slack = {leaf.name: expectation.floor for leaf in call.outputs.values() if is_loss}
    errors = expectation.errors(answer.values, slack=slack)
    if in_eager and in_eager.outcome.ok:
        unlike = expectation.errors(answer.values, against=in_eager.values, slack=slack)
        errors = {name: error for name, error in errors.items() if name not in unlike or unlike[name].exceeds}
    # Buffers, such as running statistics, belong to the training phase, and all other tensors to the other two.
    buffers, is_training = set(map(state_key, side.binding.buffers)), phase == "training"
    found = worst({name: error for name, error in errors.items() if (name in buffers) == is_training})
    return wrong_values(call.path, phase, snapshot, call, described(found[0]), found[1]) if found else None


def _has_gradients(side: ModelSide, call: ModuleCall) -> bool:
    has_source = any(leaf.requires_grad for leaf in call.inputs.values())
    has_source = has_source or bool(side.binding.trainable_in(call.path))
    return has_source and any(leaf.requires_grad for leaf in call.outputs.values())


def narrowed(
    side: ModelSide,
    snapshot: Snapshot,
    call: ModuleCall,
    phase: Phase,
    *,
    eager: ModelSide | None = None,
    failures_only: bool = False,
) -> list[Fault]:
    """The faults of the innermost modules under the call that are wrong in isolation. There are none if the call is right."""
    seen: set[str] = set()

    def search(outer: ModuleCall) -> list[Fault]:
        fault = isolated_fault(side, snapshot, outer, phase, eager)
        if fault is None or (failures_only and fault.error):
            return []
        return [deeper for inner in children(outer) for deeper in search(inner)] or [fault]

    def children(outer: ModuleCall) -> Iterator[ModuleCall]:
        for inner in snapshot.children_of(outer):
            if inner.path not in side.binding.modules or not can_be_isolated(inner):
                yield from children(inner)
            elif inner.path not in seen:
                seen.add(inner.path)
                yield inner

    return search(call)
