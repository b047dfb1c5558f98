"""Compares one model on each target of a run. It stores nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from difftest._data.outcomes import Mode, Target
from difftest._data.results import Result
from difftest._models import stand_ins
from difftest._models.examination import Examination
from difftest._models.export import export
from difftest._models.faults import Fault
from difftest._models.report import BackendAnswer, Culprit, ModelReport, shown_name
from difftest._models.schedules import unchanging_rate
from difftest._models.scripts import Script, script_for
from difftest._models.setup import ModelSetup
from difftest._models.sides import ModelSide
from difftest._models.targets import TargetExaminer, UnusableModel, unexpected_gaps
from difftest._models.ties import tie_notes
from difftest._models.training import training_for
from difftest._models.verdicts import BLUNT, Verdicts, finite
from difftest._models.worker.records import FILE
from difftest._report.text import shown_path, some
from difftest._store.rules import Rule


@dataclass(frozen=True)
class Judging:
    """What all the models of a run are judged by."""

    places: Mapping[Target, Sequence[Mode]]  # each backend and device, with its modes
    shipped_rules: Sequence[Rule]  # for ops, so they only give reasons
    mark: Callable[[Result], Result]  # marks a result that the user's rules or baseline accept


@dataclass
class ComparedTarget:
    target: Target
    results: list[Result] = field(default_factory=list)
    scripts: list[tuple[Result, Culprit, Script]] = field(default_factory=list)  # one for each failing result
    unusable: str = ""  # why the model could not be examined there at all
    gaps: list[str] = field(default_factory=list)  # what was not compared, if no module is guilty


class Comparison:
    """Making one trains the model on PyTorch. `report` grows as the targets are compared."""

    def __init__(self, setup: ModelSetup) -> None:
        asked, prepared = setup.asked, setup.prepared
        self.setup = setup
        self.training = None if prepared.random_in_eval_mode else training_for(prepared.snapshot, asked.steps)
        self.report = ModelReport(
            asked.name or shown_path(asked.file), asked.steps, notes=list(setup.remarks())
        )
        self.report.batches, self.report.estimate = (
            len(prepared.snapshot.reference.batches),
            setup.needs._asdict(),
        )
        if self.training:
            self.report.losses = list(map(finite, self.training.curve.losses))
            self.report.notes += filter(None, [unchanging_rate(self.training)])
        # The port for which a checkpoint is asked, as it was first examined.
        self._exporting: ModelSide | None = None
        self.report.backends = {name: BackendAnswer() for name in asked.run.backends}

    def on(self, place: Target, judging: Judging) -> Iterator[ComparedTarget]:
        """Eager mode runs whether or not it is listed, since only it can tell the compiler's faults from the model's."""
        eager, modes = None, judging.places[place]
        with ExitStack() as workers:
            if place != Target(self.setup.asked.run.reference):
                compared, eager = self._compare(
                    TargetExaminer(self.setup, self.training, place), judging, workers
                )
                if eager and eager.side.binding.modules and place.backend == self.setup.asked.exporting:
                    self._exporting = self._exporting or eager.side
                yield compared
                if eager is None or not eager.side.binding.modules:
                    return
            for mode in (mode for mode in modes if mode != "eager"):
                more = eager.wrong_kernels if eager else ()
                examiner = TargetExaminer(self.setup, self.training, place._replace(mode=mode), eager, more)
                with ExitStack() as compiling:
                    yield self._compare(examiner, judging, compiling)[0]

    def export(self, compared: Iterable[ComparedTarget]) -> list[str]:
        """Writes the checkpoint if one is asked for, once all targets are compared. It gives the run's problem, if that fails."""
        asked = self.setup.asked
        if not asked.export:
            return []
        results = [
            result for own in compared if own.target.backend == asked.exporting for result in own.results
        ]
        self.report.checkpoint = checkpoint = export(self.setup, self._exporting, results)
        is_incomplete = checkpoint.problem and not any(result.new for result in results)
        return [f"{checkpoint.path} was not written: {checkpoint.problem}"] * bool(is_incomplete)

    def _compare(
        self, examiner: TargetExaminer, judging: Judging, workers: ExitStack
    ) -> tuple[ComparedTarget, Examination | None]:
        target, backend = examiner.target, self.setup.backends[examiner.target.backend]
        rules = [rule for rule in judging.shipped_rules if rule.applies_to(target.backend, backend.info)]

        def examined() -> tuple[Verdicts, dict[Fault, Script]]:
            workers.callback((found := examiner.examine_past_wrong_kernels()).side.close)
            verdicts = Verdicts(found, rules, judging.mark, self.setup.asked.name)
            failing = verdicts.failing.items()
            return verdicts, {fault: script_for(found, fault, result) for fault, result in failing}

        try:
            verdicts, scripts = examined()
            # A fault that its script does not show may have come from the state of one worker.
            if any(script.label for script in scripts.values()):
                verdicts.found.side.close()
                suspects = {fault.path for fault in scripts}
                verdicts, scripts = examined()
                cleared = sorted(map(shown_name, suspects - {fault.path for fault in scripts}))
                self._note(target, "Differed once, but neither in a script nor in a fresh process", cleared)
        except UnusableModel as problem:
            return ComparedTarget(target, unusable=str(problem)), None
        self._note(target, "Not copied, since it has no such buffer", examiner.uncopied)
        return self._answered(verdicts, scripts), verdicts.found

    def _note(self, target: Target, text: str, names: Sequence[str], most: int = 5) -> None:
        if names:
            self.report.backends[target.backend].note(f"{text}: {some(names, most)}.")

    def _answered(self, verdicts: Verdicts, scripts: Mapping[Fault, Script]) -> ComparedTarget:
        found, answer = verdicts.found, verdicts.answer()
        target, failing = found.side.client.target, list(verdicts.failing.values())
        own = self.report.backends[target.backend]
        own.add(answer, list(verdicts.order))
        self._add_notes(verdicts, own)
        if target.backend in self.setup.asked.ports:
            own.pairing = own.pairing or _pairing(found.side)
        compared = ComparedTarget(target, [*failing, *verdicts.others()])
        compared.scripts = list(zip(failing, answer.culprits, scripts.values(), strict=True))
        is_excused = own.guilty or target.backend == self.setup.asked.run.reference
        return compared if is_excused else replace(compared, gaps=unexpected_gaps(found))

    def _add_notes(self, verdicts: Verdicts, own: BackendAnswer) -> None:
        found, asked = verdicts.found, self.setup.asked
        target, kit = found.side.client.target, found.side.client.kit
        not_overridden = [
            path for path in verdicts.order if found.overridden and path not in found.overridden
        ]
        self._note(target, "Compared only as part of the module around them", not_overridden)
        self._note(
            target, "Differs with no effect on what follows", list(dict.fromkeys(found.harmless.values()))
        )
        self._note(target, f"Not compared in full, since {BLUNT}", list(map(shown_name, verdicts.blunt)))
        for note in tie_notes(self.setup.layout, found.side):
            own.note(note)
        if (mode := found.side.layout.selected_mode) and mode not in asked.run.modes:
            own.note(
                f"The port selects {mode} mode, which this run left out. Add --modes {mode} to compare that too."
            )
        if dtype := found.side.layout.mixed_dtype:
            own.note(f"The port asks for mixed precision, so it is held only to the rounding of {dtype}.")
        if kit.backward_advice and self.training and target.backend not in asked.ports:
            own.note(f"{kit.backward_advice}, as this comparison does.")
        if (
            kit.stand_ins
            and not asked.stand_ins
            and any(stand_ins.lacks_a_kernel(found.side, fault) for fault in found.faults)
        ):
            own.note(
                f"This {target.device} lacks a kernel that the port needs. --stand-ins supplies many of those."
            )
        own.stand_ins = sorted({*own.stand_ins, *(op for op, ran in found.called.items() if ran)})
        own.wrong_kernels = sorted({*own.wrong_kernels, *found.wrong_kernels})


def _pairing(side: ModelSide) -> dict[str, dict[str, Any]]:
    partners = {
        name: (path, side.layout.tensors[path])
        for name, path in side.binding.tensors.items()
        if not name.startswith(FILE)
    }
    return {
        name: {"path": path, "shape": list(own.shape), "name": own.checkpoint_name}
        for name, (path, own) in partners.items()
    }
