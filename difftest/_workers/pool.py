"""Runs steps on targets, and outlives their crashes and hangs."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from difftest._data.outcomes import Outcome, Target
from difftest._data.tasks import Step
from difftest._workers.backends import Backend
from difftest._workers.client import Worker, WorkerLost
from difftest._workers.cores import own_core

LONGER_LIMIT = 3  # times the timeout, for the second try that tells a slow call from a hang
MAX_GROWTH = 2**30
MAX_STEPS = {"eager": 20_000, "compiled": 1_000}
_SPELLING_LIMIT = 60

Role = tuple[Target, Literal["output", "backward", "jvp", "probe"]]


class Pool:
    """Idle workers wait here for any thread. A worker serves one target, so modes never meet in a process."""

    def __init__(self, backends: Mapping[str, Backend], timeout: float) -> None:
        self.backends, self.timeout = backends, timeout
        self._idle: dict[Role, list[Worker]] = defaultdict(list)
        self._in_use: Counter[tuple[str, int]] = Counter()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def lease(self, target: Target, *, fresh: bool = False) -> Iterator[Lease]:
        """A `fresh` lease has workers that have run nothing, and that no one uses afterwards."""
        count = self.backends[target.backend].info.devices.get(target.device, 1)
        with self._lock:
            index = min(range(count), key=lambda each: self._in_use[target.device, each])
            self._in_use[target.device, index] += 1
        lease = Lease(self, target, index, fresh)
        try:
            yield lease
            lease.release()
        finally:
            with self._lock:
                self._in_use[target.device, index] -= 1

    def take(self, role: Role, index: int, fresh: bool) -> Worker:
        target, purpose = role
        with self._lock:
            for worker in [] if fresh else self._idle[role]:
                if worker.index == index:
                    self._idle[role].remove(worker)
                    return worker
        parent = self.backends[target.backend].parent
        assert parent
        return parent.fork(target.device, target.mode, "output" if purpose == "probe" else purpose, index)

    def give_back(self, role: Role, worker: Worker) -> None:
        most = MAX_STEPS["eager" if role[0].mode == "eager" else "compiled"]
        if worker.steps_done >= most or worker.memory() > MAX_GROWTH:
            worker.close()
            return
        with self._lock:
            self._idle[role].append(worker)


class Lease:
    """One thread's use of a target."""

    def __init__(self, pool: Pool, target: Target, index: int, fresh: bool) -> None:
        self.pool, self.target, self.index, self.fresh = pool, target, index, fresh
        self.fatal = pool.backends[target.backend].adapter.fatal_messages
        self.hung: set[str] = set()  # ops that have hung even under the longer limit
        self._workers: dict[Role, Worker] = {}
        self._spoilt = False

    def each(self, steps: Sequence[Step]) -> list[Outcome]:
        """Runs the steps, all of one form, one by one. A crash or a hang costs only its own step."""
        outcomes: list[Outcome] = []
        while len(outcomes) < len(steps):
            worker, remaining = self._worker(steps[0]), steps[len(outcomes) :]
            confined = self.target.mode == "eager" and self.target.device == "cpu" and worker.parent.tuned
            with own_core(worker.pid) if confined else contextlib.nullcontext():
                worker.request("each", remaining)
                for step in remaining:
                    try:
                        outcomes.append(self._screened(worker, worker.reply(self.pool.timeout)))
                    except WorkerLost as lost:
                        outcomes.append(self._after_loss(step, lost))
                    if not worker.alive:
                        break
                worker.pause()
        return outcomes

    def together(self, steps: Sequence[Step]) -> list[Outcome]:
        """Runs the steps as one program, and they all share its fate."""
        worker = self._worker(steps[0])
        try:
            outcomes = worker.ask("together", steps, limit=self.pool.timeout * (1 + len(steps) / 25))
        except WorkerLost as lost:
            return [outcome_of_loss(lost)] * len(steps)
        return [self._screened(worker, outcome) for outcome in outcomes]

    def spell(self, steps: Sequence[Step]) -> list[tuple[str, str]]:
        """The spelling and expression that each step has in one program, without running it."""
        try:
            return list(self._worker(steps[0]).ask("spell", steps, limit=_SPELLING_LIMIT))
        except WorkerLost:
            return [("", "")] * len(steps)

    def release(self) -> None:
        for role, worker in self._workers.items():
            if self.fresh or self._spoilt:
                worker.close()
            elif worker.alive:
                self.pool.give_back(role, worker)

    def _worker(self, step: Step, fresh: bool = False) -> Worker:
        # `backward` switches the whole process to another way of executing, and `jvp` may change its syntax level.
        role: Role = (self.target, step.form if step.form == "backward" or step.form == "jvp" else "output")
        if role not in self._workers or not self._workers[role].alive:
            self._workers[role] = self.pool.take(role, self.index, self.fresh or fresh)
        return self._workers[role]

    def _screened(self, worker: Worker, outcome: Outcome) -> Outcome:
        worker.steps_done += 1
        if self.target.mode == "pijit" and outcome.status in ("ok", "raised"):
            # Past a break or an error, PI-JIT compiles the library's own functions, and later ops get that code.
            self._spoilt |= outcome.capture is None or not outcome.capture.whole
        if outcome.matches(self.fatal):
            worker.close()
        return outcome

    def _after_loss(self, step: Step, lost: WorkerLost) -> Outcome:
        # A slow call gets a second try, and so does one whose worker was killed: another may have taken the memory.
        if lost.killed or (lost.status == "timeout" and step.call.op not in self.hung):
            worker = self._worker(step, fresh=True)
            try:
                return self._screened(
                    worker, worker.ask("each", [step], limit=self.pool.timeout * LONGER_LIMIT)
                )
            except WorkerLost as second_loss:
                lost = second_loss
        if lost.status == "timeout":
            self.hung.add(step.call.op)
        [(spelling, expression)] = self.spell([step])
        return replace(outcome_of_loss(lost), spelling=spelling, expression=expression)


def outcome_of_loss(lost: WorkerLost) -> Outcome:
    if lost.killed:
        message = "its worker was killed from outside, as the system does when memory runs out"
        return Outcome("skipped", message=message, out_of_memory=True)
    return Outcome(lost.status, message=lost.message)
