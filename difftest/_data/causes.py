"""A cause: one defect or convention, which one change would mend."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Harm = Literal["crash", "silent wrong answer", "refusal", "imprecision", "convention", "porting hazard"]


@dataclass
class Cause:
    """An entry of causes.json, which lists new causes first and the gravest of them first."""

    id: str
    title: str
    topic: str
    harm: Harm
    ordinary: bool  # it shows on ordinary inputs, and not on edge inputs alone
    findings: list[str]  # the first is the one that shows it best
    headline: str = ""  # the title for the framework's own tracker, which need not name the backend
    titles: list[str] = field(default_factory=list)  # one for each finding
    known: bool = False  # every finding of it is known
    deliberate: str = ""  # for a porting hazard, what says that the framework means it
    joined_by: str = ""  # what its findings have in common
    backends: list[str] = field(default_factory=list)
    ops: list[str] = field(default_factory=list)
    count: int = 1  # results
    repro: str = ""  # paths are relative to the run's folder
    report: str = ""
    history: str = ""  # what a bisection found, such as "since 2.9.0; 2.8.0 is right"
    regressed: bool = False

    @property
    def class_name(self) -> str:
        return f"{self.harm} on {'ordinary' if self.ordinary else 'edge'} inputs"

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "title": self.title,
            "topic": self.topic,
            "class": self.class_name,
            **asdict(self),
        }
