"""A check's verdict on one answer."""

from dataclasses import dataclass, field, replace

from difftest._compare.floats import FloatRule
from difftest._compare.outputs import Mismatch
from difftest._data.failures import Failure
from difftest._data.limitations import Limitation
from difftest._data.results import FAILING, KINDS, Kind, Verdict


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    message: str = ""
    mismatches: list[Mismatch] = field(default_factory=list)  # gravest first
    rejected: bool = False
    note: str = ""
    limitation: Limitation | None = None  # set where the verdict is unsupported
    against_reference: list[Mismatch] = field(default_factory=list)  # those that are the reference's fault
    resolution: float | None = None  # set where floats were compared and did not differ

    @property
    def failing(self) -> bool:
        return self.verdict in FAILING

    @property
    def failure(self) -> Failure:
        return Failure.of(
            self.verdict, tuple(self.kinds), self.mismatches[0].detail if self.mismatches else {}
        )

    @property
    def of_reference(self) -> "Judgement | None":
        """The verdict on the reference, if the comparison showed a fault of its own."""
        found = self.against_reference
        return Judgement("differ", found[0].message, found) if found else None

    @property
    def kind(self) -> Kind | None:
        return self.mismatches[0].reported_kind if self.mismatches else None

    @property
    def kinds(self) -> list[Kind]:
        return list(dict.fromkeys(mismatch.reported_kind for mismatch in self.mismatches))


def judged(*mismatches: Mismatch) -> Judgement:
    """`differ` if there is a mismatch, and `agree` if there is none but those that are the reference's fault."""
    ordered = sorted(mismatches, key=lambda mismatch: KINDS.index(mismatch.kind))
    own = [mismatch for mismatch in ordered if mismatch.detail.get("wrong") != "reference"]
    others = [mismatch for mismatch in ordered if mismatch.detail.get("wrong") == "reference"]
    if own:
        return Judgement("differ", own[0].message, own, against_reference=others)
    return Judgement(
        "agree",
        "it agrees with the referee, and the reference is wrong" if others else "",
        against_reference=others,
    )


def judged_by(rule: FloatRule, *mismatches: Mismatch) -> Judgement:
    """`judged`, with the resolution of a pass. A comparison that could not have seen a gross error is no pass."""
    judgement = judged(*mismatches)
    if judgement.verdict != "agree" or rule.resolution is None:
        return judgement
    judgement = replace(judgement, resolution=float(f"{rule.resolution:.2g}"))
    if not rule.is_blunt:
        return judgement
    message = f"rounding alone explains a relative error of {rule.resolution:.2g} here, so a gross one would not show"
    return replace(judgement, verdict="skipped", message=message)


def unsupported(message: str, limitation: Limitation) -> Judgement:
    return Judgement("unsupported", message, limitation=limitation)
