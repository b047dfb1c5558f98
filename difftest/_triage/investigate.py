"""Shrinks a new finding, confirms it in a fresh worker, and writes its reproducer."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from difftest._compare.gradients import cotangents
from difftest._compare.numbers import Discrepancy, ulps
from difftest._compare.outputs import Mismatch
from difftest._compare.verdicts import Judgement
from difftest._data.arrays import FLOATS, Array
from difftest._data.callfile import encode_call
from difftest._data.calls import Call
from difftest._data.findings import DEPENDENT, RECORDED, UNSTABLE, Finding
from difftest._data.outcomes import GRADIENT_CHECKS, Outcome, Target, Task
from difftest._data.trees import leaves
from difftest._plan.selection import Unit
from difftest._run.assess import Assessor, applies, jobs_for
from difftest._run.gather import Job, Source, jobs_of
from difftest._run.reference import Reference
from difftest._run.session import Session
from difftest._triage import reproducer
from difftest._triage.shrink import fewest, shrink
from difftest._workers.backends import Backend
from difftest._workers.pool import LONGER_LIMIT

_REPEATS = 3
_HISTORY_SECONDS = 20
_PLOT_POINTS = 240


@dataclass(frozen=True)
class Dossier:
    finding: Finding
    files: dict[str, bytes]
    calls: list[Call]  # as the run made them: those that it needs, then its own


@dataclass(frozen=True)
class _Trial:
    job: Job
    judgement: Judgement | None
    outcome: Outcome
    assessor: Assessor


def investigate(session: Session, unit: Unit, finding: Finding, recorded: Source | None = None) -> Dossier:
    return _Investigation(session, unit, finding, recorded).run()


class _Investigation:
    def __init__(self, session: Session, unit: Unit, finding: Finding, recorded: Source | None) -> None:
        self.session, self.finding, self.recorded = session, finding, recorded
        self.backend = recorded.backend if recorded else session.backends[finding.backend]
        self.mode, self.check = finding.mode, finding.check
        position = next(index for index, item in enumerate(unit.items) if item.call.id == finding.sample)
        jobs = jobs_of(unit.items[position], self.backend.kind)
        self.job = next((job for job in jobs if job.spelling == finding.spelling), jobs[0])
        before, after = (
            jobs_for(replace(unit, items=items), self.backend, self.mode, "output")
            for items in (unit.items[:position], unit.items[position + 1 :])
        )
        self.earlier = before + jobs[: jobs.index(self.job)]
        self.history_checks = ["output"]
        if self.check in GRADIENT_CHECKS:
            # All of a unit's outputs are computed before its first gradient.
            self.earlier += after
            self.history_checks.append(self.check)

    def run(self) -> Dossier:
        finding = self.finding
        history: list[Job] = []
        if self.recorded:
            shown, label = self._trial(self.job), RECORDED
        elif finding.verdict == "timeout":
            shown, label = self._as_reported(), ""  # already run again, under the longer limit
        else:
            shown, label, history = self._confirmed()
        if self._same(shown) and shown.judgement:
            detail = shown.assessor.evidence(shown.job, self.check, shown.judgement, shown.outcome)
            finding = replace(finding, detail=detail, message=shown.judgement.message)
            if not self.recorded and finding.verdict != "timeout":
                finding = replace(finding, blame=self._blame(shown), plot=self._plot(shown))
        else:
            shown = replace(shown, judgement=self._recalled(shown))
        files = self._reproducer(shown, history, finding) if shown.judgement else {}
        lines = [json.dumps(encode_call(self._filed(job))) + "\n" for job in (*history, shown.job)]
        files["call.jsonl"] = "".join(lines).encode()
        return Dossier(
            replace(finding, label=label), files, [self._filed(job) for job in (*history, self.job)]
        )

    def _recalled(self, shown: _Trial) -> Judgement | None:
        """For a finding that did not come again: the judgement that its script is to watch for."""
        finding = self.finding
        if finding.kind is None or finding.kind in ("raises", "accepts"):
            return Judgement(
                finding.verdict, finding.message, [Mismatch(finding.kind, "")] if finding.kind else []
            )
        [expected] = shown.assessor.reference.outcomes(self.check, [self.job.item])
        path = tuple(finding.detail.get("path", ()))
        wanted = dict(leaves(expected.value)).get(path)
        if not isinstance(wanted, Array) or not finding.detail.get("where", "").startswith(
            ("output", "the gradient")
        ):
            return None
        wrong = np.zeros(wanted.shape, bool)
        wrong[tuple(finding.detail["index"])] = True
        worst = float(finding.detail["worst"])
        found = Discrepancy(finding.kind, wrong, wanted.values, worst / 2 if np.isfinite(worst) else 0.0, "")
        subject = "grads" if self.check in GRADIENT_CHECKS else "result"
        return Judgement("differ", finding.message, [Mismatch(finding.kind, "", subject, path, None, found)])

    def _filed(self, job: Job) -> Call:
        first = jobs_of(replace(job.item, from_file=False), self.backend.kind)[0]
        return (
            replace(job.item.call, spelling=job.spelling or "")
            if job.spelling != first.spelling
            else job.item.call
        )

    def _confirmed(self) -> tuple[_Trial, str, list[Job]]:
        # A crash ends its worker, so every further try would only cost a fork.
        tries = 1 if self.finding.verdict == "crash" else _REPEATS if self.mode == "eager" else 0
        warm = [self._trial(self.job) for _ in range(tries)]
        if all(map(self._same, warm)):
            small = shrink(
                self.job.item.call,
                self.finding.detail.get("index", ()),
                lambda call: self._same(self._trial(self.job.with_call(call))),
                self.session.options.shrink_seconds,
            )
            if self._same(trial := self._trial(self.job.with_call(small), fresh=True)):
                return trial, "", []
        alone = [self._trial(self.job, fresh=True) for _ in range(_REPEATS)]
        seen = [trial for trial in (*alone, *warm) if self._same(trial)]
        if any(map(self._same, alone)):
            return seen[0], "" if all(map(self._same, alone)) else UNSTABLE, []
        if self.earlier and all(
            self._same(self._trial(self.job, fresh=True, history=self.earlier)) for _ in range(2)
        ):
            history = fewest(
                self.earlier,
                lambda jobs: self._same(self._trial(self.job, fresh=True, history=jobs)),
                _HISTORY_SECONDS,
            )
            if self._same(trial := self._trial(self.job, fresh=True, history=history)):
                return trial, DEPENDENT, history
        return (seen or alone)[0], UNSTABLE, []

    def _trial(
        self, job: Job, *, fresh: bool = False, history: Sequence[Job] = (), backend: Backend | None = None
    ) -> _Trial:
        backend = backend or self.backend
        own = backend is self.session.reference and (self.finding.device, self.mode) == ("cpu", "eager")
        reference = Reference(self.session, fresh=fresh and own)
        workers = self.session.workers(backend, self.finding.device, batch=False, fresh=[self.mode] * fresh)
        assessor = Assessor(self.recorded or workers, reference)
        try:
            for check in self.history_checks:
                workers.outcomes(
                    self.mode, check, [each for each in history if applies(each.item, self.mode, check)]
                )
            [(judgement, outcome)] = assessor.judged(self.mode, self.check, [job])
        finally:
            workers.close()
        return _Trial(job, judgement, outcome, assessor)

    def _as_reported(self) -> _Trial:
        workers = self.session.workers(self.backend, self.finding.device, batch=False)
        try:
            spelling, expression = workers.lease(self.mode).spell(self.job.task(self.check))
        finally:
            workers.close()
        outcome = Outcome("timeout", message=self.finding.message, spelling=spelling, expression=expression)
        return _Trial(
            self.job,
            Judgement("timeout", outcome.message),
            outcome,
            Assessor(workers, Reference(self.session)),
        )

    def _same(self, trial: _Trial) -> bool:
        judgement, finding = trial.judgement, self.finding
        if judgement is None or (judgement.verdict, judgement.kind) != (finding.verdict, finding.kind):
            return False
        if finding.kind in ("raises", "accepts"):
            return Assessor.gist(judgement.message) == Assessor.gist(finding.message)
        if (
            finding.verdict == "crash"
            and trial.job is not self.job
            and self.backend is not self.session.reference
        ):
            # A smaller call that is invalid would be another bug.
            was_invalid = finding.detail.get("expected", "").startswith("raises")
            return was_invalid or trial.assessor.reference.outcomes("output", [trial.job.item])[0].ok
        return not judgement.mismatches or judgement.mismatches[0].detail.get("wrong") == finding.detail.get(
            "wrong"
        )

    def _blame(self, shown: _Trial) -> str:
        kind = self.backend.adapter.native
        if not kind or self.check not in ("output", "grad"):
            return ""
        native = self.session.helper(kind, self.backend.python)
        if native is None:
            return ""
        trial = self._trial(jobs_of(shown.job.item, kind)[0], backend=native)
        under = (
            f"{trial.outcome.spelling or 'the native op'} on {' '.join(next(iter(native.versions.items())))}"
        )
        assert trial.judgement
        verdict = trial.judgement.verdict
        if verdict == self.finding.verdict and (
            self.finding.kind is None or self.finding.kind in trial.judgement.kinds
        ):
            return f"kernel: {under} fails in the same way"
        if verdict == "agree" or (verdict == "differ" and trial.judgement.kinds == ["dtype"]):
            return f"adapter: {under} does not have this fault"
        return f"undecided: the verdict on {under} is {verdict}"

    def _plot(self, shown: _Trial) -> list[list[float]]:
        """The error of an inexact unary op, over a range around the inputs that showed it."""
        item = self.job.item
        unary = (
            item.case.compare == "elementwise" and len(item.call.arrays) == 1 and item.call.dtype in FLOATS
        )
        if not unary or self.check != "output" or self.finding.kind not in ("precision", "value"):
            return []
        small = shown.job.item.call.arrays[0]
        centre = float(np.nan_to_num(small.values.reshape(-1)[0]))
        with np.errstate(all="ignore"):
            inputs = (
                np.sort(centre * np.geomspace(1 / 8, 8, _PLOT_POINTS))
                if centre
                else np.linspace(-1, 1, _PLOT_POINTS)
            )
            sweep = small.holding(inputs)
            trial = self._trial(self.job.with_call(item.call.with_arrays([sweep])))
            value = trial.outcome.value
            if not isinstance(value, Array) or value.shape != sweep.shape or value.dtype not in FLOATS:
                return []
            opinion = trial.assessor.reference.referee(trial.job.item, "output").opinion(0, value.dtype)
            if opinion is None or opinion.truth.shape != sweep.shape:
                return []
            errors = ulps(value.values, opinion.truth, value.dtype)
        points = zip(sweep.values.tolist(), errors.tolist(), strict=True)
        return [
            [float(f"{x:.6g}"), float(f"{error:.3g}")] for x, error in points if np.isfinite([x, error]).all()
        ]

    def _reproducer(self, shown: _Trial, history: Sequence[Job], finding: Finding) -> dict[str, bytes]:
        assert shown.judgement
        backend, target = self.backend, Target(self.backend.name, finding.device, self.mode)
        job, outcome, reference = shown.job, shown.outcome, shown.assessor.reference
        if finding.detail.get("wrong") == "reference" and self.check not in ("vmap", "dynamic"):
            backend, target = reference.backend, Target(reference.backend.name)
            job, [outcome] = reference.job(job.item), reference.outcomes(self.check, [job.item])
        steps = [
            (self._task(each, check, shown), done.expression)
            for check in self.history_checks
            for each in history
            if applies(each.item, self.mode, check)
            for done in shown.assessor.source.outcomes(self.mode, check, [each])
            if done.expression
        ]
        if not outcome.expression:
            return {}
        steps.append((self._task(job, self.check, shown, own=backend is self.backend), outcome.expression))
        what = f"{finding.verdict} ({finding.kind})" if finding.kind else finding.verdict
        headline = f"{finding.op} on {target}, check {self.check}: {what}. {finding.message}"
        limit = self.session.options.timeout * LONGER_LIMIT
        return reproducer.write(backend, target, job.item.case, steps, shown.judgement, headline[:300], limit)

    def _task(self, job: Job, check: str, shown: _Trial, own: bool = True) -> Task:
        task = job.task(check)
        if check not in GRADIENT_CHECKS:
            return task
        source = shown.assessor.source
        [forward] = (
            source.outcomes(self.mode, "output", [job])
            if own
            else shown.assessor.reference.outcomes("output", [job.item])
        )
        source.close()
        return replace(
            task,
            cotangents=cotangents(job.item.case, job.item.call, forward.value, self.session.options.seed),
        )
