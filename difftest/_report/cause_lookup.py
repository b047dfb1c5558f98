"""Finds the causes that a user names by id, by the start of an id, or by number."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from difftest._data.causes import Cause
from difftest._data.errors import UsageError, unknown
from difftest._report.text import shown_path, some
from difftest._store.run_reader import StoredRun
from difftest._store.run_writer import RUNS


def look_up(
    names: Sequence[str], folder: Path | None, causes_of: Callable[[StoredRun], list[Cause]]
) -> tuple[StoredRun, list[Cause], list[Cause]]:
    """A run, all its causes, and those that are named. Without a folder, it is the latest run that has them."""
    errors = []
    for candidate in [folder] if folder else _runs_here():
        run = StoredRun.open(candidate)
        causes = causes_of(run)
        try:
            named = {cause.id: cause for cause in (_named(name, causes) for name in names)}
            return run, causes, list(named.values())
        except UsageError as error:
            errors.append(f"in the run {shown_path(candidate)}: {error}")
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
        raise UsageError(f"{name!r} starts several ids: {some((cause.id for cause in starting), 10)}")
    if not starting:
        raise unknown("cause", name.strip(), (cause.id for cause in causes))
    return starting[0]
