"""Examines a model on one target in eager mode: forward, backward and in training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise

from difftest._data.outcomes import Capture
from difftest._models import pinning
from difftest._models.errors import Error
from difftest._models.faults import Fault, failure
from difftest._models.narrowing import ModuleIncomparable, fault_alone, narrowed
from difftest._models.probes import Probes
from difftest._models.report import PHASES, Phase, Standing, shown_name
from difftest._models.scenes import Scene
from difftest._models.sides import ModelSide
from difftest._models.staging import Stage
from difftest._models.training import Training
from difftest._models.worker.records import Module, Reply

NOTHING_TO_COMPARE = _NO_GRADIENTS, _NO_STEPS = "no weight of the model gets a gradient", "--steps is 0"


@dataclass
class Examination:
    """What was found on one target."""

    side: ModelSide
    standings: dict[Phase, Standing] = field(default_factory=dict)
    gaps: dict[Phase, str] = field(default_factory=dict)  # why a phase was not compared, in whole or in part
    faults: dict[str, Fault] = field(default_factory=dict)  # by path, the first of each
    errors: dict[Phase, dict[str, Error]] = field(default_factory=dict)  # of each module's own code
    pinned: frozenset[str] = frozenset()
    losses: list[float] = field(default_factory=list)
    optimizer: Module = field(default_factory=lambda: Module(""))
    capture: Capture | None = None
    probes: Probes | None = None  # it holds the inputs that the scripts of its faults need

    def blame(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.faults.setdefault(fault.path, fault)
            self.standings[fault.phase] = "differs"

    def during(self, phase: Phase, action: Callable[[], object]) -> None:
        try:
            action()
            self.standings.setdefault(phase, "agrees")
        except ModuleIncomparable as cause:
            self.blame(cause.faults)
            self.gaps[phase] = str(cause)
            self.standings.setdefault(phase, "not compared")

    def inherit(self) -> None:
        """A model that computes something else has other gradients, and trains otherwise."""
        for earlier, later in pairwise(PHASES):
            if self.standings.get(earlier) == "differs" and self.standings.get(later) == "agrees":
                self.standings[later] = "differs"


def check_possible(stage: Stage, trained: Training | None, phase: Phase) -> None:
    if stage.still_random:
        names = ", ".join(sorted(map(shown_name, stage.still_random)))
        raise ModuleIncomparable(f"the code of {names} draws random numbers even in eval mode")
    if phase != "forward" and trained is None:
        raise ModuleIncomparable(_NO_GRADIENTS)
    if phase == "training" and trained and not trained.steps:
        raise ModuleIncomparable(_NO_STEPS)


class _Eager:
    def __init__(self, side: ModelSide, stage: Stage, trained: Training | None) -> None:
        self.side, self.stage, self.trained, self.found = side, stage, trained, Examination(side)
        self.paths = frozenset(side.binding.modules) - stage.entangled

    def forward(self) -> None:
        scene, found = self.stage.scene, self.found
        attempt = pinning.forward(self.side, scene, self.paths)
        self.settled, found.pinned = attempt.trial, attempt.trial.paths
        found.probes = Probes(self.side, scene)
        found.errors["forward"] = {
            path: each for path, each in attempt.errors.items() if path not in self.stage.still_random
        }
        # A probe shows the same fault more plainly than the model's own input does.
        found.blame(found.probes.faults(found.pinned))
        found.blame(fault for fault in attempt.faults.values() if fault.path not in self.stage.still_random)
        check_possible(self.stage, self.trained, "forward")
        self._as_a_whole(scene, "forward")
        if self.stage.evaluation:
            self._as_a_whole(self.stage.evaluation, "forward")

    def backward(self) -> None:
        check_possible(self.stage, self.trained, "backward")
        if "forward" in self.found.gaps:
            raise ModuleIncomparable(self.found.gaps["forward"])
        attempt = pinning.backward(self.side, self.stage.scene, self.settled)
        self.found.errors["backward"] = attempt.errors
        self.found.blame(self._own_right(attempt.faults.values()))
        self._as_a_whole(self.stage.scene, "backward")

    def training(self) -> None:
        check_possible(self.stage, self.trained, "training")
        assert self.trained
        self.found.losses = list(self.trained.own_losses(self.side))
        for step in self.trained.steps:
            # The first step's outputs and gradients have been compared already.
            for phase in PHASES[2 if step.scene is self.stage.scene else 0 :]:
                self._as_a_whole(step.scene, phase, reported_as="training")
        fault, self.found.optimizer = self.trained.optimizer_fault(self.side)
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
        # At later steps the loss stands for the outputs, which saves a pass.
        visits = dict.fromkeys([*[scene.model] * (phase == "forward" and not reported_as), scene.whole])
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


def in_eager_mode(side: ModelSide, stage: Stage, trained: Training | None) -> Examination:
    examiner = _Eager(side, stage, trained)
    for phase, action in zip(PHASES, (examiner.forward, examiner.backward, examiner.training), strict=True):
        examiner.found.during(phase, action)
    examiner.found.inherit()
    return examiner.found


def unmade(side: ModelSide, stage: Stage, reply: Reply) -> Examination:
    """For a backend on which making the model fails, though it works on PyTorch."""
    found, fault = Examination(side), failure("", "forward", stage.scene, None, reply)
    found.blame([replace(fault, message=fault.message.replace("it", "making the model", 1))])
    for phase in PHASES[1:]:
        found.standings[phase], found.gaps[phase] = "not compared", "the model cannot be made"
    return found
