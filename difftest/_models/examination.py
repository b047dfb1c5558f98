"""Examines a model on one target in eager mode: forward, backward and in training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise

from difftest._data.outcomes import Capture
from difftest._models import overriding
from difftest._models.errors import TensorError
from difftest._models.faults import Fault, failure
from difftest._models.narrowing import ModuleIncomparable, isolated_fault, narrowed
from difftest._models.preparation import PreparedModel
from difftest._models.probes import Probes
from difftest._models.report import PHASES, Phase, Standing, shown_name
from difftest._models.sides import ModelSide
from difftest._models.snapshots import Snapshot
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
    errors: dict[Phase, dict[str, TensorError]] = field(default_factory=dict)  # of each module's own code
    overridden: frozenset[str] = frozenset()  # the modules whose own code was compared by itself
    losses: list[float] = field(default_factory=list)
    optimizer: Module = field(default_factory=lambda: Module(""))
    capture: Capture | None = None
    probes: Probes | None = None  # kept, since the scripts of its faults read its bundles

    def blame(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.faults.setdefault(fault.path, fault)
            self.standings[fault.phase] = "differs"

    def run_phases(self, *actions: Callable[[], None]) -> None:
        for phase, action in zip(PHASES, actions, strict=True):
            try:
                action()
                self.standings.setdefault(phase, "agrees")
            except ModuleIncomparable as cause:
                self.blame(cause.faults)
                self.gaps[phase] = str(cause)
                self.standings.setdefault(phase, "not compared")

    def propagate(self) -> None:
        """Once a phase differs the later ones do too, since wrong outputs give wrong gradients and wrong updates."""
        for earlier, later in pairwise(PHASES):
            if self.standings.get(earlier) == "differs" and self.standings.get(later) == "agrees":
                self.standings[later] = "differs"


def check_possible(prepared: PreparedModel, training: Training | None, phase: Phase) -> None:
    if prepared.random_in_eval_mode:
        names = ", ".join(sorted(map(shown_name, prepared.random_in_eval_mode)))
        raise ModuleIncomparable(f"the code of {names} draws random numbers even in eval mode")
    if phase != "forward" and training is None:
        raise ModuleIncomparable(_NO_GRADIENTS)
    if phase == "training" and training and not training.steps:
        raise ModuleIncomparable(_NO_STEPS)


class _EagerExaminer:
    def __init__(self, side: ModelSide, prepared: PreparedModel, training: Training | None) -> None:
        self.side, self.prepared, self.training, self.found = side, prepared, training, Examination(side)
        self.paths = frozenset(side.binding.modules) - prepared.not_overridable

    def forward(self) -> None:
        snapshot, found = self.prepared.snapshot, self.found
        analysis = overriding.forward(self.side, snapshot, self.paths)
        self.forward_pass, found.overridden = analysis.request, analysis.request.paths
        found.probes = Probes(self.side, snapshot)
        random = self.prepared.random_in_eval_mode
        found.errors["forward"] = {
            path: error for path, error in analysis.errors.items() if path not in random
        }
        # A module keeps its first fault, and a probe shows one more plainly than the model's own input does.
        found.blame(found.probes.faults(found.overridden))
        found.blame(fault for fault in analysis.faults.values() if fault.path not in random)
        check_possible(self.prepared, self.training, "forward")
        self._as_a_whole(snapshot, "forward")
        if self.prepared.in_eval_mode:
            self._as_a_whole(self.prepared.in_eval_mode, "forward")

    def backward(self) -> None:
        check_possible(self.prepared, self.training, "backward")
        if "forward" in self.found.gaps:
            raise ModuleIncomparable(self.found.gaps["forward"])
        analysis = overriding.backward(self.side, self.prepared.snapshot, self.forward_pass)
        self.found.errors["backward"] = analysis.errors
        self.found.blame(self._without_tied(analysis.faults.values()))
        self._as_a_whole(self.prepared.snapshot, "backward")

    def train(self) -> None:
        check_possible(self.prepared, self.training, "training")
        assert self.training
        self.found.losses = list(self.training.own_losses(self.side))
        for step in self.training.steps:
            # The first step's outputs and gradients have been compared already.
            for phase in PHASES[2 if step.snapshot is self.prepared.snapshot else 0 :]:
                self._as_a_whole(step.snapshot, phase, reported_as="training")
        fault, self.found.optimizer = self.training.optimizer_fault(self.side)
        self.found.blame(filter(None, [fault]))

    def _without_tied(self, faults: Iterable[Fault]) -> Iterable[Fault]:
        """A tied weight's gradient is charged to its first owner, though a faulty module that shares it may be the cause."""
        tensors = self.prepared.snapshot.reference.single.layout.tensors
        tied = {
            tensor.first.rpartition(".")[0]
            for name, tensor in tensors.items()
            if tensor.first != name and name.rpartition(".")[0] in self.found.faults
        }
        return [fault for fault in faults if fault.path not in tied]

    def _as_a_whole(self, snapshot: Snapshot, phase: Phase, reported_as: Phase | None = None) -> None:
        """Runs the model without overrides, and locates a difference that no fault found so far explains.

        Overrides hide what passes between modules besides values, such as a layout or shared memory.
        """
        is_explained = "differs" in map(self.found.standings.get, PHASES[: PHASES.index(phase) + 1])
        if is_explained and snapshot.label != "eval":
            return
        # At later steps of training only the loss is compared, not the outputs too, which saves a pass.
        calls = dict.fromkeys([*[snapshot.model] * (phase == "forward" and not reported_as), snapshot.whole])
        call = next((call for call in calls if isolated_fault(self.side, snapshot, call, phase)), None)
        if call is None:
            return
        analysis = overriding.forward(self.side, snapshot, self.paths)
        if phase == "backward" and not analysis.faults:
            analysis = overriding.backward(self.side, snapshot, analysis.request)
        faults = list(analysis.faults.values())
        if not (faults or is_explained):
            faults = narrowed(self.side, snapshot, call, phase)
        self.found.blame(faults)
        if faults and reported_as:
            self.found.standings[reported_as] = "differs"


def in_eager_mode(side: ModelSide, prepared: PreparedModel, training: Training | None) -> Examination:
    examiner = _EagerExaminer(side, prepared, training)
    examiner.found.run_phases(examiner.forward, examiner.backward, examiner.train)
    examiner.found.propagate()
    return examiner.found


def construction_failure(side: ModelSide, prepared: PreparedModel, reply: Reply) -> Examination:
    """The examination of a backend on which making the model fails, though it works on PyTorch."""
    found = Examination(side)
    found.blame([failure("", "forward", prepared.snapshot, None, reply)])
    for phase in PHASES[1:]:
        found.standings[phase], found.gaps[phase] = "not compared", "the model cannot be made"
    return found
