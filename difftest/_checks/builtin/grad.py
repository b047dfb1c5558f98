"""The check `grad`: gradients through the framework's functional API, with the same cotangents on both sides."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from difftest._checks.builtin import output
from difftest._checks.check import Check
from difftest._checks.judgement import Judgement, judged
from difftest._checks.sides import Answer, Reference, Side
from difftest._compare.gradients import compare_gradients, cotangents, where_defined
from difftest._compare.referee import Referee, wide_dtype
from difftest._data.arrays import Array, Values, is_inexact
from difftest._data.calls import Call
from difftest._data.outcomes import Mode, Outcome
from difftest._data.tasks import Form, PlannedCall, Task
from difftest._data.trees import leaves


class Grad(Check):
    name = "grad"
    order = 2
    form: Form = "grad"
    batchable = asks_native = True
    builds_on = output.CHECK

    def applies(self, planned: PlannedCall) -> bool:
        call = planned.call
        return call.is_plain and planned.case.grad and any(each.differentiable for each in call.arrays)

    def worthwhile(self, reference: Reference, tasks: Sequence[Task]) -> list[Task]:
        """A call that the reference rejects, or gives no floating output for, has no gradient to compare."""
        forwards = reference.outputs([task.planned for task in tasks])
        useful = (_floating_outputs(each.value) if each.ok else each.status != "raised" for each in forwards)
        return list(compress(tasks, useful))

    def tasks(self, side: Side, mode: Mode, calls: Sequence[Task]) -> list[Task | Outcome]:
        return [self._task(forward, side.seed) for forward in side.answers(mode, calls)]

    def _task(self, forward: Answer, seed: int) -> Task | Outcome:
        task, outcome = forward.task, forward.outcome
        if outcome.status == "skipped":
            return outcome
        if forward.lacks_support:
            return Outcome("unsupported", message=outcome.error, spelling=outcome.spelling)
        if outcome.ok and (weights := cotangents(task.case, task.call, outcome.value, seed)):
            return replace(
                task, check=self.name, form=self.form, cotangents=weights, batchable=self.batchable
            )
        failed = f"the call itself failed ({outcome.status})"
        cause = "it has no floating output to differentiate" if outcome.ok else failed
        return Outcome("skipped", message=cause, spelling=outcome.spelling)

    def answers(self, side: Side, mode: Mode, calls: Sequence[Task]) -> list[Answer]:
        pairs = zip(super().answers(side, mode, calls), side.runners[mode].run(calls), strict=True)
        return [replace(answer, forward=forward) for answer, forward in pairs]

    def referee(self, reference: Reference, planned: PlannedCall) -> Referee:
        def evaluate(calls: Sequence[Call]) -> list[list[Values | None] | None]:
            [task] = CHECK.tasks(reference.side, "eager", [reference.task(planned)])
            if isinstance(task, Outcome):
                return [None] * len(calls)
            wide = tuple(
                (path, each.holding(each.values, wide_dtype(each.dtype))) for path, each in task.cotangents
            )
            outcomes = reference.side.runners["eager"].run(
                [replace(task, cotangents=wide).with_call(call) for call in calls]
            )
            return [[grad and grad.values for grad in each.value] if each.ok else None for each in outcomes]

        return Referee(planned.call, [(f"{reference.side.name} in float64", evaluate)])

    def compare(self, target: Answer, expected: Answer, referee: Referee | None) -> Judgement:
        assert target.forward and expected.forward
        case, call = target.task.case, target.task.call
        if _floating_outputs(target.forward.value) != _floating_outputs(expected.forward.value):
            return Judgement("skipped", "the outputs differ in form, so they take different cotangents")
        if all(each is None for each in expected.outcome.value):
            return Judgement("skipped", "the reference does not differentiate this op")
        if target.outcome.value == expected.outcome.value:
            return Judgement("agree")
        # Only an op that works element by element can be judged at the elements where it has a gradient.
        defined = where_defined(call, expected.forward.value)
        by_element = case.compare != "close" and case.promise is None
        mask = defined if by_element and defined is not None and _covers_the_inputs(defined, call) else None
        found = compare_gradients(
            case, call, target.outcome.value, expected.outcome.value, referee, self.form, mask
        )
        if found and all(each.discrepancy for each in found) and defined is not None and mask is None:
            return Judgement(
                "skipped", "the gradient is not defined where an input is NaN or an output is not finite"
            )
        return judged(*found)


def _covers_the_inputs(mask: Values, call: Call) -> bool:
    return bool(mask.any() and mask.shape == np.broadcast_shapes(*(each.shape for each in call.arrays)))


def _floating_outputs(value: Any) -> list[Any]:
    """The place and shape of each floating output, and whether it is real or complex."""
    arrays = [(path, leaf) for path, leaf in leaves(value) if isinstance(leaf, Array)]
    return [(path, each.shape, each.values.dtype.kind) for path, each in arrays if is_inexact(each.dtype)]


CHECK = Grad()
