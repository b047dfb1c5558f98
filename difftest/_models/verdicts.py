"""An examination as results for the store, and as the answer for model.json."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from difftest._data.results import Detail, Result, Verdict
from difftest._models.errors import TensorError
from difftest._models.examination import Examination
from difftest._models.faults import Fault
from difftest._models.masks import other_dropout
from difftest._models.reasons import explained
from difftest._models.report import (
    PHASES,
    Culprit,
    CurveAnswer,
    Phase,
    Standing,
    TargetAnswer,
    public_path,
    shown_name,
)
from difftest._models.worker.records import OPTIMIZER, SCHEDULER, Module, enclosing_paths
from difftest._store.rules import Rule

_CHECKS: dict[Phase, str] = {
    "forward": "output",
    "backward": "grad",
    "training": "output",
    "generation": "output",
}
_UNPAIRED = "it has no partner that is called as often, so the module around it answers for it"
BLUNT = "its rounding is as large as a gross error would be"


def unit_of(name: str) -> str:
    """A model is one unit of work. `name` is its class, if it is a named architecture."""
    return f"{name or 'model'}#0"


def finite(number: float) -> float | None:
    return float(f"{number:.7g}") if math.isfinite(number) else None


@dataclass(frozen=True)
class Verdicts:
    found: Examination
    rules: Sequence[Rule]  # the shipped ones for this backend
    mark: Callable[[Result], Result]  # marks a result that the user's rules accept
    name: str = ""  # a named architecture's class, with which the op of each result then starts

    @cached_property
    def order(self) -> dict[str, int]:
        """The position of each module that ran, in the order in which their first calls returned."""
        paths = dict.fromkeys(call.path for call in self.found.prepared.snapshot.in_order_of_return())
        return {path: number for number, path in enumerate(paths)}

    def _position(self, fault: Fault) -> float:
        """A module that passes a child a wrong input is placed just before that child and all that is inside it."""
        if fault.before:
            inside = (number for path, number in self.order.items() if fault.before in enclosing_paths(path))
            return min(inside, default=0) - 0.5
        return self.order.get(fault.path, len(self.order))

    @cached_property
    def failing(self) -> dict[Fault, Result]:
        """The faults that are reported, as their modules ran, and the result of each."""
        results: dict[Fault, Result] = {}
        for fault in sorted(self.found.faults, key=lambda fault: PHASES.index(fault.phase)):
            earlier = {other: result for other, result in results.items() if other.path == fault.path}
            if fault.phase == "generation":
                follows = any(_spoils_generation(fault, *pair) for pair in results.items())
            else:
                follows = any(_follows_from(fault, *pair) for pair in earlier.items())
            if not follows:
                is_first = _CHECKS[fault.phase] not in {result.check for result in earlier.values()}
                sample = "own-code" if is_first else f"own-code-{fault.phase}-{fault.kind or fault.verdict}"
                results[fault] = self.mark(self._failing(fault, sample))
        return {fault: results[fault] for fault in sorted(results, key=self._position)}

    @cached_property
    def standings(self) -> dict[Phase, Standing]:
        found, standings = self.found, dict["Phase", "Standing"]()
        in_eager_mode = replace(self, found=found.eager).standings if found.eager else {}
        for phase in found.phases:
            if any(fault.phase == phase for fault in self.failing) or in_eager_mode.get(phase) == "differs":
                standings[phase] = "differs"
            elif phase in found.gaps:
                standings[phase] = "not compared"
            elif phase == "generation":
                standings[phase] = (
                    "inherits" if any(fault.phase == phase for fault in found.faults) else "agrees"
                )
            else:
                # Wrong outputs give wrong gradients, and those give wrong updates.
                standings[phase] = "inherits" if "differs" in standings.values() else "agrees"
        return standings

    @cached_property
    def blunt(self) -> list[str]:
        """The modules for which some comparison could not have seen a gross error."""
        by_path = (pair for errors in self.found.errors.values() for pair in errors.items())
        return list(
            dict.fromkeys(path for path, errors in by_path if any(error.is_blunt for error in errors))
        )

    def _resolution(self, phase: Phase) -> float | None:
        """That of the modules' own code where they were compared one by one, and else that of the whole model."""
        own = [error for errors in self.found.errors.get(phase, {}).values() for error in errors]
        whole = self.found.whole_errors.get(phase, [])
        return _resolution(own) or _resolution(whole)

    def _modules(self, path: str) -> tuple[Module, Module]:
        """The backend's module at this path, and PyTorch's."""
        found, side = self.found, self.found.side
        if found.training and path in (OPTIMIZER, SCHEDULER):
            own, torch = (
                made.optimizer if path == OPTIMIZER else made.scheduler
                for made in (found.trainers, found.training.trainers)
            )
        else:
            own = side.layout.modules.get(side.binding.modules.get(path, path))
            torch = found.prepared.snapshot.reference.single.layout.modules.get(path)
        # One side may lack a function, or a module.
        either = own or torch or Module("function")
        return either, torch or either

    def culprit(self, fault: Fault) -> Culprit:
        reference = self.found.prepared.snapshot.reference.single.layout
        culprit = explained(fault, *self._modules(fault.path), self.found.side, reference, self.rules)
        culprit.silent = fault.verdict == "differ" and fault.kind != "raises"
        if self.found.side.client.loading.is_generated and culprit.library_line:
            culprit.line = culprit.code = ""
        if fault.error and not culprit.why.startswith("p is "):
            dropout = other_dropout(
                self.found.prepared.snapshot, self.found.log_of(self.found.prepared.snapshot), fault.path
            )
            culprit.why = dropout or culprit.why
        return culprit

    def answer(self) -> TargetAnswer:
        found, target = self.found, self.found.side.client.target
        answer = TargetAnswer(target.device, target.mode, self.standings, found.gaps, self._captured())
        for fault, result in self.failing.items():
            answer.culprits.append(self.culprit(fault))
            answer.culprits[-1].known = result.known
        for phase, by_path in found.errors.items():
            if worst := [(path, _worst(by_path[path])) for path in self.order if path in by_path]:
                answer.errors[phase] = [
                    (public_path(path), finite(error.relative_size), error.relative(error.allowed))
                    for path, error in worst
                ]
        if curve := found.curve:
            answer.losses = list(map(finite, curve.losses))
            is_judged = curve.fault is None or curve.parts_at is not None
            answer.curve = (
                CurveAnswer(finite(curve.drift), finite(curve.allowed), curve.parts_at) if is_judged else None
            )
        agreeing = (phase for phase in found.phases if self.standings[phase] == "agrees")
        answer.resolutions = {
            phase: resolution for phase in agreeing if (resolution := self._resolution(phase))
        }
        return answer

    def _captured(self) -> str:
        capture = self.found.capture
        if self.found.side.client.target.mode == "eager":
            return ""
        if capture is None or not capture.graphs:
            return "not captured"
        if capture.whole:
            return "captured whole"
        return f"captured in part (graphs {capture.graphs}, breaks {capture.breaks})"

    def _result(self, path: str, sample: str, phase: Phase, verdict: Verdict, **more: Any) -> Result:
        backend, device, mode = self.found.side.client.target
        op = ".".join(filter(None, (self.name, public_path(path)))) or shown_name(path)
        spelling, check = self._modules(path)[0].kind, _CHECKS[phase]
        return Result(
            op, sample, backend, spelling, device, mode, check, verdict, unit=unit_of(self.name), **more
        )

    def _failing(self, fault: Fault, sample: str) -> Result:
        culprit, error = self.culprit(fault), fault.error
        call = f"{shown_name(fault.path)} ({culprit.kind}), at {fault.snapshot.label}"
        detail = Detail(layer=culprit.kind, phase=fault.phase, call=call) | fault.facts
        if culprit.why:
            detail["why"] = culprit.why
        if error and fault.kind and math.isfinite(error.size):
            detail["errors"] = {fault.kind: [error.size, error.relative_size]}
        meta = {"source": culprit.line, "code": culprit.code} if culprit.line else None
        if culprit.library_line:
            meta = {**(meta or {}), "library": f"{culprit.library_line}: {culprit.library_code}"}
        kinds = [fault.kind] if fault.kind else []
        fields = {
            "kind": fault.kind,
            "kinds": kinds,
            "message": fault.message,
            "detail": detail,
            "meta": meta,
        }
        return self._result(fault.path, sample, fault.phase, fault.verdict, **fields)

    def others(self) -> Iterator[Result]:
        """The results that do not fail. A module that inherits an error has none, nor has a phase that differs."""
        found, guilty = self.found, {fault.path for fault in self.found.faults}
        for phase, errors in found.errors.items():
            for path in (path for path in self.order if path not in guilty and phase != "training"):
                if any(error.is_blunt for error in errors.get(path, ())):
                    yield self._result(path, "own-code", phase, "skipped", message=BLUNT)
                elif path in errors and not _worst(errors[path]).exceeds:
                    yield self._result(path, "own-code", phase, "agree", resolution=_resolution(errors[path]))
                elif path not in found.overridden:
                    yield self._result(path, "own-code", phase, "skipped", message=_UNPAIRED)
        for phase in found.phases:
            if self.standings[phase] == "agrees":
                yield self._result("", phase, phase, "agree", resolution=self._resolution(phase))
            elif phase in found.gaps:
                yield self._result("", phase, phase, "skipped", message=found.gaps[phase])


def _follows_from(fault: Fault, earlier: Fault, result: Result) -> bool:
    """Whether a module's fault is what its fault in an earlier phase leads to. One that a rule accepts hides no gross one."""
    is_later = PHASES.index(fault.phase) > PHASES.index(earlier.phase)
    if not (is_later and fault.error and earlier.error) or fault.is_graver_than(earlier):
        return False
    return not (result.known and fault.error.is_gross)


def _spoils_generation(fault: Fault, earlier: Fault, result: Result) -> bool:
    """Whether a fault of the forward pass explains that of generation: wrong numbers, or else an error or a crash."""
    if earlier.phase != "forward":
        return False
    if not fault.error:
        return (fault.verdict, fault.line) == (earlier.verdict, earlier.line) and not earlier.error
    return bool(earlier.error) and not (
        result.known and fault.is_graver_than(earlier) and fault.error.is_gross
    )


def _worst(errors: Sequence[TensorError]) -> TensorError:
    return max(errors, key=lambda error: (error.exceeds, error.relative_size))


def _resolution(errors: Sequence[TensorError]) -> float | None:
    sharp = [error.resolution for error in errors if error.resolution and not error.is_blunt]
    return float(f"{max(sharp):.2g}") if sharp else None
