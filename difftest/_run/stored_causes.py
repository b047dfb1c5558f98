"""The causes of a run's folder: making them, and storing them."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from difftest._data.causes import Cause
from difftest._data.errors import IncompleteError
from difftest._data.findings import Finding
from difftest._data.results import Result
from difftest._report import bug_report
from difftest._report.posting import hider_for
from difftest._run.scope import deliberate_rules
from difftest._store.ledger import Ledger
from difftest._store.ownership import files_of_run
from difftest._store.run_reader import StoredRun
from difftest._store.run_writer import json_text
from difftest._triage.causes import joined


def causes_of(run: StoredRun) -> list[Cause]:
    """The stored causes. For a run that has none stored, as the first release's runs have not, they are made now."""
    findings = run.findings()
    return _stored(run, findings) or make_causes(run, findings, run.results())


def store_causes(
    run: StoredRun, ledger: Ledger, findings: Sequence[Finding], causes: list[Cause]
) -> list[Cause]:
    """Writes causes.json, and a bug report beside the best script of each cause. The causes get those reports' paths."""
    by_id = {finding.id: finding for finding in findings}
    hider = hider_for(run.info)
    for cause in causes:
        if (script := run.text_of(cause.repro)) and run.holds(str(PurePosixPath(cause.repro).parent)):
            cause.report = ledger.free_name(str(PurePosixPath(cause.repro).with_name("cause.md")))
            text = bug_report.of_cause(cause, by_id, script, run.info, hider)
            ledger.write({cause.report: text.encode()})
    ledger.write({"causes.json": json_text([cause.to_json() for cause in causes]).encode()})
    return causes


def with_causes_stored(run: StoredRun) -> list[Cause]:
    """`causes_of`, which also stores missing ones, unless the folder is read-only, in use, or has a user's causes.json."""
    findings = run.findings()
    path = run.folder / "causes.json"
    is_foreign = path.exists() and path not in files_of_run(run.folder)
    if stored := _stored(run, findings):
        return stored
    causes = make_causes(run, findings, run.results())
    if run.info.state != "running" and not (
        is_foreign or (ledger := Ledger(run.folder)).is_edited(path.name)
    ):
        with contextlib.suppress(IncompleteError):
            store_causes(run, ledger, findings, causes)
    return causes


def make_causes(run: StoredRun, findings: Sequence[Finding], results: Iterable[Result]) -> list[Cause]:
    return joined(findings, results, run.info.backends, deliberate_rules()) if findings else []


def _stored(run: StoredRun, findings: Sequence[Finding]) -> list[Cause]:
    # A release without causes may have rewritten the run, and left a causes.json that no longer fits its findings.
    causes = run.causes()
    joined_ids = sorted(id for cause in causes for id in cause.findings)
    return causes if joined_ids == sorted(finding.id for finding in findings) else []
