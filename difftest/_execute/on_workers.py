"""The runners that use a backend's worker processes."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from difftest._data.case import declared_error
from difftest._data.outcomes import Outcome, Target
from difftest._data.tasks import Task
from difftest._execute.runner import Runner
from difftest._workers.pool import Lease, Pool


class OnWorkers(Runner):
    """Runs each task as a program of its own. With `fresh`, its workers have run nothing before."""

    def __init__(self, pool: Pool, target: Target, *, fresh: bool, under_test: bool) -> None:
        self.backend, self.mode = pool.backends[target.backend], target.mode
        self._borrow = partial(pool.lease, target, fresh=fresh, under_test=under_test)
        self._lease: Lease | None = None
        self._exits = contextlib.ExitStack()
        self._hung_nearby: set[str] = set()  # the ids of the samples that have a variation which hung

    @property
    def lease(self) -> Lease:
        self._lease = self._lease or self._exits.enter_context(self._borrow())
        return self._lease

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        if cause := self.backend.missing_modes.get(self.mode):
            return [Outcome("unsupported", message=cause, lacks="mode")] * len(tasks)
        # The referee asks for dozens of variations of a call, and each of a hanging one would cost a timeout.
        varied = {task.call.id for task in tasks if task.transient}
        if varied & self._hung_nearby:
            return [Outcome("skipped", message="the op has hung on inputs like these")] * len(tasks)
        message = f"{self.backend.kind} has no counterpart of this op"
        lacking = Outcome("unsupported", message=message, lacks="op")
        steps = [task.step for task in tasks if task.spelling is not None]
        outcomes = self.lease.separately(steps, until_a_hang=bool(varied)) if steps else []
        if any(outcome.status == "timeout" for outcome in outcomes):
            self._hung_nearby |= varied
        remaining = iter(outcomes)
        return [lacking if task.spelling is None else next(remaining) for task in tasks]

    def expect(self, tasks: Iterable[Task]) -> None: ...

    def spell(self, task: Task) -> tuple[str, str]:
        return self.lease.spell([task.step])[0]

    def close(self) -> None:
        self._lease = None
        self._exits.close()


class Compiling(Runner):
    """Runs tasks in a compiled mode, and tells a limit of that mode's compiler from an error of the op."""

    def __init__(self, workers: OnWorkers, eager: Runner, lenient: OnWorkers | None) -> None:
        """`lenient` runs the mode that accepts more syntax than this one, if there is such a mode."""
        super().__init__(workers)
        self._workers, self._eager, self._lenient = workers, eager, lenient
        self._adapter = workers.backend.adapter

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        return [self._outcome(task) for task in tasks]

    def close(self) -> None:
        for workers in filter(None, (self._workers, self._lenient)):
            workers.close()

    def _outcome(self, task: Task) -> Outcome:
        if task.call.op in self._workers.lease.hung and not task.planned.from_file:
            return Outcome("skipped", message="not run, since an earlier sample of this op hung in this mode")
        [outcome] = self._workers.run([task])
        if task.cotangents and outcome.matches(self._adapter.untyped_messages):
            return self._with_float64_cotangents(task, outcome)
        if self._lenient and self._needs_more_syntax(task, outcome, self._lenient):
            message = f"it needs {self._lenient.mode.upper()} syntax: {outcome.error}"
            return replace(outcome, status="unsupported", error_type="", message=message, lacks="mode")
        return outcome

    def _with_float64_cotangents(self, task: Task, refusal: Outcome) -> Outcome:
        """Finds the op's own gradient error, where the compiler first refused the cotangents for their dtype.

        A gradient from the second try is dropped, because the reference was given other cotangents.
        """
        wide = tuple((path, given.holding(given.values.real, "float64")) for path, given in task.cotangents)
        [outcome] = self._workers.run([replace(task, cotangents=wide)])
        if outcome.ok or outcome.matches(self._adapter.untyped_messages):
            message = f"it takes no cotangent: {refusal.error}"
            return replace(refusal, status="unsupported", message=message, lacks="mode")
        return outcome

    def _needs_more_syntax(self, task: Task, outcome: Outcome, lenient: Runner) -> bool:
        if outcome.status != "raised" or self._adapter.limitation(task.refusal(outcome, self._workers.mode)):
            return False
        if declared_error(task.case, self._workers.backend.kind, outcome.spelling, task.check, task.call):
            return False
        if outcome.matches(self._adapter.strict_messages):
            return True
        # What eager mode rejects too is not a matter of syntax, and is not worth another compilation.
        return (bool(task.call.dynamic) or self._eager.run([task])[0].ok) and lenient.run([task])[0].ok
