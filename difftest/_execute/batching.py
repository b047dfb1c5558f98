"""Runs many tasks in one compilation, which is where a compiled mode spends its time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from difftest._data.arrays import Array, is_inexact
from difftest._data.calls import is_in_place, is_layer
from difftest._data.outcomes import Outcome
from difftest._data.tasks import Task
from difftest._data.trees import arrays_in
from difftest._execute.on_workers import OnWorkers
from difftest._execute.runner import Runner

BATCH = 50
# Given a task, its value from a batch and its value in eager mode, this says whether the two are close.
Alike = Callable[[Task, Any, Any], bool]


class Batching(Runner):
    """Keeps an outcome from a batch only if it is like eager mode's. Every other task runs alone, on `inner`."""

    def __init__(self, inner: Runner, workers: OnWorkers, eager: Runner, alike: Alike) -> None:
        super().__init__(inner)
        self._workers, self._eager, self._alike = workers, eager, alike
        self._kept: dict[object, Outcome] = {}
        self._left_out: set[object] = set()  # the calls that a batch did not serve, which join no other batch

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        self._run_batches(self._eligible(task for task in tasks if task.digest not in self._kept), False)
        alone = iter(self.inner.run([task for task in tasks if task.digest not in self._kept]))
        return [self._kept.get(task.digest) or next(alone) for task in tasks]

    def expect(self, tasks: Iterable[Task]) -> None:
        """One compilation serves a call's gradient and its output, where that is a single floating tensor."""
        eligible = self._eligible(task for task in tasks if not task.case.through)
        outputs = (each.value for each in self._eager.run([task.forward for task in eligible]))
        single = [isinstance(each, Array) and is_inexact(each.dtype) for each in outputs]
        self._run_batches([task for task, fits in zip(eligible, single, strict=True) if fits], True)

    def _eligible(self, tasks: Iterable[Task]) -> list[Task]:
        """The tasks that work in eager mode, and that could not pass on their neighbours' compilation."""
        plain = [
            task
            for task in tasks
            if task.batchable
            and task.forward.digest not in self._left_out
            and not (task.case.function or is_layer(task.call.op) or is_in_place(task.call.op))
        ]
        forwards = self._eager.run([task.forward for task in plain])
        chosen = [task for task, each in zip(plain, forwards, strict=True) if self._computes(task, each)]
        return [task for task, outcome in zip(chosen, self._eager.run(chosen), strict=True) if outcome.ok]

    def _computes(self, task: Task, forward: Outcome) -> bool:
        inputs, outputs = task.call.arrays, arrays_in(forward.value)
        # Alone, a call that returns its input may compile nothing. PI-JIT also sees through a copy.
        copies = self._workers.mode == "pijit" and any(out.data == x.data for out in outputs for x in inputs)
        return bool(forward.ok and inputs and outputs) and not (
            forward.changed or forward.returns_input or copies
        )

    def _run_batches(self, tasks: list[Task], with_output: bool) -> None:
        for start in range(0, len(tasks), BATCH):
            self._run_batch(tasks[start : start + BATCH], with_output)

    def _run_batch(self, tasks: list[Task], with_output: bool) -> None:
        steps = [replace(task.step, with_output=with_output) for task in tasks]
        outcomes = self._workers.lease.together(steps) if len(tasks) > 1 else []
        # A batch that hangs is not halved, since each half would wait out the limit again.
        if not outcomes or outcomes[0].status == "timeout":
            self._left_out.update(task.forward.digest for task in tasks)
        elif outcomes[0].ok and outcomes[0].capture and outcomes[0].capture.whole:
            for task, outcome in zip(tasks, outcomes, strict=True):
                self._keep(task, outcome, with_output)
        else:
            self._run_batch(tasks[: len(tasks) // 2], with_output)
            self._run_batch(tasks[len(tasks) // 2 :], with_output)

    def _keep(self, task: Task, outcome: Outcome, with_output: bool) -> None:
        values = [(task, outcome.value), *([(task.forward, outcome.output)] if with_output else [])]
        parts = [(each, value, self._eager.run([each])[0]) for each, value in values]
        if outcome.changed or not all(self._alike(each, value, eager.value) for each, value, eager in parts):
            self._left_out.add(task.forward.digest)
            return
        for each, value, eager in parts:
            # The batch numbered its inputs in one series. Eager mode's expression is the call on its own.
            self._kept[each.digest] = replace(outcome, value=value, output=None, expression=eager.expression)
