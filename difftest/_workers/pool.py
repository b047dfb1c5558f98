"""Runs steps on targets, and outlives their crashes and hangs."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Literal

from difftest._data.outcomes import Outcome, Target
from difftest._data.tasks import Step
from difftest._workers.backends import Backend
from difftest._workers.cards import Cards
from difftest._workers.client import Worker, WorkerLost
from difftest._workers.cores import own_core

LONGER_LIMIT = 3  # times the timeout, for the second try that tells a slow call from a hang
MAX_GROWTH = 2**30
MAX_STEPS = {"eager": 20_000, "compiled": 1_000}
_SPELLING_LIMIT = 60

Role = tuple[Target, Literal["output", "backward", "jvp", "probe"]]


class Pool:
    """Idle workers wait here for any thread. A worker serves one target, so modes never meet in a process."""

    def __init__(self, backends: Mapping[str, Backend], timeout: float, workers_per_card: int = 0) -> None:
        self.backends, self.timeout, self._cards = backends, timeout, Cards(workers_per_card)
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

    def idle(self, role: Role, index: int) -> Worker | None:
        """A worker that waits, which is then the caller's to give back."""
        with self._lock:
            self._idle[role] = [each for each in self._idle[role] if each.alive]
            if worker := next((each for each in self._idle[role] if each.index == index), None):
                self._idle[role].remove(worker)
            return worker

    def using(self, role: Role, index: int, held: Worker | None) -> AbstractContextManager[Worker]:
        """`held` if it lives, or else a new worker. On an accelerator this waits until the card has room."""
        target, purpose = role
        parent = self.backends[target.backend].parent
        assert parent
        fork = partial(
            parent.fork, target.device, target.mode, "output" if purpose == "probe" else purpose, index
        )
        return self._cards.seated((target.device, index), held, fork)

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
            try:
                outcomes.extend(self._until_one_ends_its_worker(steps[len(outcomes) :]))
            except WorkerLost as lost:
                outcomes.append(self._after_loss(steps[len(outcomes)], lost))
        return outcomes

    def _until_one_ends_its_worker(self, steps: Sequence[Step]) -> Iterator[Outcome]:
        with self._worker(steps[0]) as worker:
            is_eager = (self.target.mode, self.target.device) == ("eager", "cpu")
            confined = is_eager and worker.parent.tuned and worker.parent.spins
            with own_core(worker.pid) if confined else contextlib.nullcontext():
                worker.request("each", steps)
                for _ in steps:
                    yield self._screened(worker, worker.reply(self.pool.timeout))
                    if not worker.alive:
                        break
                worker.pause()

    def together(self, steps: Sequence[Step]) -> list[Outcome]:
        """Runs the steps as one program, and they all share its fate."""
        try:
            with self._worker(steps[0]) as worker:
                outcomes = worker.ask("together", steps, limit=self.pool.timeout * (1 + len(steps) / 25))
                return [self._screened(worker, outcome) for outcome in outcomes]
        except WorkerLost as lost:
            return [outcome_of_loss(lost)] * len(steps)

    def spell(self, steps: Sequence[Step]) -> list[tuple[str, str]]:
        """The spelling and expression that each step has in one program, without running it."""
        try:
            with self._worker(steps[0]) as worker:
                return list(worker.ask("spell", steps, limit=_SPELLING_LIMIT))
        except WorkerLost:
            return [("", "")] * len(steps)

    def release(self) -> None:
        for role, worker in self._workers.items():
            if self.fresh or self._spoilt:
                worker.close()
            elif worker.alive:
                self.pool.give_back(role, worker)

    @contextlib.contextmanager
    def _worker(self, step: Step, fresh: bool = False) -> Iterator[Worker]:
        # `backward` switches the whole process to another way of executing, and `jvp` may change its syntax level.
        role: Role = (self.target, step.form if step.form == "backward" or step.form == "jvp" else "output")
        held = self._workers.get(role)
        if not (held and held.alive) and not (self.fresh or fresh):
            held = self.pool.idle(role, self.index)
        with self.pool.using(role, self.index, held) as worker:
            self._workers[role] = worker
            yield worker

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
            try:
                with self._worker(step, fresh=True) as worker:
                    limit = self.pool.timeout * LONGER_LIMIT
                    return self._screened(worker, worker.ask("each", [step], limit=limit))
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
