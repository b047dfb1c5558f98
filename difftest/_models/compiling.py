"""Examines a model in a compiled mode: as a whole, and where that differs, one submodule at a time."""

from dataclasses import dataclass

from difftest._data.limitations import Refusal
from difftest._data.outcomes import Outcome
from difftest._models.examination import Examination, check_possible
from difftest._models.faults import Fault
from difftest._models.narrowing import ModuleIncomparable, narrowed
from difftest._models.report import PHASES, Phase
from difftest._models.scenes import Scene
from difftest._models.sides import Alone, ModelSide
from difftest._models.staging import Stage
from difftest._models.training import Training
from difftest._models.worker.records import Visit


def in_compiled_mode(
    side: ModelSide, stage: Stage, trained: Training | None, eager: Examination | None
) -> Examination:
    """`eager` is what was found in that mode. Its faults are not found again, though they still count."""
    found = Examination(side)
    examiner = _Compiled(found, stage, trained, eager.side if eager else None)
    for phase, action in zip(PHASES, (examiner.forward, examiner.backward, examiner.training), strict=True):
        found.during(phase, action)
    for phase in PHASES:
        if eager and eager.standings[phase] != "agrees" and found.standings[phase] == "agrees":
            found.standings[phase] = eager.standings[phase]
            found.gaps.update({phase: eager.gaps[phase]} if phase in eager.gaps else {})
    found.inherit()
    return found


@dataclass(frozen=True)
class _Compiled:
    found: Examination
    stage: Stage
    trained: Training | None
    eager: ModelSide | None

    def forward(self) -> None:
        first = self.stage.scene
        self._begin("forward")
        self._require_capture(Alone(first.model))
        for scene in filter(None, (first, self.stage.evaluation)):
            self.found.blame(self._narrowed(scene, scene.model, "forward"))
        if not self.found.faults and first.whole.then_loss:
            self.found.blame(self._narrowed(first, first.whole, "forward"))

    def backward(self) -> None:
        first = self.stage.scene
        self._begin("backward")
        if not self.found.faults:
            self._require_capture(Alone(first.whole, differentiate=True))
            self.found.blame(self._narrowed(first, first.whole, "backward"))

    def training(self) -> None:
        """The optimizer is left out, since it runs alike whatever the model's mode is."""
        self._begin("training")
        assert self.trained
        for step in self.trained.steps:
            for phase in PHASES[2 if step.scene is self.stage.scene else 0 :]:
                if not self.found.faults and (faults := self._narrowed(step.scene, step.scene.whole, phase)):
                    self.found.blame(faults)
                    self.found.standings["training"] = "differs"

    def _begin(self, phase: Phase) -> None:
        check_possible(self.stage, self.trained, phase)
        for gap in self.found.gaps.values():
            raise ModuleIncomparable(gap)
        if not all(each.error for each in self.found.faults.values()):
            raise ModuleIncomparable("the model does not get that far")

    def _require_capture(self, trial: Alone) -> None:
        side, what = self.found.side, "its gradient" if trial.differentiate else "the model"
        outcome = side.run(trial, self.stage.scene).outcome
        self.found.capture = self.found.capture or outcome.capture
        # PyTorch's own compiler may decline a model, and that is no fault of a port.
        if side.client.target.backend == self.stage.scene.reference.name and _declines(side, outcome):
            raise ModuleIncomparable(outcome.error)
        if outcome.ok and not (outcome.capture and outcome.capture.graphs):
            raise ModuleIncomparable(f"the compiler captured nothing, so {what} ran in eager mode")

    def _narrowed(self, scene: Scene, visit: Visit, phase: Phase) -> list[Fault]:
        return narrowed(self.found.side, scene, visit, phase, eager=self.eager)


def _declines(side: ModelSide, outcome: Outcome) -> bool:
    refusal = Refusal(f"{outcome.error_type}: {outcome.message}", "", compiled=True)
    limitation = side.client.backend.adapter.limitation(refusal) if outcome.status == "raised" else None
    return limitation is not None and limitation.lacks == "mode"
