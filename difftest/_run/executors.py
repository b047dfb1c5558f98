"""What a run needs of the place where its work is done, and the local one: threads that each drive their own workers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Protocol, TypeVar

from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo, Target
from difftest._data.results import Result
from difftest._plan.frameworks import Frameworks
from difftest._run.recorded_plan import RecordedPlan
from difftest._run.session import Session, Stage, Work
from difftest._triage.investigate import TriageReport, TriageRequest

# Python handles Ctrl-C only in the main thread, which must therefore not block for long.
_WAKE_SECONDS = 0.2

T = TypeVar("T")
Deliver = Callable[[str, Target, list[Result]], None]


class Executor(Frameworks, Protocol):
    problems: list[str]
    notes: list[str]

    def start(self) -> dict[str, BackendInfo]: ...

    def assess(self, works: Iterable[Work], deliver: Deliver) -> None: ...

    def investigate(self, requests: Iterable[TriageRequest]) -> Iterator[TriageReport]: ...

    def close(self) -> None: ...


MakeExecutor = Callable[[Options, RecordedPlan | None], Executor]


class Local(Session):
    def __init__(self, options: Options, recording: RecordedPlan | None = None) -> None:
        super().__init__(options, recording)
        self._threads = ThreadPoolExecutor(options.jobs)
        self.manager.launch_installed()

    def assess(self, works: Iterable[Work], deliver: Deliver) -> None:
        begun: deque[tuple[str, Stage]] = deque()

        def advance(item: Work | tuple[str, Stage]) -> list[tuple[str, Stage]]:
            """Runs one stage, and returns those that have waited for it."""
            stages = (
                [(item.unit.id, stage) for stage in self.stages(item)] if isinstance(item, Work) else [item]
            )
            unit, stage = stages[0]
            for target, results in stage():
                deliver(unit, target, results)
            return stages[1:]

        for later in self.map_unordered(advance, works, begun):
            begun.extend(later)

    def investigate(self, requests: Iterable[TriageRequest]) -> Iterator[TriageReport]:
        return self.map_unordered(self.triaged, requests)

    def map_unordered(
        self, function: Callable[[Any], T], items: Iterable[Any], urgent: deque[Any] | None = None
    ) -> Iterator[T]:
        """The function's results, as they arrive.

        Items are taken only as threads come free, so that memory does not grow with the plan.
        What the caller puts in `urgent` meanwhile goes before the rest.
        """
        running, rest = set[Future[T]](), iter(items)
        while True:
            while len(running) <= self.options.jobs and (
                item := urgent.popleft() if urgent else next(rest, None)
            ):
                running.add(self._threads.submit(function, item))
            if not running:
                return
            done = wait(running, _WAKE_SECONDS, FIRST_COMPLETED).done
            running -= done
            yield from (future.result() for future in done)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        super().close()
