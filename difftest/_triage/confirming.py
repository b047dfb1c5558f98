"""Confirms a finding in a fresh worker: on its smallest call, and after the fewest other calls that it needs."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from difftest._checks import checks
from difftest._checks.builtin import output
from difftest._checks.comparer import tasks_in
from difftest._checks.comparison import Comparison
from difftest._checks.judgement import Judgement
from difftest._data.calls import Call
from difftest._data.findings import DEPENDENT, RECORDED, UNSTABLE
from difftest._data.outcomes import Outcome
from difftest._data.tasks import Task
from difftest._data.trees import arrays_in
from difftest._execute.fewest import fewest
from difftest._triage.input_evidence import holds_the_fill, with_fill
from difftest._triage.shrink import shrink
from difftest._triage.symptoms import Degree, degree_of, relative_error
from difftest._triage.trials import Trials

_REPEATS = 3
# A fault that comes by chance may seem to need other calls, so it must show after them this many times running.
_CONFIRMATIONS = 5
_HISTORY_SECONDS = 20
_SLOWER = 4


class Confirmed(NamedTuple):
    shown: Comparison
    label: str
    tasks: list[Task]  # as the run made them: those that the finding needs, and its own
    history: Sequence[Task] = ()  # the former, once they are shrunk


class Confirmer:
    def __init__(self, trials: Trials, shrink_seconds: float) -> None:
        self.trials, self.shrink_seconds = trials, shrink_seconds
        self.finding, self.task, self.side = trials.finding, trials.task, trials.side
        self.mode, self.check = trials.mode, trials.check

    def confirmed(self) -> Confirmed:
        if self.side.info.recorded:
            return Confirmed(self.trials.run(self.task), RECORDED, [self.task])
        if self.finding.verdict == "timeout":
            return Confirmed(self._as_reported(), "", [self.task])
        if "together" in self.finding.detail:
            return self._together()
        shows_the_fill = self.finding.detail.get("leftover") == "filled"
        confirmed = (shows_the_fill and self._in_filled_memory()) or self._alone()
        # A crash that comes and goes may have come in the forward call this time, and left no gradient to show.
        if self.finding.verdict == "crash" and not self._is_of_its_check(confirmed.shown):
            return confirmed._replace(shown=self._as_reported())
        return confirmed

    def _is_of_its_check(self, shown: Comparison) -> bool:
        return bool(shown.target.outcome.expression) and shown.target.task.form == self.check.form

    def _alone(self) -> Confirmed:
        run, reproduces, task = self.trials.run, self.trials.reproduces, self.task
        # A crash ends its worker, so a second try would be in a fresh one, as the tries below are.
        tries = 1 if self.finding.verdict == "crash" else _REPEATS if self.mode == "eager" else 0
        warm = [run(task) for _ in range(tries)]
        if all(map(reproduces, warm)) and (trial := self._smallest(task, self._fails_alike)):
            return Confirmed(trial, "", [task])
        alone = [run(task, fresh=True) for _ in range(_REPEATS)]
        seen = [trial for trial in (*alone, *warm) if reproduces(trial)]
        if all(map(reproduces, alone)):
            # A fault may show only on a process's first such call, or spoil the worker for the next.
            smaller = self._smallest(task, partial(self._fails_alike, fresh=True), _SLOWER) if tries else None
            return Confirmed(smaller or alone[0], "", [task])
        if any(map(reproduces, alone)):
            return Confirmed(seen[0], UNSTABLE, [task])

        def trial_after(history: Sequence[Task]) -> Comparison:
            return run(task, fresh=True, history=history)

        earlier = self.trials.earlier
        if earlier and all(reproduces(trial_after(earlier)) for _ in range(2)):
            few = fewest(earlier, lambda some: reproduces(trial_after(some)), _HISTORY_SECONDS)
            if confirmed := self._every_time(lambda: trial_after(few)):
                *history, last = self._shrunk_sequence([*few, task])
                if self.shrink_seconds and reproduces(shrunk := run(last, fresh=True, history=history)):
                    return Confirmed(shrunk, DEPENDENT, [*few, task], history)
                return Confirmed(confirmed, DEPENDENT, [*few, task])
        return Confirmed((seen or alone)[0], UNSTABLE, [task])

    def _shrunk_sequence(self, tasks: list[Task]) -> list[Task]:
        """Shrinks each call in turn, the finding's own first. A fresh worker for each try takes far longer."""
        small, seconds = list(tasks), self.shrink_seconds * _SLOWER / len(tasks)

        def fails(place: int, call: Call) -> bool:
            *history, last = (task.with_call(call) if at == place else task for at, task in enumerate(small))
            return self._is_as_grave(self.trials.on(last.call, history, fresh=True))

        for place in reversed(range(len(small))) if seconds else ():
            small[place] = small[place].with_call(
                shrink(small[place].call, (), partial(fails, place), seconds)
            )
        return small

    def _in_filled_memory(self) -> Confirmed | None:
        """Leftover memory shows every time, and shows what it is, once new memory is filled with one byte."""
        task = with_fill(self.task)

        def fails(call: Call) -> bool:
            trial = self.trials.on(call, like=task)
            return bool(trial and self.trials.reproduces(trial) and holds_the_fill(trial.target.outcome))

        trial = self._smallest(task, fails)
        return Confirmed(trial, "", [self.task]) if trial else None

    def _smallest(self, task: Task, fails: Callable[[Call], bool], slower: float = 1) -> Comparison | None:
        """The trial of the shrunk call in a fresh worker, if it fails there. Its cotangents are ones if those will do."""
        if self.shrink_seconds:
            task = task.with_call(
                shrink(task.call, self.finding.detail.get("index", ()), fails, self.shrink_seconds * slower)
            )
        by_ones = replace(task, planned=replace(task.planned, by_ones=True))
        if self.check.form != "output" and self._is_as_grave(trial := self.trials.run(by_ones, fresh=True)):
            return trial
        trial = self.trials.run(task, fresh=True)
        return trial if self.trials.reproduces(trial) else None

    def _fails_alike(self, call: Call, fresh: bool = False) -> bool:
        return self._is_as_grave(self.trials.on(call, fresh=fresh))

    def _is_as_grave(self, trial: Comparison | None) -> bool:
        """A smaller call may keep only the last digit of a gross error, which would be another bug or look like one."""
        if not (trial and self.trials.reproduces(trial)):
            return False
        # Rounding may move an input onto a pole, where nobody would take the reference's answer for a requirement.
        if _largest(trial.expected.outcome) > max(1e4, 100 * _largest(self.trials.expected.outcome)):
            return False
        smaller = replace(self.finding, detail=trial.detail)
        if (degree := degree_of(self.finding)) is Degree.IMPRECISE:
            return relative_error(smaller) >= relative_error(self.finding) / 4
        return degree_of(smaller) >= degree

    def _together(self) -> Confirmed:
        """For a fault that shows only in one compilation with other calls: the fewest of those that it needs."""
        together = self.finding.detail["together"]
        named = {
            (task.call.id, task.spelling or ""): task
            for task in tasks_in(self.trials.unit.calls, self.side, self.mode, self.check)
        }
        members = [
            self.task if named[id, spelling] == self.task else named[id, spelling]
            for id, spelling in together["calls"]
        ]

        def with_its_own(others: Sequence[Task]) -> list[Task]:
            return [member for member in members if member is self.task or member in others]

        def trial(others: Sequence[Task]) -> Comparison:
            with closing(self.trials.make_comparer(True, True)) as comparer:
                found = comparer.compare_all(
                    self.mode, {checks()[name]: with_its_own(others) for name in together["checks"]}
                )
            return next(own for own in found if own.task is self.task and own.check is self.check)

        others = [member for member in members if member is not self.task]
        if not self.trials.reproduces(shown := trial(others)):
            return Confirmed(shown, UNSTABLE, members)
        few = fewest(others, lambda some: self.trials.reproduces(trial(some)), _HISTORY_SECONDS)
        if smaller := self._every_time(lambda: trial(few)):
            return Confirmed(smaller, DEPENDENT, with_its_own(few))
        return Confirmed(shown, UNSTABLE, members)

    def _every_time(self, attempt: Callable[[], Comparison]) -> Comparison | None:
        """The last of several trials, if each of them fails as the finding did."""
        for _ in range(_CONFIRMATIONS):
            if not self.trials.reproduces(trial := attempt()):
                return None
        return trial

    def _as_reported(self) -> Comparison:
        """The hang or crash as the run saw it. A hang needs no confirming, since the run tried it twice."""
        status: Literal["crash", "timeout"] = "crash" if self.finding.verdict == "crash" else "timeout"
        with closing(self.side):
            [prepared] = self.check.tasks(self.side, self.mode, [self.task])
            task = prepared if isinstance(prepared, Task) else self.task
            spelling, expression = self.side.runners[self.mode].spell(task)
        outcome = Outcome(status, message=self.finding.message, spelling=spelling, expression=expression)
        answer = self.side.answer(self.mode, task, outcome)
        # Where the forward call failed this time, that call is all that there is to show.
        check = self.check if task.form == self.check.form else output.CHECK
        [expected] = check.expected(self.trials.reference, [self.task.planned])
        return Comparison(check, self.task, answer, expected, Judgement(status, outcome.message))


def _largest(outcome: Outcome) -> float:
    with np.errstate(all="ignore"):
        sizes = (np.abs(given.values.astype(complex)).max(initial=0) for given in arrays_in(outcome.value))
        return max((float(np.nan_to_num(size, nan=np.inf)) for size in sizes), default=0)
