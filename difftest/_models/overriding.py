"""Tells the modules that cause an error from those that inherit it, in eager mode.

Each module's inputs and outputs are overridden with PyTorch's, so an error can come only from the module's own code.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

from difftest._models.errors import TensorError
from difftest._models.faults import Fault, described, failure, worst, wrong_values
from difftest._models.narrowing import ModuleIncomparable, narrowed
from difftest._models.sides import ModelAnswer, ModelSide, OverriddenPass
from difftest._models.snapshots import Snapshot
from difftest._models.worker.records import (
    LOSS,
    ModuleCall,
    PassLog,
    Reply,
    enclosing_paths,
    gradient_of,
    state_key,
)

_MAX_CRASHES = 10  # each costs a new worker


@dataclass
class Analysis:
    """What one overridden pass shows."""

    request: OverriddenPass
    faults: dict[str, Fault] = field(default_factory=dict)  # by path
    errors: dict[str, TensorError] = field(default_factory=dict)  # the worst of each module that was compared
    # The caller of each module that is wrong or is given wrong inputs.
    suspects: dict[str, str] = field(default_factory=dict)
    miscounted: set[str] = field(default_factory=set)  # modules not called as often as on PyTorch

    def blame(self, fault: Fault) -> None:
        self.faults.setdefault(fault.path, fault)

    def measure(self, path: str, error: TensorError) -> None:
        self.errors[path] = max(self.errors.get(path, error), error, key=lambda other: other.relative_size)


def _owner_of(name: str, paths: frozenset[str], snapshot: Snapshot) -> ModuleCall:
    """The innermost module that holds the tensor and runs. Attention uses `out_proj.weight`, yet never calls `out_proj`."""
    first_calls = snapshot.first_calls(paths)
    return next(first_calls[path] for path in enclosing_paths(name) if path in first_calls)


def forward(side: ModelSide, snapshot: Snapshot, paths: frozenset[str]) -> Analysis:
    """Finds the modules whose outputs are wrong.

    A port may divide its work differently, say by scaling inside a layer and not after it. Then a module and its
    caller both look wrong. If the caller is right once that module is no longer overridden, the two differences
    cancel, and neither is a fault.
    """
    analysis = _forward_paired(side, snapshot, paths)
    paths = analysis.request.paths
    nested = {path for path, caller in analysis.suspects.items() if caller in analysis.faults}
    if not nested:
        return analysis
    still_wrong = _forward_paired(side, snapshot, paths - nested).faults.keys()
    right_callers = analysis.faults.keys() - nested - still_wrong

    def cancels(path: str) -> bool:
        caller = analysis.suspects[path]
        return caller in right_callers or (caller in nested and caller != path and cancels(caller))

    cancelling = set(filter(cancels, nested))
    return _forward_paired(side, snapshot, paths - cancelling) if cancelling else analysis


def _forward_paired(side: ModelSide, snapshot: Snapshot, paths: frozenset[str]) -> Analysis:
    """Calls are paired by their numbers, so a module that is not called as often as on PyTorch cannot be overridden."""
    while (analysis := _forward_once(side, snapshot, paths)).miscounted:
        paths -= analysis.miscounted
    return analysis


def _forward_once(side: ModelSide, snapshot: Snapshot, paths: frozenset[str]) -> Analysis:
    lost: dict[str, Reply] = {}  # the calls that crashed or hung, which the next try skips
    while not (answer := snapshot.run(side, request := OverriddenPass(paths, frozenset(lost)))).outcome.ok:
        if answer.running not in snapshot.calls or answer.running in lost or len(lost) == _MAX_CRASHES:
            raise ModuleIncomparable(answer.outcome.error)
        lost[answer.running] = answer.reply
    log: PassLog = answer.outcome.value
    failed = lost | log.raised
    analysis = Analysis(replace(request, skipped=frozenset(failed)))
    calls = snapshot.calls.values()
    unreached = {call.path for call in calls for outer in snapshot.callers_of(call) if outer.key in failed}
    expected = Counter(call.path for call in calls)
    analysis.miscounted = {
        path for path in paths - unreached - {"", LOSS} if log.counts.get(path, 0) != expected[path]
    }
    if analysis.miscounted:
        return analysis
    errors = snapshot.expectation(OverriddenPass(paths)).errors(answer.values)
    for call in filter(lambda call: call.path in paths, snapshot.in_order_of_return()):
        caller = snapshot.caller_among(paths, call)
        inputs = {leaf.name: errors[leaf.name] for leaf in call.inputs.values() if leaf.name in errors}
        outputs = {leaf.name: errors[leaf.name] for leaf in call.outputs.values() if leaf.name in errors}
        for error in outputs.values():
            analysis.measure(call.path, error)
        if caller and (found := worst(inputs)):
            what = f"what it passes to {call.path}"
            fault = wrong_values(caller.path, "forward", snapshot, caller, what, found[1])
            analysis.blame(replace(fault, line=log.called_at.get(call.key), before=call.path))
            analysis.measure(caller.path, found[1])
        if call.key in failed:
            analysis.blame(failure(call.path, "forward", snapshot, call, failed[call.key]))
        elif found := worst(outputs):
            analysis.blame(wrong_values(call.path, "forward", snapshot, call, described(found[0]), found[1]))
        if caller and (call.path in analysis.faults or worst(inputs)):
            analysis.suspects[call.path] = caller.path
    for name in side.binding.buffers:
        owner, of_buffer = _owner_of(name, paths, snapshot), errors.get(state_key(name))
        if of_buffer and of_buffer.exceeds and owner.path not in unreached:
            analysis.blame(wrong_values(owner.path, "training", snapshot, owner, name, of_buffer))
            analysis.measure(owner.path, of_buffer)
    return analysis


def backward(side: ModelSide, snapshot: Snapshot, forward_pass: OverriddenPass) -> Analysis:
    """Finds the modules whose gradients are wrong. `forward_pass` is the one that `forward` ended with."""
    analysis = Analysis(replace(forward_pass, differentiate=True))
    answer = snapshot.run(side, analysis.request)
    if not answer.outcome.ok:
        answer = _without_failing_gradients(side, snapshot, analysis)
    paths, skipped = analysis.request.paths, analysis.request.skipped
    errors = snapshot.expectation(analysis.request).errors(answer.values)

    def note(blamed: ModuleCall, name: str, what: str) -> None:
        error = errors.get(gradient_of(name))
        if error and not {blamed.key, *(caller.key for caller in snapshot.callers_of(blamed))} & skipped:
            analysis.measure(blamed.path, error)
            if error.exceeds:
                analysis.blame(wrong_values(blamed.path, "backward", snapshot, blamed, what, error))

    for call in filter(lambda call: call.path in paths, snapshot.in_order_of_return()):
        for leaf in call.inputs.values():
            note(call, leaf.name, described(gradient_of(leaf.name)))
        if caller := snapshot.caller_among(paths, call):
            for leaf in call.outputs.values():
                note(caller, leaf.name, f"the gradient that it hands back to {call.path}")
    for name in side.binding.trainable:
        note(_owner_of(name, paths, snapshot), state_key(name), f"the gradient of {name}")
    return analysis


def _without_failing_gradients(side: ModelSide, snapshot: Snapshot, analysis: Analysis) -> ModelAnswer:
    """No hook runs during the backward pass, so a gradient that fails is located by differentiating modules in isolation."""
    for fault in narrowed(side, snapshot, snapshot.whole, "backward", failures_only=True):
        analysis.blame(fault)
    keys = {call.key for call in snapshot.calls.values() if call.path in analysis.faults}
    analysis.request = replace(analysis.request, skipped=analysis.request.skipped | keys)
    answer = snapshot.run(side, analysis.request)
    if not answer.outcome.ok:
        raise ModuleIncomparable(answer.outcome.error, list(analysis.faults.values()))
    return answer
