"""Tells the modules that cause an error from those that inherit it, in eager mode.

Each module's inputs and outputs are overridden with PyTorch's, so an error can come only from the module's own code.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from difftest._models.errors import TensorError
from difftest._models.faults import Fault, failure, wrong_values
from difftest._models.forms import form_faults
from difftest._models.harmless import without_harmless
from difftest._models.kernels import without_kernel_rounding
from difftest._models.narrowing import ModuleIncomparable, isolated_fault, narrowed
from difftest._models.observing import Observation, observed
from difftest._models.report import Phase, shown_name
from difftest._models.sides import ModelAnswer, ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.records import (
    Leaf,
    ModuleCall,
    OverriddenPass,
    PassLog,
    described,
    gradient_of,
    state_key,
)


@dataclass
class Analysis:
    """What one overridden pass shows."""

    request: OverriddenPass
    log: PassLog
    faults: list[Fault] = field(default_factory=list)
    errors: dict[str, list[TensorError]] = field(default_factory=dict)  # of each module's own code, by path
    harmless: dict[str, str] = field(
        default_factory=dict
    )  # in words, by name, the tensors that differ to no effect

    def judge(self, snapshot: Snapshot, call: ModuleCall, what: str, error: TensorError) -> Fault | None:
        """Charges a tensor to the call, and gives the fault if there is one."""
        self.errors.setdefault(call.path, []).append(error)
        phase: Phase = "backward" if self.request.differentiate else "forward"
        return wrong_values(call.path, phase, snapshot, call, what, error) if error.exceeds else None


def forward(side: ModelSide, snapshot: Snapshot, paths: frozenset[str]) -> Analysis:
    """Finds the modules whose outputs or buffers are wrong."""
    request = OverriddenPass(paths)
    # Calls are paired by their numbers, so a module that is not called as often as on PyTorch cannot be overridden.
    while (seen := observed(side, snapshot, request)).miscounted:
        request = OverriddenPass(request.paths - seen.miscounted)
    seen = without_harmless(side, snapshot, seen)
    side.calls.update({(call.batch, key): call for key, call in seen.log.calls.items()})
    unseen = {crossing.leaf.name for crossing in seen.crossings if crossing.leaf.name not in seen.values}
    settled = replace(seen.request, skipped=frozenset(seen.failed), kept=seen.request.kept | unseen)
    analysis = Analysis(settled, seen.log)
    kept = (crossing for crossing in seen.crossings if crossing.leaf.name in seen.request.kept)
    analysis.harmless = {
        crossing.leaf.name: f"an {'output' if crossing.is_output else 'input'} of {shown_name(crossing.call.path)}"
        for crossing in kept
    }
    errors = without_kernel_rounding(side, snapshot, seen.request, seen.expectation, seen.errors)
    charge_crossings(analysis, snapshot, seen, errors)
    analysis.faults += _failures(snapshot, seen)
    if returned := seen.log.returned.get(snapshot.model.key):
        analysis.faults += form_faults(side, snapshot, returned, seen.log.returned)
    for name in () if side.client.loading.forward_only else side.binding.buffers:
        owner, error = snapshot.owner_of(name, request.paths), errors.get(state_key(name))
        if error and error.exceeds and owner.path not in seen.unreached:
            analysis.faults.append(wrong_values(owner.path, "training", snapshot, owner, name, error))
    return analysis


def charge_crossings(
    analysis: Analysis, snapshot: Snapshot, seen: Observation, errors: dict[str, TensorError]
) -> None:
    """Charges each tensor that passes between modules to the module that made it."""
    for crossing in seen.crossings:
        maker, error = crossing.maker, errors.get(crossing.leaf.name)
        if maker and error and (fault := analysis.judge(snapshot, maker, crossing.description, error)):
            if not crossing.is_output:
                fault = replace(
                    fault, line=seen.log.called_at.get(crossing.call.key), before=crossing.call.path
                )
            analysis.faults.append(replace(fault, crossing=(crossing, seen.expectation)))


def _failures(snapshot: Snapshot, seen: Observation) -> Iterator[Fault]:
    """A caller may fail on the substitute for a failed child's result, unless that is one tensor."""
    calls = [call for call in snapshot.in_order_of_return() if call.key in seen.failed]
    excused = {
        caller.key
        for call in calls
        if not isinstance(call.result, Leaf)
        for caller in snapshot.callers_of(call)
    }
    for call in calls:
        if call.key not in excused:
            yield failure(call.path, "forward", snapshot, call, seen.failed[call.key])


def backward(side: ModelSide, snapshot: Snapshot, forward_pass: Analysis) -> Analysis:
    """Finds the modules whose gradients are wrong."""
    analysis = Analysis(replace(forward_pass.request, differentiate=True), forward_pass.log)
    answer = snapshot.run(side, analysis.request)
    if not answer.outcome.ok:
        answer = _without_failing_gradients(side, snapshot, analysis)
    request = analysis.request
    expectation = snapshot.expectation(request)
    errors = without_kernel_rounding(side, snapshot, request, expectation, expectation.errors(answer.values))

    def judged(call: ModuleCall | None, name: str, what: str) -> list[Fault]:
        error = errors.get(gradient_of(name))
        if (
            not (call and error)
            or {call.key, *(caller.key for caller in snapshot.callers_of(call))} & request.skipped
        ):
            return []
        return list(filter(None, [analysis.judge(snapshot, call, what, error)]))

    for crossing in snapshot.crossings(request.paths):
        name, handed_back = crossing.leaf.name, f"the gradient that it hands back to {crossing.call.path}"
        what = handed_back if crossing.is_output else described(gradient_of(name))
        analysis.faults += judged(crossing.user, name, what)
    guilty = {fault.path for fault in (*forward_pass.faults, *analysis.faults)}
    for name in side.binding.trainable:
        for fault in judged(
            snapshot.owner_of(name, request.paths), state_key(name), f"the gradient of {name}"
        ):
            analysis.faults += _for_a_weight(side, fault, name, request.paths, guilty)
    return analysis


def _for_a_weight(
    side: ModelSide, fault: Fault, name: str, paths: frozenset[str], guilty: set[str]
) -> list[Fault]:
    """A weight's gradient comes from its owner, from the modules that share it, and from callers that read it."""
    snapshot, owner = fault.snapshot, fault.call
    assert owner

    def is_wrong_alone(call: ModuleCall) -> bool:
        return side.can_isolate(call) and isolated_fault(side, snapshot, call, "backward") is not None

    if owner.path in guilty or not side.can_isolate(owner) or is_wrong_alone(owner):
        return [fault]
    names = [other for other, first in side.binding.firsts.items() if first == name != other]
    sharers = [snapshot.owner_of(other, paths) for other in names]
    callers = [call for call in snapshot.callers_of(owner) if call.path in paths]
    users = (call for call in sharers or callers if call.path in guilty or is_wrong_alone(call))
    user = next(users, owner)
    return [replace(fault, path=user.path, call=user)]


def _without_failing_gradients(side: ModelSide, snapshot: Snapshot, analysis: Analysis) -> ModelAnswer:
    """No hook runs during the backward pass, so a gradient that fails is located by differentiating modules in isolation."""
    analysis.faults += narrowed(side, snapshot, snapshot.whole, "backward", failures_only=True)
    paths = {fault.path for fault in analysis.faults}
    keys = {call.key for call in snapshot.calls.values() if call.path in paths}
    analysis.request = replace(analysis.request, skipped=analysis.request.skipped | keys)
    answer = snapshot.run(side, analysis.request)
    if not answer.outcome.ok:
        raise ModuleIncomparable(answer.outcome.error, analysis.faults)
    return answer
