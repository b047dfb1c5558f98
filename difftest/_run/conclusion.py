"""The end of a run: its results grouped into findings, those investigated, and then joined into causes."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from difftest._data.callfile import encode_call
from difftest._data.calls import Call
from difftest._data.causes import Cause
from difftest._data.files import replace_file
from difftest._data.findings import Finding
from difftest._data.results import Result
from difftest._data.tasks import group_of
from difftest._plan.plan import Plan
from difftest._report import bug_report
from difftest._report.posting import hider_for
from difftest._report.rerun_command import rerun_command
from difftest._report.tally import Tally
from difftest._run.job import Investigate
from difftest._run.stored_causes import make_causes, store_causes
from difftest._source.scripts import DATA_FILE, SCRIPT
from difftest._store.run_reader import StoredRun
from difftest._store.run_writer import RunWriter, write_json
from difftest._triage.grouping import Grouping, rank
from difftest._triage.investigate import TriageDepth, TriageReport
from difftest._triage.titles import headline


class Conclusion:
    """The counts and findings of a run's stored results, to which triage adds what it learns."""

    def __init__(self, writer: RunWriter, run: StoredRun) -> None:
        self.writer, self.run, self._hider = writer, run, hider_for(run.info)
        self.tally, self._grouping = Tally(), Grouping()
        self._failing: dict[int, Result] = {}  # by their positions among the results
        for position, result in enumerate(run.results()):
            self.tally.add(result)
            if result.failing:
                self._failing[position] = result
                self._grouping.add(result)
        pairs = self._grouping.findings()
        self.findings = {finding.id: finding for finding, _ in pairs}
        # The unit and the key of the result that stands for each finding.
        self._standing = {finding.id: (result.unit, *result.key) for finding, result in pairs}
        # Each finding with its evidence, and still with the call that the run made.
        self._unshrunk = dict(self.findings)
        self._found: dict[str, list[Call]] = {}  # each finding's calls, for found.jsonl

    def assignments(self, plan: Plan, depths: Mapping[str, TriageDepth]) -> Iterator[Investigate]:
        """For the findings in `depths`. Each starts from the run's own call, with the evidence so far."""
        by_group: dict[str, list[tuple[str, Finding, TriageDepth]]] = defaultdict(list)
        for id in filter(depths.__contains__, self.findings):
            unit = self._standing[id][0]
            by_group[group_of(unit)].append((unit, self._unshrunk[id], depths[id]))
        partitions, left = plan.partitions(only=by_group), sum(map(len, by_group.values()))
        while left and (partition := next(partitions, None)):
            own = [entry for entry in by_group[partition.group] if partition.unit in ("", entry[0])]
            left -= len(own)
            for device in dict.fromkeys(finding.device for _, finding, _ in own):
                yield Investigate(partition, device, [entry for entry in own if entry[1].device == device])

    def leaders(self) -> list[str]:
        """The finding that shows each new cause best, by what is known so far, and the gravest first."""
        causes = make_causes(self.run, list(self.findings.values()), self._annotated().values())
        return [cause.findings[0] for cause in causes if not cause.known]

    def add_report(self, triaged: TriageReport) -> None:
        """Takes over what triage learnt of a finding, and writes its script and its bug report."""
        finding = self._with_files(triaged.finding, triaged.files)
        if not triaged.files:
            self._unshrunk[finding.id] = finding
        self.findings[finding.id] = finding
        self._found[finding.id] = triaged.calls

    def _with_files(self, finding: Finding, files: Mapping[str, bytes]) -> Finding:
        """Writes the files beside any that the user has edited. The finding that it returns has their paths."""
        ledger, info, subfolder = self.writer.ledger, self.run.info, f"findings/{finding.id}"
        if "call.jsonl" in files:
            name = ledger.free_name(usual := f"{subfolder}/call.jsonl")
            ledger.write({name: b"".join(map(self._posted_call, files["call.jsonl"].splitlines()))})
            finding = replace(finding, calls="" if name == usual else name)
            finding = replace(finding, command=rerun_command(finding, self.run.folder, info.options))
        if SCRIPT in files:
            repro, script = ledger.write_script(subfolder, files[SCRIPT], files.get(DATA_FILE))
            finding = replace(finding, repro=repro, report=ledger.free_name(f"{subfolder}/report.md"))
            text = script.decode(errors="replace")
            report = bug_report.of_finding(finding, headline(finding), text, info, self._hider)
            ledger.write({finding.report: report.encode()})
        return finding

    def _posted_call(self, line: bytes) -> bytes:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            call = json.loads(line)
            line = json.dumps({**call, "meta": self._hider.values(call["meta"])}).encode()
        return line + b"\n"

    def adopt(self, finding: Finding, files: Mapping[str, bytes], calls: list[Call]) -> None:
        """Takes over what another run learnt of one of these findings."""
        finding = self._with_files(finding, files)
        merged = self.findings[finding.id]
        self.findings[finding.id] = replace(
            finding, count=merged.count, modes=merged.modes, spellings=merged.spellings
        )
        self._found[finding.id] = calls

    def write(self) -> tuple[list[Finding], list[Cause]]:
        ranked = sorted(self.findings.values(), key=rank)
        if failing := self._annotated():
            self.writer.amend(failing)
        # A rerun that has not compared all its findings again keeps the calls that it started from.
        if not self.run.info.is_rerun:
            ranked = self._write_found(ranked)
        write_json(self.run.folder / "findings.json", [finding.to_json() for finding in ranked])
        causes = make_causes(self.run, ranked, failing.values())
        return ranked, store_causes(self.run, self.writer.ledger, ranked, causes)

    def _write_found(self, findings: list[Finding]) -> list[Finding]:
        """Writes found.jsonl. The findings that it returns say under which id that file has their call."""
        lines: dict[str, dict[str, Any]] = {}
        named = []
        for finding in findings:
            ids = [_add_once(call, lines) for call in self._found.get(finding.id, ())]
            named.append(replace(finding, found_as=ids[-1] if ids and ids[-1] != finding.sample else ""))
        texts = (json.dumps({**line, "id": id}) + "\n" for id, line in lines.items())
        replace_file(self.run.folder / "found.jsonl", texts)
        return named

    def _annotated(self) -> dict[int, Result]:
        return {position: self._with_its_finding(result) for position, result in self._failing.items()}

    def _with_its_finding(self, result: Result) -> Result:
        finding = self.findings[self._grouping.id_of(result)]
        stands = (result.unit, *result.key) == self._standing[finding.id]
        return replace(result, finding=finding.id, label=finding.label, repro=finding.repro if stands else "")


def _add_once(call: Call, lines: dict[str, dict[str, Any]]) -> str:
    """Returns the call's id among the lines. Samples of different ops may share an id, and then get a suffix."""
    line = encode_call(call)
    ids = (call.id, f"{call.id}/{call.op}", f"{call.id}/{call.op}/{len(lines)}")
    return next(id for id in ids if lines.setdefault(id, line) == line)
