"""What the reference makes of a unit's calls, and the referees for them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from difftest._compare.gradients import cotangents
from difftest._compare.outputs import comparable
from difftest._compare.referee import Evaluate, Referee, wide_dtype
from difftest._data.arrays import Array, Values, is_inexact
from difftest._data.calls import Call
from difftest._data.outcomes import GRADIENT_CHECKS, Outcome, Task
from difftest._data.trees import arrays_in, leaves, map_leaves
from difftest._plan.selection import Item
from difftest._run.gather import Job, Workers, jobs_of

if TYPE_CHECKING:
    from difftest._run.session import Session


class Reference:
    """Shared by the threads that judge one unit, so that each call runs on the reference once."""

    def __init__(self, session: Session, *, fresh: bool = False) -> None:
        self.session = session
        self.backend = session.reference
        self._workers = Workers(
            session.pool, self.backend, "cpu", session.options.seed, batch=False, fresh=["eager"] * fresh
        )
        self._referees: dict[tuple[str, bool], Referee] = {}
        self._lock = threading.RLock()

    def job(self, item: Item) -> Job:
        return jobs_of(item, self.backend.kind)[0]

    def outcomes(self, check: str, items: Sequence[Item]) -> list[Outcome]:
        checks = self.backend.adapter.checks
        check = "grad" if check == "backward" and check not in checks else check
        mode = "pijit" if check == "capture" else "eager"
        if check in (*GRADIENT_CHECKS, "capture") and check not in checks:
            return [Outcome("unsupported", message=f"{self.backend.name} has no check {check}")] * len(items)
        jobs = [self.job(item) for item in items]
        with self._lock:
            try:
                if check in ("vmap", "dynamic"):
                    return [_run_plainly(self._workers, job, [job.item.call])[0] for job in jobs]
                return self._workers.outcomes(mode, check, jobs)
            finally:
                self._workers.close()

    def referee(self, item: Item, check: str) -> Referee:
        gradient = check in GRADIENT_CHECKS
        key = (item.call.id, gradient)
        if key not in self._referees:
            own = f"{self.backend.name} in float64"
            if gradient:
                self._referees[key] = Referee(item.call, [(own, self._gradients(item))])
            else:
                judges = [(own, self._outputs(item, None))]
                formulas = self.session.referee_kind
                if formulas and item.case.spellings.get(formulas):
                    judges.insert(0, ("the case's formula in float64", self._outputs(item, formulas)))
                # NumPy would compute the sine of an int8 in float16.
                outputs = arrays_in(self.outcomes("output", [item])[0].value) if check == "output" else []
                integers = (
                    item.case.compare == "elementwise"
                    and bool(outputs)
                    and all(is_inexact(each.dtype) for each in outputs)
                )
                self._referees[key] = Referee(
                    item.call,
                    judges,
                    integers
                    and item.call.dtype != "bool"
                    and not any(each.differentiable for each in item.call.arrays),
                )
        return self._referees[key]

    def _outputs(self, item: Item, kind: str | None) -> Evaluate:
        def evaluate(calls: Sequence[Call]) -> list[Sequence[Values | None] | None]:
            backend = self.session.helper(kind) if kind else self.backend
            if backend is None:
                return [None] * len(calls)
            workers = Workers(self.session.pool, backend, "cpu", 0, batch=False)
            try:
                outcomes = _run_plainly(workers, jobs_of(item, backend.kind)[0], calls)
            finally:
                workers.close()
            return [_comparable_or_none(item, call, each) for call, each in zip(calls, outcomes, strict=True)]

        return evaluate

    def _gradients(self, item: Item) -> Evaluate:
        def evaluate(calls: Sequence[Call]) -> list[Sequence[Values | None] | None]:
            forward = self.outcomes("output", [item])[0]
            weights = tuple(
                (path, each.holding(each.values, wide_dtype(each.dtype)))
                for path, each in cotangents(item.case, item.call, forward.value, self.session.options.seed)
            )
            task = replace(self.job(item).task("grad"), cotangents=weights)
            workers = Workers(self.session.pool, self.backend, "cpu", 0, batch=False)
            try:
                outcomes = workers.lease("eager").each([replace(task, call=call) for call in calls])
            finally:
                workers.close()
            return [[grad and grad.values for grad in each.value] if each.ok else None for each in outcomes]

        return evaluate


def _comparable_or_none(item: Item, call: Call, outcome: Outcome) -> list[Values | None] | None:
    if not outcome.ok:
        return None
    try:
        return comparable(item.case, call, outcome.value)
    except (IndexError, TypeError, ValueError):
        return None


def _run_plainly(workers: Workers, job: Job, calls: Sequence[Call]) -> list[Outcome]:
    """Each call's output in eager mode: a vmap call looped and stacked, and a dynamic one round by round."""
    if job.spelling is None:
        return [Outcome("unsupported", message="there is no counterpart of this op")] * len(calls)
    parts = [call.parts() for call in calls]
    task: Task = job.task("output")
    found = iter(workers.lease("eager").each([replace(task, call=part) for each in parts for part in each]))
    return [_assembled(call, [next(found) for _ in each]) for call, each in zip(calls, parts, strict=True)]


def _assembled(call: Call, outcomes: list[Outcome]) -> Outcome:
    first = next((each for each in outcomes if not each.ok), outcomes[0])
    if not first.ok or not (call.vmap or call.dynamic):
        return first
    if not call.vmap:
        return replace(first, value=tuple(each.value for each in outcomes))
    columns = list(zip(*([leaf for _, leaf in leaves(each.value)] for each in outcomes), strict=False))
    axes: Any = call.vmap.out_axes
    try:
        stacked = iter(
            [
                Array.holding(column[0], np.stack([each.values for each in column], axis))
                for column, axis in zip(
                    columns, [axes] * len(columns) if isinstance(axes, int) else axes, strict=True
                )
            ]
        )
    except (AttributeError, ValueError) as error:
        return Outcome(
            "raised", message=f"its outputs do not stack along out_axes: {error}", error_type="ValueError"
        )
    return replace(first, value=map_leaves(lambda _: next(stacked), first.value))
