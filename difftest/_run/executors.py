"""Where work is done: in threads here, each driving its own workers."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Protocol, TypeVar

from difftest._data.case import Borrow
from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo, Target
from difftest._data.results import Result
from difftest._run.recorded_plan import RecordedPlan
from difftest._run.session import Session, Work
from difftest._triage.investigate import Dossier, Inquiry

# A signal that reaches another thread is handled only when the main one wakes.
_WAKE_SECONDS = 0.2

T = TypeVar("T")
Deliver = Callable[[str, Target, list[Result]], None]


class Executor(Protocol):
    problems: list[str]
    notes: list[str]

    @property
    def borrow(self) -> Borrow: ...

    def start(self) -> dict[str, BackendInfo]: ...

    def assess(self, works: Iterable[Work], deliver: Deliver) -> None: ...

    def investigate(self, inquiries: Iterable[Inquiry]) -> Iterator[Dossier]: ...

    def close(self) -> None: ...


class Local(Session):
    def __init__(self, options: Options, recording: RecordedPlan | None = None) -> None:
        super().__init__(options, recording)
        self._threads = ThreadPoolExecutor(options.jobs)
        self.fleet.launch_installed()

    def assess(self, works: Iterable[Work], deliver: Deliver) -> None:
        def assess_one(work: Work) -> None:
            for target, results in self.results(work):
                deliver(work.unit.id, target, results)

        for _ in self.each(assess_one, works):
            pass

    def investigate(self, inquiries: Iterable[Inquiry]) -> Iterator[Dossier]:
        return self.each(self.dossier, inquiries)

    def each(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        """Takes items only as threads come free, so that memory does not grow with the plan."""
        running: set[Future[T]] = set()

        def finish_down_to(most: int) -> Iterator[T]:
            while len(running) > most:
                done = wait(running, _WAKE_SECONDS, FIRST_COMPLETED).done
                running.difference_update(done)
                yield from (future.result() for future in done)

        for item in items:
            running.add(self._threads.submit(function, item))
            yield from finish_down_to(self.options.jobs)
        yield from finish_down_to(0)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        super().close()
