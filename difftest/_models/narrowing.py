"""Narrows a fault down by running modules in isolation. This needs no hooks, so it works in compiled modes too."""

from collections.abc import Iterator, Sequence

from difftest._data.outcomes import Outcome
from difftest._models.errors import TensorError
from difftest._models.faults import Fault, failure, worst, wrong_values
from difftest._models.kernels import without_kernel_rounding
from difftest._models.report import Phase
from difftest._models.sides import IsolatedPass, ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.records import ModuleCall, described, state_key


class ModuleIncomparable(Exception):
    """A phase cannot be compared, for this reason. `faults` were found before that was clear."""

    def __init__(self, reason: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(reason)
        self.faults = faults


def check_comparable(outcome: Outcome) -> None:
    """Raises if the request failed for a reason that is not the model's."""
    if outcome.status in ("unsupported", "skipped", "error"):
        raise ModuleIncomparable(outcome.error)


def isolated_fault(
    side: ModelSide,
    snapshot: Snapshot,
    call: ModuleCall,
    phase: Phase,
    eager: ModelSide | None = None,
    errors: list[TensorError] | None = None,
) -> Fault | None:
    """The fault of the call as a whole, if any. An error that the same backend has in `eager` mode too is left out.

    If the call is right, the errors of its tensors are added to `errors`.
    """
    request = IsolatedPass(call, differentiate=phase == "backward")
    if request.differentiate and not _has_gradients(side, call):
        return None
    answer, in_eager = snapshot.run(side, request), snapshot.run(eager, request) if eager else None
    check_comparable(answer.outcome)
    if not answer.outcome.ok:
        fails_in_eager = in_eager and not in_eager.outcome.ok
        return None if fails_in_eager else failure(call.path, phase, snapshot, call, answer.reply)
    expectation = snapshot.expectation(request)
    # Buffers, such as running statistics, belong to the training phase, and all other tensors to the other two.
    buffers = set(map(state_key, side.binding.buffers))
    names = [name for name in answer.values if (name in buffers) == (phase == "training")]
    share = (eager or side).tolerance_factor
    measured = expectation.errors(answer.values, names, share=share)
    measured = without_kernel_rounding(side, snapshot, request, expectation, measured)
    if in_eager and in_eager.outcome.ok:
        wrong = [name for name, error in measured.items() if error.exceeds]
        for name, unlike in expectation.errors(
            answer.values, wrong, against=in_eager.values, share=share
        ).items():
            measured[name] = measured[name] if unlike.exceeds else unlike
    if found := worst(measured):
        return wrong_values(call.path, phase, snapshot, call, described(found[0]), found[1])
    if errors is not None:
        errors += measured.values()
    return None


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
    errors: list[TensorError] | None = None,
) -> list[Fault]:
    """The faults of the innermost modules under the call that are wrong in isolation. There are none if the call is right."""
    seen: set[str] = set()

    def search(outer: ModuleCall) -> list[Fault]:
        fault = isolated_fault(side, snapshot, outer, phase, eager, errors if outer is call else None)
        if fault is None or (failures_only and fault.error):
            return []
        return [deeper for inner in children(outer) for deeper in search(inner)] or [fault]

    def children(outer: ModuleCall) -> Iterator[ModuleCall]:
        for inner in snapshot.children_of(outer):
            if not side.can_isolate(inner):
                yield from children(inner)
            elif inner.path not in seen:
                seen.add(inner.path)
                yield inner

    return search(call)
