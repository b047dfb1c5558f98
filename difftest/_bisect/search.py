"""Runs a bisection's calls on the releases that it needs, and repeats what changed, to tell a change from chance."""

import itertools
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from threading import Semaphore

from difftest._bisect.files import Journal
from difftest._bisect.history import changed, next_releases, states_of
from difftest._bisect.records import HistoryKey, ReleaseResult
from difftest._bisect.request import Request
from difftest._data.errors import IncompleteError
from difftest._data.outcomes import Target
from difftest._data.results import Result
from difftest._data.tasks import Unit, group_of
from difftest._plan.plan import Plan
from difftest._report.progress import Progress
from difftest._report.text import counted
from difftest._run.session import Session, Work
from difftest._run.threads import map_unordered
from difftest._workers import environments
from difftest._workers.backends import Backend

# With four repeats on each side, a fault that shows half the time is mistaken for a change once in 2**9 times.
REPEATS = 4


@dataclass
class ReleaseSearch:
    request: Request
    plan: Plan
    session: Session
    journal: Journal
    progress: Progress
    will_remove: bool
    left_out: dict[str, str] = field(default_factory=dict)  # why, for each release that cannot be judged

    @property
    def usable(self) -> list[str]:
        return [release for release in self.request.releases if release not in self.left_out]

    @property
    def judged(self) -> dict[str, dict[HistoryKey, ReleaseResult]]:
        return {name: self.journal.states[name] for name in self.usable if name in self.journal.finished}

    def disk_warning(self) -> str:
        backends = (self.session.find(self.request.name_of(release)) for release in self.request.releases)
        absent = (
            backend for backend in backends if self.request.options.install and not backend.interpreter()
        )
        needed = (backend.adapter.environment(backend.version) for backend in absent)
        sizes = [environment.gigabytes for environment in needed if environment]
        if not sizes:
            return "It builds no environment, so it takes no more disk than its results do."
        cache = environments.cache_folder()
        free = (
            shutil.disk_usage(next(folder for folder in (cache, *cache.parents) if folder.exists())).free
            / 1e9
        )
        then = (
            "They are removed at the end." if self.will_remove else "--remove would remove them at the end."
        )
        return (
            f"It may build up to {counted(len(sizes), 'environment')}, with about {sum(sizes):g} GB on disk in "
            f"{cache}, where {free:.0f} GB are free. {then}"
        )

    def started(self, release: str) -> Backend | None:
        """The release's backend, built and started if need be. None if that fails, and the release is then left out."""
        name = self.request.name_of(release)
        if name not in self.session.manager.backends and release not in self.left_out:
            backend = self.session.find(name)
            own = backend.adapter.environment(release)
            to_build = own if own and self.request.options.install and not backend.interpreter() else None
            if to_build:
                # A journal that cannot be written ends the bisection, and is no fault of this release.
                self.journal.note_built(to_build.name)
            try:
                if to_build:
                    environments.build(to_build, keep_downloads=not self.will_remove)
                self.session.manager.add(backend)
            except IncompleteError as error:
                self.left_out[release] = str(error)
        return self.session.manager.backends.get(name)

    def take(self, release: str, part: tuple[str, str], results: Iterable[Result]) -> None:
        self.journal.note_part(release, part, self._states(release, results))

    def finish(self, release: str) -> None:
        _, *beside = self.session.manager.backends[self.request.name_of(release)].info.versions.items()
        self.journal.note_finished(release, dict(beside))
        self._leave_out_if_broken(release)

    def search(self) -> None:
        for release in self.judged:
            self._leave_out_if_broken(release)
        while True:
            judged = self.judged
            for before, after in itertools.pairwise(judged):
                for release in (before, after):
                    self._repeat(release, changed(judged[before], judged[after]))
            if releases := next_releases(self.usable, self.judged, self.journal.unstable):
                self._run(list(filter(self.started, releases)))
            # A release that no longer starts leaves its neighbours with a change that has not been repeated.
            elif judged.keys() == self.judged.keys():
                return

    def _leave_out_if_broken(self, release: str) -> None:
        """Leaves out a release that gave only errors. A framework may import, and then fail at every call."""
        states = self.journal.states[release].values()
        errors = [seen.message for seen in states if seen.state == "error"]
        if errors and all(seen.state in ("error", "skipped") for seen in states):
            self.left_out[release] = f"every call ends in an error: {errors[0]}"

    def _states(self, release: str, results: Iterable[Result]) -> dict[HistoryKey, ReleaseResult]:
        backend = self.session.manager.backends[self.request.name_of(release)]
        # A mode that the interpreter lacks says nothing of the release.
        return states_of(
            replace(result, verdict="skipped") if result.mode in backend.missing_modes else result
            for result in results
            if result.backend == backend.name
        )

    def _works(self, unit: Unit, *releases: str) -> Iterator[Work]:
        reference = self.session.reference(unit)
        for release in releases:
            backend = self.session.manager.backends[self.request.name_of(release)]
            for device in backend.info.devices:
                if self.request.options.wants("devices", device):
                    yield Work(unit, reference, backend.name, device, tuple(self.session.modes_of(backend)))

    def _spare_slots(self) -> Semaphore:
        return Semaphore(self.request.options.jobs - 1)

    def _run(self, releases: Sequence[str]) -> None:
        """Runs the plan on the releases. They take each unit in turn, so that the reference runs it once for them all."""

        def is_done(work: Work) -> bool:
            parts = ((work.unit.id, str(Target(work.backend, work.device, mode))) for mode in work.modes)
            return self.journal.parts.issuperset(parts)

        def run(work: Work) -> tuple[Work, list[tuple[Target, list[Result]]]]:
            return work, list(self.session.results(work))

        self.progress.stage(f"Comparing on {', '.join(releases)}", self.plan.size * len(releases))
        units = self.plan.units(self.session) if releases else ()
        works = (work for unit in units for work in self._works(unit, *releases))
        # Only this thread writes, so that workers which an interruption ends are not noted as crashes.
        for work, parts in map_unordered(run, itertools.filterfalse(is_done, works), self._spare_slots()):
            for target, results in parts:
                self.take(work.backend.partition("@")[2], (work.unit.id, str(target)), results)
            self.progress.advance(group_of(work.unit.id))
        for release in releases:
            self.finish(release)

    def _repeat(self, release: str, keys: set[HistoryKey]) -> None:
        states, by_unit = self.journal.states[release], defaultdict[str, list[HistoryKey]](list)
        for key in keys - self.journal.repeated[release] - self.journal.unstable.keys():
            # A call that hung has had its second try already.
            if states[key].state != "timeout":
                by_unit[key.unit].append(key)
        if not by_unit or not self.started(release):
            return

        def repeat(unit: Unit) -> dict[HistoryKey, set[str]]:
            own = by_unit[unit.id]
            calls, modes = {(key.op, key.sample) for key in own}, {key.mode for key in own}
            few = Unit(unit.id, tuple(planned for planned in unit.calls if planned.identity[:2] in calls))
            others: dict[HistoryKey, set[str]] = {key: set() for key in own}
            for work in [*self._works(few, release)] * REPEATS:
                work = replace(work, modes=tuple(filter(modes.__contains__, work.modes)))
                results = (result for _, part in self.session.results(work) for result in part)
                again = self._states(release, results)
                for key in again.keys() & others.keys():
                    others[key] |= {again[key].state} - {states[key].state}
            return others

        self.progress.stage(f"Repeating what changed, on {release}", len(by_unit))
        units = self.plan.units(self.session, set(map(group_of, by_unit)))
        for others in map_unordered(
            repeat, (unit for unit in units if unit.id in by_unit), self._spare_slots()
        ):
            self.journal.note_repeated(release, others)
            self.progress.advance("")
