"""Runs that start from an earlier one."""

import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest._data.errors import UsageError
from difftest._data.manifests import MODEL_DIGEST
from difftest._data.options import Options
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._run.options import resolve
from difftest._run.pipeline import execute
from difftest._store import run_writer
from difftest._store.run_reader import StoredRun

# These change no verdict, so they may differ when a run is resumed.
_ABOUT_THE_MACHINE = ("jobs", "out", "scheduler", "verbose", "install", "timeout")
FREE_OPTIONS = (*_ABOUT_THE_MACHINE, "batch", "triage", "shrink_seconds")


def _earlier(given: Mapping[str, Any]) -> tuple[StoredRun, Options]:
    run = StoredRun.open(Path(given["out"]).absolute() if "out" in given else run_writer.latest())
    if run.info.digest == MODEL_DIGEST:
        raise UsageError(f"{run.folder} was made by `difftest model`; run that command again")
    return run, run.info.options


def resume(given: Mapping[str, Any], progress: Progress) -> Ending:
    """With a selection and nothing to continue, it starts: a job that may be restarted can always say --resume."""
    folder = Path(given.get("out", run_writer.RUNS / "latest"))
    if not (folder / "run.json").exists() and given.keys() & {"selection", "all"}:
        return execute(resolve(given), progress)
    run, before = _earlier(given)
    if run.info.digest in ("fuzz", "merged"):
        raise UsageError(f"{run.folder} was not made by `difftest run`, so it cannot be resumed")
    options = replace(resolve(given, before), out=str(run.folder))
    for name, value in vars(before).items():
        if name not in FREE_OPTIONS and getattr(options, name) != value:
            raise UsageError(
                f"the run in {run.folder} has {name} {value!r}, and cannot be resumed with {getattr(options, name)!r}"
            )
    return execute(options, progress, resumed=run)


def rerun_findings(given: Mapping[str, Any], progress: Progress) -> Ending | None:
    run, before = _earlier(given)
    found = run.folder / "found.jsonl"
    if not found.exists() or run.info.state != "finished":
        raise UsageError(f"the run in {run.folder} did not finish; continue it with --resume")
    if before.against:
        raise UsageError("a recording's findings cannot be rerun here; record again on its machine")
    if not found.stat().st_size:
        return None
    base = replace(before, all=False, shard="", out="", cases=before.case_files)
    # The findings are copied, since --out may be the very folder that holds them.
    with tempfile.TemporaryDirectory() as folder:
        options = resolve({**given, "all": False, "selection": shutil.copy(found, folder)}, base)
        return execute(options, progress)
