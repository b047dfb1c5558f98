"""The check `grad`: gradients through the framework's functional API, with the same cotangents on both sides."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from difftest._checks.builtin import output
from difftest._checks.check import Check
from difftest._checks.exact import Exact
from difftest._checks.judgement import Judgement, judged, judged_by
from difftest._checks.sides import Answer, Reference, Side
from difftest._compare.audit import gross_errors
from difftest._compare.differences import FiniteDifferences
from difftest._compare.gradients import (
    all_over_broadcast,
    compare_gradients,
    cotangents,
    rule_for_gradients,
    where_defined,
)
from difftest._compare.outputs import from_discrepancy, note_equal, unreadable_in
from difftest._compare.referee import Referee
from difftest._data.arrays import Array, Values, is_inexact
from difftest._data.calls import Call
from difftest._data.outcomes import Mode, Outcome
from difftest._data.steps import Form
from difftest._data.tasks import PlannedCall, Task
from difftest._data.trees import leaves, map_arrays


class Grad(Check):
    name = "grad"
    order = 2
    form: Form = "grad"
    batchable = asks_native = True
    builds_on = output.CHECK
    derivative = "gradient"  # what messages call it

    def applies(self, planned: PlannedCall) -> bool:
        call = planned.call
        # Autograd refuses a call that is given `out`.
        has_gradient = planned.case.grad and "out" not in call.kwargs
        return call.is_plain and has_gradient and any(given.differentiable for given in call.arrays)

    def worthwhile(self, reference: Reference, tasks: Sequence[Task]) -> list[Task]:
        """Leaves out each call that the reference rejects or gives no floating output for, since it has no gradient."""
        forwards = reference.outputs([task.planned for task in tasks])
        useful = (
            _floating_outputs(forward.value) if forward.ok else forward.status != "raised"
            for forward in forwards
        )
        return list(compress(tasks, useful))

    def tasks(self, side: Side, mode: Mode, calls: Sequence[Task]) -> list[Task | Outcome]:
        return [self._task(forward, side.seed) for forward in side.answers(mode, calls)]

    def _task(self, forward: Answer, seed: int) -> Task | Outcome:
        task, outcome = forward.task, forward.outcome
        if outcome.status == "skipped":
            return replace(outcome, out_of_memory=False)
        if forward.limitation and not forward.lacks_documented_kernel:
            lacks = forward.limitation.lacks
            return Outcome("unsupported", message=outcome.error, spelling=outcome.spelling, lacks=lacks)
        if outcome.ok and (weights := cotangents(task.case, task.call, outcome.value, seed)):
            own = replace(task, check=self.name, form=self.form, cotangents=weights, batchable=self.batchable)
            return _with_ones(self.prepared(own, seed)) if task.planned.by_ones else self.prepared(own, seed)
        failed = f"the call itself failed ({outcome.status})"
        cause = "it has no floating output to differentiate" if outcome.ok else failed
        return Outcome("skipped", message=cause, spelling=outcome.spelling)

    def prepared(self, task: Task, seed: int) -> Task:
        """The task with what it needs besides its cotangents."""
        return task

    def derivative_labels(self, task: Task) -> list[tuple[str, Array]]:
        """The name of each array that the task gives, beside an array of its shape and dtype."""
        inputs = enumerate(task.call.arrays)
        return [
            (f"the {self.derivative} of input {index}", given)
            for index, given in inputs
            if given.differentiable
        ]

    def answers(self, side: Side, mode: Mode, calls: Sequence[Task]) -> list[Answer]:
        pairs = zip(super().answers(side, mode, calls), side.runners[mode].run(calls), strict=True)
        return [replace(answer, forward=forward) for answer, forward in pairs]

    def referee(self, reference: Reference, planned: PlannedCall) -> Referee | None:
        [task] = CHECK.tasks(reference.side, "eager", [reference.task(planned)])
        runner = reference.side.runners["eager"]
        if isinstance(task, Outcome):
            return None

        def outputs(calls: Sequence[Call]) -> list[Any]:
            return [outcome.value for outcome in runner.run([task.forward.with_call(call) for call in calls])]

        exact = None if planned.case.conventional_grad else Exact.of(reference, planned)
        return Referee(
            task,
            reference.side.name,
            partial(by_autograd, reference),
            exact=exact.of_task if exact else None,
            differences=FiniteDifferences(planned.case, planned.call, task.cotangents, outputs),
        )

    def audit(self, reference: Reference, answer: Answer) -> Judgement | None:
        call, exact = answer.task.call, Exact.of(reference, answer.task.planned)
        if exact is None or not answer.outcome.ok or answer.task.case.conventional_grad:
            return self.audit_in_double(reference, answer)
        defined, found = where_defined(call, exact.output), []
        inputs = [(index, given) for index, given in enumerate(call.arrays) if given.differentiable]
        for place, ((index, given), gradient) in enumerate(zip(inputs, answer.outcome.value, strict=True)):
            if isinstance(gradient, Array) and gradient.shape == given.shape:
                doubted = np.broadcast_to(
                    True if defined is None else all_over_broadcast(defined, given.shape), given.shape
                )
                cotangent = answer.task.cotangents[0][1]
                truth_at = partial(exact.gradient, cotangent, place)
                least = np.abs(cotangent.values).min(initial=1)
                for error in gross_errors(gradient, doubted, truth_at, relative=False, scale=least):
                    where = f"the gradient of input {index}"
                    found.append(
                        from_discrepancy(error, gradient.values, gradient.values, where, "grads", (place,))
                    )
        return judged(*found).of_reference

    def compare(self, target: Answer, expected: Answer, referee: Referee | None) -> Judgement:
        assert target.forward and expected.forward
        case, call = target.task.case, target.task.call
        if _floating_outputs(target.forward.value) != _floating_outputs(expected.forward.value):
            return Judgement("skipped", "the outputs differ in form, so they take different cotangents")
        if all(gradient is None for gradient in expected.outcome.value):
            return Judgement("skipped", "the reference does not differentiate this op")
        if hidden := unreadable_in(expected.outcome.value) or unreadable_in(target.outcome.value):
            return Judgement("skipped", f"the gradient's {hidden}")
        rule = rule_for_gradients(case, call, referee)
        if target.outcome.value == expected.outcome.value:
            note_equal(rule, expected.outcome.value)
            return judged_by(rule)
        # Only an op that works element by element can be judged at the elements where it has a gradient.
        defined = where_defined(call, expected.forward.value)
        mask = defined if case.works_by_element and _covers_the_inputs(defined, call) else None
        found = compare_gradients(
            case,
            self.derivative_labels(target.task),
            target.outcome.value,
            expected.outcome.value,
            rule,
            self.form,
            mask,
        )
        if found and all(mismatch.discrepancy for mismatch in found) and defined is not None and mask is None:
            return Judgement(
                "skipped", "the gradient is not defined where an input is NaN or an output is not finite"
            )
        return judged_by(rule, *found)


def _with_ones(task: Task) -> Task:
    weights, directions = map_arrays(
        lambda like: like.holding(np.ones(like.shape)), (task.cotangents, task.tangents)
    )
    return replace(task, cotangents=weights, tangents=directions)


def by_autograd(reference: Reference, tasks: Sequence[Task]) -> list[list[Values | None] | None]:
    return [
        [getattr(derivative, "values", None) for derivative in outcome.value] if outcome.ok else None
        for outcome in reference.side.runners["eager"].run(tasks)
    ]


def _covers_the_inputs(mask: Values | None, call: Call) -> bool:
    shapes = (given.shape for given in call.arrays)
    return bool(mask is not None and mask.any() and mask.shape == np.broadcast_shapes(*shapes))


def _floating_outputs(value: Any) -> list[Any]:
    """The place and shape of each floating output, and whether it is real or complex."""
    arrays = [(path, leaf) for path, leaf in leaves(value) if isinstance(leaf, Array)]
    return [(path, leaf.shape, leaf.values.dtype.kind) for path, leaf in arrays if is_inexact(leaf.dtype)]


CHECK = Grad()
