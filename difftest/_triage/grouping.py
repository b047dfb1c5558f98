"""Groups the results of one op, backend and check that fail alike into a finding."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from difftest._data.calls import DEEP
from difftest._data.findings import Finding
from difftest._data.outcomes import MODES
from difftest._data.records import from_fields
from difftest._data.results import KINDS, Result

# For these kinds the error or the types tell one fault from another, so the edge of the inputs does not.
_INPUT_BLIND = set(KINDS) - {"value", "nonfinite", "mutation", "shape", "precision", "subgradient"}
_CONVENTIONS = KINDS[KINDS.index("structure") :]
Key = tuple[str, ...]


@dataclass
class FindingGroup:
    best: Result
    count: int = 0
    modes: set[str] = field(default_factory=set)
    spellings: set[str] = field(default_factory=set)

    def add(self, result: Result, count: int, modes: Iterable[str], spellings: Iterable[str]) -> None:
        self.best = min(self.best, result, key=_plainness)
        self.count += count
        self.modes.update(modes)
        self.spellings.update(spellings)


class Grouping:
    """Collects results into findings. It keeps one result for each, so a sweep's results need not fit in memory."""

    def __init__(self) -> None:
        self._groups: dict[Key, FindingGroup] = {}

    def add(self, result: Result) -> None:
        self._groups.setdefault(_key(result), FindingGroup(result)).add(
            result, 1, [result.mode], [result.spelling]
        )

    def id_of(self, result: Result) -> str:
        """The id of the result's finding. It is valid only once every result has been added."""
        key = self._merged_key(_key(result))
        slug = re.sub(r"\W", "_", result.op.rpartition(".")[2]).strip("_")
        return f"{slug}-{hashlib.sha256(repr(key).encode()).hexdigest()[:8]}"

    def findings(self) -> list[tuple[Finding, Result]]:
        """Each with the result that stands for it, new ones first and the gravest of them first."""
        merged: dict[Key, FindingGroup] = {}
        for key, group in self._groups.items():
            merged.setdefault(self._merged_key(key), FindingGroup(group.best)).add(
                group.best, group.count, group.modes, group.spellings
            )
        pairs = [(self._finding(group), group.best) for group in merged.values()]
        return sorted(pairs, key=lambda pair: rank(pair[0]))

    def _merged_key(self, key: Key) -> Key:
        # An edge input joins the finding of ordinary inputs, if there is one, since their fault would show there too.
        ordinary = (*key[:-1], "")
        return ordinary if ordinary in self._groups else key

    def _finding(self, group: FindingGroup) -> Finding:
        own = {"id": self.id_of(group.best), "count": group.count, "spellings": sorted(group.spellings)}
        modes = [mode for mode in MODES if mode in group.modes]
        return from_fields(Finding, {**vars(group.best), **own, "modes": modes, "label": "", "repro": ""})


def rank(finding: Finding) -> tuple[object, ...]:
    wrong_answer = finding.kind is None or finding.kind in KINDS[: KINDS.index("raises")]
    # Wrong answers come first, then refusals and imprecision, then conventions. Ordinary inputs precede edge inputs.
    tier = 4 if finding.kind in _CONVENTIONS else (0 if wrong_answer else 2) + bool(finding.edge)
    gravity = KINDS.index(finding.kind) if finding.kind in KINDS else -1
    return (finding.known, tier, bool(finding.label), gravity, finding.op, finding.backend, finding.id)


def _key(result: Result) -> Key:
    edge = "" if result.kind in _INPUT_BLIND else result.edge
    side = "reference" if result.detail.get("wrong") == "reference" else ""
    place = (result.op, result.backend, result.device, result.check)
    return (*place, result.failure.name, result.cause, side, result.reason, edge)


def _plainness(result: Result) -> tuple[object, ...]:
    """The least of a finding's results by this key stands for it."""
    unusual = (bool(result.edge), MODES.index(result.mode), result.dtype != "float32", DEEP in result.sample)
    return (*unusual, result.detail.get("size", 0), result.sample, result.spelling)
