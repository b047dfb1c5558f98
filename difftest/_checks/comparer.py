"""Runs checks on one side against the reference. Every front, and triage, compares through it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from difftest._checks import checks
from difftest._checks.builtin import output
from difftest._checks.check import Check
from difftest._checks.judgement import Judgement
from difftest._checks.sides import Answer, Reference, Side
from difftest._compare.describe import describe, describe_call
from difftest._compare.outputs import alike
from difftest._compare.referee import Referee
from difftest._data.arrays import DTYPES, dtype_class
from difftest._data.outcomes import Mode, Outcome
from difftest._data.results import FAILING, Detail, Result
from difftest._data.tasks import PlannedCall, Task, Unit
from difftest._execute.runner import Runner
from difftest._plan.edges import edge_of
from difftest.adapter import Adapter

_NUMBERS_AND_DTYPES = re.compile(
    rf"0x\w+|c10::|-?\d[\d.e+-]*|{'|'.join(DTYPES)}|half|double|float|long|\(.*\)|\[.*\]", re.IGNORECASE
)


@dataclass(frozen=True)
class Comparison:
    check: Check
    task: Task  # as it was asked for; an answer has the task that the check made of it
    target: Answer
    expected: Answer  # the same answer as `target`, where the target is the reference itself
    judgement: Judgement | None  # None where that leaves nothing to say

    @property
    def detail(self) -> Detail:
        call = self.task.call
        detail = Detail(call=describe_call(call), size=call.size, actual=self._shown(self.target.outcome))
        if self.expected is not self.target:
            detail["expected"] = self._shown(self.expected.outcome)
        mismatches = self.judgement.mismatches if self.judgement else []
        return detail | mismatches[0].detail if mismatches else detail

    def _shown(self, outcome: Outcome) -> str:
        if outcome.ok:
            return self.check.describe(outcome)
        return f"raises {outcome.error}" if outcome.status == "raised" else outcome.error


class Comparer:
    def __init__(self, side: Side, reference: Reference) -> None:
        self.side, self.reference = side, reference
        self._is_home = side.name == reference.side.name and side.device == "cpu"

    def close(self) -> None:
        self.side.close()

    def results(self, unit: Unit, mode: Mode, chosen: Sequence[Check]) -> list[Result]:
        taken = {check: tasks_in(unit.calls, self.side, mode, check) for check in chosen}
        tasks = {check: check.worthwhile(self.reference, own) for check, own in taken.items()}
        _announce(self.side.runners[mode], tasks, self.reference.side if self._is_home else self.side)
        comparisons = (each for check in chosen for each in self.compare(check, mode, tasks[check]))
        return [self._result(unit, mode, each, each.judgement) for each in comparisons if each.judgement]

    def compare(self, check: Check, mode: Mode, tasks: Sequence[Task]) -> list[Comparison]:
        return [self._blaming_defaults(each, mode) for each in self._compare(check, mode, tasks)]

    def _referee(self, check: Check, planned: PlannedCall) -> Referee | None:
        # Checks that make their referee by the same method share it, and with it what it has computed.
        key, referees = (type(check).referee, planned.call.digest), self.reference.referees
        if key not in referees and (referee := check.referee(self.reference, planned)):
            referees[key] = referee
        return referees.get(key)

    def _compare(self, check: Check, mode: Mode, tasks: Sequence[Task]) -> Iterator[Comparison]:
        references = check.expected(self.reference, [task.planned for task in tasks])
        is_reference = self._is_home and mode == check.reference_mode
        targets = references if is_reference else check.answers(self.side, mode, tasks)
        for task, target, expected in zip(tasks, targets, references, strict=True):
            unequal = (
                target.outcome.ok and not is_reference and target.outcome.value != expected.outcome.value
            )
            referee = self._referee(check, task.planned) if unequal else None
            judgement = check.judge_alone(target) if is_reference else check.judge(target, expected, referee)
            yield Comparison(check, task, target, expected, judgement)

    def _blaming_defaults(self, comparison: Comparison, mode: Mode) -> Comparison:
        """Marks the mismatches that vanish when the call spells out PyTorch's defaults."""
        check, task, first = comparison.check, comparison.task, comparison.judgement
        if not first or first.verdict != "differ" or not check.judges_values:
            return comparison
        twin = _with_defaults(self.side, task)
        second = next(self._compare(check, mode, [twin])).judgement if twin else None
        compared = second is not None and second.verdict in ("agree", "differ")
        if not second or not compared or {first.kind, "raises"} & set(second.kinds):
            return comparison
        marked = [replace(each, about_default=each.kind not in second.kinds) for each in first.mismatches]
        marked.sort(key=lambda each: each.about_default)
        given = ", ".join(f"{name}={describe(value)}" for name, value in task.case.defaults.items())
        message = f"a default differs, and spelling out {given} mends it: {first.message}"
        return replace(comparison, judgement=replace(first, mismatches=marked, message=message))

    def _result(self, unit: Unit, mode: Mode, comparison: Comparison, judgement: Judgement) -> Result:
        task, outcome = comparison.task, comparison.target.outcome
        result = Result(
            op=task.case.label,
            sample=task.call.id,
            backend=self.side.name,
            spelling=outcome.spelling or task.spelling or "",
            device=self.side.device,
            mode=mode,
            check=comparison.check.name,
            verdict=judgement.verdict,
            kind=judgement.kind,
            dtype=task.call.dtype,
            edge=task.call.edge,
            unit=unit.id,
            kinds=judgement.kinds,
            message=judgement.message[: None if judgement.verdict in (*FAILING, "error") else 200],
            rejected=judgement.rejected,
            note=judgement.note,
            capture=asdict(outcome.capture) if outcome.capture and mode == "pijit" else None,
            meta=task.call.meta,
        )
        if not result.failing:
            return result
        edge = task.call.edge or (edge_of(task.call) if task.planned.from_file else "")
        cause = self._cause(comparison.check, mode, task, judgement)
        return replace(result, edge=edge, cause=cause, detail=comparison.detail)

    def _cause(self, check: Check, mode: Mode, task: Task, judgement: Judgement) -> str:
        """What tells this difference from others of its op and kind."""
        parts = (
            [] if judgement.kind in ("default", "structure", "capture") else [dtype_class(task.call.dtype)]
        )
        if judgement.kind in ("raises", "accepts", "message"):
            parts = [gist(judgement.message)]
        if mode != "eager" and "eager" in check.modes:
            eager = self.compare(check, "eager", [task])[0].judgement
            if eager is None or (eager.verdict, eager.kind) != (judgement.verdict, judgement.kind):
                parts.append("compiled")
        return ", ".join(parts)


def checks_for(adapter: Adapter, mode: Mode, names: Sequence[str]) -> list[Check]:
    """The checks that a backend offers in a mode, of those that are named, or of all if none is."""
    offered = (check for check in checks().values() if check.offered_by(adapter) and mode in check.modes)
    return [check for check in offered if not names or check.name in names]


def tasks_in(calls: Iterable[PlannedCall], side: Side, mode: Mode, check: Check) -> list[Task]:
    return [task for planned in calls if check.takes(planned, mode) for task in side.tasks_of(planned)]


def run_unjudged(side: Side, unit: Unit, mode: Mode, names: Sequence[str]) -> None:
    """Runs whatever a `Comparer` may ask of this side, for a recording. No reference is here to say what matters."""
    chosen = checks_for(side.adapter, mode, names and [output.CHECK.name, *names])
    tasks = {check: tasks_in(unit.calls, side, mode, check) for check in chosen}
    _announce(side.runners[mode], tasks, side)
    for check, own in tasks.items():
        check.answers(side, mode, [*own, *filter(None, (_with_defaults(side, task) for task in own))])


def batch_is_like_eager(task: Task, batched: Any, eager: Any) -> bool:
    case = task.case if task.form == "output" else None
    # A promise is the case's own code, and only a check is ready for it to raise.
    return bool(batched == eager) if case and case.promise else alike(case, task.call, batched, eager)


def gist(message: str) -> str:
    """A message without the numbers, shapes and dtypes of the call that drew it."""
    return " ".join(_NUMBERS_AND_DTYPES.sub("", message).split())[:160]


def _announce(runner: Runner, tasks: dict[Check, list[Task]], side: Side) -> None:
    """Tells the runner of the tasks that build on other tasks, as `side` makes them in eager mode."""

    def upcoming(check: Check) -> Iterator[Task]:
        yield from (each for each in check.tasks(side, "eager", tasks[check]) if isinstance(each, Task))

    for check in tasks:
        if check.batchable and check.builds_on in tasks:
            runner.expect(upcoming(check))


def _with_defaults(side: Side, task: Task) -> Task | None:
    """The task for the same call with PyTorch's defaults given, if it omits any that its case lists."""
    twin = task.case.with_defaults(task.call)
    if twin is None:
        return None
    tasks = side.tasks_of(replace(task.planned, call=replace(twin, id=f"{twin.id} with defaults")))
    return next((each for each in tasks if each.spelling == task.spelling), tasks[0])
