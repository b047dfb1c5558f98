"""An examination as results for the store, and as the answer for model.json."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from difftest._data.results import Detail, Result, Verdict
from difftest._models.examination import Examination
from difftest._models.faults import Fault
from difftest._models.pinning import in_order_of_ending
from difftest._models.reasons import differing_defaults, differing_settings, known_causes
from difftest._models.report import PHASES, Culprit, Phase, TargetAnswer, public_path, shown_name
from difftest._models.staging import Stage
from difftest._models.training import Training
from difftest._models.worker.records import OPTIMIZER, Module
from difftest._store.rules import Rule

UNIT = "model#0"  # a model is one unit of work
_CHECKS: dict[Phase, str] = {"forward": "output", "backward": "grad", "training": "output"}
_UNPAIRED = "it has no partner that is called as often, so the module around it answers for it"


def finite(number: float) -> float | None:
    return float(f"{number:.7g}") if math.isfinite(number) else None


@dataclass(frozen=True)
class Verdicts:
    found: Examination
    stage: Stage
    trained: Training | None
    rules: Sequence[Rule]  # the shipped ones for this backend

    @cached_property
    def order(self) -> dict[str, int]:
        """The modules that ran, as their first calls ended."""
        scene = self.stage.scene
        visits = in_order_of_ending(scene, frozenset(visit.path for visit in scene.visits.values()))
        return {path: number for number, path in enumerate(dict.fromkeys(visit.path for visit in visits))}

    def moment(self, fault: Fault) -> float:
        if fault.before:
            inside = (
                number for path, number in self.order.items() if f"{path}.".startswith(f"{fault.before}.")
            )
            return min(inside, default=0) - 0.5
        return self.order.get(fault.path, len(self.order))

    @cached_property
    def faults(self) -> list[Fault]:
        return sorted(self.found.faults.values(), key=self.moment)

    def _modules(self, path: str) -> tuple[Module, Module]:
        """The backend's and PyTorch's."""
        side, torch = self.found.side, self.stage.scene.reference.single.layout.modules[path]
        if path == OPTIMIZER and self.trained:
            return self.found.optimizer, self.trained.optimizer
        return side.layout.modules.get(side.binding.modules.get(path, path), torch), torch

    def culprit(self, fault: Fault) -> Culprit:
        (own, torch), side = self._modules(fault.path), self.found.side
        why = list(differing_settings(own, torch))
        if not why and (kit := side.client.backend.adapter.models) and kit.ported and fault.error:
            why = list(differing_defaults(fault))
        why = why or list(known_causes(fault, torch.kind, self.rules, side.client.target.mode))[:2]
        # The optimizer's line is the file's, and its class is known only once it has been made.
        line = (
            fault.line
            or side.layout.modules.get(side.binding.modules.get(fault.path, fault.path), torch).line
        )
        kind = own.kind if fault.path == OPTIMIZER and own.kind else torch.kind
        place, code = (str(line), line.code) if line else ("", "")
        return Culprit(public_path(fault.path), kind, fault.phase, fault.message, "; ".join(why), place, code)

    def answer(self) -> TargetAnswer:
        found, target = self.found, self.found.side.client.target
        errors = {
            phase: [
                (public_path(path), finite(error.relative(error.size)), error.relative(error.allowed))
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
        return (
            "captured whole"
            if capture.whole
            else f"captured in part (graphs {capture.graphs}, breaks {capture.breaks})"
        )

    def _result(self, path: str, sample: str, phase: Phase, verdict: Verdict, **more: Any) -> Result:
        backend, device, mode = self.found.side.client.target
        spelling = self._modules(path)[0].kind
        return Result(
            shown_name(path),
            sample,
            backend,
            spelling,
            device,
            mode,
            _CHECKS[phase],
            verdict,
            unit=UNIT,
            **more,
        )

    def failing(self, fault: Fault) -> Result:
        culprit, error = self.culprit(fault), fault.error
        detail = Detail(
            layer=culprit.kind,
            phase=fault.phase,
            call=f"{shown_name(fault.path)} ({culprit.kind}), at {fault.scene.label}",
        )
        if culprit.why:
            detail["why"] = culprit.why
        if error and fault.kind and math.isfinite(error.size):
            detail["errors"] = {fault.kind: [error.size, error.relative(error.size)]}
        meta = {"source": culprit.line, "code": culprit.code} if culprit.line else None
        kinds = [fault.kind] if fault.kind else []
        told = {"kind": fault.kind, "kinds": kinds, "message": fault.message, "detail": detail, "meta": meta}
        return self._result(fault.path, "own-code", fault.phase, fault.verdict, **told)

    def others(self) -> Iterator[Result]:
        """A module that inherits an error has no result, and neither has the whole of a model with a guilty module."""
        found = self.found
        for phase, errors in found.errors.items():
            for path in (each for each in self.order if each not in found.faults):
                if path in errors and not errors[path].exceeds:
                    yield self._result(path, "own-code", phase, "agree")
                elif path not in found.pinned:
                    yield self._result(path, "own-code", phase, "skipped", message=_UNPAIRED)
        for phase in PHASES:
            if found.standings[phase] == "agrees":
                yield self._result("", phase, phase, "agree")
            elif phase in found.gaps:
                yield self._result("", phase, phase, "skipped", message=found.gaps[phase])
