"""How the terminal and the page put a target's answer: each phase in words, and one entry for each cause."""

import math
from collections.abc import Iterable
from decimal import ROUND_UP, Context
from typing import NamedTuple

from difftest._data.causes import Cause
from difftest._data.findings import Finding
from difftest._models.report import Culprit, Phase, TargetAnswer, shown_name

NOT_SHOWN = "it does not show this difference"  # is said of a script that passes


class Entry(NamedTuple):
    culprit: Culprit  # the first that ran
    others: list[str]  # the names of the other modules with that cause


class Entries:
    """Joins guilty modules as causes.json does."""

    def __init__(self, findings: Iterable[Finding], causes: Iterable[Cause]) -> None:
        ids = {finding: cause.id for cause in causes for finding in cause.findings}
        # A culprit and its finding have one script.
        self._causes = {finding.repro: ids.get(finding.id) for finding in findings if finding.repro}

    def of(self, target: TargetAnswer) -> list[Entry]:
        """A known module is never joined with a new one."""
        groups: dict[object, list[Culprit]] = {}
        for number, culprit in enumerate(target.culprits):
            groups.setdefault((self._causes.get(culprit.script) or number, culprit.known), []).append(culprit)
        return [
            Entry(
                first,
                list(dict.fromkeys(shown_name(each.module) for each in rest if each.module != first.module)),
            )
            for first, *rest in groups.values()
        ]


def standing_in_words(target: TargetAnswer, phase: Phase) -> str:
    standing, resolution = target.standings[phase], target.resolutions.get(phase)
    if standing == "agrees" and resolution and math.isfinite(resolution):
        # It is rounded up, so that it never claims a closer agreement than was checked.
        return f"{phase} agrees to {Context(1, ROUND_UP).create_decimal(f'{resolution:.6g}'):e}"
    if (
        standing == "differs"
        and target.mode != "eager"
        and all(own.phase != phase for own in target.culprits)
    ):
        return f"{phase} differs as in eager mode"
    return f"{phase} inherits the fault" if standing == "inherits" else f"{phase} {standing}"
