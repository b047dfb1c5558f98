"""A timing from start to end. Its folder is a run of ops, with the times beside it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from difftest._checks import checks
from difftest._checks.sides import Side
from difftest._data.calls import is_optimizer
from difftest._data.errors import UsageError
from difftest._data.manifests import INTERRUPTED
from difftest._data.options import Options
from difftest._data.outcomes import Target
from difftest._data.results import Result
from difftest._data.steps import Step
from difftest._data.tasks import PlannedCall, Task
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._run import pipeline
from difftest._run.executors import Local
from difftest._run.scope import selection_for
from difftest._run.session import Session
from difftest._store.ownership import TIMES, is_of_its_run
from difftest._store.run_writer import RunWriter
from difftest._timing.measure import PAIRS, TimedCall, measure
from difftest._timing.plan import TimedPlan
from difftest._timing.records import PASSES, Timing, ratio_with_interval, write_timings


@dataclass(frozen=True)
class Timed:
    ending: Ending  # of the comparison
    timings: list[Timing]
    untimed: Counter[str]  # the number of calls that were not timed, by the reason

    @property
    def exit_code(self) -> int:
        if self.ending.exit_code in (1, INTERRUPTED):
            return self.ending.exit_code
        if any(timing.standing == "over" for timing in self.timings):
            return 1
        return self.ending.exit_code if self.timings else 3


def time_calls(options: Options, at_most: float | None, threads: int, progress: Progress) -> Timed:
    if unknown := set(options.checks).difference(PASSES):
        raise UsageError(f"time takes the checks output and grad, not {min(unknown)}")
    own_file = Path(options.out, TIMES)
    if options.out and (own_file.exists() or own_file.is_symlink()) and not is_of_its_run(own_file):
        raise UsageError(f"{own_file} is not difftest's, and would be overwritten; choose another --out")
    plan = TimedPlan(selection_for(options))
    # The comparison's processes have all ended before the first call is timed.
    ending = pipeline.execute(options, progress, partial(Local, forks=False), plan=plan)
    if ending.exit_code == INTERRUPTED:
        return Timed(ending, [], Counter())
    untimed = Counter[str]()
    agreed = list(_agreed(ending, plan, untimed))
    with closing(RunWriter(ending.run.folder)) as writer:
        timings = list(_timings(options, agreed, at_most, threads, progress, untimed)) if agreed else []
        timed, info = Timed(ending, timings, untimed), ending.run.info
        write_timings(writer.ledger, timings)
        info.exit = timed.exit_code
        writer.write_info(info)
    return timed


def _agreed(ending: Ending, plan: TimedPlan, untimed: Counter[str]) -> Iterator[tuple[Result, PlannedCall]]:
    """The calls that are to be timed and that agree. A gradient counts only if its call's output does not differ."""
    planned = {(unit.id, own.call.id): own for unit in plan.timed.values() for own in unit.calls}
    results = [result for result in ending.run.results() if (result.unit, result.sample) in planned]
    wrong = {
        (result.unit, result.sample, result.target, result.spelling) for result in results if result.failing
    }
    for result in results:
        own = planned[result.unit, result.sample]
        if result.target == ending.run.info.reference:
            continue
        if result.failing or (
            result.check == "grad" and (result.unit, result.sample, result.target, result.spelling) in wrong
        ):
            untimed[f"{result.op} differs on {result.backend}"] += 1
        elif not result.compared:
            untimed[f"{result.op} was not compared on {result.backend}"] += 1
        elif is_optimizer(own.call.op):
            untimed["an optimizer is not timed"] += 1
        else:
            yield result, own


def _timings(
    options: Options,
    agreed: list[tuple[Result, PlannedCall]],
    at_most: float | None,
    threads: int,
    progress: Progress,
    untimed: Counter[str],
) -> Iterator[Timing]:
    with closing(Session(replace(options, tuned=False))) as session:
        session.start()
        groups: dict[tuple[str, Target, Target], list[TimedCall]] = defaultdict(list)
        for result, planned in agreed:
            target = Target(result.backend, result.device, result.mode)
            reference = Target(planned.case.reference or options.reference, result.device)
            if reason := _why_not(session, reference):
                untimed[reason] += 1
                continue
            steps = _step(session, target, planned, result), _step(session, reference, planned, result)
            groups[result.unit, target, reference].append(TimedCall(result, steps))
        progress.stage("Timing", PAIRS * sum(map(len, groups.values())))
        for (_, target, reference), calls in groups.items():
            measure(session, (target, reference), calls, threads, progress)
            untimed.update(
                f"{call.result.op} failed when repeated: {call.failure}" for call in calls if call.failure
            )
            yield from (_timing(call, reference, threads, at_most) for call in calls if not call.failure)


def _why_not(session: Session, reference: Target) -> str:
    backend = session.manager.backends.get(reference.backend)
    if backend is None:
        return f"the case's own reference, {reference.backend}, is not among --backends"
    return (
        "" if reference.device in backend.info.devices else f"{reference.backend} has no {reference.device}"
    )


def _step(session: Session, target: Target, planned: PlannedCall, result: Result) -> Step:
    """The step that gave the result, or the reference's for the same call."""
    with closing(session.side(session.manager.backends[target.backend], target.device)) as side:
        [task] = checks()[result.check].tasks(side, "eager", [_spelled(side, planned, result)])
    assert isinstance(task, Task)
    return task.step


def _spelled(side: Side, planned: PlannedCall, result: Result) -> Task:
    tasks = side.tasks_of(planned)
    answers = side.answers("eager", tasks) if side.name == result.backend and len(tasks) > 1 else []
    return next((answer.task for answer in answers if answer.outcome.spelling == result.spelling), tasks[0])


def _timing(call: TimedCall, reference: Target, threads: int, at_most: float | None) -> Timing:
    result, shapes = call.result, [list(given.shape) for given in call.steps[0].call.arrays]
    names = (
        result.op,
        result.sample,
        result.spelling,
        result.target,
        str(reference),
        result.check,
        result.dtype,
    )
    return Timing(
        *names,
        shapes,
        threads,
        *call.seconds,
        *ratio_with_interval(np.divide(*call.seconds).tolist()),
        at_most,
    )
