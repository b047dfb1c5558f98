"""Which checks apply to which calls, and their results."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from difftest._compare.describe import describe, describe_call
from difftest._compare.verdicts import Judgement, Side, judge, judge_capture
from difftest._data.arrays import DTYPES, dtype_class, is_inexact, smallest_normal
from difftest._data.calls import Call
from difftest._data.outcomes import GRADIENT_CHECKS, Outcome
from difftest._data.results import FAILING, Result
from difftest._data.trees import arrays_in
from difftest._plan.selection import Item, Unit
from difftest._run.gather import Job, Source, jobs_of
from difftest._run.options import Options
from difftest._run.reference import Reference
from difftest._workers.backends import Backend

_ONLY_IN = {"backward": ("eager",), "capture": ("pijit",), "dynamic": ("graph", "lax")}
_NUMBERS_AND_DTYPES = re.compile(
    rf"0x\w+|c10::|-?\d[\d.e+-]*|{'|'.join(DTYPES)}|half|double|float|long|\(.*\)|\[.*\]", re.IGNORECASE
)


def checks_of(options: Options, backend: Backend, mode: str) -> list[str]:
    return [
        check
        for check in backend.adapter.checks
        if options.wants("checks", check) and mode in _ONLY_IN.get(check, (mode,))
    ]


def applies(item: Item, mode: str, check: str) -> bool:
    call = item.call
    if mode != "eager" and not item.compiled:
        return False
    if call.vmap or call.dynamic or check in ("vmap", "dynamic"):
        return check == ("vmap" if call.vmap else "dynamic" if call.dynamic else "")
    if check in GRADIENT_CHECKS:
        # `backward` runs under PI-JIT, so it is thinned as the compiled modes are.
        wanted = check == "grad" or item.compiled
        return wanted and item.case.grad and any(each.differentiable for each in call.arrays)
    return check != "capture" or item.captured


def jobs_for(unit: Unit, backend: Backend, mode: str, check: str) -> list[Job]:
    return [job for item in unit.items if applies(item, mode, check) for job in jobs_of(item, backend.kind)]


class Assessor:
    """Judges one backend on one device against the reference."""

    def __init__(self, source: Source, reference: Reference) -> None:
        self.source, self.reference = source, reference
        self.backend = source.backend

    def results(self, unit: Unit, mode: str, checks: Sequence[str]) -> list[Result]:
        chosen = {
            check: self._worthwhile(jobs_for(unit, self.backend, mode, check), check) for check in checks
        }
        if "output" in chosen and "grad" in chosen:
            self.source.anticipate(mode, chosen["grad"])
        results = []
        for check, jobs in chosen.items():
            for job, (judgement, outcome) in zip(jobs, self.judged(mode, check, jobs), strict=True):
                if judgement is not None:
                    results.append(self._result(unit, job, mode, check, judgement, outcome))
        return results

    def _worthwhile(self, jobs: list[Job], check: str) -> list[Job]:
        """A call that the reference rejects has no gradient or capture to compare."""
        if check not in (*GRADIENT_CHECKS, "capture"):
            return jobs
        forwards = self.reference.outcomes("output", [job.item for job in jobs])
        return [
            job
            for job, forward in zip(jobs, forwards, strict=True)
            if forward.status != "raised"
            and (
                check == "capture"
                or not forward.ok
                or any(is_inexact(each.dtype) for each in arrays_in(forward.value))
            )
        ]

    def _is_reference(self, mode: str, check: str) -> bool:
        own_mode = "pijit" if check == "capture" else "eager"
        return (self.backend, self.source.device, mode) == (
            self.reference.backend,
            "cpu",
            own_mode,
        ) and check != "vmap"

    def judged(
        self, mode: str, check: str, jobs: Sequence[Job], *, defaults: bool = True
    ) -> Iterator[tuple[Judgement | None, Outcome]]:
        """None stands for the reference's own outcome, which is compared with nothing."""
        items = [job.item for job in jobs]
        theirs = self.reference.outcomes(check, items)
        own = self._is_reference(mode, check)
        ours = theirs if own else self.source.outcomes(mode, check, jobs)
        forwards: list[tuple[Outcome | None, Outcome | None]] = [(None, None)] * len(jobs)
        if check in GRADIENT_CHECKS:
            expected = self.reference.outcomes("output", items)
            forwards = list(
                zip(expected if own else self.source.outcomes(mode, "output", jobs), expected, strict=True)
            )
        for job, outcome, wanted, (forward, wanted_forward) in zip(jobs, ours, theirs, forwards, strict=True):
            case, call = job.item.case, job.item.call
            target, reference = (
                _side(self.backend, outcome, forward),
                _side(self.reference.backend, wanted, wanted_forward),
            )
            if check == "capture" and outcome.status not in (*FAILING, "error"):
                yield judge_capture(case, target, None if own else reference), outcome
            elif (
                own
                and outcome.status not in (*FAILING, "error")
                and not case.declared_error(target.backend, outcome.spelling, check, call)
            ):
                yield None, outcome
            else:
                referee = (
                    self.reference.referee(job.item, check)
                    if outcome.ok and outcome.value != wanted.value
                    else None
                )
                judgement = judge(case, call, check, target, reference, referee)
                yield (
                    (self._blaming_defaults(judgement, mode, check, job) if defaults else judgement),
                    outcome,
                )

    def _blaming_defaults(self, judgement: Judgement, mode: str, check: str, job: Job) -> Judgement:
        twin = job.spelled_out(self.backend.kind) if judgement.verdict == "differ" else None
        if twin is None:
            return judgement
        [(again, _)] = self.judged(mode, check, [twin], defaults=False)
        if (
            again is None
            or again.verdict not in ("agree", "differ")
            or {judgement.kind, "raises"} & set(again.kinds)
        ):
            return judgement
        given = ", ".join(f"{name}={describe(value)}" for name, value in job.item.case.defaults.items())
        # What still differs with the default spelled out is not the default's doing.
        marked = [
            each if each.kind in again.kinds else replace(each, about_default=True)
            for each in judgement.mismatches
        ]
        message = f"a default differs, and spelling out {given} mends it: {judgement.message}"
        return replace(
            judgement, mismatches=sorted(marked, key=lambda each: each.about_default), message=message
        )

    def _result(
        self, unit: Unit, job: Job, mode: str, check: str, judgement: Judgement, outcome: Outcome
    ) -> Result:
        call = job.item.call
        result = Result(
            op=job.item.case.label,
            sample=call.id,
            backend=self.backend.name,
            spelling=outcome.spelling or job.spelling or "",
            device=self.source.device,
            mode=mode,
            check=check,
            verdict=judgement.verdict,
            kind=judgement.kind,
            dtype=call.dtype,
            edge=call.edge,
            unit=unit.id,
            kinds=judgement.kinds,
            message=judgement.message
            if judgement.verdict in (*FAILING, "error")
            else judgement.message[:200],
            rejected=judgement.rejected,
            note=judgement.note,
            capture=asdict(outcome.capture)
            if outcome.capture and (check == "capture" or mode == "pijit")
            else None,
            meta=call.meta,
        )
        if not result.failing:
            return result
        edge = call.edge or (edge_of(call) if job.item.from_file else "")
        return replace(
            result,
            edge=edge,
            cause=self._cause(job, mode, check, judgement),
            detail=self.evidence(job, check, judgement, outcome),
        )

    def evidence(self, job: Job, check: str, judgement: Judgement, outcome: Outcome) -> dict[str, object]:
        [expected] = self.reference.outcomes(check, [job.item])
        shown = {
            "call": describe_call(job.item.call),
            "size": job.item.call.size,
            "actual": _shown(outcome, check),
        }
        if expected is not outcome:
            shown["expected"] = _shown(expected, check)
        return shown | (judgement.mismatches[0].detail if judgement.mismatches else {})

    @staticmethod
    def gist(message: str) -> str:
        """A message without the numbers, shapes and dtypes of the call that drew it."""
        return " ".join(_NUMBERS_AND_DTYPES.sub("", message).split())[:160]

    def _cause(self, job: Job, mode: str, check: str, judgement: Judgement) -> str:
        parts = (
            []
            if judgement.kind in ("default", "structure", "capture")
            else [dtype_class(job.item.call.dtype)]
        )
        if judgement.kind in ("raises", "accepts", "message"):
            parts = [self.gist(judgement.message)]
        if mode != "eager" and check in ("output", "grad", "vmap"):
            [(eager, _)] = self.judged("eager", check, [job])
            if eager is None or (eager.verdict, eager.kind) != (judgement.verdict, judgement.kind):
                parts.append("compiled")
        return ", ".join(parts)


def edge_of(call: Call) -> str:
    """What is unusual about a call that no family has labelled."""
    if any(not each.size for each in call.arrays):
        return "empty"
    floats = [(each.values, each.dtype) for each in call.arrays if is_inexact(each.dtype)]
    integers = [each.values for each in call.arrays if dtype_class(each.dtype) == "integer"]
    traits = {
        "nan": (np.isnan(values) for values, _ in floats),
        "inf": (np.isinf(values) for values, _ in floats),
        "subnormal": ((values != 0) & (np.abs(values) < smallest_normal(dtype)) for values, dtype in floats),
        "large": (np.abs(values) > 1e10 for values in (each.astype(complex) for each, _ in floats)),
        "limits": (np.abs(values.astype(float)) > 2**24 for values in integers),
    }
    return next((name for name, masks in traits.items() if any(mask.any() for mask in masks)), "")


def _side(backend: Backend, outcome: Outcome, forward: Outcome | None) -> Side:
    return Side(backend.kind, backend.adapter.unsupported_messages, outcome, forward)


def _shown(outcome: Outcome, check: str) -> str:
    if not outcome.ok:
        return f"raises {outcome.error}" if outcome.status == "raised" else outcome.error
    return str(outcome.capture) if check == "capture" else describe(outcome.value)
