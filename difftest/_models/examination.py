"""Examines a model on one target: forward, backward and in training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from difftest._compare.model_errors import Error
from difftest._data.limitations import Refusal
from difftest._data.model_report import PHASES, Phase, Standing
from difftest._data.models import LOSS, Module, Reply
from difftest._data.outcomes import Capture, Outcome
from difftest._models import pinning
from difftest._models.faults import Fault, failure
from difftest._models.narrowing import Incomparable, fault_alone, narrowed
from difftest._models.probes import Probes
from difftest._models.scenes import Scene
from difftest._models.sides import Alone, Side
from difftest._models.staging import Stage
from difftest._models.training import Course

NOTHING_TO_COMPARE = _NO_GRADIENTS, _NO_STEPS = "no weight of the model gets a gradient", "--steps is 0"


@dataclass
class Examination:
    """What was found on one target."""

    side: Side
    standings: dict[Phase, Standing] = field(default_factory=dict)
    gaps: dict[Phase, str] = field(default_factory=dict)  # why a phase was not compared, in whole or in part
    faults: dict[str, Fault] = field(default_factory=dict)  # by path, the first of each
    errors: dict[Phase, dict[str, Error]] = field(default_factory=dict)  # of each module's own code
    pinned: frozenset[str] = frozenset()
    losses: list[float] = field(default_factory=list)
    optimizer: Module = field(default_factory=lambda: Module(""))
    capture: Capture | None = None
    probes: Probes | None = None

    def blame(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.faults.setdefault(fault.path, fault)
            self.standings[fault.phase] = "differs"

    def during(self, phase: Phase, action: Callable[[], object]) -> None:
        try:
            action()
            self.standings.setdefault(phase, "agrees")
        except Incomparable as cause:
            self.blame(cause.faults)
            self.gaps[phase] = str(cause)
            self.standings.setdefault(phase, "not compared")

    def inherit(self) -> None:
        """A model that computes something else has other gradients, and trains otherwise."""
        for earlier, later in pairwise(PHASES):
            if self.standings.get(earlier) == "differs" and self.standings.get(later) == "agrees":
                self.standings[later] = "differs"


def _check_possible(stage: Stage, course: Course | None, phase: Phase) -> None:
    if stage.still_random:
        names = ", ".join(sorted(path or "the model's own code" for path in stage.still_random)).replace(
            LOSS, "the loss"
        )
        raise Incomparable(f"{names} draws random numbers even in eval mode")
    if phase != "forward" and course is None:
        raise Incomparable(_NO_GRADIENTS)
    if phase == "training" and course and not course.steps:
        raise Incomparable(_NO_STEPS)


class _Eager:
    def __init__(self, side: Side, stage: Stage, course: Course | None) -> None:
        self.side, self.stage, self.course, self.found = side, stage, course, Examination(side)
        self.paths = frozenset(side.binding.modules) - stage.entangled

    def forward(self) -> None:
        scene, found = self.stage.scene, self.found
        attempt = pinning.forward(self.side, scene, self.paths)
        self.settled, found.pinned, found.probes = (
            attempt.trial,
            attempt.trial.paths,
            Probes(self.side, scene),
        )
        found.errors["forward"] = {
            path: each for path, each in attempt.errors.items() if path not in self.stage.still_random
        }
        # A probe shows the same fault more plainly than the model's own input does.
        found.blame(found.probes.faults(found.pinned))
        found.blame(fault for fault in attempt.faults.values() if fault.path not in self.stage.still_random)
        _check_possible(self.stage, self.course, "forward")
        self._as_a_whole(scene, "forward")
        if self.stage.evaluation:
            self._as_a_whole(self.stage.evaluation, "forward")

    def backward(self) -> None:
        _check_possible(self.stage, self.course, "backward")
        if "forward" in self.found.gaps:
            raise Incomparable(self.found.gaps["forward"])
        attempt = pinning.backward(self.side, self.stage.scene, self.settled)
        self.found.errors["backward"] = attempt.errors
        self.found.blame(self._own_right(attempt.faults.values()))
        self._as_a_whole(self.stage.scene, "backward")

    def training(self) -> None:
        _check_possible(self.stage, self.course, "training")
        assert self.course
        self.found.losses = list(self.course.own_losses(self.side))
        for step in self.course.steps:
            # The first step's outputs and gradients have been compared already.
            for phase in PHASES[2 if step.scene is self.stage.scene else 0 :]:
                self._as_a_whole(step.scene, phase, reported_as="training")
        fault, self.found.optimizer = self.course.optimizer_fault(self.side)
        self.found.blame(filter(None, [fault]))

    def _own_right(self, faults: Iterable[Fault]) -> Iterable[Fault]:
        """A weight that is tied to a guilty module's gets a wrong gradient through no fault of its first owner."""
        tensors = self.stage.scene.reference.single.layout.tensors
        tied = {
            each.first.rpartition(".")[0]
            for name, each in tensors.items()
            if each.first != name and name.rpartition(".")[0] in self.found.faults
        }
        return [fault for fault in faults if fault.path not in tied]

    def _as_a_whole(self, scene: Scene, phase: Phase, reported_as: Phase | None = None) -> None:
        """Pins hide what passes between modules besides values, such as a layout or shared memory.

        So the model also runs untouched. A difference there that no guilty module explains is tracked down.
        """
        is_explained = any(
            self.found.standings.get(each) == "differs" for each in PHASES[: PHASES.index(phase) + 1]
        )
        if is_explained and scene.label != "eval":
            return
        visits = (
            [scene.whole]
            if phase != "forward" or scene.label not in ("step-1", "eval")
            else [scene.model, scene.whole]
        )
        visit = next((each for each in visits if fault_alone(self.side, scene, each, phase)), None)
        if visit is None:
            return
        attempt = pinning.forward(self.side, scene, self.paths)
        if phase == "backward" and not attempt.faults:
            attempt = pinning.backward(self.side, scene, attempt.trial)
        faults = list(attempt.faults.values()) or (
            [] if is_explained else narrowed(self.side, scene, visit, phase)
        )
        self.found.blame(faults)
        if faults and reported_as:
            self.found.standings[reported_as] = "differs"


def in_eager_mode(side: Side, stage: Stage, course: Course | None) -> Examination:
    examiner = _Eager(side, stage, course)
    for phase, action in zip(PHASES, (examiner.forward, examiner.backward, examiner.training), strict=True):
        examiner.found.during(phase, action)
    examiner.found.inherit()
    return examiner.found


def unmade(side: Side, stage: Stage, reply: Reply) -> Examination:
    """For a backend on which making the model fails, though it works on PyTorch."""
    found, fault = Examination(side), failure("", "forward", stage.scene, None, reply)
    found.blame([replace(fault, message=fault.message.replace("it", "making the model", 1))])
    for phase in PHASES[1:]:
        found.standings[phase], found.gaps[phase] = "not compared", "the model cannot be made"
    return found


def _compiler_declines(side: Side, outcome: Outcome) -> bool:
    refusal = Refusal(f"{outcome.error_type}: {outcome.message}", "", compiled=True)
    limitation = side.client.backend.adapter.limitation(refusal) if outcome.status == "raised" else None
    return limitation is not None and limitation.lacks == "mode"


def compiled(side: Side, stage: Stage, course: Course | None, eager: Examination | None) -> Examination:
    """The whole model is compiled. `eager` is what was found in that mode, whose faults are not found again."""
    found, first = Examination(side), stage.scene
    narrow = partial(narrowed, side, eager=eager.side if eager else None)

    def compare(phase: Phase) -> None:
        _check_possible(stage, course, phase)
        if phase == "forward":
            answer = side.run(Alone(first.model), first)
            found.capture = answer.outcome.capture
            if side.client.target.backend == first.reference.name and _compiler_declines(
                side, answer.outcome
            ):
                raise Incomparable(answer.outcome.error)
            if answer.outcome.ok and not (found.capture and found.capture.graphs):
                raise Incomparable("the compiler captured nothing, so the model ran in eager mode")
            for scene in filter(None, (first, stage.evaluation)):
                found.blame(narrow(scene, scene.model, phase))
            if not found.faults and first.whole.then_loss:
                found.blame(narrow(first, first.whole, phase))
        elif "forward" in found.gaps:
            raise Incomparable(found.gaps["forward"])
        elif not all(each.error for each in found.faults.values()):
            raise Incomparable("the model does not get that far")
        elif phase == "backward" and not found.faults:
            found.blame(narrow(first, first.whole, phase))
        elif phase == "training" and course:
            for scene, each in ((step.scene, each) for step in course.steps for each in PHASES):
                if not found.faults:
                    found.blame(
                        replace(fault, phase=each if scene is first else phase)
                        for fault in narrow(scene, scene.whole, each)
                    )

    for phase in PHASES:
        found.during(phase, partial(compare, phase))
        # The optimizer runs in eager mode whatever the model does.
        if eager and eager.standings[phase] != "agrees" and found.standings[phase] == "agrees":
            found.standings[phase] = eager.standings[phase]
            found.gaps.update({phase: eager.gaps[phase]} if phase in eager.gaps else {})
    found.inherit()
    return found
