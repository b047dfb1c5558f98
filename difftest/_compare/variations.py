"""A task with other numbers in its inputs, and what a backend gives for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from difftest._compare.numbers import widen
from difftest._data.arrays import Array, Values, is_inexact, widened
from difftest._data.calls import Call
from difftest._data.tasks import Task
from difftest._data.trees import arrays_in, map_leaves

Arrays = Sequence[Values | None]
# For each task, the arrays that a check compares, or None where they could not be computed.
Evaluate = Callable[[Sequence[Task]], Sequence[Arrays | None]]


def in_double(call: Call, integers: bool = False) -> Call:
    return _mapped_call(call, lambda leaf: widened(leaf, integers))


def task_in_double(task: Task, integers: bool = False) -> Task:
    return _mapped_task(task, lambda leaf: widened(leaf, integers))


def floating_inputs(task: Task) -> list[Array]:
    """Cotangents and tangents are inputs too."""
    call = task.call
    given = arrays_in((call.arrays, call.dynamic and call.dynamic.then, task.cotangents, task.tangents))
    return [array for array in given if is_inexact(array.dtype)]


def varied(task: Task, change: Callable[[Array], Values]) -> Task:
    """The task with new values in each floating input. Its outcome is needed only once."""

    def changed(leaf: Any) -> Any:
        return leaf.holding(change(leaf)) if isinstance(leaf, Array) and is_inexact(leaf.dtype) else leaf

    return replace(_mapped_task(task, changed), transient=True)


@dataclass(frozen=True)
class Judge:
    """The backend that computes a task as precisely as it can, and its answer."""

    name: str
    evaluate: Evaluate
    task: Task
    arrays: Arrays

    def values(self, tasks: Sequence[Task]) -> list[list[Values]]:
        return self.aligned(self.evaluate(tasks))

    def shifts(self, tasks: Sequence[Task]) -> list[list[Values]]:
        """For each task, how far each of its arrays is from the judge's own."""
        [centre] = self.aligned([self.arrays])
        return [[moved - own for moved, own in zip(row, centre, strict=True)] for row in self.values(tasks)]

    def aligned(self, answers: Sequence[Arrays | None]) -> list[list[Values]]:
        """Each answer in double precision and in the shapes of the judge's own, with NaN for what it lacks."""

        def fitted(answer: Arrays, index: int) -> Values:
            shape, found = np.shape(self.arrays[index]), answer[index] if index < len(answer) else None  # type: ignore[arg-type]
            return widen(found) if found is not None and found.shape == shape else np.full(shape, np.nan)

        return [[fitted(answer or (), index) for index in range(len(self.arrays))] for answer in answers]


def _mapped_call(call: Call, change: Callable[[Any], Any]) -> Call:
    mapped = call.mapped(change)
    if call.dynamic:
        return replace(mapped, dynamic=replace(call.dynamic, then=map_leaves(change, call.dynamic.then)))
    return mapped


def _mapped_task(task: Task, change: Callable[[Any], Any]) -> Task:
    return replace(
        task.with_call(_mapped_call(task.call, change)),
        cotangents=tuple((path, change(cotangent)) for path, cotangent in task.cotangents),
        tangents=tuple(map(change, task.tangents)),
    )
