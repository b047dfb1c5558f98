"""Times calls on a backend and on the reference, which take turns."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from difftest._data.outcomes import Target
from difftest._data.results import Result
from difftest._data.steps import Step
from difftest._report.progress import Progress
from difftest._run.session import Session
from difftest._workers.client import Worker, WorkerLost
from difftest._workers.pool import LONGER_LIMIT

# Two processes of one program differ in speed, so the interval comes from several pairs of fresh workers.
PAIRS = 10
_STOPWATCH = "difftest._timing.worker:Stopwatch"
_TURNS = 6
_TURN_SECONDS = 0.015
_WARM_UP_SECONDS = 0.03
# A new MindSpore process is up to ten times slower for over a second, while its idle threads spin.
_SETTLING_SECONDS = 1.5


@dataclass
class TimedCall:
    result: Result  # it agrees
    steps: tuple[Step, Step]  # the target's and the reference's
    seconds: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))
    failure: str = ""


def measure(
    session: Session,
    sides: tuple[Target, Target],
    calls: Sequence[TimedCall],
    threads: int,
    progress: Progress,
) -> None:
    """Adds each call's times to it, or else why it could not be timed."""
    limit = session.options.timeout * LONGER_LIMIT
    for pair in range(PAIRS):
        left = [call for call in calls if not call.failure]
        while left:
            with ExitStack() as stack:
                workers = [stack.enter_context(closing(_fork(session, side, threads))) for side in sides]
                are_new = True
                try:
                    while left:
                        call = left.pop(0)
                        _take_turns(workers, call, pair, are_new, limit)
                        progress.advance(f"{call.result.op} on {sides[0]}")
                        are_new = False
                except WorkerLost as lost:
                    call.failure = lost.message


def _fork(session: Session, side: Target, threads: int) -> Worker:
    parent = session.manager.backends[side.backend].parent
    assert parent
    return parent.fork(side.device, side.mode, kind="threaded", threads=threads)


def _take_turns(workers: Sequence[Worker], call: TimedCall, pair: int, are_new: bool, limit: float) -> None:
    def seconds(side: int, least: float) -> float:
        return float(workers[side].ask("serve", _STOPWATCH, "seconds_per_call", least, limit=limit))

    order = [pair % 2, 1 - pair % 2]
    for side in order:
        workers[side].ask("serve", _STOPWATCH, "load", call.steps[side], limit=limit)
        seconds(side, _SETTLING_SECONDS if are_new and workers[side].traits.spins else _WARM_UP_SECONDS)
    turns: tuple[list[float], list[float]] = [], []
    for _ in range(_TURNS):
        # Neither side always goes first, so that a drift of the machine falls on both.
        order.reverse()
        for side in order:
            turns[side].append(seconds(side, _TURN_SECONDS))
    # Whatever else the machine does only adds time, so the best turn says most of the call.
    for side, own in enumerate(turns):
        call.seconds[side].append(min(own))
