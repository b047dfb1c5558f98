"""Gets the outcomes of calls from one backend on one device, in as few compilations as is safe."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from difftest._compare.gradients import cotangents
from difftest._compare.outputs import alike
from difftest._data.arrays import Array, is_inexact
from difftest._data.calls import Call, is_in_place, is_layer
from difftest._data.outcomes import GRADIENT_CHECKS, Outcome, Target, Task
from difftest._data.trees import arrays_in
from difftest._plan.selection import Item
from difftest._workers.backends import Backend
from difftest._workers.pool import Lease, Pool

BATCH = 50


@dataclass(frozen=True)
class Job:
    """A call in one spelling. None is the spelling of a backend that the case declares to lack the op."""

    item: Item
    spelling: str | None

    @property
    def key(self) -> tuple[str, str | None]:
        return self.item.call.id, self.spelling

    def with_call(self, call: Call) -> Job:
        return Job(replace(self.item, call=call), self.spelling)

    def spelled_out(self, kind: str) -> Job | None:
        """The same with PyTorch's defaults given, if it omits any that the case lists."""
        twin = self.item.case.with_defaults(self.item.call)
        if twin is None:
            return None
        jobs = jobs_of(replace(self.item, call=replace(twin, id=f"{twin.id} with defaults")), kind)
        return next((job for job in jobs if job.spelling == self.spelling), jobs[0])

    def task(self, check: str) -> Task:
        case = self.item.case
        call = self.item.call if self.item.call.meta is None else replace(self.item.call, meta=None)
        return Task(call, check, self.spelling or "", case.params, case.function, case.through)


def jobs_of(item: Item, kind: str) -> list[Job]:
    """A case runs each of its spellings, and a call from a file the first or the one that it names."""
    spellings = item.case.spellings_of(kind, item.call)
    if item.from_file:
        spellings = (
            [item.call.spelling] if item.call.spelling in spellings and item.call.spelling else spellings[:1]
        )
    return [Job(item, each) for each in spellings] or [Job(item, None)]


class Source(Protocol):
    """Where a backend's outcomes come from: its workers, or a recording."""

    backend: Backend
    device: str

    def outcomes(self, mode: str, check: str, jobs: Sequence[Job]) -> list[Outcome]: ...

    def anticipate(self, mode: str, differentiated: Sequence[Job]) -> None:
        """Both the outputs and the gradients of these will be asked for."""

    def close(self) -> None: ...


class Workers:
    """Remembers outcomes by the call's id. With `batch` off, each call runs alone and only as asked."""

    def __init__(
        self, pool: Pool, backend: Backend, device: str, seed: int, *, batch: bool, fresh: Sequence[str] = ()
    ) -> None:
        self.pool, self.backend, self.device, self.seed = pool, backend, device, seed
        self.batch, self.fresh = batch, fresh
        self._outcomes: dict[tuple[str, str, tuple[str, str | None]], Outcome] = {}
        self._deviant: set[tuple[str, tuple[str, str | None]]] = set()
        self._leases: dict[str, Lease] = {}
        self._exits = contextlib.ExitStack()

    def close(self) -> None:
        self._leases.clear()
        self._exits.close()

    def outcomes(self, mode: str, check: str, jobs: Sequence[Job]) -> list[Outcome]:
        pending = [job for job in jobs if (mode, check, job.key) not in self._outcomes]
        runnable = []
        for job, prepared in zip(pending, self._tasks(mode, check, pending), strict=True):
            if isinstance(prepared, Outcome):
                self._outcomes[mode, check, job.key] = prepared
            else:
                runnable.append((job, prepared))
        if mode != "eager":
            self._run_compiled(mode, check, runnable)
        elif runnable:
            found = self.lease(mode).each([task for _, task in runnable])
            self._outcomes.update(
                ((mode, check, job.key), each) for (job, _), each in zip(runnable, found, strict=True)
            )
        return [self._outcomes[mode, check, job.key] for job in jobs]

    def anticipate(self, mode: str, differentiated: Sequence[Job]) -> None:
        if mode == "eager" or not self.batch or mode in self.backend.missing_modes:
            return
        jobs = [job for job in self._batchable(mode, "grad", differentiated) if not job.item.case.through]
        pairs = [
            (job, replace(task, with_output=True))
            for job, task, forward in zip(
                jobs, self._tasks("eager", "grad", jobs), self.outcomes("eager", "output", jobs), strict=True
            )
            if isinstance(task, Task) and isinstance(forward.value, Array) and is_inexact(forward.value.dtype)
        ]
        self._run_batches(mode, "grad", pairs)

    def lease(self, mode: str) -> Lease:
        if mode not in self._leases:
            target = Target(self.backend.name, self.device, mode)
            self._leases[mode] = self._exits.enter_context(self.pool.lease(target, fresh=mode in self.fresh))
        return self._leases[mode]

    def _tasks(self, mode: str, check: str, jobs: Sequence[Job]) -> list[Task | Outcome]:
        """For each job its task, or its outcome where there is nothing to run."""
        if mode in self.backend.missing_modes:
            return [Outcome("unsupported", message=self.backend.missing_modes[mode])] * len(jobs)
        if check not in GRADIENT_CHECKS:
            lacking = Outcome("unsupported", message=f"{self.backend.kind} has no counterpart of this op")
            return [lacking if job.spelling is None else job.task(check) for job in jobs]
        forwards = self.outcomes(mode, "output", jobs) if jobs else []
        return [self._gradient_task(check, job, forward) for job, forward in zip(jobs, forwards, strict=True)]

    def _gradient_task(self, check: str, job: Job, forward: Outcome) -> Task | Outcome:
        if not forward.ok:
            lacking = forward.status == "unsupported" or forward.matches(
                self.backend.adapter.unsupported_messages
            )
            message = forward.error if lacking else f"the call itself failed ({forward.status})"
            return Outcome(
                "unsupported" if lacking else "skipped", message=message, spelling=forward.spelling
            )
        weights = cotangents(job.item.case, job.item.call, forward.value, self.seed)
        if not weights:
            return Outcome(
                "skipped", message="it has no floating output to differentiate", spelling=forward.spelling
            )
        return replace(job.task(check), cotangents=weights)

    def _run_compiled(self, mode: str, check: str, pairs: list[tuple[Job, Task]]) -> None:
        # The check `capture` is never batched: PI-JIT keeps one record for a function.
        if self.batch and check in ("output", "grad"):
            batchable = {job.key for job in self._batchable(mode, check, [job for job, _ in pairs])}
            self._run_batches(
                mode,
                check,
                [
                    pair
                    for pair in pairs
                    if pair[0].key in batchable and (mode, pair[0].key) not in self._deviant
                ],
            )
        for job, task in pairs:
            if (mode, check, job.key) not in self._outcomes:
                self._outcomes[mode, check, job.key] = self._alone(mode, job, task)

    def _batchable(self, mode: str, check: str, jobs: Sequence[Job]) -> list[Job]:
        """Those that work in eager mode, and that could not ride on their neighbours' compilation."""
        plain = [
            job
            for job in jobs
            if not (job.item.case.function or is_layer(job.item.call.op) or is_in_place(job.item.call.op))
        ]
        chosen = []
        for job, forward in zip(plain, self.outcomes("eager", "output", plain), strict=True):
            inputs, outputs = job.item.call.arrays, arrays_in(forward.value)
            # Alone, such a call may compile nothing. PI-JIT also sees through a copy or a new wrapper.
            idle = forward.returns_input or (
                mode == "pijit" and any(out.data == given.data for out in outputs for given in inputs)
            )
            if forward.ok and not forward.changed and inputs and outputs and not idle:
                chosen.append(job)
        return [
            job
            for job, outcome in zip(chosen, self.outcomes("eager", check, chosen), strict=True)
            if outcome.ok
        ]

    def _run_batches(self, mode: str, check: str, pairs: list[tuple[Job, Task]]) -> None:
        for start in range(0, len(pairs), BATCH):
            self._run_batch(mode, check, pairs[start : start + BATCH])

    def _run_batch(self, mode: str, check: str, pairs: list[tuple[Job, Task]]) -> None:
        """Keeps the outcomes that match eager mode's. Whatever it leaves will run alone."""
        if len(pairs) < 2:
            self._deviant.update((mode, job.key) for job, _ in pairs)
            return
        found = self.lease(mode).together([task for _, task in pairs])
        capture = found[0].capture
        if found[0].status == "timeout":
            # Halving would wait out the limit again at each step.
            self._deviant.update((mode, job.key) for job, _ in pairs)
        elif not found[0].ok or capture is None or not capture.whole:
            self._run_batch(mode, check, pairs[: len(pairs) // 2])
            self._run_batch(mode, check, pairs[len(pairs) // 2 :])
        else:
            for (job, task), outcome in zip(pairs, found, strict=True):
                parts = {check: replace(outcome, output=None, changed=())}
                if task.with_output:
                    parts["output"] = replace(outcome, value=outcome.output, output=None)
                if not outcome.changed and all(
                    self._as_in_eager(job, name, part) for name, part in parts.items()
                ):
                    self._outcomes.update(((mode, name, job.key), part) for name, part in parts.items())
                else:
                    self._deviant.add((mode, job.key))

    def _as_in_eager(self, job: Job, check: str, outcome: Outcome) -> bool:
        case = job.item.case if check == "output" else None
        eager = self._outcomes["eager", check, job.key].value
        # A promise is the case's own code, and only the judge is ready for it to fail.
        return (
            outcome.value == eager
            if case and case.promise
            else alike(case, job.item.call, outcome.value, eager)
        )

    def _alone(self, mode: str, job: Job, task: Task) -> Outcome:
        lease, adapter = self.lease(mode), self.backend.adapter
        if task.call.op in lease.hung and not job.item.from_file:
            return Outcome("skipped", message="not run, since an earlier sample of this op hung in this mode")
        [outcome] = lease.each([task])
        if task.cotangents and outcome.matches(adapter.untyped_messages):
            return self._past_the_cotangents(lease, task, outcome)
        lenient = adapter.lenient_modes.get(mode)
        if not lenient or outcome.status != "raised" or outcome.matches(adapter.unsupported_messages):
            return outcome
        if job.item.case.declared_error(self.backend.kind, outcome.spelling, task.check, task.call):
            return outcome
        if outcome.matches(adapter.strict_messages) or self._works_leniently(lenient, job, task):
            return replace(
                outcome,
                status="unsupported",
                error_type="",
                message=f"it needs {lenient.upper()} syntax: {outcome.error}",
            )
        return outcome

    def _past_the_cotangents(self, lease: Lease, task: Task, refusal: Outcome) -> Outcome:
        """The op's own gradient error lies behind the refusal. A value would answer other cotangents."""
        wide = tuple((path, each.holding(each.values.real, "float64")) for path, each in task.cotangents)
        [outcome] = lease.each([replace(task, cotangents=wide)])
        if outcome.ok or outcome.matches(self.backend.adapter.untyped_messages):
            return replace(refusal, status="unsupported", message=f"it takes no cotangent: {refusal.error}")
        return outcome

    def _works_leniently(self, lenient: str, job: Job, task: Task) -> bool:
        # What eager mode rejects too is not a matter of syntax, and is not worth another compilation.
        if task.check != "dynamic" and not self.outcomes("eager", task.check, [job])[0].ok:
            return False
        return self.lease(lenient).each([task])[0].ok
