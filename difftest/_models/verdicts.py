"""An examination as results for the store, and as the answer for model.json."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from difftest._data.results import Detail, Result, Verdict
from difftest._models.examination import Examination
from difftest._models.faults import Fault
from difftest._models.preparation import PreparedModel
from difftest._models.reasons import explained
from difftest._models.report import PHASES, Culprit, Phase, TargetAnswer, public_path, shown_name
from difftest._models.training import Training
from difftest._models.worker.records import OPTIMIZER, Module, enclosing_paths
from difftest._store.rules import Rule

UNIT = "model#0"  # a model is one unit of work
_CHECKS: dict[Phase, str] = {"forward": "output", "backward": "grad", "training": "output"}
_UNPAIRED = "it has no partner that is called as often, so the module around it answers for it"


def finite(number: float) -> float | None:
    return float(f"{number:.7g}") if math.isfinite(number) else None


@dataclass(frozen=True)
class Verdicts:
    found: Examination
    prepared: PreparedModel
    training: Training | None
    rules: Sequence[Rule]  # the shipped ones for this backend

    @cached_property
    def order(self) -> dict[str, int]:
        """The position of each module that ran, in the order in which their first calls returned."""
        paths = dict.fromkeys(call.path for call in self.prepared.snapshot.in_order_of_return())
        return {path: number for number, path in enumerate(paths)}

    def _position(self, fault: Fault) -> float:
        """A module that passes a child a wrong input is placed just before that child and all that is inside it."""
        if fault.before:
            inside = (number for path, number in self.order.items() if fault.before in enclosing_paths(path))
            return min(inside, default=0) - 0.5
        return self.order.get(fault.path, len(self.order))

    @cached_property
    def faults(self) -> list[Fault]:
        return sorted(self.found.faults.values(), key=self._position)

    def _modules(self, path: str) -> tuple[Module, Module]:
        """The backend's module at this path, and PyTorch's."""
        side, torch = self.found.side, self.prepared.snapshot.reference.single.layout.modules[path]
        if path == OPTIMIZER and self.training:
            return self.found.optimizer, self.training.optimizer
        return side.layout.modules.get(side.binding.modules.get(path, path), torch), torch

    def culprit(self, fault: Fault) -> Culprit:
        reference = self.prepared.snapshot.reference.single.layout
        return explained(fault, *self._modules(fault.path), self.found.side, reference, self.rules)

    def answer(self) -> TargetAnswer:
        found, target = self.found, self.found.side.client.target
        errors = {
            phase: [
                (public_path(path), finite(error.relative_size), error.relative(error.allowed))
                for path in self.order
                if (error := by_path.get(path))
            ]
            for phase, by_path in found.errors.items()
        }
        standings = {phase: found.standings[phase] for phase in PHASES}
        culprits, losses = list(map(self.culprit, self.faults)), list(map(finite, found.losses))
        return TargetAnswer(
            target.device, target.mode, standings, found.gaps, self._captured(), culprits, errors, losses
        )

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
        op, spelling, check = shown_name(path), self._modules(path)[0].kind, _CHECKS[phase]
        return Result(op, sample, backend, spelling, device, mode, check, verdict, unit=UNIT, **more)

    def failing(self, fault: Fault) -> Result:
        culprit, error = self.culprit(fault), fault.error
        call = f"{shown_name(fault.path)} ({culprit.kind}), at {fault.snapshot.label}"
        detail = Detail(layer=culprit.kind, phase=fault.phase, call=call) | fault.facts
        if culprit.why:
            detail["why"] = culprit.why
        if error and fault.kind and math.isfinite(error.size):
            detail["errors"] = {fault.kind: [error.size, error.relative_size]}
        meta = {"source": culprit.line, "code": culprit.code} if culprit.line else None
        kinds = [fault.kind] if fault.kind else []
        fields = {
            "kind": fault.kind,
            "kinds": kinds,
            "message": fault.message,
            "detail": detail,
            "meta": meta,
        }
        return self._result(fault.path, "own-code", fault.phase, fault.verdict, **fields)

    def others(self) -> Iterator[Result]:
        """The results that do not fail. A module that inherits an error has none, nor has a phase that differs."""
        found = self.found
        for phase, errors in found.errors.items():
            for path in (path for path in self.order if path not in found.faults):
                if path in errors and not errors[path].exceeds:
                    yield self._result(path, "own-code", phase, "agree")
                elif path not in found.overridden:
                    yield self._result(path, "own-code", phase, "skipped", message=_UNPAIRED)
        for phase in PHASES:
            if found.standings[phase] == "agrees":
                yield self._result("", phase, phase, "agree")
            elif phase in found.gaps:
                yield self._result("", phase, phase, "skipped", message=found.gaps[phase])
