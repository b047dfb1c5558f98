"""Runs checks on one side against the reference. Runs, the pytest plugin and triage all compare through it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from difftest._checks import checks
from difftest._checks.builtin import output
from difftest._checks.check import Check
from difftest._checks.comparison import Comparison
from difftest._checks.explanations import (
    NUMERIC_KINDS,
    blaming_defaults,
    blaming_layouts,
    blaming_subnormals,
    differs_from_reference,
    task_with_defaults,
)
from difftest._checks.judging import audit, judge
from difftest._checks.reduction import Reducer
from difftest._checks.sides import Reference, Side
from difftest._compare.outputs import alike
from difftest._data.outcomes import Mode
from difftest._data.results import Result
from difftest._data.tasks import PlannedCall, Task, Unit
from difftest._execute.runner import Runner
from difftest.adapter import Adapter


class Comparer:
    def __init__(self, side: Side, reference: Reference) -> None:
        self.side, self.reference = side, reference
        self._reducer = Reducer(side, reference)
        self._is_reference = side.name == reference.side.name and side.device == "cpu"

    def close(self) -> None:
        self.side.close()

    def results(self, unit: Unit, mode: Mode, chosen: Sequence[Check]) -> list[Result]:
        """The side's results, and a result of the reference's for each of its faults that only they showed."""
        taken = {check: tasks_in(unit.calls, self.side, mode, check) for check in chosen}
        tasks = {check: check.worthwhile(self.reference, own) for check, own in taken.items()}
        results = []
        for whole in self.compare_all(mode, tasks):
            comparison, planned = self._reduced(whole), whole.task.planned
            stage = comparison.check.builds_on
            failure = self._failed_stage(comparison, stage, mode) if stage and stage not in chosen else None
            if failure := failure or self._inherited(comparison, mode):
                result = self._result(unit, failure)
                detail = result.detail | {"stage": failure.check.name}
                found = [replace(result, check=comparison.check.name, detail=detail)]
            elif comparison.judgement:
                found = [self._result(unit, comparison), *self._results_of_reference(unit, comparison)]
            else:
                continue
            content = planned.call.content if planned.from_file else ""
            results += [replace(result, content=content) for result in found] if content else found
        return results

    def compare_all(self, mode: Mode, tasks: dict[Check, list[Task]]) -> list[Comparison]:
        """Several checks at once, so that they may share compilations."""
        eager_side = self.reference.side if self._is_reference else self.side
        _announce_gradients(self.side.runners[mode], tasks, eager_side)
        return [comparison for check, own in tasks.items() for comparison in self.compare(check, mode, own)]

    def compare(self, check: Check, mode: Mode, tasks: Sequence[Task]) -> list[Comparison]:
        found = (self._in_its_batch(comparison) for comparison in self._compare(check, mode, tasks))
        return [self._explained(comparison) for comparison in found]

    def _explained(self, comparison: Comparison) -> Comparison:
        check, mode = comparison.check, comparison.target.mode
        comparison = blaming_layouts(comparison, self.reference)
        comparison = blaming_defaults(
            comparison, self.side, lambda task: next(self._compare(check, mode, [task]))
        )
        return blaming_subnormals(comparison, self.reference)

    def _compare(self, check: Check, mode: Mode, tasks: Sequence[Task]) -> Iterator[Comparison]:
        references = check.expected(self.reference, [task.planned for task in tasks])
        if self._is_reference and mode == check.reference_mode:
            for task, answer in zip(tasks, references, strict=True):
                judgement = check.judge_alone(answer) or audit(self.reference, check, answer)
                yield Comparison(check, task, answer, answer, judgement)
            return
        targets = check.answers(self.side, mode, tasks)
        for task, target, expected in zip(tasks, targets, references, strict=True):
            yield Comparison(check, task, target, expected, judge(self.reference, check, target, expected))

    def _reduced(self, comparison: Comparison) -> Comparison:
        """The comparison with a failing program cut down, since findings are grouped by the steps that remain."""
        check, judgement = comparison.check, comparison.judgement
        if not (comparison.task.call.steps and judgement and judgement.failing):
            return comparison
        return self._reducer.reduced(
            comparison, lambda task: self.compare(check, comparison.target.mode, [task])[0]
        )

    def _failed_stage(self, comparison: Comparison, stage: Check, mode: Mode) -> Comparison | None:
        """The failure of the check that this one builds on, where that left this one nothing to compare."""
        if comparison.judgement and comparison.judgement.verdict not in ("skipped", "unsupported"):
            return None
        if comparison.judgement is None and comparison.target.outcome.ok:
            return None
        [earlier] = self.compare(stage, mode, [comparison.task])
        judgement = earlier.judgement
        if judgement is None or not (judgement.failing or judgement.verdict == "error"):
            return None
        misshapen = {"shape", "structure", "dtype"} & {*judgement.kinds}
        return earlier if misshapen or not earlier.target.outcome.ok else None

    def _inherited(self, comparison: Comparison, mode: Mode) -> Comparison | None:
        """The failure of a simpler check, if this one only repeats it. It is reported as that one, so its rules apply."""
        if not comparison.judgement or not differs_from_reference(comparison):
            return None
        for check in comparison.check.inherits_from:
            [earlier] = self.compare(check, mode, [comparison.task])
            kinds = {*earlier.judgement.kinds} if earlier.judgement else set()
            # A derivative of a wrong value may be wrong in any degree.
            kinds.update(NUMERIC_KINDS if kinds & {"value", "nonfinite"} else ())
            if {*comparison.judgement.kinds} <= kinds:
                return earlier
        return None

    def _in_its_batch(self, alone: Comparison) -> Comparison:
        """The comparison of the task's outcome in its batch, if that shows a fault which the task alone does not."""
        batch, first = alone.target.outcome.batch, alone.judgement
        if batch is None or first is None:
            return alone
        answer = self.side.answer(alone.target.mode, alone.target.task, batch.outcome)
        answer = replace(answer, forward=alone.target.forward)
        second = judge(self.reference, alone.check, answer, alone.expected)
        if second.failing and not second.failure.is_within(first.failure):
            return replace(alone, target=answer, judgement=second, batch=batch)
        return alone

    def _result(self, unit: Unit, comparison: Comparison) -> Result:
        check, judgement, only_compiled = comparison.check, comparison.judgement, False
        if judgement and judgement.failing and comparison.target.mode != "eager" and "eager" in check.modes:
            eager = self.compare(check, "eager", [comparison.task])[0].judgement
            only_compiled = eager is None or eager.failure.name != judgement.failure.name
        return comparison.result(unit.id, self.side, only_compiled)

    def _results_of_reference(self, unit: Unit, comparison: Comparison) -> list[Result]:
        fault, check = comparison.of_reference, comparison.check
        # A vmap or dynamic call has no one outcome on the reference to show. The audit reports what it finds itself.
        if fault is None or check.reference_mode is None or audit(self.reference, check, comparison.expected):
            return []
        result = fault.result(unit.id, self.reference.side)
        witness = [self.side.name, self.side.device, comparison.target.mode]
        return [replace(result, detail=result.detail | {"witness": witness})]


def checks_for(adapter: Adapter, mode: Mode, names: Sequence[str]) -> list[Check]:
    """The checks that a backend offers in a mode, of those that are named, or of all if none is."""
    offered = (check for check in checks().values() if check.offered_by(adapter) and mode in check.modes)
    return [check for check in offered if not names or check.name in names]


def tasks_in(calls: Iterable[PlannedCall], side: Side, mode: Mode, check: Check) -> list[Task]:
    taken = (planned for planned in calls if check.takes(planned, mode) and side.plans(planned))
    return [task for planned in taken for task in side.tasks_of(planned)]


def run_unjudged(side: Side, unit: Unit, mode: Mode, names: Sequence[str]) -> None:
    """For a recording: runs all that a `Comparer` may later ask of this side, since there is no reference to narrow it."""
    chosen = checks_for(side.adapter, mode, names and [output.CHECK.name, *names])
    tasks = {check: tasks_in(unit.calls, side, mode, check) for check in chosen}
    _announce_gradients(side.runners[mode], tasks, side)
    for check, own in tasks.items():
        check.answers(side, mode, [*own, *filter(None, (task_with_defaults(side, task) for task in own))])


def batch_is_like_eager(task: Task, batched: Any, eager: Any) -> bool:
    case = task.case if task.form == "output" else None
    # A promise is the case's own code and may raise, which only `Check.judge` handles. So it is not called here.
    return bool(batched == eager) if case and case.promise else alike(case, task.call, batched, eager)


def _announce_gradients(runner: Runner, tasks: dict[Check, list[Task]], side: Side) -> None:
    """Tells the runner which gradient tasks will follow, so that it can compile them together with the outputs."""

    def upcoming(check: Check) -> Iterator[Task]:
        yield from (task for task in check.tasks(side, "eager", tasks[check]) if isinstance(task, Task))

    for check in tasks:
        if check.batchable and check.builds_on in tasks:
            runner.expect(upcoming(check))
