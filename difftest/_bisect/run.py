"""A bisection from start to end. Its folder is the run on the newest release, with the histories beside it."""

import itertools
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from difftest._bisect.causes import with_histories
from difftest._bisect.files import Journal, write_histories
from difftest._bisect.history import histories
from difftest._bisect.records import History
from difftest._bisect.request import Request
from difftest._bisect.search import ReleaseSearch
from difftest._data.causes import Cause
from difftest._data.commands import quoted
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.findings import UNSTABLE
from difftest._data.options import Options, Trait
from difftest._plan.plan import Narrowed, Plan
from difftest._report.progress import Progress
from difftest._report.text import counted, shown_path
from difftest._run import pipeline
from difftest._run.inputs import input_digests
from difftest._run.life import checked_out_folder
from difftest._run.scope import rules_for, selection_for
from difftest._run.session import Session
from difftest._run.stored_causes import make_causes, store_causes
from difftest._store.run_reader import StoredRun, refusing_damage
from difftest._store.run_writer import RunWriter, latest
from difftest._store.seals import short_digest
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
        return 3 if self.problems else int(any(history.is_regression for history in self.histories))


def unfinished_request(folder: Path | None) -> Request:
    folder = (folder or latest()).absolute()
    if not (stored := Journal(folder).request):
        raise UsageError(f"there is no unfinished bisection in {shown_path(folder)}")
    with refusing_damage(folder):
        options = replace(Options.from_json(stored["options"]), out=str(folder))
        return Request(**{**stored, "options": options})


def bisect(request: Request, progress: Progress, say: Callable[[str], None], remove: bool) -> Bisected:
    """Carries out the request. If the folder holds the same bisection, unfinished, it goes on from there."""
    options = request.options
    selection = selection_for(options)
    plan: Plan = Narrowed(selection, request.calls) if request.calls else selection
    inputs = input_digests(options, selection, rules_for(options))
    out = checked_out_folder(options, "ops")
    with closing(Session(options)) as session:
        with closing(RunWriter(out)) as writer:
            folder, journal = writer.folder, Journal(writer.folder)
            search = ReleaseSearch(request, plan, session, journal, progress, remove)
            say(f"Bisecting {request.backend} over {', '.join(request.releases)}. {search.disk_warning()}")
            if not (started := session.start()):
                raise IncompleteError("; ".join(session.problems))
            versions = started[options.reference].versions
            asked = [options.lacking(Trait.FREE), request.backend, request.releases]
            digest = short_digest([*asked, plan.digest, inputs, versions])
            is_resumed = digest == journal.digest
            if is_resumed:
                say(f"Going on with the bisection in {shown_path(folder)}.")
            journal.start(asdict(request), digest)
            writer.link_as_latest()
        try:
            run = _run_newest(search, folder, is_resumed)
            with closing(RunWriter(folder)) as writer:
                search.search()
                bisected = _conclude(search, run, writer)
        except KeyboardInterrupt:
            say(f"Interrupted; go on with `difftest bisect --resume --out {quoted(shown_path(folder))}`")
            raise
        except IncompleteError:
            _clean_up(journal, say, remove)
            raise
    _clean_up(journal, say, remove)
    journal.remove()
    return bisected


def _clean_up(journal: Journal, say: Callable[[str], None], remove: bool) -> None:
    """Removes the environments that the bisection built, or says how to."""
    names = sorted(journal.built & environments.built().keys())
    if names and remove:
        for name in names:
            environments.remove(name)
        say(f"Removed {', '.join(names)}.")
    elif names:
        say(f"`difftest env remove {' '.join(names)}` removes what it built.")


def _run_newest(search: ReleaseSearch, folder: Path, is_resumed: bool) -> StoredRun:
    """Makes a whole run on the newest release that works, so that what fails today has its causes, scripts and bug reports."""
    request = search.request
    for release in filter(search.started, reversed(request.releases)):
        backends = (request.options.reference, request.name_of(release))
        options = replace(request.options, backends=backends, out=str(folder))
        expected = search.plan.digest, options.lacking(Trait.FREE)
        run = StoredRun.open_unchecked(folder) if is_resumed and (folder / "run.json").exists() else None
        if run and (run.info.digest, run.info.options.lacking(Trait.FREE)) != expected:
            run = None
        # A finished run that the journal does not list may be left over from before this bisection.
        if run and run.info.state == "finished" and (release not in search.journal.finished or run.damage()):
            run = None
        if not run or run.info.state != "finished":
            run = pipeline.execute(options, search.progress, plan=search.plan, resumed=run).run
            if run.info.state != "finished":
                raise KeyboardInterrupt
            for part, results in itertools.groupby(run.results(), lambda result: (result.unit, result.part)):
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
    # Triage repeats every new finding, so it also detects unstable ones on which all releases happened to agree.
    flaky = {(finding.id, finding.sample) for finding in findings if finding.label == UNSTABLE}
    unstable = {
        key: set[str]()
        for states in judged.values()
        for key, seen in states.items()
        if (seen.finding, key.sample) in flaky
    }
    unstable |= search.journal.unstable
    found = histories(request.backend, request.releases, judged, unstable, search.journal.finished)
    notes = [f"Run on {', '.join(judged)}, against {request.options.reference}.", *_left_out(search)]
    notes += [f"Note: {note}." for note in request.notes]
    if uncompared := len({key for states in judged.values() for key in states}) - len(found):
        notes.append(f"Compared on no release, and so without a history: {counted(uncompared, 'result')}.")
    problems = ["fewer than two releases could be judged"] if len(judged) < 2 else []
    problems += [] if found else ["nothing was compared"]
    for release, states in judged.items():
        if errors := [f"{key.op}: {seen.message}" for key, seen in states.items() if seen.state == "error"]:
            problems.append(f"{counted(len(errors), 'error')} on {release}, such as in {errors[0]}")
    problems += [problem for problem in run.info.problems if problem not in run.info.uncompared]
    write_histories(writer.ledger, found)
    run.info.notes = list(dict.fromkeys([*run.info.notes, *notes]))
    run.info.kept = writer.users_files()
    writer.write_info(run.info)
    causes = store_causes(
        run, writer.ledger, findings, with_histories(make_causes(run, findings, run.results()), found)
    )
    return Bisected(run, found, causes, notes, problems)
