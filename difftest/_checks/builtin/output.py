"""The check `output`: what a call returns, and what it does to its inputs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from difftest._checks.check import Check
from difftest._checks.exact import Exact
from difftest._checks.judgement import Judgement, judged, judged_by
from difftest._checks.sides import Answer, Reference, Side
from difftest._compare.audit import gross_errors
from difftest._compare.inputs import compare_inputs
from difftest._compare.memory import compare_sharing, compare_strides, unread_memory
from difftest._compare.outputs import (
    comparable,
    compare_outputs,
    from_discrepancy,
    rule_for_outputs,
    unreadable_in,
)
from difftest._compare.referee import Referee
from difftest._data.arrays import Values, is_inexact
from difftest._data.calls import Call
from difftest._data.outcomes import Mode, Outcome
from difftest._data.tasks import PlannedCall, Task
from difftest._data.trees import arrays_in


class Output(Check):
    """Compares outputs, inputs and memory. The checks that run one call as several parts derive from it."""

    name = "output"
    order = 1
    batchable = asks_native = True

    def applies(self, planned: PlannedCall) -> bool:
        # Such a sample only repeats another's call, for the sake of its gradient.
        return planned.call.is_plain and (planned.from_file or not planned.call.cotangent_layout)

    def joined(self, call: Call, parts: list[Outcome]) -> Outcome:
        """The outcome that a call should have, given the successful outcomes of `call.parts()`."""
        return parts[0] if call.is_plain else replace(parts[0], value=tuple(part.value for part in parts))

    def expected(self, reference: Reference, calls: Sequence[PlannedCall]) -> list[Answer]:
        tasks = [reference.task(planned) for planned in calls]
        outcomes = self._run_in_parts(reference.side, tasks)
        return [reference.side.answer("eager", *pair) for pair in zip(tasks, outcomes, strict=True)]

    def answers(self, side: Side, mode: Mode, calls: Sequence[Task]) -> list[Answer]:
        answers = super().answers(side, mode, calls)
        placed = [answer for answer in answers if mode != "eager" and answer.outcome.memory]
        eager = dict(
            zip(map(id, placed), side.runners["eager"].run([answer.task for answer in placed]), strict=True)
        )
        return [replace(answer, eager=eager.get(id(answer))) for answer in answers]

    def compare(self, target: Answer, expected: Answer, referee: Referee | None) -> Judgement:
        case, call = target.task.case, target.task.call
        rule = rule_for_outputs(case, call, referee)
        found = compare_outputs(case, call, target.outcome.value, expected.outcome.value, rule)
        if call.is_plain:
            reported = any(mismatch.discrepancy for mismatch in found)
            found += compare_inputs(case, call, target.outcome, expected.outcome, reported, rule)
        if not found and (hidden := unreadable_in(expected.outcome.value)):
            return Judgement("skipped", hidden)
        if found or not call.is_plain:
            # Memory is compared only for outputs that are otherwise right.
            return judged_by(rule, *found)
        found = compare_sharing(case, call, target.outcome, expected.outcome)
        judgement = judged_by(
            rule, *(found or (compare_strides(target.outcome, target.eager) if target.eager else []))
        )
        unread = judgement.verdict == "agree" and unread_memory(case, call, target.outcome, expected.outcome)
        return replace(judgement, note=unread) if unread else judgement

    def audit(self, reference: Reference, answer: Answer) -> Judgement | None:
        if (exact := Exact.of(reference, answer.task.planned)) is None:
            return self.audit_in_double(reference, answer)
        values, relative = exact.output.values, answer.task.case.compare != "close"
        found = gross_errors(exact.output, np.ones(values.shape, bool), exact.values, relative=relative)
        return judged(
            *(from_discrepancy(error, values, values, "output", "result", ()) for error in found)
        ).of_reference

    def referee(self, reference: Reference, planned: PlannedCall) -> Referee:
        def evaluate(by_formula: bool, tasks: Sequence[Task]) -> list[list[Values | None] | None]:
            side = reference.formulas() if by_formula else reference.side
            if side is None:
                return [None] * len(tasks)
            spelled = side.tasks_of(planned)[0]
            outcomes = self._run_in_parts(
                side, [replace(spelled, planned=task.planned, transient=task.transient) for task in tasks]
            )
            return [
                _comparable_or_none(planned, task.call, outcome)
                for task, outcome in zip(tasks, outcomes, strict=True)
            ]

        case, call = planned.case, planned.call
        # Integer inputs are widened too where the outputs are floats: NumPy computes the sine of an int8 in float16.
        outputs = arrays_in(reference.outputs([planned])[0].value) if call.is_plain else []
        floating = bool(outputs) and all(is_inexact(output.dtype) for output in outputs)
        integers = call.dtype != "bool" and not any(given.differentiable for given in call.arrays)
        exact = Exact.of(reference, planned)
        return Referee(
            reference.task(planned),
            reference.side.name,
            partial(evaluate, False),
            formula=partial(evaluate, True) if case.spellings.get(reference.formulas_kind or "") else None,
            exact=exact.of_task if exact else None,
            widens_integers=floating and integers,
        )

    def _run_in_parts(self, side: Side, whole: Sequence[Task]) -> list[Outcome]:
        """Runs each task as plain calls in eager mode."""
        tasks = [[task.with_call(part) for part in task.call.parts()] for task in whole]
        supply = iter(side.runners["eager"].run([task for parts in tasks for task in parts]))
        outcomes = [[next(supply) for _ in parts] for parts in tasks]
        return [
            next((part for part in parts if not part.ok), None) or self.joined(task.call, parts)
            for task, parts in zip(whole, outcomes, strict=True)
        ]


def ordinary_sample(calls: Sequence[Call]) -> Call | None:
    """A sample that other samples can be derived from: plain, in float32, and with no array of one element."""
    plain = (call for call in calls if call.is_plain and not call.edge and call.dtype == "float32")
    return next((call for call in plain if all(given.size > 1 for given in call.arrays)), None)


def _comparable_or_none(planned: PlannedCall, call: Call, outcome: Outcome) -> list[Values | None] | None:
    """The outputs, and then for each input what the call changed it to, or None."""
    changed = dict(outcome.changed)
    try:
        outputs = comparable(planned.case, call, outcome.value) if outcome.ok else None
    except (IndexError, TypeError, ValueError):
        return None
    left = (changed[index].values if index in changed else None for index in range(len(call.arrays)))
    return None if outputs is None else [*outputs, *left]


CHECK = Output()
