"""Decides which findings have one cause, by giving each a key.

A wrong join hides a bug, and a missed one only costs a line. So findings of different ops share a key only on
evidence: the same primitive at fault, the same error from the same place, or the same failing calls.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from difftest._checks import checks
from difftest._data.findings import Finding
from difftest._data.op_families import family
from difftest._data.op_names import op_names
from difftest._data.outcomes import BackendInfo
from difftest._data.results import Result
from difftest._triage.symptoms import Symptom

_TELLING_COUNT = 3  # two ops that run this many primitives, all the same and in one order, share their code
_DISTINCTIVE_COUNT = 6  # an op that runs all of so many primitives of another's is built on it


class Key(NamedTuple):
    name: str  # it starts the cause's id
    owner: str  # the package that would have to change
    sign: str
    place: tuple[str, ...]
    why: str  # in words, what the findings of this key have in common


class Joiner:
    def __init__(
        self,
        findings: Sequence[Finding],
        symptoms: Mapping[str, Symptom],
        backends: Mapping[str, BackendInfo],
    ) -> None:
        self.findings, self.symptoms, self.backends = {each.id: each for each in findings}, symptoms, backends
        # A primitive is at fault if its own op, which runs nothing else, shows the symptom.
        self._culprits = {
            self._about(finding, _primitives(finding)[0], finding.failed_check)
            for finding in findings
            if self._crosses_ops(finding) and _is_a_primitives_own(finding)
        }
        self._composites: dict[tuple[str, str, str], list[Finding]] = defaultdict(list)
        for each in findings:
            if len(_primitives(each)) >= _DISTINCTIVE_COUNT:
                self._composites[each.backend, each.failed_check, symptoms[each.id].sign].append(each)

    def keys(self, results: Iterable[Result]) -> dict[str, Key]:
        """By the id of each finding."""
        leaders = self._leaders(results)

        def key_of(id: str) -> Key:
            return key_of(leaders[id]) if id in leaders else self._key(self._innermost(self.findings[id]))

        return {id: key_of(id) for id in self.findings}

    def _leaders(self, results: Iterable[Result]) -> dict[str, str]:
        """A wrong output has a wrong gradient. So a finding follows one of an earlier check that has all its calls."""
        by_call: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        for result in results:
            if result.finding in self.findings:
                by_call[result.key[:-1]][result.check] = result.finding
        order = {name: check.order for name, check in checks().items()}
        calls, shared = Counter[str](), defaultdict[str, Counter[str]](Counter)
        for failed in by_call.values():
            for check, id in failed.items():
                calls[id] += 1
                earlier = [
                    failed[each]
                    for each in sorted(failed, key=lambda name: order.get(name, 0))
                    if order.get(each, 0) < order.get(check, 0)
                ]
                shared[id].update([each for each in earlier if self._looks_alike(each, id)][-1:])
        return {
            id: max(sorted(counts), key=counts.__getitem__)
            for id, counts in shared.items()
            if counts and counts.total() == calls[id]
        }

    def _innermost(self, finding: Finding) -> Finding:
        """A transformer layer runs all that attention does, so a symptom that both show is attention's."""
        ran = set(_primitives(finding))
        parts = [
            each
            for each in self._composites[
                finding.backend, finding.failed_check, self.symptoms[finding.id].sign
            ]
            if set(_primitives(each)) < ran
            and each.blame.partition(":")[0] == finding.blame.partition(":")[0]
        ]
        return min(parts, key=lambda each: (len(_primitives(each)), each.id), default=finding)

    def _looks_alike(self, earlier: str, later: str) -> bool:
        first, second = self.symptoms[earlier], self.symptoms[later]
        is_numeric = {first.harm, second.harm} <= {"silent wrong answer", "imprecision"}
        follows = (
            first.sign == second.sign
            or (is_numeric and first.harm == second.harm)
            or first.harm == "porting hazard"
        )
        # A gradient that is missing altogether is no consequence of a wrong value.
        return follows and self.findings[later].kind != "missing"

    def _packages(self, finding: Finding) -> tuple[str, str]:
        """The backend's own package, and the one that has its kernels."""
        names = [
            each
            for each in self.backends.get(finding.backend, BackendInfo()).versions
            if each not in ("numpy", "python")
        ]
        return (names[0], names[-1]) if names else (finding.backend, finding.backend)

    def _crosses_ops(self, finding: Finding) -> bool:
        """A gross error on ordinary inputs is more often in how an op uses a primitive than in the primitive."""
        symptom = self.symptoms[finding.id]
        is_gross = symptom.harm in ("silent wrong answer", "porting hazard") and not symptom.edge
        return (
            not is_gross
            and not finding.blame.startswith("adapter")
            and "eager" in (finding.modes or [finding.mode])
        )

    def _about(self, finding: Finding, primitive: str, check: str) -> tuple[str, ...]:
        return self._packages(finding)[1], finding.device, self.symptoms[finding.id].sign, primitive, check

    def _guilty_primitives(self, finding: Finding) -> list[str]:
        primitives, check = _primitives(finding), finding.failed_check
        ran = list(dict.fromkeys([*primitives, *finding.detail.get("gradient_primitives", ())]))
        if finding.verdict != "differ" and (stopped := finding.detail.get("stopped_in", "")) in ran:
            return [stopped]
        by_value = [each for each in ran if self._about(finding, each, "output") in self._culprits]
        return by_value or [
            f"{each} under {check}"
            for each in primitives
            if self._about(finding, each, check) in self._culprits
        ]

    def _key(self, finding: Finding) -> Key:
        symptom, (own, under) = self.symptoms[finding.id], self._packages(finding)
        modes = finding.modes or [finding.mode]
        where = (
            finding.device,
            *(() if "eager" in modes else modes),
            *(["meant"] if symptom.harm == "porting hazard" else []),
        )
        if symptom.systemic:
            return Key(
                symptom.theme, own, symptom.sign, where, "one symptom, in code that all these ops go through"
            )
        if finding.kind == "raises":
            return self._key_of_error(finding, where)
        check, primitives = finding.failed_check, _primitives(finding)
        if self._crosses_ops(finding) and (guilty := self._guilty_primitives(finding)):
            why = f"the primitive {' and '.join(guilty)}"
            return Key("-".join(guilty[:2]), under, symptom.sign, (*where, *guilty), why)
        # With the same primitives a layered backend has the fault of the one under it, unless triage found otherwise.
        is_shared = finding.blame.startswith("kernel") or (
            primitives and not finding.blame.startswith("adapter")
        )
        owner, listed = under if is_shared else own, ", ".join(primitives)
        if len(primitives) >= _TELLING_COUNT or (primitives and finding.op not in op_names()):
            return Key(
                "-".join(primitives[:2]),
                owner,
                symptom.sign,
                (*where, check, *primitives),
                f"one symptom, from the same primitives: {listed}",
            )
        name = re.sub(r"\dd$", "", family(finding.op)) if primitives else family(finding.op)
        return Key(
            name,
            owner,
            symptom.sign,
            (*where, check, *primitives),
            "one symptom of one op" + f", which runs {listed}" * bool(listed),
        )

    def _key_of_error(self, finding: Finding, where: tuple[str, ...]) -> Key:
        symptom, (own, under), detail = self.symptoms[finding.id], self._packages(finding), finding.detail
        stopped, primitives = detail.get("stopped_in", ""), _primitives(finding)
        # Python code may raise after a primitive has run well. A primitive names itself, or raises a RuntimeError.
        is_its_own = stopped.lower() in finding.message.lower() or "RuntimeError: " in finding.message
        computes = stopped in (*primitives, *detail.get("gradient_primitives", ()))
        if computes and is_its_own and (symptom.edge or primitives == [stopped]):
            return Key(stopped, under, symptom.sign, where, f"one error from the primitive {stopped}")
        if site := detail.get("site", ""):
            return Key(site.partition(" ")[0], under, symptom.sign, (*where, site), f"one error from {site}")
        owner = (
            under
            if finding.blame.startswith("kernel") or (stopped and not finding.blame.startswith("adapter"))
            else own
        )
        return Key(family(finding.op), owner, symptom.sign, where, "one error of one op")


def _is_a_primitives_own(finding: Finding) -> bool:
    """`signbit` runs only Less, but a wrong sign is no fault of that primitive's."""
    names = [each.lower() for each in _primitives(finding)]
    op = re.sub(r"\dd$", "", family(finding.op))
    return len(names) == 1 and (op in names[0] or names[0] in op)


def _primitives(finding: Finding) -> list[str]:
    return finding.detail.get("primitives", [])
