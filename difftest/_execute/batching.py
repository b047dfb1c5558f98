"""Runs many tasks in one compilation, which is where a compiled mode spends its time."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from difftest._data.arrays import Array, is_inexact
from difftest._data.calls import is_in_place, is_layer
from difftest._data.outcomes import Batch, Outcome
from difftest._data.steps import Step
from difftest._data.tasks import Task
from difftest._data.trees import arrays_in
from difftest._execute.fewest import fewest
from difftest._execute.on_workers import OnWorkers
from difftest._execute.runner import Remembering, Runner

_BATCH = 50
_ISOLATING_SECONDS = 60
# Given a task, its value from a batch and its value in eager mode, this says whether the two are close.
Alike = Callable[[Task, Any, Any], bool]


class Batching(Runner):
    """Keeps an outcome from a batch only if it matches eager mode's. Every other task runs alone, on `inner`.

    If a task alone behaves differently than in its batch, its outcome carries the batch for a check to judge.
    """

    def __init__(self, inner: Runner, workers: OnWorkers, eager: Runner, alike: Alike) -> None:
        super().__init__(Remembering(inner))
        self._workers, self._eager, self._alike = workers, eager, alike
        self._kept: dict[object, Outcome] = {}
        self._mismatched: dict[object, Batch] = {}  # the batches in which a task differed from eager mode
        self._left_out: set[object] = set()  # calls that run alone from now on

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        eligible = self._eligible(task for task in tasks if task.digest not in self._kept)
        for batch in batches(eligible, self._workers):
            self._run_batch(batch, with_output=False)
        alone = iter(self.inner.run([task for task in tasks if task.digest not in self._kept]))
        return [self._with_its_batch(task, self._kept.get(task.digest) or next(alone)) for task in tasks]

    def _with_its_batch(self, task: Task, outcome: Outcome) -> Outcome:
        batch = self._mismatched.get(task.digest)
        if batch is None or not outcome.ok:
            return outcome
        in_batch = batch.outcome
        same = in_batch.ok and not in_batch.changed and self._alike(task, in_batch.value, outcome.value)
        return outcome if same else replace(outcome, batch=batch)

    def expect(self, tasks: Iterable[Task]) -> None:
        """Batches gradient tasks together with their outputs, where the output is one floating tensor."""
        eligible = self._eligible(task for task in tasks if not task.case.through)
        outputs = (outcome.value for outcome in self._eager.run([task.forward for task in eligible]))
        single = [isinstance(output, Array) and is_inexact(output.dtype) for output in outputs]
        for batch in batches(list(itertools.compress(eligible, single)), self._workers):
            self._run_batch(batch, with_output=True)

    def _eligible(self, tasks: Iterable[Task]) -> list[Task]:
        """The tasks that work in eager mode and compute something. One that does not would pass on its neighbours' graph."""
        plain = [
            task
            for task in tasks
            if task.batchable
            and can_share_a_program(task, self._workers)
            and task.forward.digest not in self._left_out
        ]
        forwards = self._eager.run([task.forward for task in plain])
        pairs = zip(plain, forwards, strict=True)
        chosen = [task for task, forward in pairs if self._computes(task, forward)]
        return [task for task, outcome in zip(chosen, self._eager.run(chosen), strict=True) if outcome.ok]

    def _computes(self, task: Task, forward: Outcome) -> bool:
        inputs, outputs = task.call.arrays, arrays_in(forward.value)
        # Alone, a call that returns its input may compile nothing. Under PI-JIT, neither does one that copies it.
        copies = self._workers.mode == "pijit" and any(out.data == x.data for out in outputs for x in inputs)
        return bool(forward.ok and inputs and outputs) and not (
            forward.changed or forward.returns_input or copies or self._is_an_identity(task, forward)
        )

    def _is_an_identity(self, task: Task, forward: Outcome) -> bool:
        """Whether an output is always a copy of an input. Alone, a compiler may hand back the input itself for it.

        The call is tried on negated inputs too, since `abs` of positive numbers only happens to equal its input.
        """
        if not (copied := _copies(task, forward)):
            return False
        negated = (
            given.holding(-given.values) if is_inexact(given.dtype) else given for given in task.call.arrays
        )
        other = task.forward.with_call(task.call.with_arrays(negated))
        [outcome] = self._eager.run([other])
        return not outcome.ok or bool(copied & _copies(other, outcome))

    def _run_batch(self, tasks: list[Task], with_output: bool) -> bool:
        """Halves a batch until it works. Returns whether a task, or a group of them, was found to fail."""
        if len(tasks) == 1:
            self._left_out.add(tasks[0].forward.digest)
            return not all(self.inner.run([task])[0].ok for task in (tasks[0].forward, tasks[0]))
        steps = _steps(tasks, with_output)
        outcomes = self._workers.lease.together(steps)
        first = outcomes[0]
        # A batch that hangs or runs out of memory is not halved, since each half might do so again.
        if first.status in ("timeout", "skipped"):
            self._left_out.update(task.forward.digest for task in tasks)
            return True
        whole = bool(first.ok and first.capture and first.capture.whole)
        if first.ok:
            expressions = tuple(outcome.expression for outcome in outcomes)
            for index, task in enumerate(tasks):
                self._keep_if_matching(task, Batch(steps, expressions, index, outcomes[index]), whole)
        if whole:
            return False
        middle = len(tasks) // 2
        found = [self._run_batch(half, with_output) for half in (tasks[:middle], tasks[middle:])]
        if any(found):
            return True
        return self._is_a_fault(first, tasks) and self._isolate(tasks, with_output, first)

    def _is_a_fault(self, failure: Outcome, tasks: list[Task]) -> bool:
        """Whether the failure is worth isolating, which takes dozens of compilations. A known limitation is not."""
        if failure.status != "raised":
            return failure.status == "crash"
        adapter, mode = self._workers.backend.adapter, self._workers.mode
        return failure.documented or not all(
            adapter.limitation(task.refusal(failure, mode)) for task in tasks
        )

    def _keep_if_matching(self, task: Task, batch: Batch, whole: bool) -> None:
        """Keeps the task's outcomes if they match eager mode's, and otherwise remembers the batch in which they differed."""
        outcome = replace(batch.outcome, output=None)
        parts = [(task, outcome)]
        if batch.steps[0].with_output:
            parts = [
                (task, replace(outcome, changed=())),
                (task.forward, replace(outcome, value=batch.outcome.output)),
            ]
        # A batch numbers the inputs of all its calls in one series, so the call's own expression is eager mode's.
        expression, matches = self._eager.run([task])[0].expression, True
        for asked, part in parts:
            [eager] = self._eager.run([asked])
            if part.changed or not self._alike(asked, part.value, eager.value):
                self._mismatched[asked.digest] = replace(batch, outcome=replace(part, memory=()))
                matches = False
            matches &= asked.form != "output" or _same_memory(part, eager)
        if whole and matches:
            self._kept.update((asked.digest, replace(part, expression=expression)) for asked, part in parts)
        elif whole:
            self._left_out.add(task.forward.digest)

    def _isolate(self, tasks: list[Task], with_output: bool, failure: Outcome) -> bool:
        """For a batch that fails though both halves work. It finds the fewest tasks that fail, and blames the last."""

        def fails(some: list[Task]) -> bool:
            steps = _steps(some, with_output)
            return len(some) > 1 and self._workers.lease.together(steps)[0].status == failure.status

        if fails(tasks):
            tasks = fewest(tasks, fails, _ISOLATING_SECONDS)
        elif failure.status == "raised":
            return False  # MindSpore may raise an earlier program's error in the next one.
        steps = _steps(tasks, with_output)
        spellings, expressions = zip(*self._workers.lease.spell(steps), strict=True)
        failure = replace(failure, spelling=spellings[-1], expression=expressions[-1])
        self._mismatched[tasks[-1].digest] = Batch(steps, expressions, len(tasks) - 1, failure)
        return True


def batches(tasks: Sequence[Task], workers: OnWorkers) -> list[list[Task]]:
    """The tasks of one check, in groups that one compilation can take. A task that would be alone is left out."""
    by_kind: dict[str, list[list[Task]]] = {}
    for task in tasks:
        groups = by_kind.setdefault(workers.lease.kind_of(task.step), [[]])
        inputs = sum(len(member.call.arrays) for member in (*groups[-1], task))
        most_inputs = workers.backend.adapter.batch_inputs(task.check, workers.mode)
        if len(groups[-1]) == _BATCH or inputs > most_inputs:
            groups.append([])
        groups[-1].append(task)
    return [group for groups in by_kind.values() for group in groups if len(group) > 1]


def can_share_a_program(task: Task, workers: OnWorkers) -> bool:
    """Whether the call can be batched: it needs no definition or region, has no state and is not random."""
    case, call = task.case, task.call
    writes = any(is_in_place(step.op) for step in (call, *call.steps))
    if call.steps and not workers.backend.adapter.batches_programs():
        return False
    return not (
        case.compare == "random" or task.step.function or call.autocast or is_layer(call.op) or writes
    )


def _copies(task: Task, outcome: Outcome) -> set[tuple[int, int]]:
    """The positions (output, input) of each output that equals an input."""
    pairs = itertools.product(enumerate(arrays_in(outcome.value)), enumerate(task.call.arrays))
    return {
        (place, origin)
        for (place, out), (origin, x) in pairs
        if (out.dtype, out.shape, out.data) == (x.dtype, x.shape, x.data)
    }


def _same_memory(batched: Outcome, eager: Outcome) -> bool:
    """Whether the outputs have eager mode's layout and aliasing. If not, the call is judged alone.

    Some compilers never tell the layout of a new tensor, and running the call alone would then show nothing more.
    """
    is_aliased = any(placement.shares for placement in eager.memory)
    return batched.memory == eager.memory or not (batched.memory or is_aliased)


def _steps(tasks: list[Task], with_output: bool) -> tuple[Step, ...]:
    return tuple(replace(task.step, with_output=with_output) for task in tasks)
