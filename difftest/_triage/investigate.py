"""Shrinks a new finding, confirms it in a fresh worker, writes its reproducer, and gathers its evidence."""

import json
from collections.abc import Callable, Container, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, cast

import numpy as np

from difftest._checks import checks
from difftest._checks.builtin import output
from difftest._checks.comparer import Comparer, tasks_in
from difftest._checks.comparison import Comparison
from difftest._checks.judgement import Judgement
from difftest._checks.reduction import after
from difftest._checks.sides import Answer
from difftest._compare.numbers import Discrepancy
from difftest._compare.outputs import Mismatch, Subject
from difftest._data.arrays import FLOATS, INTEGERS, Array
from difftest._data.callfile import encode_call
from difftest._data.calls import Call
from difftest._data.findings import DEPENDENT, RECORDED, UNSTABLE, Finding
from difftest._data.outcomes import Outcome, Target
from difftest._data.results import Detail
from difftest._data.sentences import first_sentences
from difftest._data.tasks import Task, Unit
from difftest._data.trees import leaves
from difftest._execute.fewest import fewest
from difftest._plan.edges import edge_after_shrinking
from difftest._triage import reproducer
from difftest._triage.blame import blame
from difftest._triage.evidence import Prober, evidence
from difftest._triage.plot import error_plot
from difftest._triage.shrink import shrink

_GROSS = ("value", "nonfinite", "shape", "mutation")
_REPEATS = 3
# A fault that comes by chance may seem to need other calls, so it must show after them this many times running.
_CONFIRMATIONS = 5
_HISTORY_SECONDS = 20
_EVIDENCE = ("primitives", "gradient_primitives", "stopped_in", "site", "documented", "in_float32")
# Repeating the call does not give these details again.
_OF_THE_RUN = ("stage", "reduction", "witness", "own_code")
TriageDepth = Literal["evidence", "confirm", "shrink"]


@dataclass(frozen=True)
class TriageTools:
    """What an investigation needs from the run."""

    # Makes a comparer for the finding's target. The two flags ask for fresh workers, and for batching.
    comparer: Callable[[bool, bool], Comparer]
    probe: Prober | None  # None for a recorded backend
    native: Callable[[], Comparer | None]  # makes one for the backend that the target is a layer on
    shrink_seconds: float
    hang_seconds: float  # how long a reproducer waits for a call that hangs


@dataclass(frozen=True)
class TriageReport:
    finding: Finding
    files: dict[str, bytes]
    calls: list[Call]  # as the run made them: those that the finding needs, then its own


class TriageRequest(NamedTuple):
    """Every depth gathers evidence. "confirm" also writes a script, and "shrink" first makes its call smaller."""

    unit: Unit
    finding: Finding
    depth: TriageDepth


def examine(request: TriageRequest, tools: TriageTools) -> TriageReport:
    unit, finding, depth = request
    investigation = _Investigation(unit, finding, tools, shrinks=depth == "shrink")
    if depth != "evidence":
        return investigation.run()
    task = investigation.task
    calls = [] if finding.known else [investigation.for_call_file(task)]
    return TriageReport(investigation.with_evidence(finding, task), {}, calls)


def _only(detail: Detail, names: Container[str]) -> Detail:
    return cast(Detail, {name: value for name, value in detail.items() if name in names})


class _Investigation:
    def __init__(self, unit: Unit, finding: Finding, tools: TriageTools, shrinks: bool) -> None:
        self.unit, self.tools, self.shrinks = unit, tools, shrinks
        # Evidence that was gathered earlier holds only for as long as the call is not shrunk.
        self.earlier_evidence = _only(finding.detail, _EVIDENCE)
        self.finding = replace(finding, detail=_only(finding.detail, finding.detail.keys() - _EVIDENCE))
        self.mode, self.check = finding.place.mode, checks()[finding.failed_check]
        # A witnessed finding is a fault of the reference's that another side showed.
        self.witnessed = "witness" in finding.detail
        comparer = tools.comparer(False, False)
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
            self.task = (
                after(self.task, finding.detail.get("reduction", ()), self.side, self.reference) or self.task
            )
        self.earlier_checks = [self.check.builds_on, self.check] if self.check.builds_on else [output.CHECK]

    def run(self) -> TriageReport:
        finding, tasks = self.finding, [self.task]
        if self.side.info.recorded:
            shown, label = self._trial(self.task), RECORDED
        elif finding.verdict == "timeout":
            shown, label = self._as_reported(), ""
        elif "together" in finding.detail:
            shown, label, tasks = self._confirmed_together()
        else:
            shown, label, history = self._confirmed()
            tasks = [*history, self.task]
            # A crash that comes and goes may have come in the forward call this time, and left no gradient to show.
            if finding.verdict == "crash" and not shown.target.outcome.expression:
                shown = self._as_reported()
        finding = replace(finding, label=label)
        judgement = shown.judgement if self._reproduces(shown) else self._rebuilt_judgement()
        if judgement and self._reproduces(shown):
            detail = shown.detail | _only(finding.detail, _OF_THE_RUN)
            edge = edge_after_shrinking(finding.edge, self.task.call, shown.task.call)
            finding = replace(finding, detail=detail, message=judgement.message, edge=edge)
            if not self.side.info.recorded and finding.verdict != "timeout" and not shown.batch:
                finding = replace(self._blamed(finding, shown), plot=self._plot(shown))
        files = self._reproducer(shown, judgement, finding) if judgement else {}
        calls = [self.for_call_file(task) for task in tasks]
        smallest = replace(self.for_call_file(shown.task), edge=finding.edge)
        shrunk = [smallest if task is self.task else call for task, call in zip(tasks, calls, strict=True)]
        files["call.jsonl"] = "".join(json.dumps(encode_call(call)) + "\n" for call in shrunk).encode()
        finding = self.with_evidence(finding, shown.task)
        return TriageReport(finding, files, calls)

    def _plot(self, shown: Comparison) -> list[list[float]]:
        """The op's error around the one element that shrinking leaves."""
        if not self.shrinks:
            return []
        return error_plot(shown, self.reference, lambda task: self._trial(task).target.outcome)

    def with_evidence(self, finding: Finding, task: Task) -> Finding:
        # The primitives of a program's steps are each right alone, and so tell nothing of its fault.
        if self.tools.probe is None or task.call.steps:
            return finding
        if self.earlier_evidence and task.call is self.task.call:
            return replace(finding, detail=finding.detail | self.earlier_evidence)
        own = self.reference.task(task.planned) if self.witnessed else task
        with closing(self.faulty_side) as side:
            found = evidence(finding, own, self.check.form != "output", side, self.tools.probe)
        return replace(finding, detail=finding.detail | found | self._in_float32(task))

    def _in_float32(self, task: Task) -> Detail:
        """Whether the call fails in float32 too. A complex call is not tried, since it runs other code."""
        call, is_gross = task.call, self.finding.kind in _GROSS
        if not is_gross or self.mode != "eager" or call.dtype not in {*FLOATS, *INTEGERS} - {"float32"}:
            return Detail()
        with np.errstate(all="ignore"):
            single = call.with_arrays(
                given.holding(given.values, "float32") if given.dtype == call.dtype else given
                for given in call.arrays
            )
        judgement = self._trial(task.with_call(single)).judgement
        return Detail(in_float32=bool(judgement and self.finding.kind in judgement.kinds))

    def _confirmed_together(self) -> tuple[Comparison, str, list[Task]]:
        """For a fault that shows only in one compilation with other calls: the fewest of those that it needs."""
        together = self.finding.detail["together"]
        named = {
            (task.call.id, task.spelling or ""): task
            for task in tasks_in(self.unit.calls, self.side, self.mode, self.check)
        }
        members = [
            self.task if named[id, spelling] == self.task else named[id, spelling]
            for id, spelling in together["calls"]
        ]

        def with_its_own(others: Sequence[Task]) -> list[Task]:
            return [member for member in members if member is self.task or member in others]

        def trial(others: Sequence[Task]) -> Comparison:
            with closing(self.tools.comparer(True, True)) as comparer:
                found = comparer.compare_all(
                    self.mode, {checks()[name]: with_its_own(others) for name in together["checks"]}
                )
            return next(own for own in found if own.task is self.task and own.check is self.check)

        others = [member for member in members if member is not self.task]
        if not self._reproduces(shown := trial(others)):
            return shown, UNSTABLE, members
        few = fewest(others, lambda some: self._reproduces(trial(some)), _HISTORY_SECONDS)
        if smaller := self._every_time(lambda: trial(few)):
            return smaller, DEPENDENT, with_its_own(few)
        return shown, UNSTABLE, members

    def _confirmed(self) -> tuple[Comparison, str, list[Task]]:
        """The trial to show, the finding's label, and the earlier calls that it needs."""
        # A crash ends its worker, so a second try would be in a fresh one, as the tries below are.
        tries = 1 if self.finding.verdict == "crash" else _REPEATS if self.mode == "eager" else 0
        warm = [self._trial(self.task) for _ in range(tries)]
        if all(map(self._reproduces, warm)):
            worst, seconds = self.finding.detail.get("index", ()), self.tools.shrink_seconds
            small = shrink(self.task.call, worst, self._fails_on, seconds) if self.shrinks else self.task.call
            if self._reproduces(trial := self._trial(self.task.with_call(small), fresh=True)):
                return trial, "", []
        alone = [self._trial(self.task, fresh=True) for _ in range(_REPEATS)]
        seen = [trial for trial in (*alone, *warm) if self._reproduces(trial)]
        if any(map(self._reproduces, alone)):
            return seen[0], "" if all(map(self._reproduces, alone)) else UNSTABLE, []

        def trial_after(history: Sequence[Task]) -> Comparison:
            return self._trial(self.task, fresh=True, history=history)

        if self.earlier and all(self._reproduces(trial_after(self.earlier)) for _ in range(2)):
            few = fewest(self.earlier, lambda some: self._reproduces(trial_after(some)), _HISTORY_SECONDS)
            if confirmed := self._every_time(lambda: trial_after(few)):
                return confirmed, DEPENDENT, few
        return (seen or alone)[0], UNSTABLE, []

    def _every_time(self, attempt: Callable[[], Comparison]) -> Comparison | None:
        """The last of several trials, if each of them fails as the finding did."""
        for _ in range(_CONFIRMATIONS):
            if not self._reproduces(trial := attempt()):
                return None
        return trial

    def _fails_on(self, call: Call) -> bool:
        return self._reproduces(self._trial(self.task.with_call(call)))

    def _trial(self, task: Task, *, fresh: bool = False, history: Sequence[Task] = ()) -> Comparison:
        with closing(self.tools.comparer(fresh, False)) as comparer:
            earlier: list[Answer] = []
            for check in self.earlier_checks:
                taken = [previous for previous in history if check.takes(previous.planned, self.mode)]
                earlier += check.answers(comparer.side, self.mode, taken)
            [found] = comparer.compare(self.check, self.mode, [task])
        if self.witnessed:
            return found.of_reference or Comparison(self.check, task, found.expected, found.expected, None)
        return replace(found, earlier=earlier)

    def _as_reported(self) -> Comparison:
        """The hang or crash as the run saw it. A hang needs no confirming, since the run tried it twice."""
        status: Literal["crash", "timeout"] = "crash" if self.finding.verdict == "crash" else "timeout"
        with closing(self.side):
            [prepared] = self.check.tasks(self.side, self.mode, [self.task])
            task = prepared if isinstance(prepared, Task) else self.task
            spelling, expression = self.side.runners[self.mode].spell(task)
        outcome = Outcome(status, message=self.finding.message, spelling=spelling, expression=expression)
        answer = self.side.answer(self.mode, task, outcome)
        return Comparison(self.check, self.task, answer, self._expected, Judgement(status, outcome.message))

    @cached_property
    def _expected(self) -> Answer:
        return self.check.expected(self.reference, [self.task.planned])[0]

    def _reproduces(self, trial: Comparison) -> bool:
        """Whether the trial failed as the finding did."""
        judgement, finding = trial.judgement, self.finding
        if judgement is None or not judgement.failure.is_like(finding.failure):
            return False
        planned = trial.task.planned
        is_reference = self.side.name == self.reference.side.name
        if finding.verdict == "crash" and planned.call is not self.task.call and not is_reference:
            # If the call was valid and a smaller one is not, the smaller one crashes through another bug.
            return self._expected.outcome.status == "raised" or self.reference.outputs([planned])[0].ok
        mismatches = judgement.mismatches
        return not mismatches or mismatches[0].detail.get("wrong") == finding.detail.get("wrong")

    def _rebuilt_judgement(self) -> Judgement | None:
        """For a finding that did not come again, this rebuilds the judgement that its script is to watch for."""
        finding, detail = self.finding, self.finding.detail
        if "together" in detail or detail.get("wrong") == "reference":
            return None
        if finding.kind is None or finding.kind in ("raises", "accepts"):
            return Judgement(
                finding.verdict, finding.message, [Mismatch(finding.kind, "")] if finding.kind else []
            )
        subject: Subject = "result" if self.check.form == "output" else "grads"
        path = tuple(detail.get("path", ()))
        expected = dict(leaves(self._expected.outcome.value)).get(path)
        in_promise = subject == "result" and self.task.case.promise
        if not isinstance(expected, Array) or "index" not in detail or in_promise:
            return None
        wrong, worst = np.zeros(expected.shape, bool), float(detail["worst"])
        wrong[tuple(detail["index"])] = True
        found = Discrepancy(finding.kind, wrong, expected.values, worst / 2 if np.isfinite(worst) else 0.0)
        return Judgement("differ", finding.message, [Mismatch(finding.kind, "", subject, path, None, found)])

    def for_call_file(self, task: Task) -> Call:
        """The call for a call file, which names its spelling unless that is the first."""
        first = self.side.tasks_of(replace(task.planned, from_file=False))[0]
        return (
            task.call if task.spelling == first.spelling else replace(task.call, spelling=task.spelling or "")
        )

    def _blamed(self, finding: Finding, shown: Comparison) -> Finding:
        native = self.tools.native() if self.check.asks_native and not self.witnessed else None
        if native is None:
            return finding
        at_fault, why = blame(finding, shown, native)
        return replace(finding, blame=f"{at_fault}: {why}", detail=finding.detail | {"at_fault": at_fault})

    def _reproducer(self, shown: Comparison, judgement: Judgement, finding: Finding) -> dict[str, bytes]:
        if not shown.target.outcome.expression:
            return {}
        what = f"{finding.verdict} ({finding.kind})" if finding.kind else finding.verdict
        place = (
            f"{finding.op} on {Target(finding.backend, finding.device, finding.mode)}, check {finding.check}"
        )
        headline = f"{place}: {what}. {first_sentences(finding.message, 200)}"
        return reproducer.write(
            self.faulty_side, shown, judgement, headline, finding.label, self.tools.hang_seconds
        )
