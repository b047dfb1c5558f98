"""The base class of runners, and the runners that need no worker process of their own."""

import threading
from collections.abc import Iterable, Sequence

from difftest._data.outcomes import Mode, Outcome
from difftest._data.tasks import Tape, Task


class Runner:
    """Runs tasks on one target. This base class passes each request on to the runner that it wraps."""

    def __init__(self, inner: "Runner") -> None:
        self.inner = inner

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        """An outcome for each task, in order. The tasks of one request have one form."""
        return self.inner.run(tasks)

    def expect(self, tasks: Iterable[Task]) -> None:
        """A hint that these gradient tasks and their outputs will be asked for. Only batching reads it."""
        self.inner.expect(tasks)

    def spell(self, task: Task) -> tuple[str, str]:
        """The task's spelling and expression, without running it."""
        return self.inner.spell(task)

    def close(self) -> None:
        """Gives the runner's workers back. It takes others if it is used again."""
        self.inner.close()


class Remembering(Runner):
    """Runs each task once."""

    def __init__(self, inner: Runner) -> None:
        super().__init__(inner)
        self._outcomes: dict[object, Outcome] = {}

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        if any(task.transient for task in tasks):
            return self.inner.run(tasks)
        if pending := {task.digest: task for task in tasks if task.digest not in self._outcomes}:
            self._outcomes.update(zip(pending, self.inner.run(list(pending.values())), strict=True))
        return [self._outcomes[task.digest] for task in tasks]


class Shared(Runner):
    """Lets several threads use one runner, in turn.

    With `users`, it keeps its workers until that many have closed it. Without, it gives them back after each request.
    """

    def __init__(self, inner: Runner, users: int = 0) -> None:
        super().__init__(inner)
        self._lock, self._users = threading.Lock(), users

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        with self._lock:
            try:
                return self.inner.run(tasks)
            finally:
                if not self._users:
                    self.inner.close()

    def close(self) -> None:
        if self._users:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self.inner.close()


class Recorder(Runner):
    """Stores each outcome in `tape`, for a recording."""

    def __init__(self, inner: Runner, mode: Mode, tape: Tape) -> None:
        super().__init__(inner)
        self._mode, self._tape = mode, tape

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        outcomes = self.inner.run(tasks)
        self._tape.update(zip((_tape_key(self._mode, task) for task in tasks), outcomes, strict=True))
        return outcomes


class Replayer(Runner):
    """Answers from a recording. Its target is on another machine, so there is no runner for it to wrap."""

    def __init__(self, mode: Mode, tape: Tape) -> None:
        self._mode, self._tape = mode, tape

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        absent = Outcome("skipped", message="it is not in the recording")
        return [self._tape.get(_tape_key(self._mode, task), absent) for task in tasks]

    def expect(self, tasks: Iterable[Task]) -> None: ...

    def close(self) -> None: ...


def _tape_key(mode: Mode, task: Task) -> tuple[object, ...]:
    # A recording holds its own calls and seed, so within one unit a sample's id stands for its content.
    return mode, task.check, task.call.id, task.spelling
