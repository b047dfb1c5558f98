"""A check's verdict on one answer."""

from dataclasses import dataclass, field

from difftest._compare.outputs import Mismatch
from difftest._data.results import KINDS, Kind, Verdict


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    message: str = ""
    mismatches: list[Mismatch] = field(default_factory=list)  # gravest first
    rejected: bool = False
    note: str = ""

    @property
    def kind(self) -> Kind | None:
        return self.mismatches[0].reported_kind if self.mismatches else None

    @property
    def kinds(self) -> list[Kind]:
        return list(dict.fromkeys(each.reported_kind for each in self.mismatches))


def judged(*mismatches: Mismatch) -> Judgement:
    """`differ` if there is a mismatch, and `agree` if there is none."""
    ordered = sorted(mismatches, key=lambda each: KINDS.index(each.kind))
    return Judgement("differ", ordered[0].message, ordered) if ordered else Judgement("agree")
