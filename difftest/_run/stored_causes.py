"""The causes of a run's folder: making them, storing them, and finding the ones that a user names."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from difftest._bisect.causes import dated
from difftest._data.causes import Cause
from difftest._data.errors import IncompleteError, UsageError, unknown
from difftest._data.findings import Finding
from difftest._report import bug_report
from difftest._report.text import printable, shown_path, some
from difftest._run.scope import deliberate_rules
from difftest._store.ownership import files_of_run
from difftest._store.run_reader import StoredRun
from difftest._store.run_writer import RUNS, replace_file
from difftest._triage.causes import joined


def causes_of(run: StoredRun) -> list[Cause]:
    """Those that are stored. A run of a release that knew no causes gets them now."""
    findings = run.findings()
    return _stored(run, findings) or _made(run, findings)


def store_causes(run: StoredRun, findings: Sequence[Finding]) -> list[Cause]:
    """Writes causes.json, and a bug report beside the best script of each cause."""
    causes, by_id = _made(run, findings), {each.id: each for each in findings}
    for number, cause in enumerate(causes):
        if script := run.text_of(cause.repro):
            causes[number] = cause = replace(
                cause, report=str(PurePosixPath(cause.repro).with_name("cause.md"))
            )
            if run.holds(cause.report):
                text = bug_report.of_cause(cause, by_id, script, run.info)
                replace_file(run.folder / cause.report, [printable(text)])
    replace_file(
        run.folder / "causes.json", [json.dumps([each.to_json() for each in causes], indent=1), "\n"]
    )
    return causes


def with_causes_stored(run: StoredRun) -> list[Cause]:
    """Stores them if they are missing. A folder that is read-only, is being written or has another's is left alone."""
    findings = run.findings()
    path = run.folder / "causes.json"
    is_foreign = path.exists() and path not in files_of_run(run.folder)
    if (stored := _stored(run, findings)) or run.info.state == "running" or is_foreign:
        return stored or _made(run, findings)
    with contextlib.suppress(IncompleteError):
        return store_causes(run, findings)
    return _made(run, findings)


def _made(run: StoredRun, findings: Sequence[Finding]) -> list[Cause]:
    causes = joined(findings, run.results(), run.info.backends, deliberate_rules()) if findings else []
    return dated(causes, run.histories())


def _stored(run: StoredRun, findings: Sequence[Finding]) -> list[Cause]:
    # An older release that wrote to the folder later has left causes.json as it was.
    causes = run.causes()
    fits = sorted(id for cause in causes for id in cause.findings) == sorted(each.id for each in findings)
    return causes if fits else []


def look_up(names: Sequence[str], folder: Path | None) -> tuple[StoredRun, list[Cause], list[Cause]]:
    """A run, all its causes, and those that are named. Without a folder, it is the latest run that has them."""
    errors = []
    for each in [folder] if folder else _runs_here():
        run = StoredRun.open(each)
        causes = causes_of(run)
        try:
            named = {cause.id: cause for cause in (_named(name, causes) for name in names)}
            return run, causes, list(named.values())
        except UsageError as error:
            errors.append(f"in the run {shown_path(each)}: {error}")
        # Only a whole id means the same in every run.
        if not all("-" in name for name in names):
            break
    raise UsageError(errors[0] if errors else "there is no run in this folder; name one with --run DIR")


def _runs_here() -> Iterator[Path]:
    manifests = [*RUNS.glob("[0-9]*/run.json"), *Path().glob("*/run.json"), *Path().glob("run.json")]
    for manifest in sorted(manifests, key=lambda path: path.stat().st_mtime, reverse=True):
        if manifest.with_name("results.jsonl").exists():
            yield manifest.parent


def _named(name: str, causes: Sequence[Cause]) -> Cause:
    wanted = name.strip().lower()
    numbered = {str(number): cause for number, cause in enumerate(causes, 1)}
    by_finding = {id.lower(): cause for cause in causes for id in cause.findings}
    if exact := {**by_finding, **numbered, **{cause.id: cause for cause in causes}}.get(wanted):
        return exact
    starting = [cause for cause in causes if wanted and cause.id.startswith(wanted)]
    if len(starting) > 1:
        raise UsageError(f"{name!r} starts several ids: {some((each.id for each in starting), 10)}")
    if not starting:
        raise unknown("cause", name.strip(), (cause.id for cause in causes))
    return starting[0]
