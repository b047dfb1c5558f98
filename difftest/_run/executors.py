"""Where work is done: in threads here, each driving its own workers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from difftest._data.calls import Call
from difftest._data.findings import Finding
from difftest._data.outcomes import Target
from difftest._data.results import Result
from difftest._plan.selection import Unit
from difftest._run.options import Options
from difftest._run.recording import Recording
from difftest._run.session import Session
from difftest._triage.investigate import Dossier, investigate

# A signal that reaches another thread is handled only when the main one wakes.
_WAKE_SECONDS = 0.2

T = TypeVar("T")
Deliver = Callable[[str, Target, list[Result]], None]


@dataclass(frozen=True)
class Work:
    """A unit on one backend and device. The modes go together, since batching learns from eager mode."""

    unit: Unit
    backend: str
    device: str
    modes: tuple[str, ...]


class Executor(Protocol):
    problems: list[str]
    notes: list[str]

    def start(self) -> dict[str, dict[str, Any]]:
        """Describes the backends that started; each description also has its `modes`."""

    def borrow(self, kind: str, source: str, name: str) -> list[Call]: ...

    def assess(self, works: Iterable[Work], deliver: Deliver) -> None: ...

    def investigate(self, subjects: Iterable[tuple[Unit, Finding]]) -> Iterator[Dossier]: ...

    def close(self) -> None: ...


class Local:
    def __init__(self, options: Options, recording: Recording | None = None) -> None:
        self.session = Session(options)
        self.recording = recording
        self.problems, self.notes = self.session.problems, self.session.notes
        self._threads = ThreadPoolExecutor(options.jobs)
        self.session.launch_installed()

    def start(self) -> dict[str, dict[str, Any]]:
        self.session.start()
        described = {
            name: {**each.describe(), "modes": self.session.modes_of(each)}
            for name, each in self.session.backends.items()
        }
        return {**(self.recording.describe() if self.recording else {}), **described}

    def borrow(self, kind: str, source: str, name: str) -> list[Call]:
        return self.session.borrow(kind, source, name)

    def assess_one(self, work: Work, deliver: Deliver) -> None:
        if self.recording and work.backend in self.recording.backends:
            source = self.recording.source(work.unit, work.backend, work.device)
        else:
            source = self.session.source(self.session.backends[work.backend], work.device)
        for target, results in self.session.results(work.unit, source, work.modes):
            deliver(work.unit.id, target, results)

    def investigate_one(self, unit: Unit, finding: Finding) -> Dossier:
        if self.recording and finding.backend in self.recording.backends:
            return investigate(
                self.session, unit, finding, self.recording.source(unit, finding.backend, finding.device)
            )
        return investigate(self.session, unit, finding)

    def assess(self, works: Iterable[Work], deliver: Deliver) -> None:
        for _ in self.each(lambda work: self.assess_one(work, deliver), works):
            pass

    def investigate(self, subjects: Iterable[tuple[Unit, Finding]]) -> Iterator[Dossier]:
        return self.each(lambda subject: self.investigate_one(*subject), subjects)

    def each(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        """Takes items only as threads come free, so that memory does not grow with the plan."""
        running: set[Future[T]] = set()
        for item in items:
            running.add(self._threads.submit(function, item))
            while len(running) > self.session.options.jobs:
                done, running = wait(running, _WAKE_SECONDS, FIRST_COMPLETED)
                yield from (future.result() for future in done)
        while running:
            done, running = wait(running, _WAKE_SECONDS, FIRST_COMPLETED)
            yield from (future.result() for future in done)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.session.close()
