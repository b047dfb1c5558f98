"""A finding: results of one op, backend and check that differ alike, shown once by their smallest call."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field
from typing import Any, cast

from difftest._data.failures import Failure
from difftest._data.old_messages import with_facts
from difftest._data.op_families import family
from difftest._data.outcomes import Device, Mode, Target
from difftest._data.records import from_fields
from difftest._data.results import GRADIENT_CHECKS, Detail, Kind, Verdict
from difftest._data.sentences import listed

UNSTABLE = "unstable"
DEPENDENT = "needs earlier calls"
NOT_SHOWN = "not shown by its script"  # it shows inside a model or a run, and not alone
RECORDED = "recorded"  # its target is on another machine, so it was not run again


def what_its_script_does(label: str) -> str:
    if label == UNSTABLE:
        return "exits non-zero when the difference shows, which it does not on every run"
    if label == NOT_SHOWN:
        return "runs it alone, where the difference does not show"
    return "exits non-zero while the difference lasts"


@dataclass
class Finding:
    """An entry of findings.json, which lists new findings first and the gravest of them first."""

    id: str
    op: str
    backend: str
    device: Device
    check: str
    verdict: Verdict
    kind: Kind | None
    sample: str
    mode: Mode
    spelling: str
    dtype: str = ""
    edge: str = ""
    kinds: list[Kind] = field(default_factory=list)
    modes: list[Mode] = field(default_factory=list)
    spellings: list[str] = field(default_factory=list)
    count: int = 1  # results
    known: bool = False
    reason: str = ""
    message: str = ""
    detail: Detail = field(default_factory=Detail)
    meta: Any = None
    # The rest is set for new findings only.
    label: str = ""
    blame: str = ""  # `detail["at_fault"]` with its evidence, as a sentence
    repro: str = ""  # paths are relative to the run's folder
    report: str = ""
    command: str = ""
    plot: list[list[float]] = field(default_factory=list)  # [input, error in ULPs], for inexact unary ops
    found_as: str = ""  # its call's id in found.jsonl, where that is not its sample's
    calls: str = ""  # the path of its call file, where the user has taken the usual name
    scripts: dict[Mode, str] = field(default_factory=dict)  # its script's text for each of its other modes

    def to_json(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in asdict(self).items()
            if value or name not in ("found_as", "calls", "scripts")
        }

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Finding:
        return from_fields(cls, with_facts(entry))

    @property
    def call_file(self) -> str:
        return self.calls or f"findings/{self.id}/call.jsonl"

    @property
    def subject(self) -> str:
        """The name that the backend's users know the op by. A spelling that is a whole expression is too long."""
        if layer := self.detail.get("layer"):
            return f"{self.op} ({layer})"
        if steps := self.detail.get("steps"):
            roles = [
                f"a{'n' * (role[0] in 'aeiou')} {role}"
                for role in dict.fromkeys(steps)
                if role != "computation"
            ]
            return f"A program with {listed(roles)}" if roles else "A program"
        if self.spelling == "function":
            return f"The function {self.op}"
        names = [name.replace("input.", "Tensor.") for name in re.findall(r"\w+(?:\.\w+)+", self.spelling)]
        own = (name for name in names if family(name.rpartition(".")[2]) == family(self.op))
        is_one_call = len(names) == 1 and re.fullmatch(r"[\w.]+(\([^()]*\))?", self.spelling)
        return names[0] if is_one_call else next(own, self.op)

    @property
    def failed_check(self) -> str:
        return self.detail.get("stage", self.check)

    @property
    def in_gradient(self) -> bool:
        return self.failed_check in GRADIENT_CHECKS

    @property
    def all_modes(self) -> list[Mode]:
        return self.modes or [self.mode]

    @property
    def in_eager_mode(self) -> bool:
        return "eager" in self.all_modes

    @property
    def failure(self) -> Failure:
        return Failure.of(self.verdict, (self.kind,) if self.kind else (), self.detail)

    @property
    def worst_element(self) -> tuple[str, str]:
        """Its value and the right one. Both are empty unless elements differ."""
        _, wrong, right = (self.detail.get("elements") or [[[], "", ""]])[0]
        return str(wrong), str(right)

    @property
    def place(self) -> Target:
        """The target whose comparison showed it. For a fault of the reference, that may be another than its own."""
        witness = cast(Any, self.detail.get("witness"))
        return Target(*witness) if witness else Target(self.backend, self.device, self.mode)
