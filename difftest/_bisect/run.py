"""A bisection from start to end. Its folder is the run on the newest release, with the histories beside it."""

import hashlib
import itertools
import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from difftest._bisect.causes import dated
from difftest._bisect.files import Journal, write_histories
from difftest._bisect.history import histories
from difftest._bisect.records import History
from difftest._bisect.request import Request
from difftest._bisect.search import ReleaseSearch
from difftest._data.causes import Cause
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.findings import UNSTABLE
from difftest._data.options import Options, Trait
from difftest._plan.selection import Narrowed, Plan
from difftest._report.progress import Progress
from difftest._report.text import counted, shown_path
from difftest._run import pipeline
from difftest._run.executors import Local
from difftest._run.inputs import input_digests
from difftest._run.life import checked_out_folder
from difftest._run.scope import rules_for, selection_for
from difftest._run.stored_causes import make_causes, store_causes
from difftest._store.run_reader import StoredRun, refusing_damage
from difftest._store.run_writer import RunWriter, latest
from difftest._workers import environments


@dataclass(frozen=True)
class Bisected:
    run: StoredRun
    histories: list[History]
    causes: list[Cause]
    notes: list[str]
    problems: list[str]  # each makes the bisection incomplete

    @property
    def exit_code(self) -> int:
        return 3 if self.problems else int(any(each.is_regression for each in self.histories))


def unfinished_request(folder: Path | None) -> Request:
    folder = (folder or latest()).absolute()
    if not (stored := Journal(folder).request):
        raise UsageError(f"there is no unfinished bisection in {shown_path(folder)}")
    with refusing_damage(folder):
        return Request(
            **{**stored, "options": replace(Options.from_json(stored["options"]), out=str(folder))}
        )


def bisect(request: Request, progress: Progress, say: Callable[[str], None], remove: bool) -> Bisected:
    """If the folder holds the same bisection, unfinished, it goes on from there."""
    options = request.options
    selection = selection_for(options)
    plan: Plan = Narrowed(selection, request.calls) if request.calls else selection
    inputs = input_digests(options, selection, rules_for(options))
    out = checked_out_folder(options, "ops")
    with closing(Local(options)) as session:
        with closing(RunWriter(out)) as writer:
            folder, journal = writer.folder, Journal(writer.folder)
            search = ReleaseSearch(request, plan, session, journal, progress, remove)
            say(f"Bisecting {request.backend} over {', '.join(request.releases)}. {search.disk_warning()}")
            if not (started := session.start()):
                raise IncompleteError("; ".join(session.problems))
            versions = started[options.reference].versions
            essence = [_deciding(options), request.backend, request.releases, plan.digest, inputs, versions]
            digest = hashlib.sha256(json.dumps(essence).encode()).hexdigest()[:16]
            goes_on = digest == journal.digest
            if goes_on:
                say(f"Going on with the bisection in {shown_path(folder)}.")
            journal.start(asdict(request), digest)
            writer.link_as_latest()
        try:
            run = _run_newest(search, folder, goes_on)
            with closing(RunWriter(folder)) as writer:
                search.search()
                bisected = _conclude(search, run, writer)
        except KeyboardInterrupt:
            say(f"Interrupted; go on with `difftest bisect --resume --out {shown_path(folder)}`")
            raise
        except IncompleteError:
            _clear_away(journal, say, remove)
            raise
    _clear_away(journal, say, remove)
    journal.remove()
    return bisected


def _deciding(options: Options) -> dict[str, object]:
    return options.lacking(Trait.FREE)


def _clear_away(journal: Journal, say: Callable[[str], None], remove: bool) -> None:
    if names := sorted(journal.built & environments.built().keys()):
        for name in names if remove else ():
            environments.remove(name)
        say(
            f"Removed {', '.join(names)}."
            if remove
            else f"`difftest env remove {' '.join(names)}` removes what it built."
        )


def _run_newest(search: ReleaseSearch, folder: Path, goes_on: bool) -> StoredRun:
    """This release gets a whole run, so that what fails today has its causes, scripts and bug reports."""
    request = search.request
    for release in filter(search.started, reversed(request.releases)):
        backends = (request.options.reference, request.name_of(release))
        options = replace(request.options, backends=backends, out=str(folder))
        run = StoredRun.open_unchecked(folder) if goes_on and (folder / "run.json").exists() else None
        if run and (_deciding(run.info.options), run.info.digest) != (_deciding(options), search.plan.digest):
            run = None
        # Until the journal has a mark of this run, the folder may still hold a finished one from before.
        if run and run.info.state == "finished" and (release not in search.journal.finished or run.damage()):
            run = None
        if not run or run.info.state != "finished":
            run = pipeline.execute(options, search.progress, plan=search.plan, resumed=run).run
            if run.info.state != "finished":
                raise KeyboardInterrupt
            for part, results in itertools.groupby(run.results(), lambda each: (each.unit, each.part)):
                search.take(release, part, results)
        search.finish(release)
        if release not in search.left_out:
            return run
    raise IncompleteError(f"no release could be judged. {' '.join(_left_out(search))}")


def _left_out(search: ReleaseSearch) -> list[str]:
    return [
        f"{search.request.name_of(release)} is left out: {search.left_out[release].rstrip('.')}."
        for release in search.request.releases
        if release in search.left_out
    ]


def _conclude(search: ReleaseSearch, run: StoredRun, writer: RunWriter) -> Bisected:
    request, judged, findings = search.request, search.judged, run.findings()
    # Triage repeats every new finding, and so knows of some that are unstable though no release differs from another.
    flaky = {(each.id, each.sample) for each in findings if each.label == UNSTABLE}
    unstable = {
        key: set[str]()
        for states in judged.values()
        for key, seen in states.items()
        if (seen.finding, key.sample) in flaky
    }
    found = histories(
        request.backend, request.releases, judged, unstable | search.journal.unstable, search.journal.finished
    )
    notes = [f"Run on {', '.join(judged)}, against {request.options.reference}.", *_left_out(search)]
    notes += [f"Note: {each}." for each in request.notes]
    if uncompared := len({key for states in judged.values() for key in states}) - len(found):
        notes.append(f"Compared on no release, and so without a history: {counted(uncompared, 'result')}.")
    problems = ["fewer than two releases could be judged"] if len(judged) < 2 else []
    problems += [] if found else ["nothing was compared"]
    for release, states in judged.items():
        if errors := [f"{key.op}: {seen.message}" for key, seen in states.items() if seen.state == "error"]:
            problems.append(f"{counted(len(errors), 'error')} on {release}, such as in {errors[0]}")
    problems += [each for each in run.info.problems if each not in run.info.uncompared]
    write_histories(run.folder, found)
    run.info.notes = list(dict.fromkeys([*run.info.notes, *notes]))
    writer.write_info(run.info)
    causes = store_causes(run, findings, dated(make_causes(run, findings), found))
    return Bisected(run, found, causes, notes, problems)
