"""The run around one model or many: it starts the backends, stores what was compared, and concludes."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from difftest._data.errors import IncompleteError
from difftest._data.findings import NOT_SHOWN
from difftest._data.manifests import RunKind
from difftest._data.outcomes import Mode, Target
from difftest._data.results import Result
from difftest._models.comparison import ComparedTarget, Judging
from difftest._models.options import ModelOptions
from difftest._models.provision import provision
from difftest._models.report import ModelReport
from difftest._plan.catalogue import shipped_rule_files
from difftest._report.tally import Ending
from difftest._run.inputs import digests_of_judging
from difftest._run.life import ActiveRun, checked_out_folder, new_info
from difftest._run.scope import baseline_for, chosen_devices, deliberate_rules, load_rule_files
from difftest._run.session import Session
from difftest._source.scripts import DATA_FILE, SCRIPT
from difftest._store.baseline import Baseline
from difftest._store.ledger import data_of
from difftest._store.scratch import scratch_folder
from difftest._triage.grouping import Grouping
from difftest._triage.investigate import TriageReport
from difftest._workers.backends import Backend


@contextlib.contextmanager
def started_run(asked: ModelOptions, kind: RunKind) -> Iterator["ModelRun"]:
    """Its folder is not touched until its `run` is entered."""
    options = asked.run
    out = checked_out_folder(options, kind, asked.ports.values())
    # The shipped rules are for ops, and a module's path may happen to be an op's name.
    rules = load_rule_files(map(Path, options.known_files if options.known else ()), options)
    named = [*asked.ports.values(), *itertools.chain(*asked.packages.values())]
    info, baseline = (
        new_info(options, kind, map(os.path.dirname, filter(os.path.isabs, named))),
        baseline_for(options),
    )
    info.inputs = digests_of_judging(options, rules)
    run = ActiveRun(info, out, rules)
    # The workers write to the folder, so they end before it is removed.
    with scratch_folder() as scratch, contextlib.closing(Session(options)) as session:
        libraries = provision(asked, session.manager)
        info.backends, info.notes, info.problems = session.start(), session.notes, session.problems
        # An earlier run is not replaced by one in which only the reference has started.
        replaces = out and (out / "run.json").exists()
        if options.reference not in info.backends or (replaces and info.problems and len(info.backends) == 1):
            raise IncompleteError("; ".join(info.problems))
        started = {name: session.manager.backends[name] for name in info.backends}
        for name, backend in started.items():
            backend.info = replace(
                backend.info, versions={**backend.info.versions, **libraries.get(name, {})}
            )
            info.backends[name] = replace(info.backends[name], versions=backend.info.versions)
        yield ModelRun(run, session, started, scratch, baseline)


@dataclass
class ModelRun:
    run: ActiveRun
    session: Session
    backends: Mapping[str, Backend]  # those that have started
    scratch: Path
    baseline: Baseline | None

    @cached_property
    def judging(self) -> Judging:
        """A device or a mode that a backend lacks is noted as a problem of the run."""
        info, places = self.run.info, dict[Target, list[Mode]]()
        devices = chosen_devices(info.options, info.backends, info.problems)
        for name, described in info.backends.items():
            missing = self.backends[name].missing_modes
            lacking = [mode for mode in described.modes if mode in missing]
            info.problems += [f"{name} has no mode {mode} here: {missing[mode]}" for mode in lacking]
            modes = [mode for mode in described.modes if mode not in missing]
            places |= {Target(name, device): modes for device in devices[name] if described.modes}
        return Judging(
            places, [*load_rule_files(shipped_rule_files(), info.options), *deliberate_rules()], self.mark
        )

    def mark(self, result: Result) -> Result:
        marked = self.run.known.mark(result)
        return self.baseline.mark([marked])[0] if self.baseline else marked

    def write_scripts(self, compared: ComparedTarget, written: dict[str, tuple[str, str]]) -> None:
        """Gives each culprit its script. Faults of one finding share the first, which `written` has with its label."""
        ledger = self.run.writer.ledger
        for result, culprit, (files, label) in compared.scripts:
            if (folder := f"findings/{Grouping().id_of(result)}") not in written:
                beside = {f"{folder}/{name}": files[name] for name in files.keys() - {SCRIPT, DATA_FILE}}
                ledger.write({name: content for name, content in beside.items() if not ledger.is_users(name)})
                written[folder] = ledger.write_script(folder, files[SCRIPT], files[DATA_FILE])[0], label
            culprit.script, culprit.shown_by_script = written[folder][0], not written[folder][1]

    def add_results(self, compared: ComparedTarget) -> None:
        if compared.results:
            self.run.writer.add(compared.results[0].unit, str(compared.target), compared.results)

    def report_findings(self, asked: ModelOptions, reports: Iterable[ModelReport]) -> None:
        """Writes the bug report of each finding, around the script that it has already."""
        conclusion, folder = self.run.conclusion, self.run.stored.folder
        culprits = {
            PurePosixPath(culprit.script).parent.name: (report, culprit)
            for report in reports
            for backend in report.backends.values()
            for target in backend.targets
            for culprit in target.culprits
        }
        for finding in list(conclusion.findings.values()):
            report, culprit = culprits[finding.id]
            names = {SCRIPT: culprit.script, DATA_FILE: data_of(culprit.script)}
            files = {name: (folder / path).read_bytes() for name, path in names.items()}
            label = "" if culprit.shown_by_script else NOT_SHOWN
            command = asked.command(finding.backend, finding.mode, report.model)
            conclusion.add_report(TriageReport(replace(finding, label=label, command=command), files, []))

    def seal(self) -> Ending:
        run, info = self.run, self.run.info
        info.targets = list(dict.fromkeys(result.target for result in run.stored.results()))
        if info.state == "finished" and not info.problems:
            run.note_gaps()
        if info.state == "finished" and self.baseline:
            info.lost = self.baseline.lost(run.stored.results, info, ())
            if damage := self.baseline.damage:
                (info.notes if run.exit_code else info.problems).append(f"the baseline's {damage}")
        return run.seal()
