"""The check `output`: what a call returns, and what it does to its inputs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from difftest._checks.check import Check
from difftest._checks.exact import SOURCE, Exact
from difftest._checks.judgement import Judgement, judged
from difftest._checks.sides import Answer, Reference, Side
from difftest._compare.audit import gross_errors
from difftest._compare.inputs import compare_inputs
from difftest._compare.memory import compare_sharing, compare_strides
from difftest._compare.outputs import (
    comparable,
    compare_outputs,
    from_discrepancy,
    unreadable_in,
)
from difftest._compare.referee import Evaluate, Referee, Truth
from difftest._data.arrays import Values, is_inexact
from difftest._data.calls import Call
from difftest._data.outcomes import Mode, Outcome
from difftest._data.tasks import PlannedCall, Task
from difftest._data.trees import arrays_in


class Output(Check):
    """Checks that run one call as several, such as `vmap`, derive from it and say how the parts are `joined`."""

    name = "output"
    order = 1
    batchable = asks_native = True

    def joined(self, call: Call, parts: list[Outcome]) -> Outcome:
        """The outcome that a call should have, given the successful outcomes of `call.parts()`."""
        return parts[0]

    def expected(self, reference: Reference, calls: Sequence[PlannedCall]) -> list[Answer]:
        outcomes = self._run_in_parts(reference.side, [(planned, planned.call) for planned in calls])
        return [
            reference.side.answer("eager", *pair)
            for pair in zip(map(reference.task, calls), outcomes, strict=True)
        ]

    def answers(self, side: Side, mode: Mode, calls: Sequence[Task]) -> list[Answer]:
        answers = super().answers(side, mode, calls)
        placed = [each for each in answers if mode != "eager" and each.outcome.memory]
        eager = dict(
            zip(map(id, placed), side.runners["eager"].run([each.task for each in placed]), strict=True)
        )
        return [replace(each, eager=eager.get(id(each))) for each in answers]

    def compare(self, target: Answer, expected: Answer, referee: Referee | None) -> Judgement:
        case, call = target.task.case, target.task.call
        found = compare_outputs(case, call, target.outcome.value, expected.outcome.value, referee)
        if call.is_plain:
            reported = any(each.discrepancy for each in found)
            found += compare_inputs(case, call, target.outcome, expected.outcome, reported, referee)
        if not found and (hidden := unreadable_in(expected.outcome.value)):
            return Judgement("skipped", hidden)
        # An output that is wrong already says nothing more by where it lies.
        found = found or compare_sharing(call, target.outcome, expected.outcome)
        return judged(*(found or (compare_strides(target.outcome, target.eager) if target.eager else [])))

    def audit(self, reference: Reference, answer: Answer) -> Judgement | None:
        if (exact := Exact.of(reference, answer.task.planned)) is None:
            return self.audit_in_double(reference, answer)
        values, relative = exact.output.values, answer.task.case.compare != "close"
        found = gross_errors(
            exact.output, np.ones(values.shape, bool), exact.values, relative=relative, source=SOURCE
        )
        return judged(
            *(from_discrepancy(each, values, values, "output", "result", ()) for each in found)
        ).of_reference

    def referee(self, reference: Reference, planned: PlannedCall) -> Referee:
        def evaluate(by_formula: bool, calls: Sequence[Call]) -> list[list[Values | None] | None]:
            side = reference.formulas() if by_formula else reference.side
            if side is None:
                return [None] * len(calls)
            outcomes = self._run_in_parts(side, [(planned, call) for call in calls])
            # A formula only gives outputs, and says nothing of what the op leaves in its inputs.
            return [
                _comparable_or_none(planned, *pair, with_inputs=not by_formula)
                for pair in zip(calls, outcomes, strict=True)
            ]

        case, call = planned.case, planned.call
        judges: list[tuple[str, Evaluate]] = [(f"{reference.side.name} in float64", partial(evaluate, False))]
        if case.spellings.get(reference.formulas_kind or ""):
            judges.insert(0, ("the case's formula in float64", partial(evaluate, True)))
        # Integer inputs are widened too where the outputs are floats: NumPy computes the sine of an int8 in float16.
        outputs = arrays_in(reference.outputs([planned])[0].value) if call.is_plain else []
        floating = bool(outputs) and all(is_inexact(each.dtype) for each in outputs)
        integers = call.dtype != "bool" and not any(each.differentiable for each in call.arrays)
        exact = Exact.of(reference, planned)
        truths: list[tuple[str, Truth]] = [(SOURCE, lambda _, mask, __: exact.values(mask))] if exact else []
        return Referee(call, judges, truths, case.compare == "elementwise" and floating and integers)

    def _run_in_parts(self, side: Side, calls: Sequence[tuple[PlannedCall, Call]]) -> list[Outcome]:
        """Runs each call as plain calls in eager mode, in the spelling of the planned call beside it."""
        tasks = [
            [side.tasks_of(planned)[0].with_call(part) for part in call.parts()] for planned, call in calls
        ]
        supply = iter(side.runners["eager"].run([task for each in tasks for task in each]))
        outcomes = [[next(supply) for _ in each] for each in tasks]
        return [
            next((each for each in parts if not each.ok), None) or self.joined(call, parts)
            for (_, call), parts in zip(calls, outcomes, strict=True)
        ]


def ordinary_sample(calls: Sequence[Call]) -> Call | None:
    """A sample that other samples can be derived from: plain, in float32, and with no array of one element."""
    plain = (call for call in calls if call.is_plain and not call.edge and call.dtype == "float32")
    return next((call for call in plain if all(each.size > 1 for each in call.arrays)), None)


def _comparable_or_none(
    planned: PlannedCall, call: Call, outcome: Outcome, with_inputs: bool
) -> list[Values | None] | None:
    """With `with_inputs`, the inputs as the call leaves them follow the outputs."""
    left = dict(enumerate(call.arrays)) | dict(outcome.changed) if with_inputs else {}
    try:
        outputs = comparable(planned.case, call, outcome.value) if outcome.ok else None
    except (IndexError, TypeError, ValueError):
        return None
    return None if outputs is None else [*outputs, *(each.values for each in left.values())]


CHECK = Output()
