"""Hands a run's assignments to jobs. On this machine those are processes, or threads if the run is small."""

import itertools
import queue
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo
from difftest._plan.plan import Plan
from difftest._run.job import Assignment, Finished, Job, Message
from difftest._run.job_processes import JobProcesses, can_fork
from difftest._run.recorded_plan import RecordedPlan
from difftest._run.session import Session
from difftest._run.threads import WAKE_SECONDS, Slots

# With fewer units, processes would cost more to start than they save.
_FEWEST_FOR_PROCESSES = 4


class Executor(ABC):
    """A place where jobs run. What they send, and any error that ends one, arrives in `inbox`."""

    def __init__(self, options: Options) -> None:
        self.options, self.problems, self.notes = options, list[str](), list[str]()
        self.inbox: queue.SimpleQueue[Message | BaseException] = queue.SimpleQueue()
        self.slots = options.jobs  # how many assignments are handed out at a time
        self.spare: Slots = threading.Semaphore(0)
        self._cached = Counter[bool]()

    @abstractmethod
    def start(self, plan: Plan) -> dict[str, BackendInfo]:
        """Starts the backends and the jobs, and describes the backends that have started."""

    @abstractmethod
    def submit(self, assignment: Assignment) -> None: ...

    def carry_out(self, assignments: Iterable[Assignment]) -> Iterator[Message]:
        """The jobs' messages. Assignments are taken only as jobs come free, so memory does not grow with the plan."""
        waiting, running, lent = iter(assignments), 0, 0
        while True:
            for assignment in itertools.islice(waiting, self.slots - running - lent):
                self.submit(assignment)
                running += 1
            if not running:
                break
            # A slot for which no assignment is left goes to the jobs that are still at work.
            while running + lent < self.slots:
                self.spare.release()
                lent += 1
            message = self._next_message()
            if isinstance(message, Finished):
                running -= 1
                self.notes += [note for note in message.notes if note not in self.notes]
                self._cached += message.cached
            yield message
        for _ in range(lent):
            self.spare.acquire()

    def _next_message(self) -> Message:
        while True:
            try:
                message = self.inbox.get(timeout=WAKE_SECONDS)
            except queue.Empty:
                continue
            if isinstance(message, BaseException):
                raise message
            return message

    def close(self) -> None:
        if self._cached[True]:
            self.notes.append(
                f"{self._cached[True]:,} of {self._cached.total():,} outcomes of the reference and the referee"
                " came from the cache; --no-cache computes them all"
            )
        self._cached.clear()


MakeExecutor = Callable[[Options, RecordedPlan | None], Executor]


class Local(Executor):
    def __init__(self, options: Options, recording: RecordedPlan | None = None, forks: bool = True) -> None:
        super().__init__(options)
        self._session, self._forks = Session(options, recording), forks
        self.problems = self._session.problems
        self._threads = ThreadPoolExecutor(options.jobs)
        self._processes: JobProcesses | None = None
        self._session.manager.launch_installed()

    def start(self, plan: Plan) -> dict[str, BackendInfo]:
        session, jobs = self._session, self.options.jobs
        is_large = plan.is_search or plan.size >= _FEWEST_FOR_PROCESSES
        if is_large:
            session.launch_referee()
        described = session.start()
        if (
            self._forks
            and is_large
            and jobs > 1
            and self.options.reference in described
            and can_fork(session)
        ):
            count = jobs if plan.is_search else min(jobs, plan.size)
            self._processes = JobProcesses(session, plan, count, self.inbox.put)
            self.spare = self._processes.spare
        self._job = Job(session, plan, self.spare)
        return described

    def submit(self, assignment: Assignment) -> None:
        # The workers on a card are limited, and only one process can count them.
        if self._processes and assignment.device == "cpu":
            future = self._processes.submit(assignment)
        else:
            future = self._threads.submit(self._job.carry_out, assignment, self.inbox.put)
        future.add_done_callback(self._pass_on_error)

    def _pass_on_error(self, future: Future[None]) -> None:
        if not future.cancelled() and (error := future.exception()):
            self.inbox.put(JobProcesses.explained(error))

    def close(self) -> None:
        if self._processes:
            self._processes.close()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._session.close()
        super().close()
