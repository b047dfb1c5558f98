"""The end of a run: its results grouped into findings, and the new ones investigated."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

from difftest._data.callfile import encode_call
from difftest._data.calls import Call
from difftest._data.findings import Finding
from difftest._data.results import Result
from difftest._plan.selection import Unit
from difftest._report import bug_report
from difftest._report.tally import Tally
from difftest._run.options import Options
from difftest._store.run_writer import Store, replace_file
from difftest._store.stored_run import StoredRun
from difftest._triage.grouping import Grouping, rank
from difftest._triage.investigate import Dossier


class Conclusion:
    def __init__(self, store: Store, run: StoredRun) -> None:
        self.store, self.run = store, run
        self.tally, self._grouping = Tally(), Grouping()
        for result in run.results():
            self.tally.add(result)
            if result.failing:
                self._grouping.add(result)
        pairs = self._grouping.findings()
        self.findings = {finding.id: finding for finding, _ in pairs}
        self._standing = {finding.id: (result.unit, *result.key) for finding, result in pairs}
        self.new_by_unit: dict[str, list[Finding]] = defaultdict(list)
        for finding, result in pairs:
            if not finding.known:
                self.new_by_unit[result.unit].append(finding)
        self._found: dict[str, list[Call]] = {}

    def subjects(self, units: Iterable[Unit]) -> Iterator[tuple[Unit, Finding]]:
        return ((unit, finding) for unit in units for finding in self.new_by_unit.get(unit.id, ()))

    def note_uninvestigated(self, unit: Unit, finding: Finding) -> None:
        self._found[finding.id] = [item.call for item in unit.items if item.call.id == finding.sample][:1]

    def file(self, dossier: Dossier, options: Options) -> None:
        finding, files = dossier.finding, dict(dossier.files)
        subfolder = f"findings/{finding.id}"
        if finding.backend in options.backends:
            case_files = [
                *options.cases,
                *(each for each in options.selection if each.lower().endswith(".py")),
            ]
            command = bug_report.rerun_command(
                finding, self.store.folder / subfolder / "call.jsonl", options, case_files
            )
            finding = replace(finding, command=command)
        if "repro.py" in files:
            finding = replace(finding, repro=f"{subfolder}/repro.py", report=f"{subfolder}/report.md")
            text = bug_report.markdown(
                finding, files["repro.py"].decode(), self.run.info["backends"], options.reference
            )
            files["report.md"] = text.encode()
        self.store.write_files(subfolder, files)
        self.findings[finding.id] = finding
        self._found[finding.id] = dossier.calls

    def adopt(self, finding: Finding, calls: list[Call]) -> None:
        """Takes over what another run learnt of one of these findings."""
        ours = self.findings[finding.id]
        self.findings[finding.id] = replace(
            finding, count=ours.count, modes=ours.modes, spellings=ours.spellings
        )
        self._found[finding.id] = calls

    def write(self) -> list[Finding]:
        ranked = sorted(self.findings.values(), key=rank)
        if ranked:
            self.store.rewrite(map(self._annotated, self.run.results()))
        self.store.write_json("findings.json", [asdict(finding) for finding in ranked])
        calls = [call for finding in ranked for call in self._found.get(finding.id, ())]
        replace_file(
            self.store.folder / "found.jsonl", (json.dumps(line) + "\n" for line in _distinct(calls))
        )
        return ranked

    def _annotated(self, result: Result) -> Result:
        if not result.failing:
            return result
        finding = self.findings[self._grouping.id_of(result)]
        stands = (result.unit, *result.key) == self._standing[finding.id]
        return replace(result, finding=finding.id, label=finding.label, repro=finding.repro if stands else "")


def _distinct(calls: Iterable[Call]) -> Iterator[dict[str, Any]]:
    """Each call once, under an id of its own: samples of different ops may share one."""
    by_id: dict[str, dict[str, Any]] = {}
    for call in calls:
        line = encode_call(call)
        for name in (call.id, f"{call.id}/{call.op}", f"{call.id}/{call.op}/{len(by_id)}"):
            if name not in by_id:
                by_id[name] = line
                yield {**line, "id": name}
            if by_id[name] == line:
                break
