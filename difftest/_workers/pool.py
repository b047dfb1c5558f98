"""Runs steps on workers, and replaces the workers that crash or hang."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Literal

from difftest._data.outcomes import Outcome, Target
from difftest._data.steps import Step
from difftest._source.purity import is_pure
from difftest._workers.backends import Backend
from difftest._workers.cards import Cards
from difftest._workers.client import Worker, WorkerLost
from difftest._workers.parents import Kind
from difftest._workers.threads import needs_threads

LONGER_LIMIT = 3  # times the timeout, for the second try that tells a slow call from a hang
# Once an op has hung, its other calls get this share of the timeout before their second try, which gets all of it.
_SHORTER_LIMIT = 0.25
MAX_GROWTH = 2**30
MAX_STEPS = {"eager": 20_000, "compiled": 1_000}
_SPELLING_LIMIT = 60

Role = tuple[Target, Literal["output", "backward", "jvp", "probe"], Kind]


class Pool:
    """Keeps idle workers for any thread to use. A worker serves one target, so no process runs two modes."""

    def __init__(self, backends: Mapping[str, Backend], timeout: float, workers_per_card: int = 0) -> None:
        self.backends, self.timeout, self._cards = backends, timeout, Cards(workers_per_card)
        self._idle: dict[Role, list[Worker]] = defaultdict(list)
        self._in_use: Counter[tuple[str, int]] = Counter()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def lease(self, target: Target, *, fresh: bool = False, under_test: bool = True) -> Iterator[Lease]:
        """A `fresh` lease has workers that have run nothing, and that no one uses afterwards."""
        count = self.backends[target.backend].info.devices.get(target.device, 1)
        with self._lock:
            index = min(range(count), key=lambda card: self._in_use[target.device, card])
            self._in_use[target.device, index] += 1
        lease = Lease(self, target, index, fresh, under_test)
        try:
            yield lease
            lease.release()
        finally:
            with self._lock:
                self._in_use[target.device, index] -= 1

    def idle(self, role: Role, index: int) -> Worker | None:
        """Takes an idle worker, if there is one. The caller gives it back."""
        with self._lock:
            self._idle[role] = [worker for worker in self._idle[role] if worker.alive]
            if worker := next((worker for worker in self._idle[role] if worker.index == index), None):
                self._idle[role].remove(worker)
            return worker

    def using(self, role: Role, index: int, held: Worker | None) -> AbstractContextManager[Worker]:
        """`held` if it lives, or else a new worker. On an accelerator this waits until the card has room."""
        target, purpose, kind = role
        parent = self.backends[target.backend].parent
        assert parent
        fork = partial(
            parent.fork, target.device, target.mode, "output" if purpose == "probe" else purpose, index, kind
        )
        return self._cards.reserve((target.device, index), held, fork)

    def give_back(self, role: Role, worker: Worker) -> None:
        most = MAX_STEPS["eager" if role[0].mode == "eager" else "compiled"]
        if worker.steps_done >= most or worker.memory() > MAX_GROWTH:
            worker.close()
            return
        with self._lock:
            self._idle[role].append(worker)


class Lease:
    """One thread's use of a target."""

    def __init__(self, pool: Pool, target: Target, index: int, fresh: bool, under_test: bool) -> None:
        self.pool, self.target, self.index, self.fresh = pool, target, index, fresh
        self._adapter, self._under_test = pool.backends[target.backend].adapter, under_test
        self.hung: set[str] = set()  # ops that have hung even under the longer limit
        self._workers: dict[Role, Worker] = {}
        self._must_discard = self._is_threaded = False

    def kind_of(self, step: Step) -> Kind:
        """The kind of worker that runs the step."""
        if not self._under_test:
            return "pure" if is_pure(step) else "impure"
        return "threaded" if self._is_threaded else "tuned"

    def _take_threads_for(self, steps: Sequence[Step]) -> None:
        """Switches to a threaded worker if any of the steps needs threads, and stays with it for later steps.

        MindSpore chooses how to split a kernel from its earlier calls, so a unit's calls stay in one worker.
        """
        if self._under_test and self._adapter.settings.get("tuned") and not self._is_threaded:
            self._is_threaded = any(needs_threads(step, self._adapter, self.target.device) for step in steps)

    def separately(self, steps: Sequence[Step], until_a_hang: bool = False) -> list[Outcome]:
        """Runs the steps, all of one form, one by one. A crash or a hang costs only its own step.

        With `until_a_hang`, the steps after one that hangs are not run, and get its outcome.
        """
        self._take_threads_for(steps)
        kinds = [self.kind_of(step) for step in steps]
        outcomes = {}
        for kind in dict.fromkeys(kinds):
            own = [step for step, of_step in zip(steps, kinds, strict=True) if of_step == kind]
            outcomes[kind] = iter(self._one_by_one(own, until_a_hang))
        return [next(outcomes[kind]) for kind in kinds]

    def _one_by_one(self, steps: Sequence[Step], until_a_hang: bool) -> list[Outcome]:
        outcomes: list[Outcome] = []
        while len(outcomes) < len(steps):
            try:
                outcomes.extend(self._until_one_ends_its_worker(steps[len(outcomes) :]))
            except WorkerLost as lost:
                outcomes.append(self._after_loss(steps[len(outcomes)], lost))
                if until_a_hang and outcomes[-1].status == "timeout":
                    outcomes += outcomes[-1:] * (len(steps) - len(outcomes))
        return outcomes

    def _until_one_ends_its_worker(self, steps: Sequence[Step]) -> Iterator[Outcome]:
        with self._worker(steps[0]) as worker:
            for needs_no_threads, own in self._stretches(steps, worker):
                with worker.confined(needs_no_threads):
                    worker.request("each", own)
                    for step in own:
                        limit = self.pool.timeout * (_SHORTER_LIMIT if step.call.op in self.hung else 1)
                        yield self._after_step(worker, worker.reply(limit))
                        if not worker.alive:
                            return
            worker.pause()

    def _stretches(self, steps: Sequence[Step], worker: Worker) -> Iterator[tuple[bool, Sequence[Step]]]:
        """The steps in their order, in stretches, each with whether it is a threaded worker's and needs no threads."""
        if not (self._is_threaded and worker.traits.spins and self.target.mode == "eager"):
            yield False, steps
            return
        # A framework makes its threads in its first call, and may count the cores then.
        if not worker.steps_done:
            yield False, steps[:1]
            steps = steps[1:]
        for needs, own in itertools.groupby(steps, lambda step: needs_threads(step, self._adapter, "cpu")):
            yield not needs, list(own)

    def together(self, steps: Sequence[Step]) -> list[Outcome]:
        """Runs the steps, all for one kind of worker, as one program. An error, a crash or a hang is every step's."""
        self._take_threads_for(steps)
        try:
            with self._worker(steps[0]) as worker:
                outcomes = worker.ask("together", steps, limit=self.pool.timeout * (1 + len(steps) / 25))
                return [self._after_step(worker, outcome) for outcome in outcomes]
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
            if self.fresh or self._must_discard:
                worker.close()
            elif worker.alive:
                self.pool.give_back(role, worker)

    @contextlib.contextmanager
    def _worker(self, step: Step, fresh: bool = False) -> Iterator[Worker]:
        # `backward` switches the whole process to another way of executing, and `jvp` may change its syntax level.
        form, kind = step.form, self.kind_of(step)
        role: Role = (self.target, form if form == "backward" or form == "jvp" else "output", kind)
        held = self._workers.get(role)
        if not (held and held.alive) and not (self.fresh or fresh):
            held = self.pool.idle(role, self.index)
        with self.pool.using(role, self.index, held) as worker:
            self._workers[role] = worker
            yield worker

    def _after_step(self, worker: Worker, outcome: Outcome) -> Outcome:
        worker.steps_done += 1
        if self.target.mode == "pijit" and outcome.status in ("ok", "raised"):
            # After a graph break or an error, PI-JIT compiles the library's own functions, and later ops get that code.
            self._must_discard |= outcome.capture is None or not outcome.capture.whole
        if outcome.matches(self._adapter.fatal_messages):
            worker.close()
        return outcome

    def _after_loss(self, step: Step, lost: WorkerLost) -> Outcome:
        # Only a timeout that comes again in a fresh worker is a hang. A call whose worker was killed gets a second
        # try too, since another may have taken the memory.
        if lost.killed or lost.status == "timeout":
            try:
                with self._worker(step, fresh=True) as worker:
                    limit = self.pool.timeout * (1 if step.call.op in self.hung else LONGER_LIMIT)
                    return self._after_step(worker, worker.ask("each", [step], limit=limit))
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
