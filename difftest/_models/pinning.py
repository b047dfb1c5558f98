"""Tells the guilty modules from those that inherit an error, by pinning PyTorch's values to each in eager mode."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from difftest._models.errors import Error
from difftest._models.faults import Fault, described, failure, worst, wrong_values
from difftest._models.narrowing import ModuleIncomparable, narrowed
from difftest._models.scenes import Scene
from difftest._models.sides import ModelAnswer, ModelSide, Pinned
from difftest._models.worker.records import LOSS, Reply, Visit, Walk, gradient_of, held, lineage

_MAX_CRASHES = 10  # each costs a new worker


@dataclass
class Attempt:
    trial: Pinned
    faults: dict[str, Fault] = field(default_factory=dict)  # by path
    errors: dict[str, Error] = field(default_factory=dict)  # the worst of each module that was compared
    suspects: dict[str, str] = field(
        default_factory=dict
    )  # modules that are wrong or given wrong inputs, and their callers
    uneven: set[str] = field(
        default_factory=set
    )  # modules that the backend calls more or less often than PyTorch

    def blame(self, fault: Fault) -> None:
        self.faults.setdefault(fault.path, fault)

    def measure(self, path: str, error: Error) -> None:
        self.errors[path] = max(
            self.errors.get(path, error), error, key=lambda each: each.relative(each.size)
        )


def caller_among(paths: frozenset[str], visit: Visit, scene: Scene) -> Visit | None:
    """The visit that answers for the code around this one."""
    return next((each for each in scene.callers_of(visit) if each.path in paths), None)


def owner_of(name: str, paths: frozenset[str], scene: Scene) -> Visit:
    """The innermost module that holds the tensor and runs. Attention uses `out_proj.weight`, yet never calls `out_proj`."""
    first_visits = {visit.path: visit for visit in reversed(scene.visits.values()) if visit.path in paths}
    return next(first_visits[path] for path in lineage(name) if path in first_visits)


def forward(side: ModelSide, scene: Scene, paths: frozenset[str]) -> Attempt:
    """A port may divide its work otherwise, say by scaling inside a layer and not after it.

    Then a module and its caller both look wrong. If the caller is right once that module is no longer pinned,
    the two differences cancel, and neither is a fault.
    """
    attempt = _settled(side, scene, paths)
    paths = attempt.trial.paths
    doubted = {path for path, caller in attempt.suspects.items() if caller in attempt.faults}
    if not doubted:
        return attempt
    cleared = attempt.faults.keys() - doubted - _settled(side, scene, paths - doubted).faults.keys()

    def is_excused(path: str) -> bool:
        caller = attempt.suspects[path]
        return caller in cleared or (caller in doubted and caller != path and is_excused(caller))

    excused = set(filter(is_excused, doubted))
    return _settled(side, scene, paths - excused) if excused else attempt


def _settled(side: ModelSide, scene: Scene, paths: frozenset[str]) -> Attempt:
    """Calls can be paired by their numbers only where a module is called as often as on PyTorch."""
    while (attempt := _forward_once(side, scene, paths)).uneven:
        paths -= attempt.uneven
    return attempt


def _forward_once(side: ModelSide, scene: Scene, paths: frozenset[str]) -> Attempt:
    lost: dict[str, Reply] = {}
    while not (answer := side.run(trial := Pinned(paths, frozenset(lost)), scene)).outcome.ok:
        if answer.running not in scene.visits or answer.running in lost or len(lost) == _MAX_CRASHES:
            raise ModuleIncomparable(answer.outcome.error)
        lost[answer.running] = answer.reply
    walk: Walk = answer.outcome.value
    failed = lost | walk.raised
    attempt = Attempt(replace(trial, skipped=frozenset(failed)))
    cut_short = {
        visit.path
        for visit in scene.visits.values()
        if any(each.key in failed for each in scene.callers_of(visit))
    }
    expected = Counter(visit.path for visit in scene.visits.values())
    attempt.uneven = {
        path for path in paths - cut_short - {"", LOSS} if walk.counts.get(path, 0) != expected[path]
    }
    if attempt.uneven:
        return attempt
    errors = scene.yardstick(Pinned(paths)).errors(answer.values)
    for visit in in_order_of_ending(scene, paths):
        caller = caller_among(paths, visit, scene)
        inputs = {leaf.name: errors[leaf.name] for leaf in visit.inputs.values() if leaf.name in errors}
        outputs = {leaf.name: errors[leaf.name] for leaf in visit.outputs.values() if leaf.name in errors}
        for error in outputs.values():
            attempt.measure(visit.path, error)
        if caller and (found := worst(inputs)):
            fault = wrong_values(
                caller.path, "forward", scene, caller, f"what it passes to {visit.path}", found[1]
            )
            attempt.blame(replace(fault, line=walk.called_at.get(visit.key), before=visit.path))
            attempt.measure(caller.path, found[1])
        if visit.key in failed:
            attempt.blame(failure(visit.path, "forward", scene, visit, failed[visit.key]))
        elif found := worst(outputs):
            attempt.blame(wrong_values(visit.path, "forward", scene, visit, described(found[0]), found[1]))
        if caller and (visit.path in attempt.faults or worst(inputs)):
            attempt.suspects[visit.path] = caller.path
    for name in side.binding.buffers:
        owner = owner_of(name, paths, scene)
        if held(name) in errors and errors[held(name)].exceeds and owner.path not in cut_short:
            attempt.blame(wrong_values(owner.path, "training", scene, owner, name, errors[held(name)]))
            attempt.measure(owner.path, errors[held(name)])
    return attempt


def in_order_of_ending(scene: Scene, paths: frozenset[str]) -> Iterator[Visit]:
    """So a module is blamed for the first thing that it gets wrong."""
    running: list[Visit] = []
    for visit in [*scene.visits.values(), None]:
        while running and (visit is None or running[-1].key != visit.caller):
            if (ended := running.pop()).path in paths:
                yield ended
        running += [visit] if visit else []


def backward(side: ModelSide, scene: Scene, settled: Pinned) -> Attempt:
    """`settled` is the trial that the forward pass ended with."""
    attempt = Attempt(replace(settled, differentiate=True))
    answer = side.run(attempt.trial, scene)
    if not answer.outcome.ok:
        answer = _without_failing_gradients(side, scene, attempt)
    paths, skipped = attempt.trial.paths, attempt.trial.skipped
    errors = scene.yardstick(attempt.trial).errors(answer.values)

    def note(culprit: Visit, name: str, what: str) -> None:
        error = errors.get(gradient_of(name))
        if error and not {culprit.key, *(each.key for each in scene.callers_of(culprit))} & skipped:
            attempt.measure(culprit.path, error)
            if error.exceeds:
                attempt.blame(wrong_values(culprit.path, "backward", scene, culprit, what, error))

    for visit in in_order_of_ending(scene, paths):
        for leaf in visit.inputs.values():
            note(visit, leaf.name, described(gradient_of(leaf.name)))
        for leaf in visit.outputs.values() if (caller := caller_among(paths, visit, scene)) else ():
            assert caller
            note(caller, leaf.name, f"the gradient that it hands back to {visit.path}")
    for name in side.binding.trained:
        note(owner_of(name, paths, scene), held(name), f"the gradient of {name}")
    return attempt


def _without_failing_gradients(side: ModelSide, scene: Scene, attempt: Attempt) -> ModelAnswer:
    """A gradient fails after the forward pass has ended, so its module is found by differentiating each alone."""
    for fault in narrowed(side, scene, scene.whole, "backward", failures_only=True):
        attempt.blame(fault)
    keys = {visit.key for visit in scene.visits.values() if visit.path in attempt.faults}
    attempt.trial = replace(attempt.trial, skipped=attempt.trial.skipped | keys)
    answer = side.run(attempt.trial, scene)
    if not answer.outcome.ok:
        raise ModuleIncomparable(answer.outcome.error, list(attempt.faults.values()))
    return answer
