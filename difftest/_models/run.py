"""A run of a whole model from start to end: set up, examine, store."""

import itertools
import os
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from difftest._data.errors import IncompleteError
from difftest._data.findings import Finding
from difftest._data.outcomes import Target
from difftest._data.results import Result
from difftest._models.examination import Examination
from difftest._models.options import ModelOptions
from difftest._models.provision import provision
from difftest._models.report import BackendAnswer, Culprit, ModelReport, shown_name
from difftest._models.scripts import ScriptWriter
from difftest._models.setup import ModelSetup
from difftest._models.targets import TargetExaminer, UnusableModel, unexpected_gaps
from difftest._models.ties import tie_notes
from difftest._models.training import Training, training_for
from difftest._models.verdicts import BLUNT, UNIT, Verdicts, finite
from difftest._plan.catalogue import shipped_rule_files
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._report.text import shown_path, some
from difftest._run.life import ActiveRun, checked_out_folder, new_info
from difftest._run.scope import chosen_devices, deliberate_rules, load_rule_files
from difftest._run.session import Session
from difftest._store.ownership import MODEL
from difftest._store.run_writer import write_json
from difftest._store.scratch import scratch_folder
from difftest._triage.investigate import TriageReport

_ScriptKey = tuple[str, Target, str, str]


def execute(asked: ModelOptions, progress: Progress) -> Ending:
    """A model that does not load, or whose weights do not pair, is refused before a file is written."""
    options = asked.run
    out = checked_out_folder(options, "model", asked.ports.values())
    # The shipped rules are for ops, and a module's path may happen to be an op's name.
    rules = load_rule_files(map(Path, options.known_files if options.known else ()), options)
    named = [*asked.ports.values(), *itertools.chain(*asked.packages.values())]
    info = new_info(options, "model", map(os.path.dirname, filter(os.path.isabs, named)))
    run = ActiveRun(info, out, rules)
    # The workers write to the folder, so they end before it is removed.
    with scratch_folder() as scratch, closing(Session(options)) as session:
        provision(asked, session.manager)
        info.backends, info.notes, info.problems = session.start(), session.notes, session.problems
        # An earlier run is not replaced by one in which only the reference has started.
        replaces = out and (out / "run.json").exists()
        if options.reference not in info.backends or (replaces and info.problems and len(info.backends) == 1):
            raise IncompleteError("; ".join(info.problems))
        progress.stage("Loading the model", 1)
        started = {name: session.manager.backends[name] for name in info.backends}
        setup = ModelSetup(asked, started, scratch)
        progress.stage(f"Training on {options.reference}", 1)
        prepared = setup.prepared
        training = None if prepared.random_in_eval_mode else training_for(prepared.snapshot, asked.steps)
        report = ModelReport(shown_path(asked.file), asked.steps, notes=list(setup.remarks()))
        report.losses = list(map(finite, training.losses if training else ()))
        report.backends = {name: BackendAnswer() for name in options.backends}
        with run:
            model_run = _ModelRun(run, setup, training, report)
            model_run.examine_all(progress)
            return model_run.conclude()


def _key(result: Result | Finding) -> _ScriptKey:
    return (
        result.op,
        Target(result.backend, result.device, result.mode),
        result.check,
        result.kind or result.verdict,
    )


@dataclass
class _ModelRun:
    run: ActiveRun
    setup: ModelSetup
    training: Training | None
    report: ModelReport
    # The files and the label of each fault's script, by its result's op, target, check and kind.
    scripts: dict[_ScriptKey, tuple[dict[str, bytes], str]] = field(default_factory=dict)
    culprits: list[tuple[Culprit, Result]] = field(default_factory=list)

    def examine_all(self, progress: Progress) -> None:
        info = self.run.info
        devices = chosen_devices(info.options, info.backends, info.problems)
        tested = [name for name, backend in info.backends.items() if backend.modes]
        places = [Target(name, device) for name in tested for device in devices[name]]
        self.run.writer.start(info)
        with self.run.comparing():
            progress.stage("Comparing", len(places))
            for place in places:
                self._examine(place)
                progress.advance(f"{place.backend} on {place.device}")

    def _examine(self, place: Target) -> None:
        """Eager mode runs whether or not it is listed, since only it can tell the compiler's faults from the model's."""
        eager = None
        if place != Target(self.run.info.options.reference):
            eager = self._compare(TargetExaminer(self.setup, self.training, place))
            if eager is None or not eager.side.binding.modules:
                return
        missing = self.setup.backends[place.backend].missing_modes
        for mode in self.run.info.backends[place.backend].modes:
            if mode in missing:
                self.run.info.problems.append(f"{place.backend} has no mode {mode} here: {missing[mode]}")
            elif mode != "eager":
                examiner = TargetExaminer(self.setup, self.training, place._replace(mode=mode), eager)
                if found := self._compare(examiner):
                    found.side.close()
        if eager:
            eager.side.close()

    def _compare(self, examiner: TargetExaminer) -> Examination | None:
        """Examines one target, and stores what is found. None if there was nothing to examine."""
        target, backend = examiner.target, self.setup.backends[examiner.target.backend]
        shipped = [*load_rule_files(shipped_rule_files(), self.run.info.options), *deliberate_rules()]
        rules = [rule for rule in shipped if rule.applies_to(target.backend, backend.info)]
        try:
            verdicts = Verdicts(examiner.examine(), rules, self.run.known.mark)
            # A fault that its script does not show may have come from the state of one worker.
            if not self._write_scripts(verdicts):
                verdicts.found.side.close()
                suspects = {fault.path for fault in verdicts.failing}
                verdicts = Verdicts(examiner.examine(), rules, self.run.known.mark)
                self._write_scripts(verdicts)
                cleared = sorted(map(shown_name, suspects - {fault.path for fault in verdicts.failing}))
                self._note(target, "Differed once, but neither in a script nor in a fresh process", cleared)
        except UnusableModel as problem:
            self.run.info.problems.append(str(problem))
            return None
        self._note(target, "Not copied, since it has no such buffer", examiner.uncopied)
        self._store(verdicts)
        return verdicts.found

    def _write_scripts(self, verdicts: Verdicts) -> bool:
        """Writes and runs the script of each fault, and says whether all show theirs."""
        keys = {_key(result): fault for fault, result in reversed(verdicts.failing.items())}
        for key, fault in keys.items():
            self.scripts[key] = ScriptWriter(verdicts.found, fault).script(
                f"{key[0]} on {key[1]}: {fault.message}"
            )
        return not any(self.scripts[key][1] for key in keys)

    def _note(self, target: Target, text: str, names: list[str]) -> None:
        if names:
            self.report.backends[target.backend].note(f"{text}: {some(names, 5)}.")

    def _store(self, verdicts: Verdicts) -> None:
        found, answer = verdicts.found, verdicts.answer()
        target, kit = found.side.client.target, found.side.client.kit
        self.culprits += zip(answer.culprits, verdicts.failing.values(), strict=True)
        self.run.info.targets.append(str(target))
        self.run.writer.add(UNIT, str(target), [*verdicts.failing.values(), *verdicts.others()])
        own = self.report.backends[target.backend]
        own.add(answer, list(verdicts.order))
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
        if (mode := found.side.layout.selected_mode) and mode not in self.run.info.options.modes:
            own.note(
                f"The port selects {mode} mode, which this run left out. Add --modes {mode} to compare that too."
            )
        if dtype := found.side.layout.mixed_dtype:
            own.note(f"The port asks for mixed precision, so it is held only to the rounding of {dtype}.")
        if kit.backward_advice and self.training and target.backend not in self.setup.asked.ports:
            own.note(f"{kit.backward_advice}, as this comparison does.")
        if not own.guilty and target.backend != self.run.info.options.reference:
            gaps = unexpected_gaps(found)
            self.run.info.problems += [f"{target} was not compared in full: {gap}" for gap in gaps]

    def conclude(self) -> Ending:
        run, findings = self.run, self.run.conclusion.findings
        for finding in list(findings.values()):
            files, label = self.scripts[_key(finding)]
            command = self.setup.asked.command(finding.backend, finding.mode)
            run.conclusion.add_report(TriageReport(replace(finding, label=label, command=command), files, []))
        paths = {
            _key(replace(finding, mode=mode)): finding.repro
            for finding in findings.values()
            for mode in finding.modes
        }
        for culprit, result in self.culprits:
            culprit.script, culprit.shown_by_script = paths[_key(result)], not self.scripts[_key(result)][1]
        write_json(run.stored.folder / MODEL, self.report.to_json())
        if run.info.state == "finished" and not run.info.problems:
            run.note_gaps()
        return run.seal()
