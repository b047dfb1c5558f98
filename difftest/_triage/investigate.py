"""Shrinks a new finding, confirms it in a fresh worker, and writes its reproducer."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from difftest._checks import checks
from difftest._checks.builtin import output
from difftest._checks.comparer import Comparer, Comparison, gist, tasks_in
from difftest._checks.judgement import Judgement
from difftest._checks.sides import Answer
from difftest._compare.numbers import Discrepancy, ulps
from difftest._compare.outputs import Mismatch, Subject
from difftest._data.arrays import FLOATS, Array
from difftest._data.callfile import encode_call
from difftest._data.calls import Call
from difftest._data.findings import DEPENDENT, RECORDED, UNSTABLE, Finding
from difftest._data.outcomes import Outcome, Target
from difftest._data.tasks import Task, Unit
from difftest._data.trees import leaves
from difftest._triage import reproducer
from difftest._triage.shrink import fewest, shrink

_REPEATS = 3
_HISTORY_SECONDS = 20
_PLOT_POINTS = 240


@dataclass(frozen=True)
class Setup:
    """What an investigation needs from the run."""

    comparer: Callable[[bool], Comparer]  # makes one for the finding's target, with fresh workers if asked
    native: Callable[[], Comparer | None]  # makes one for the backend that the target is a layer on
    shrink_seconds: float
    hang_seconds: float  # how long a reproducer waits for a call that hangs


@dataclass(frozen=True)
class Dossier:
    finding: Finding
    files: dict[str, bytes]
    calls: list[Call]  # as the run made them: those that the finding needs, then its own


@dataclass(frozen=True)
class _Trial(Comparison):
    earlier: Sequence[Answer] = ()  # what ran before it in the same worker


def investigate(unit: Unit, finding: Finding, setup: Setup) -> Dossier:
    return _Investigation(unit, finding, setup).run()


class _Investigation:
    def __init__(self, unit: Unit, finding: Finding, setup: Setup) -> None:
        self.finding, self.setup = finding, setup
        self.mode, self.check = finding.mode, checks()[finding.check]
        comparer = setup.comparer(False)
        self.side, self.reference = comparer.side, comparer.reference
        position = next(index for index, each in enumerate(unit.calls) if each.call.id == finding.sample)
        spellings = self.side.tasks_of(unit.calls[position])
        self.task = next((each for each in spellings if each.spelling == finding.spelling), spellings[0])
        before, after = (
            tasks_in(calls, self.side, self.mode, output.CHECK)
            for calls in (unit.calls[:position], unit.calls[position + 1 :])
        )
        # All of a unit's outputs are computed before the first task that builds on one.
        self.earlier = (
            before + spellings[: spellings.index(self.task)] + (after if self.check.builds_on else [])
        )
        self.earlier_checks = [self.check.builds_on, self.check] if self.check.builds_on else [output.CHECK]

    def run(self) -> Dossier:
        finding, history = self.finding, list[Task]()
        if self.side.info.recorded:
            shown, label = self._trial(self.task), RECORDED
        elif finding.verdict == "timeout":
            shown, label = self._as_reported(), ""
        else:
            shown, label, history = self._confirmed()
        judgement = shown.judgement if self._same(shown) else self._recalled()
        if judgement and self._same(shown):
            finding = replace(finding, detail=shown.detail, message=judgement.message)
            if not self.side.info.recorded and finding.verdict != "timeout":
                finding = replace(finding, blame=self._blame(shown), plot=self._plot(shown))
        files = self._reproducer(shown, judgement, finding) if judgement else {}
        lines = [json.dumps(encode_call(self._filed(task))) + "\n" for task in (*history, shown.task)]
        files["call.jsonl"] = "".join(lines).encode()
        return Dossier(
            replace(finding, label=label), files, [self._filed(task) for task in (*history, self.task)]
        )

    def _confirmed(self) -> tuple[_Trial, str, list[Task]]:
        """The trial to show, the finding's label, and the earlier calls that it needs."""
        # A crash ends its worker, so every further try would only cost a fork.
        tries = 1 if self.finding.verdict == "crash" else _REPEATS if self.mode == "eager" else 0
        warm = [self._trial(self.task) for _ in range(tries)]
        if all(map(self._same, warm)):
            worst, seconds = self.finding.detail.get("index", ()), self.setup.shrink_seconds
            small = shrink(self.task.call, worst, self._fails_on, seconds)
            if self._same(trial := self._trial(self.task.with_call(small), fresh=True)):
                return trial, "", []
        alone = [self._trial(self.task, fresh=True) for _ in range(_REPEATS)]
        seen = [trial for trial in (*alone, *warm) if self._same(trial)]
        if any(map(self._same, alone)):
            return seen[0], "" if all(map(self._same, alone)) else UNSTABLE, []

        def fails_after(history: Sequence[Task]) -> bool:
            return self._same(self._trial(self.task, fresh=True, history=history))

        if self.earlier and fails_after(self.earlier) and fails_after(self.earlier):
            history = fewest(self.earlier, fails_after, _HISTORY_SECONDS)
            if self._same(trial := self._trial(self.task, fresh=True, history=history)):
                return trial, DEPENDENT, history
        return (seen or alone)[0], UNSTABLE, []

    def _fails_on(self, call: Call) -> bool:
        return self._same(self._trial(self.task.with_call(call)))

    def _trial(self, task: Task, *, fresh: bool = False, history: Sequence[Task] = ()) -> _Trial:
        with closing(self.setup.comparer(fresh)) as comparer:
            earlier: list[Answer] = []
            for check in self.earlier_checks:
                taken = [each for each in history if check.takes(each.planned, self.mode)]
                earlier += check.answers(comparer.side, self.mode, taken)
            return _Trial(**vars(comparer.compare(self.check, self.mode, [task])[0]), earlier=earlier)

    def _as_reported(self) -> _Trial:
        """A call that hung is not tried again, since the run has given it a second try with a longer limit."""
        with closing(self.side):
            [prepared] = self.check.tasks(self.side, self.mode, [self.task])
            task = prepared if isinstance(prepared, Task) else self.task
            spelling, expression = self.side.runners[self.mode].spell(task)
        outcome = Outcome("timeout", message=self.finding.message, spelling=spelling, expression=expression)
        answer = self.side.answer(task, outcome)
        return _Trial(self.check, self.task, answer, self._expected, Judgement("timeout", outcome.message))

    @cached_property
    def _expected(self) -> Answer:
        return self.check.expected(self.reference, [self.task.planned])[0]

    def _same(self, trial: _Trial) -> bool:
        """Whether the trial failed as the finding did."""
        judgement, finding = trial.judgement, self.finding
        if judgement is None or (judgement.verdict, judgement.kind) != (finding.verdict, finding.kind):
            return False
        if finding.kind in ("raises", "accepts"):
            return gist(judgement.message) == gist(finding.message)
        planned = trial.task.planned
        is_reference = self.side.name == self.reference.side.name
        if finding.verdict == "crash" and planned.call is not self.task.call and not is_reference:
            # If the call was valid and a smaller one is not, the smaller one crashes through another bug.
            return self._expected.outcome.status == "raised" or self.reference.outputs([planned])[0].ok
        return not judgement.mismatches or judgement.mismatches[0].detail.get("wrong") == finding.detail.get(
            "wrong"
        )

    def _recalled(self) -> Judgement | None:
        """For a finding that did not come again, this rebuilds the judgement that its script is to watch for."""
        finding, detail = self.finding, self.finding.detail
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
        found = Discrepancy(
            finding.kind, wrong, expected.values, worst / 2 if np.isfinite(worst) else 0.0, ""
        )
        return Judgement("differ", finding.message, [Mismatch(finding.kind, "", subject, path, None, found)])

    def _filed(self, task: Task) -> Call:
        """The call for a call file, which names its spelling unless that is the first."""
        first = self.side.tasks_of(replace(task.planned, from_file=False))[0]
        return (
            task.call if task.spelling == first.spelling else replace(task.call, spelling=task.spelling or "")
        )

    def _blame(self, shown: _Trial) -> str:
        """For a backend that is a layer on another, this says which of the two is at fault."""
        native = self.setup.native() if self.check.asks_native else None
        if native is None:
            return ""
        with closing(native):
            [trial] = native.compare(self.check, self.mode, native.side.tasks_of(shown.task.planned)[:1])
        framework = " ".join(next(iter(native.side.info.versions.items())))
        under = f"{trial.target.outcome.spelling or 'the native op'} on {framework}"
        verdict, kinds = (
            (trial.judgement.verdict, trial.judgement.kinds) if trial.judgement else ("agree", [])
        )
        if verdict == self.finding.verdict and self.finding.kind in (None, *kinds):
            return f"kernel: {under} fails in the same way"
        if verdict == "agree" or kinds == ["dtype"]:
            return f"adapter: {under} does not have this fault"
        return f"undecided: the verdict on {under} is {verdict}"

    def _plot(self, shown: _Trial) -> list[list[float]]:
        """The error of an inexact unary op, over a range around the inputs that showed it."""
        call = self.task.call
        unary = self.task.case.compare == "elementwise" and len(call.arrays) == 1 and call.dtype in FLOATS
        if not unary or self.check is not output.CHECK or self.finding.kind not in ("precision", "value"):
            return []
        small = shown.task.call.arrays[0]
        centre = float(np.nan_to_num(small.values.reshape(-1)[0]))
        with np.errstate(all="ignore"):
            around = np.sort(centre * np.geomspace(1 / 8, 8, _PLOT_POINTS))
            sweep = small.holding(around if centre else np.linspace(-1, 1, _PLOT_POINTS))
            task = self.task.with_call(call.with_arrays([sweep]))
            value = self._trial(task).target.outcome.value
            if not isinstance(value, Array) or value.shape != sweep.shape or value.dtype not in FLOATS:
                return []
            opinion = output.CHECK.referee(self.reference, task.planned).opinion(0, value.dtype)
            if opinion is None or opinion.truth.shape != sweep.shape:
                return []
            errors = ulps(value.values, opinion.truth, value.dtype)
        points = zip(sweep.values.tolist(), errors.tolist(), strict=True)
        return [
            [float(f"{x:.6g}"), float(f"{error:.3g}")] for x, error in points if np.isfinite([x, error]).all()
        ]

    def _reproducer(self, shown: _Trial, judgement: Judgement, finding: Finding) -> dict[str, bytes]:
        side, mode = self.side, self.mode
        answers = [*(each for each in shown.earlier if each.outcome.expression), shown.target]
        if finding.detail.get("wrong") == "reference" and self.check.reference_mode:
            side, mode, answers = self.reference.side, self.check.reference_mode, [shown.expected]
        if not answers[-1].outcome.expression:
            return {}
        what = f"{finding.verdict} ({finding.kind})" if finding.kind else finding.verdict
        place = f"{finding.op} on {Target(side.name, side.device, mode)}, check {finding.check}"
        headline = f"{place}: {what}. {finding.message}"[:300]
        return reproducer.write(side, mode, self.check, answers, judgement, headline, self.setup.hang_seconds)
