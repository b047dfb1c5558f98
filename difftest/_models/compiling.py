"""Examines a model in a compiled mode: as a whole, and where that differs, one submodule at a time."""

from dataclasses import dataclass

from difftest._data.limitations import Refusal
from difftest._data.outcomes import Outcome
from difftest._models.examination import Examination, check_possible
from difftest._models.faults import Fault
from difftest._models.narrowing import ModuleIncomparable, narrowed
from difftest._models.preparation import PreparedModel
from difftest._models.report import PHASES, Phase
from difftest._models.sides import IsolatedPass, ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.training import Training
from difftest._models.worker.records import ModuleCall


def in_compiled_mode(
    side: ModelSide, prepared: PreparedModel, training: Training | None, eager: Examination | None
) -> Examination:
    """Faults that `eager` has are not listed again, but a phase that does not agree there does not agree here."""
    found = Examination(side)
    examiner = _CompiledExaminer(found, prepared, training, eager.side if eager else None)
    found.run_phases(examiner.forward, examiner.backward, examiner.train)
    for phase in PHASES:
        if eager and eager.standings[phase] != "agrees" and found.standings[phase] == "agrees":
            found.standings[phase] = eager.standings[phase]
            found.gaps.update({phase: eager.gaps[phase]} if phase in eager.gaps else {})
    found.propagate()
    return found


@dataclass(frozen=True)
class _CompiledExaminer:
    found: Examination
    prepared: PreparedModel
    training: Training | None
    eager: ModelSide | None

    def forward(self) -> None:
        first = self.prepared.snapshot
        self._begin("forward")
        self._require_capture(IsolatedPass(first.model))
        for snapshot in filter(None, (first, self.prepared.in_eval_mode)):
            self.found.blame(self._narrowed(snapshot, snapshot.model, "forward"))
        if not self.found.faults and first.whole.then_loss:
            self.found.blame(self._narrowed(first, first.whole, "forward"))

    def backward(self) -> None:
        first = self.prepared.snapshot
        self._begin("backward")
        if not self.found.faults:
            self._require_capture(IsolatedPass(first.whole, differentiate=True))
            self.found.blame(self._narrowed(first, first.whole, "backward"))

    def train(self) -> None:
        """The optimizer is left out, since the model's mode does not affect it."""
        self._begin("training")
        assert self.training
        for step in self.training.steps:
            for phase in PHASES[2 if step.snapshot is self.prepared.snapshot else 0 :]:
                if not self.found.faults and (
                    faults := self._narrowed(step.snapshot, step.snapshot.whole, phase)
                ):
                    self.found.blame(faults)
                    self.found.standings["training"] = "differs"

    def _begin(self, phase: Phase) -> None:
        """Raises if the phase cannot be compared, as when an earlier one was not, or ended in an exception."""
        check_possible(self.prepared, self.training, phase)
        for gap in self.found.gaps.values():
            raise ModuleIncomparable(gap)
        if not all(fault.error for fault in self.found.faults.values()):
            raise ModuleIncomparable("the model does not get that far")

    def _require_capture(self, request: IsolatedPass) -> None:
        side, what = self.found.side, "its gradient" if request.differentiate else "the model"
        outcome = self.prepared.snapshot.run(side, request).outcome
        self.found.capture = self.found.capture or outcome.capture
        # PyTorch's own compiler may decline a model, and that is no fault of a port.
        if side.client.target.backend == self.prepared.snapshot.reference.name and _declines(side, outcome):
            raise ModuleIncomparable(outcome.error)
        if outcome.ok and not (outcome.capture and outcome.capture.graphs):
            raise ModuleIncomparable(f"the compiler captured nothing, so {what} ran in eager mode")

    def _narrowed(self, snapshot: Snapshot, call: ModuleCall, phase: Phase) -> list[Fault]:
        return narrowed(self.found.side, snapshot, call, phase, eager=self.eager)


def _declines(side: ModelSide, outcome: Outcome) -> bool:
    refusal = Refusal(f"{outcome.error_type}: {outcome.message}", "", compiled=True)
    limitation = side.client.backend.adapter.limitation(refusal) if outcome.status == "raised" else None
    return limitation is not None and limitation.lacks == "mode"
