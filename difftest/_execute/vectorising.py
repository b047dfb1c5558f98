"""Runs many `vmap` tasks under one `vmap`, since MindSpore compiles every `vmap`, in eager mode too."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from difftest._data.arrays import Array
from difftest._data.outcomes import Outcome
from difftest._data.tasks import Task
from difftest._data.trees import arrays_in
from difftest._execute.batching import Alike, batches, can_share_a_program
from difftest._execute.on_workers import OnWorkers
from difftest._execute.runner import Runner


class Vectorising(Runner):
    """Keeps an outcome only if it is like the backend's own loop over the members. Every other task runs alone."""

    def __init__(self, inner: Runner, workers: OnWorkers, eager: Runner, alike: Alike) -> None:
        super().__init__(inner)
        self._workers, self._eager, self._alike = workers, eager, alike

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        groups: dict[tuple[object, ...], list[Task]] = defaultdict(list)
        loops: dict[object, Outcome] = {}
        for task in tasks:
            if not task.call.dynamic and (looped := self._looped(task)):
                loops[task.digest] = looped
                # A spelling without a rule for `vmap` fails its whole group, so each spelling has its own group.
                groups[len(task.call.parts()), task.call.op, task.spelling].append(task)
        kept: dict[object, Outcome] = {}
        for group in groups.values():
            for batch in batches(group, self._workers):
                kept |= self._together([(task, loops[task.digest]) for task in batch])
        alone = iter(self.inner.run([task for task in tasks if task.digest not in kept]))
        return [kept.get(task.digest) or next(alone) for task in tasks]

    def _looped(self, task: Task) -> Outcome | None:
        """What the task should give, if the call computes one new tensor for each member."""
        if not (task.call.vmap and can_share_a_program(task, self._workers)):
            return None
        parts = self._eager.run([task.forward.with_call(part) for part in task.call.parts()])
        values, axis = [part.value for part in parts], task.call.vmap.out_axes
        if not all(isinstance(value, Array) and value.shape == values[0].shape for value in values):
            return None
        if not (isinstance(axis, int) and -len(values[0].shape) - 1 <= axis <= len(values[0].shape)):
            return None
        # Alone, a call that only hands on its input may compile nothing.
        if values[0].data in [given.data for given in arrays_in(task.call.parts()[0].args)]:
            return None
        return replace(parts[0], value=values[0].holding(np.stack([value.values for value in values], axis)))

    def _together(self, group: list[tuple[Task, Outcome]]) -> dict[object, Outcome]:
        outcomes = self._workers.lease.together([task.step for task, _ in group])
        return {
            task.digest: replace(outcome, expression=looped.expression)
            for (task, looped), outcome in zip(group, outcomes, strict=True)
            if outcome.ok and not outcome.changed and self._alike(task, outcome.value, looped.value)
            if self._workers.mode == "eager" or (outcome.capture and outcome.capture.whole)
        }
