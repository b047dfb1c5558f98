"""Examines a model on one target in eager mode: forward, backward, in training and in generation."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from difftest._data.failures import error_line
from difftest._data.outcomes import Capture
from difftest._models import overriding, stand_ins
from difftest._models.curves import JudgedCurve, judged_curve
from difftest._models.errors import TensorError
from difftest._models.faults import Fault, failure
from difftest._models.generation import generation_faults
from difftest._models.losses import UNJUDGED_CURVE
from difftest._models.masks import with_fitting_masks
from difftest._models.narrowing import ModuleIncomparable, isolated_fault, narrowed
from difftest._models.optimizers import OptimizerExaminer
from difftest._models.preparation import PreparedModel
from difftest._models.probes import probe_faults
from difftest._models.report import PHASES, STEP_PHASES, Phase, shown_name
from difftest._models.sides import ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.training import Training, training_for
from difftest._models.worker.records import GENERATE, Module, PassLog, Reply, Trainers, enclosing_paths
from difftest._report.text import one_line, some

NOTHING_TO_COMPARE = _NO_GRADIENTS, _NO_STEPS, _NO_GENERATE, _FORWARD_ONLY = (
    "no weight of the model gets a gradient",
    "--steps is 0",
    "the port defines no function generate(model, inputs)",
    "--forward-only is set",
)
_BATCHES_PAST_A_FAULT = 8  # each costs several passes, since the fault shows in it too


@dataclass
class Examination:
    """What was found on one target. `prepared` and `training` are PyTorch's side as it was compared with this one."""

    side: ModelSide
    prepared: PreparedModel
    training: Training | None
    gaps: dict[Phase, str] = field(default_factory=dict)  # why a phase was not compared, in whole or in part
    errors: dict[Phase, dict[str, list[TensorError]]] = field(
        default_factory=dict
    )  # of each module's own code
    whole_errors: dict[Phase, list[TensorError]] = field(default_factory=dict)  # of the model as a whole
    overridden: frozenset[str] = frozenset()  # the modules whose own code was compared by itself
    harmless: dict[str, str] = field(default_factory=dict)  # as in `Analysis`
    logs: dict[int, PassLog] = field(default_factory=dict)  # by batch, that of the first overridden pass
    curve: JudgedCurve | None = None
    trainers: Trainers = field(default_factory=Trainers)
    capture: Capture | None = None
    eager: "Examination | None" = None  # for a compiled mode, that of the same backend and device
    called: dict[str, bool] = field(default_factory=dict)  # as `stand_ins.called` gives it
    wrong_kernels: tuple[
        str, ...
    ] = ()  # the ops whose stand-ins run because the device's kernels spoil the port
    _faults: dict[tuple[object, ...], Fault] = field(default_factory=dict)

    @property
    def faults(self) -> list[Fault]:
        return list(self._faults.values())

    def log_of(self, snapshot: Snapshot) -> PassLog:
        return self.logs.get(snapshot.batch.batch, PassLog())

    @property
    def phases(self) -> tuple[Phase, ...]:
        """A compiler gets the model alone, so only eager mode has generation."""
        generates = GENERATE in self.prepared.snapshot.reference.single.layout.modules
        return PHASES if generates and self.side.client.target.mode == "eager" else STEP_PHASES

    def blame(self, faults: Iterable[Fault]) -> None:
        """A module keeps one fault of each sort for each phase. A later one takes its place only if it is much graver."""
        for fault in faults:
            # With stand-ins the verdict is on the port, so what the device still lacks is nobody's fault.
            if self.side.client.loading.stand_ins is not None and stand_ins.lacks_a_kernel(self.side, fault):
                lacking = one_line(error_line(fault.facts))
                self.gaps.setdefault(
                    fault.phase, f"{shown_name(fault.path)} cannot run on this device: {lacking}"
                )
                continue
            if fault.phase != "generation" and fault.call and not fault.evidence:
                fault = replace(fault, message=fault.snapshot.when + fault.message)
            first = self._faults.setdefault(fault.sort, fault)
            if fault.is_graver_than(first):
                self._faults[fault.sort] = replace(fault, before=first.before)

    def run_phases(self, *actions: Callable[[], None]) -> None:
        for phase, action in zip(self.phases, actions, strict=False):
            count = self.training.count if phase == "training" and self.training else 1
            self.side.client.progress.stage(f"{phase.capitalize()} on {self.side.client.target}", count)
            try:
                action()
            except ModuleIncomparable as cause:
                self.blame(cause.faults)
                self.gaps[phase] = str(cause)
        if names := some(sorted(map(shown_name, self.prepared.snapshot.forced_to_eval)), 5):
            for phase in STEP_PHASES:
                self.gaps.setdefault(
                    phase, f"the code of {names} is random in train mode, so it ran in eval mode"
                )

    def untrained_batches(self) -> Iterator[Snapshot]:
        """The batches after the first, if no step of training will come to them."""
        first = self.prepared.snapshot
        for number in () if self.training else range(2, len(first.reference.batches) + 1):
            yield (snapshot := first.at_step(number))
            snapshot.forget()

    def check_possible(self, phase: Phase) -> None:
        if self.prepared.random_in_eval_mode:
            names = ", ".join(sorted(map(shown_name, self.prepared.random_in_eval_mode)))
            raise ModuleIncomparable(f"the code of {names} draws random numbers even in eval mode")
        if phase in ("backward", "training") and self.training is None:
            raise ModuleIncomparable(
                _FORWARD_ONLY if self.side.client.loading.forward_only else _NO_GRADIENTS
            )
        if phase == "training" and self.training and not self.training.count:
            raise ModuleIncomparable(_NO_STEPS)


class _EagerExaminer:
    def __init__(self, found: Examination, paths: frozenset[str]) -> None:
        self.found, self.paths, self.side, self.prepared = found, paths, found.side, found.prepared

    def forward(self) -> None:
        snapshot, found, random = self.prepared.snapshot, self.found, self.prepared.random_in_eval_mode
        self.forward_pass = analysis = overriding.forward(self.side, snapshot, self.paths)
        found.overridden, found.harmless, found.logs[0] = (
            analysis.request.paths,
            analysis.harmless,
            analysis.log,
        )
        found.errors["forward"] = {
            path: errors for path, errors in analysis.errors.items() if path not in random
        }
        found.blame(fault for fault in analysis.faults if fault.path not in random)
        found.check_possible("forward")
        if "forward" in found.gaps:
            return
        gross = {
            fault.path for fault in found.faults if fault.phase == "forward" and fault.kind != "precision"
        }
        found.blame(probe_faults(self.side, snapshot, analysis, gross))
        self._as_a_whole(snapshot, "forward")
        if in_eval_mode := self.prepared.in_eval_mode:
            self._as_a_whole(in_eval_mode, "forward")
        for later in found.untrained_batches():
            self._as_a_whole(later, "forward")

    def backward(self) -> None:
        self.found.check_possible("backward")
        if "forward" in self.found.gaps:
            raise ModuleIncomparable(self.found.gaps["forward"])
        analysis = overriding.backward(self.side, self.prepared.snapshot, self.forward_pass)
        self.found.errors["backward"] = analysis.errors
        self.found.blame(analysis.faults)
        self._as_a_whole(self.prepared.snapshot, "backward")

    def train(self) -> None:
        found, training, side = self.found, self.found.training, self.side
        found.check_possible("training")
        assert training
        optimizer = OptimizerExaminer(side, training)
        for step in training.steps():
            # The first step's outputs and gradients have been compared already.
            for phase in STEP_PHASES[2 if step.snapshot is self.prepared.snapshot else 0 :]:
                self._as_a_whole(step.snapshot, phase)
            optimizer.take(step)
            side.forget(step.snapshot)
            side.client.progress.advance("")
        del step
        found.blame(optimizer.faults())
        found.trainers = optimizer.real.trainers
        found.errors.update({"training": optimizer.errors} if optimizer.errors else {})
        found.curve = judged_curve(side, training)
        if found.curve.fault and not found.faults:
            found.blame([found.curve.fault])
        if not (found.curve.fault or math.isfinite(found.curve.allowed)):
            raise ModuleIncomparable(UNJUDGED_CURVE)

    def generate(self) -> None:
        self.found.check_possible("generation")
        if GENERATE not in self.side.layout.modules:
            raise ModuleIncomparable(_NO_GENERATE)
        faults, errors = generation_faults(self.side, self.prepared.in_eval_mode or self.prepared.snapshot)
        self.found.whole_errors["generation"] = errors
        self.found.blame(faults)

    def _as_a_whole(self, snapshot: Snapshot, phase: Phase) -> None:
        """Runs the model without overrides, and locates a difference that no fault found so far explains.

        Overrides hide what passes between modules besides values, such as a layout or shared memory.
        """
        is_first, is_eval = snapshot is self.prepared.snapshot, snapshot is self.prepared.in_eval_mode
        is_new_batch = 1 < snapshot.step <= len(snapshot.reference.batches)
        is_explained = any(PHASES.index(fault.phase) <= PHASES.index(phase) for fault in self.found.faults)
        # Eval mode and another batch may run other code, whose faults those that are known so far must not hide.
        if is_explained and not (is_eval or (is_new_batch and snapshot.step <= _BATCHES_PAST_A_FAULT)):
            return
        # On a batch that comes again only the loss is compared, not the outputs too, which saves a pass.
        calls = dict.fromkeys(
            [
                *[snapshot.model] * (phase == "forward" and (is_first or is_eval or is_new_batch)),
                snapshot.whole,
            ]
        )
        errors = self.found.whole_errors.setdefault("training" if snapshot.trained else phase, [])
        call = next(
            (call for call in calls if isolated_fault(self.side, snapshot, call, phase, errors=errors)), None
        )
        if call is None:
            return
        analysis = overriding.forward(self.side, snapshot, self.paths)
        self.found.logs.setdefault(snapshot.batch.batch, analysis.log)
        if phase == "backward" and not analysis.faults:
            analysis = overriding.backward(self.side, snapshot, analysis)
        faults = analysis.faults
        if not (faults or is_explained):
            faults = narrowed(self.side, snapshot, call, phase)
        self.found.blame(faults)


def in_eager_mode(side: ModelSide, prepared: PreparedModel, training: Training | None) -> Examination:
    paths = frozenset(side.binding.modules) - prepared.not_overridable - _inside_own_backward(side)
    fitted = with_fitting_masks(side, prepared.changed(mixed_dtype=side.layout.mixed_dtype), paths)
    if training and fitted is not prepared:
        training = training_for(fitted.snapshot, training.count)
    examiner = _EagerExaminer(Examination(side, fitted, training), paths)
    examiner.found.run_phases(examiner.forward, examiner.backward, examiner.train, examiner.generate)
    return examiner.found


def _inside_own_backward(side: ModelSide) -> set[str]:
    """No gradient passes through the children of a module that has one written by hand, so they are judged with it."""
    modules: Mapping[str, Module] = side.layout.modules
    return {
        path
        for path, own in side.binding.modules.items()
        if any(
            outer != own and outer in modules and modules[outer].has_own_backward
            for outer in enclosing_paths(own)
        )
        and not path.startswith("<")
    }


def construction_failure(side: ModelSide, prepared: PreparedModel, reply: Reply) -> Examination:
    """The examination of a backend on which making the model fails, though it works on PyTorch."""
    found = Examination(side, prepared, None)
    found.gaps = dict.fromkeys(found.phases[1:], "the model cannot be made")
    found.blame([failure("", "forward", prepared.snapshot, None, reply)])
    return found
