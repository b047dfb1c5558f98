"""A run of a whole model from start to end: set up, examine, store."""

import tempfile
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from difftest._data.errors import IncompleteError
from difftest._data.findings import UNSTABLE
from difftest._data.outcomes import Target
from difftest._models import examination
from difftest._models.compiling import in_compiled_mode
from difftest._models.examination import Examination
from difftest._models.options import ModelOptions
from difftest._models.preparation import missing_package
from difftest._models.provision import provision
from difftest._models.report import BackendAnswer, ModelReport, shown_name
from difftest._models.scripts import ScriptWriter
from difftest._models.setup import MAX_ERRORS, ModelSetup
from difftest._models.sides import ModelSide
from difftest._models.training import Training, training_for
from difftest._models.verdicts import UNIT, Verdicts, finite
from difftest._models.worker.records import Binding
from difftest._plan.catalogue import shipped_rule_files
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._report.text import shown_path, some
from difftest._run.life import ActiveRun, checked_out_folder, new_info
from difftest._run.scope import chosen_devices, deliberate_rules, load_rule_files
from difftest._run.session import Session
from difftest._store.ownership import MODEL
from difftest._store.run_writer import write_json
from difftest._triage.investigate import TriageReport


def execute(asked: ModelOptions, progress: Progress) -> Ending:
    """A model that does not load, or whose weights do not pair, is refused before a file is written."""
    options = asked.run
    out = checked_out_folder(options, "model", asked.ports.values())
    # The shipped rules are for ops, and a module's path may happen to be an op's name.
    rules = load_rule_files(map(Path, options.known_files if options.known else ()), options)
    info = new_info(options, "model")
    run = ActiveRun(info, out, rules)
    with closing(Session(options)) as session, tempfile.TemporaryDirectory(prefix="difftest-") as scratch:
        provision(asked, session.manager)
        info.backends, info.notes, info.problems = session.start(), session.notes, session.problems
        # An earlier run is not replaced by one in which only the reference has started.
        replaces = out and (out / "run.json").exists()
        if options.reference not in info.backends or (replaces and info.problems and len(info.backends) == 1):
            raise IncompleteError("; ".join(info.problems))
        progress.stage("Loading the model", 1)
        started = {name: session.manager.backends[name] for name in info.backends}
        setup = ModelSetup(asked, started, Path(scratch))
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


@dataclass
class _ModelRun:
    run: ActiveRun
    setup: ModelSetup
    training: Training | None
    report: ModelReport
    # The files and the label of each guilty module's script, by the module and the target.
    scripts: dict[tuple[str, Target], tuple[dict[str, bytes], str]] = field(default_factory=dict)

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
        prepared, eager = self.setup.prepared, None
        if place != Target(self.run.info.options.reference):
            if (side := self._side(place)) is None:
                return
            self._store(eager := examination.in_eager_mode(side, prepared, self.training))
        missing = self.setup.backends[place.backend].missing_modes
        for mode in self.run.info.backends[place.backend].modes:
            if mode in missing:
                self.run.info.problems.append(f"{place.backend} has no mode {mode} here: {missing[mode]}")
            elif mode != "eager" and (side := self._side(place._replace(mode=mode))):
                with closing(side):
                    self._store(in_compiled_mode(side, prepared, self.training, eager))
        if eager:
            eager.side.close()

    def _side(self, target: Target) -> ModelSide | None:
        """None if the model cannot be made or paired on the target. That is then stored as a problem or a result."""
        setup, client = self.setup, self.setup.connect(target)
        reply = client.load()
        if lacking := missing_package(reply, client):
            self.run.info.problems.append(lacking)
        elif reply.outcome.status in ("error", "skipped", "unsupported"):
            self.run.info.problems.append(f"the model did not load on {target}: {reply.outcome.error}")
        elif not reply.outcome.ok:
            side = ModelSide(client, setup.layout, Binding.none(), setup.scratch)
            self._store(examination.construction_failure(side, setup.prepared, reply))
        elif (pairing := setup.pair(target.backend, reply.outcome.value[0])).errors:
            errors = "; ".join(pairing.errors[:MAX_ERRORS])
            self.run.info.problems.append(f"the weights do not fit the model on {target.backend}: {errors}")
        else:
            client.bind(pairing.binding)
            self._note(target, "Not copied, since it has no such buffer", pairing.uncopied)
            return ModelSide(client, reply.outcome.value[0], pairing.binding, setup.scratch)
        return None

    def _note(self, target: Target, text: str, names: list[str]) -> None:
        if names:
            self.report.backends[target.backend].note(f"{text}: {some(names, 5)}.")

    def _store(self, found: Examination) -> None:
        target, backend = found.side.client.target, found.side.client.backend
        shipped = [*load_rule_files(shipped_rule_files(), self.run.info.options), *deliberate_rules()]
        rules = [rule for rule in shipped if rule.applies_to(target.backend, backend.info)]
        verdicts = Verdicts(found, self.setup.prepared, self.training, rules)
        answer = verdicts.answer()
        failing = [self.run.known.mark(verdicts.failing(fault)) for fault in verdicts.faults]
        for fault, result, culprit in zip(verdicts.faults, failing, answer.culprits, strict=True):
            culprit.known = result.known
            script = ScriptWriter(found.side, fault, self.training)
            files = script.files(f"{result.op} on {target}: {fault.message}")
            self.scripts[result.op, target] = files, "" if script.fails_alone else UNSTABLE
        self.run.info.targets.append(str(target))
        self.run.writer.add(UNIT, str(target), [*failing, *verdicts.others()])
        own = self.report.backends[target.backend]
        own.add(answer, list(verdicts.order))
        not_overridden = [
            path for path in verdicts.order if found.overridden and path not in found.overridden
        ]
        self._note(target, "Compared only as part of the module around them", not_overridden)
        kit = backend.adapter.models
        if kit and kit.backward_advice and self.training and target.backend not in self.setup.asked.ports:
            own.note(f"{kit.backward_advice}, as this comparison does.")
        if not own.guilty and target.backend != self.run.info.options.reference:
            unexpected = sorted(set(found.gaps.values()).difference(examination.NOTHING_TO_COMPARE))
            self.run.info.problems += [f"{target} was not compared in full: {gap}" for gap in unexpected]

    def conclude(self) -> Ending:
        run, findings = self.run, self.run.conclusion.findings
        for finding in list(findings.values()):
            files, label = self.scripts[finding.op, finding.place]
            command = self.setup.asked.command(finding.backend, finding.mode)
            run.conclusion.add_report(TriageReport(replace(finding, label=label, command=command), files, []))
        scripts = {
            (finding.op, finding.backend, finding.device, mode): finding.repro
            for finding in findings.values()
            for mode in finding.modes
        }
        for name, backend in self.report.backends.items():
            for target in backend.targets:
                for culprit in target.culprits:
                    culprit.script = scripts[shown_name(culprit.module), name, target.device, target.mode]
        write_json(run.stored.folder / MODEL, self.report.to_json())
        if run.info.state == "finished" and not run.info.problems:
            run.note_gaps()
        return run.seal()
