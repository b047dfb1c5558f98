"""Examines a model in a compiled mode: as a whole, and where that differs, one submodule at a time."""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from difftest._data.limitations import Refusal
from difftest._data.outcomes import Outcome
from difftest._models.examination import Examination
from difftest._models.forms import form_faults
from difftest._models.narrowing import ModuleIncomparable, narrowed
from difftest._models.preparation import PreparedModel
from difftest._models.report import STEP_PHASES, Phase
from difftest._models.sides import IsolatedPass, ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.training import Training
from difftest._models.worker.records import ModuleCall


def in_compiled_mode(
    side: ModelSide, prepared: PreparedModel, training: Training | None, eager: Examination | None
) -> Examination:
    """Faults that `eager` has are not listed again, but what was not compared there is not compared here."""
    if eager:
        side.calls, prepared, training = eager.side.calls, eager.prepared, eager.training
    found = Examination(side, prepared, training, eager=eager)
    examiner = _CompiledExaminer(found)
    found.run_phases(examiner.forward, examiner.backward, examiner.train)
    in_eager_mode = eager.gaps if eager else {}
    found.gaps = {phase: gap for phase, gap in in_eager_mode.items() if phase in found.phases} | found.gaps
    return found


@dataclass(frozen=True)
class _CompiledExaminer:
    found: Examination

    def forward(self) -> None:
        found, first = self.found, self.found.prepared.snapshot
        self._begin("forward")
        outcome = self._require_capture(IsolatedPass(first.model))
        in_eager_mode = {fault.kind for fault in (found.eager.faults if found.eager else ())}
        forms = form_faults(found.side, first, outcome.value) if outcome.ok else ()
        found.blame(fault for fault in forms if fault.kind not in in_eager_mode)
        for snapshot in filter(None, (first, found.prepared.in_eval_mode)):
            self._narrow(snapshot, snapshot.model, "forward", "forward")
        if not found.faults and first.whole.then_loss:
            self._narrow(first, first.whole, "forward", "forward")
        for later in takewhile(lambda _: not found.faults, found.untrained_batches()):
            self._narrow(later, later.model, "forward", "forward")

    def backward(self) -> None:
        first = self.found.prepared.snapshot
        self._begin("backward")
        if not self.found.faults:
            self._require_capture(IsolatedPass(first.whole, differentiate=True))
            self._narrow(first, first.whole, "backward", "backward")

    def train(self) -> None:
        """The optimizer is left out, since the model's mode does not affect it."""
        self._begin("training")
        assert self.found.training
        for step in takewhile(lambda _: not self.found.faults, self.found.training.steps()):
            for phase in STEP_PHASES[2 if step.snapshot is self.found.prepared.snapshot else 0 :]:
                if not self.found.faults:
                    self._narrow(step.snapshot, step.snapshot.whole, phase, "training")
            self.found.side.client.progress.advance("")

    def _begin(self, phase: Phase) -> None:
        """Raises if the phase cannot be compared, as when an earlier one was not, or ended in an exception."""
        self.found.check_possible(phase)
        for gap in self.found.gaps.values():
            raise ModuleIncomparable(gap)
        if not all(fault.error for fault in self.found.faults):
            raise ModuleIncomparable("the model does not get that far")

    def _require_capture(self, request: IsolatedPass) -> Outcome:
        side, snapshot = self.found.side, self.found.prepared.snapshot
        outcome = snapshot.run(side, request).outcome
        self.found.capture = self.found.capture or outcome.capture
        # PyTorch's own compiler may decline a model, and that is no fault of a port.
        if side.client.target.backend == snapshot.reference.name and _declines(side, outcome):
            raise ModuleIncomparable(outcome.error)
        if outcome.ok and not (outcome.capture and outcome.capture.graphs):
            what = "its gradient" if request.differentiate else "the model"
            raise ModuleIncomparable(f"the compiler captured nothing, so {what} ran in eager mode")
        return outcome

    def _narrow(self, snapshot: Snapshot, call: ModuleCall, phase: Phase, counted_in: Phase) -> None:
        found, errors = self.found, self.found.whole_errors.setdefault(counted_in, [])
        eager = found.eager.side if found.eager else None
        faults = narrowed(found.side, snapshot, call, phase, eager=eager, errors=errors)
        has_dropout = any(inner.dropouts for inner in snapshot.calls.values()) if faults else False
        if has_dropout and not _repeats(found.side, snapshot):
            raise ModuleIncomparable("once it is compiled, some dropout draws masks of its own")
        found.blame(faults)


def _repeats(side: ModelSide, snapshot: Snapshot) -> bool:
    request = IsolatedPass(snapshot.model)
    first, second = (other.run(side, request) for other in (snapshot, snapshot.reseeded(snapshot.seed + 1)))
    if not (first.outcome.ok and second.outcome.ok):
        return True
    return all(np.array_equal(values, second.values[name], True) for name, values in first.values.items())


def _declines(side: ModelSide, outcome: Outcome) -> bool:
    refusal = Refusal(f"{outcome.error_type}: {outcome.message}", "", compiled=True)
    limitation = side.client.backend.adapter.limitation(refusal) if outcome.status == "raised" else None
    return limitation is not None and limitation.lacks == "mode"
