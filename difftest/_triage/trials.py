"""Runs a finding's check again, on its own call or on others, and tells whether that fails in the same way."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from difftest._checks import checks
from difftest._checks.builtin import output
from difftest._checks.comparer import Comparer, tasks_in
from difftest._checks.comparison import Comparison
from difftest._checks.reduction import after
from difftest._checks.sides import Answer
from difftest._data.calls import Call
from difftest._data.findings import Finding
from difftest._data.tasks import Task, Unit

# Makes a comparer for the finding's target. The two flags ask for fresh workers, and for batching.
MakeComparer = Callable[[bool, bool], Comparer]


class Trials:
    def __init__(self, unit: Unit, finding: Finding, make_comparer: MakeComparer) -> None:
        self.unit, self.finding, self.make_comparer = unit, finding, make_comparer
        self.mode, self.check = finding.place.mode, checks()[finding.failed_check]
        # A witnessed finding is a fault of the reference's that another side showed.
        self.witnessed = "witness" in finding.detail
        comparer = make_comparer(False, False)
        self.side, self.reference = comparer.side, comparer.reference
        self.faulty_side = self.reference.side if self.witnessed else self.side
        position = [planned.call.id for planned in unit.calls].index(finding.sample)
        spellings = self.side.tasks_of(unit.calls[position])
        self.task = next((task for task in spellings if task.spelling == finding.spelling), spellings[0])
        before, later = (
            tasks_in(calls, self.side, self.mode, output.CHECK)
            for calls in (unit.calls[:position], unit.calls[position + 1 :])
        )
        # All of a unit's outputs are computed before the first task that builds on one.
        self.earlier = (
            before + spellings[: spellings.index(self.task)] + (later if self.check.builds_on else [])
        )
        with closing(comparer):
            reduction = finding.detail.get("reduction", ())
            self.task = after(self.task, reduction, self.side, self.reference) or self.task

    def run(self, task: Task, *, fresh: bool = False, history: Sequence[Task] = ()) -> Comparison:
        earlier_checks = [self.check.builds_on, self.check] if self.check.builds_on else [output.CHECK]
        with closing(self.make_comparer(fresh, False)) as comparer:
            earlier: list[Answer] = []
            for check in earlier_checks:
                taken = [previous for previous in history if check.takes(previous.planned, self.mode)]
                earlier += check.answers(comparer.side, self.mode, taken)
            [found] = comparer.compare(self.check, self.mode, [task])
        if self.witnessed:
            return found.of_reference or Comparison(self.check, task, found.expected, found.expected, None)
        return replace(found, earlier=earlier)

    def on(
        self, call: Call, history: Sequence[Task] = (), fresh: bool = False, like: Task | None = None
    ) -> Comparison | None:
        """A trial of another call in the same spelling. None if the case's own code does not take such a call."""
        try:
            task = (like or self.task).with_call(call)
            is_spelled = call is self.task.call or task.spelling in (
                own.spelling for own in self.side.tasks_of(replace(task.planned, from_file=False))
            )
            return (
                self.run(task, fresh=fresh, history=history)
                if is_spelled and self.check.applies(task.planned)
                else None
            )
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return None

    @cached_property
    def expected(self) -> Answer:
        return self.check.expected(self.reference, [self.task.planned])[0]

    def reproduces(self, trial: Comparison | None) -> bool:
        """Whether the trial failed as the finding did."""
        judgement, finding = trial and trial.judgement, self.finding
        if not (trial and judgement and judgement.failure.is_like(finding.failure)):
            return False
        planned = trial.task.planned
        is_reference = self.side.name == self.reference.side.name
        if finding.verdict == "crash" and planned.call is not self.task.call and not is_reference:
            # If the call was valid and a smaller one is not, the smaller one crashes through another bug.
            return self.expected.outcome.status == "raised" or self.reference.outputs([planned])[0].ok
        mismatches = judgement.mismatches
        return not mismatches or mismatches[0].detail.get("wrong") == finding.detail.get("wrong")

    def passes(self, trial: Comparison | None) -> bool:
        """Whether the call works. A milder difference of another kind is a finding of its own."""
        if trial is None or not (trial.target.outcome.ok and trial.expected.outcome.ok):
            return False
        if trial.judgement is None or trial.judgement.verdict == "agree":
            return True
        if self.finding.kind in (None, "raises", "accepts"):
            return {*trial.judgement.kinds} <= {
                "dtype",
                "default",
                "precision",
            } and trial.judgement.verdict != "error"
        return trial.judgement.kinds == ["dtype"] and self.finding.kind != "dtype"
