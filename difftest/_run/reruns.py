"""`--resume` and `--failed`: runs that start from an earlier one."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest._data.callfile import read_calls
from difftest._data.errors import IncompleteError, UsageError, read_text
from difftest._data.files import replace_file
from difftest._data.options import Trait
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._run.executors import MakeExecutor
from difftest._run.options import resolve
from difftest._run.pending import Rerun, pending_findings
from difftest._run.pipeline import execute
from difftest._store import run_writer
from difftest._store.run_reader import StoredRun
from difftest._store.scratch import scratch_folder


def _earlier(given: Mapping[str, Any]) -> StoredRun:
    run = StoredRun.open_unchecked(Path(given["out"]).absolute() if "out" in given else run_writer.latest())
    if run.info.kind in ("model", "models"):
        raise UsageError(f"{run.folder} was made by `difftest model`; run that command again")
    return run


def resume(given: Mapping[str, Any], progress: Progress, make_executor: MakeExecutor) -> Ending:
    """Continues a run. With a selection and no run to continue it starts one, so that a CI job can always pass --resume."""
    folder = Path(given.get("out", run_writer.RUNS / "latest"))
    if not (folder / "run.json").exists() and given.keys() & {"selection", "all"}:
        return execute(resolve(given), progress, make_executor)
    run = _earlier(given)
    if run.info.kind != "ops":
        raise UsageError(f"{run.folder} was not made by `difftest run`, so it cannot be resumed")
    if run.info.is_rerun:
        raise UsageError(f"{run.folder} was made by `difftest run --failed`; run that again")
    options = replace(resolve(given, run.info.options), out=str(run.folder))
    for name, value in run.info.options.lacking(Trait.FREE).items():
        if getattr(options, name) != value:
            raise UsageError(
                f"the run in {run.folder} has {name} {value!r}, and cannot be resumed with {getattr(options, name)!r}"
            )
    return execute(options, progress, make_executor, resumed=run)


def rerun_findings(
    given: Mapping[str, Any], progress: Progress, make_executor: MakeExecutor
) -> Ending | None:
    """Runs the calls of an earlier run's new and pending findings again. None if it has none."""
    run = _earlier(given)
    if not run.info.is_rerun and run.info.state != "finished":
        raise UsageError(f"the run in {run.folder} did not finish; continue it with --resume")
    if run.info.options.against:
        raise UsageError("a recording's findings cannot be rerun here; record again on its machine")
    run.check_whole()
    rerun = Rerun(_found_calls(run), run.info.pending_options or run.info.options, pending_findings(run))
    if not rerun.calls.strip():
        if run.info.exit:
            reasons = run.info.problems or run.info.lost or run.info.unmet or ["not all of it was compared"]
            cause = "; ".join(reasons)
            raise IncompleteError(
                f"the run in {run.folder} has no finding to rerun, but did not pass: {cause}"
            )
        return None
    # The findings are copied, since --out may be the very folder that holds them.
    with scratch_folder() as folder:
        replace_file(copy := folder / "found.jsonl", [rerun.calls])
        options = resolve({**given, "all": False, "selection": copy}, rerun.options.for_found_calls())
        return execute(options, progress, make_executor, rerun=rerun)


def _found_calls(run: StoredRun) -> str:
    found = run.folder / "found.jsonl"
    run.check_sealed(found.name)
    if not run.info.seals:
        ids = [call.id for call in read_calls(found)]
        if not all(
            any(id.startswith(finding.sample) for id in ids)
            for finding in run.findings()
            if not finding.known
        ):
            raise run.damaged(found.name)
    return read_text(found)
