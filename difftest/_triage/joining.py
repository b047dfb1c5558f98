"""Decides which findings have one cause, by giving each a key.

A wrong join hides a bug, and a missed one only costs a line. So findings of different ops share a key only on
evidence: the same primitive at fault, the same error from the same place, or the same failing calls.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from difftest._checks import checks
from difftest._data.failures import error_line
from difftest._data.findings import Finding
from difftest._data.op_families import family, plain_name
from difftest._data.op_names import op_names
from difftest._data.outcomes import BackendInfo
from difftest._data.results import Result
from difftest._triage.symptoms import Symptom

_SHARED_CODE_COUNT = 3  # ops that run the same sequence of this many primitives share their code
# An op is built on another if it runs all of that one's primitives, and they are this many or more.
_DISTINCTIVE_COUNT = 6


class CauseKey(NamedTuple):
    name: str  # it starts the cause's id
    owner: str  # the package that would have to change
    signature: str
    place: tuple[str, ...]  # the device, and whichever modes, check and primitives the findings must share
    why: str  # in words, what the findings of this key have in common


class Joiner:
    def __init__(
        self,
        findings: Sequence[Finding],
        symptoms: Mapping[str, Symptom],
        backends: Mapping[str, BackendInfo],
    ) -> None:
        self.findings = {finding.id: finding for finding in findings}
        self.symptoms, self.backends = symptoms, backends
        # A primitive is at fault if its own op, which runs nothing else, shows the symptom.
        self._fault_keys = {
            self._fault_key(finding, _primitives(finding)[0], finding.failed_check)
            for finding in findings
            if self._crosses_ops(finding) and _is_a_primitives_own(finding)
        }
        self._alike: dict[tuple[object, ...], list[Finding]] = defaultdict(list)
        for finding in findings:
            self._alike[self._appearance(finding)].append(finding)

    def keys(self, results: Iterable[Result]) -> dict[str, CauseKey]:
        """By the id of each finding."""
        leaders = self._leaders(results) | self._forward_faults()

        def key_of(id: str) -> CauseKey:
            return key_of(leaders[id]) if id in leaders else self._key(self._innermost(self.findings[id]))

        return {id: key_of(id) for id in self.findings}

    def _forward_faults(self) -> dict[str, str]:
        """For each later fault of one of PyTorch's layers, the fault of its forward pass that has the same reason.

        A module of the user's own is left alone, since its code may have a second fault that the reason does not cover.
        """
        explained = {
            finding.id: (finding.backend, finding.device, finding.in_eager_mode, layer, finding.detail["why"])
            for finding in self.findings.values()
            if f"nn.{(layer := finding.detail.get('layer'))}" in op_names()
            and "why" in finding.detail
            and finding.kind in ("value", "precision")
        }
        later = {id for id in explained if self.findings[id].detail.get("phase") != "forward"}
        forward = {key: id for id, key in explained.items() if id not in later}
        return {id: forward[explained[id]] for id in later if explained[id] in forward}

    def _leaders(self, results: Iterable[Result]) -> dict[str, str]:
        """For each finding that is only a consequence of another, as a wrong gradient is of a wrong output, the other.

        A finding follows one of an earlier check if most of its calls fail that check too, the call that its script
        shows among them.
        """
        by_call: dict[tuple[str, ...], list[Result]] = defaultdict(list)
        for result in results:
            if result.finding in self.findings:
                by_call[result.key[:-1]].append(result)
        order = {name: check.order for name, check in checks().items()}
        calls, explained, leaders = Counter[str](), Counter[str](), {}
        for failing in by_call.values():
            failing.sort(key=lambda result: order.get(result.check, 0))
            for place, result in enumerate(failing):
                id = result.finding
                earlier = [
                    previous.finding
                    for previous in failing[:place]
                    if _may_lead(previous, result) and self._may_cause(previous.finding, id)
                ]
                calls[id] += 1
                explained[id] += bool(earlier)
                if earlier and stands_for(result, self.findings[id]):
                    leaders[id] = earlier[-1]
        return {id: leader for id, leader in leaders.items() if 2 * explained[id] > calls[id]}

    def _innermost(self, finding: Finding) -> Finding:
        """The finding that shows the same symptom with only a part of this one's primitives, or else this one.

        A transformer layer runs all that attention does, and a layered backend all that the native op does.
        """
        ran, blame = set(_primitives(finding)), _at_fault(finding)

        def is_part(other: Finding) -> bool:
            theirs = set(_primitives(other))
            if other.backend == finding.backend:
                return theirs < ran and len(theirs) >= _DISTINCTIVE_COUNT and _at_fault(other) == blame
            is_native = other.op == finding.op and self._packages(other)[0] == self._packages(finding)[1]
            # The native op may run a primitive more in the newer release.
            return blame == "kernel" and is_native and (theirs < ran or theirs > ran > set())

        if self.symptoms[finding.id].systemic or "steps" in finding.detail:
            return finding
        alike = self._alike[self._appearance(finding)]
        parts = [other for other in alike if _primitives(other) and is_part(other)]
        return min(parts, key=lambda part: (len(_primitives(part)), part.id), default=finding)

    def _appearance(self, finding: Finding) -> tuple[object, ...]:
        symptom = self.symptoms[finding.id]
        return symptom.signature, symptom.harm, finding.failed_check, finding.device, finding.in_eager_mode

    def _may_cause(self, earlier: str, later: str) -> bool:
        first, second = self.symptoms[earlier], self.symptoms[later]
        is_numeric = {first.harm, second.harm} <= {"silent wrong answer", "imprecision"}
        follows = (
            first.signature == second.signature
            or (is_numeric and first.harm == second.harm)
            or first.harm == "porting hazard"
        )
        # A gradient that is missing altogether is no consequence of a wrong value.
        return follows and self.findings[later].kind != "missing"

    def _packages(self, finding: Finding) -> tuple[str, str]:
        """The backend's own package, and the one that has its kernels."""
        versions = self.backends.get(finding.backend, BackendInfo()).versions
        names = [package for package in versions if package not in ("numpy", "python")]
        return (names[0], names[-1]) if names else (finding.backend, finding.backend)

    def _crosses_ops(self, finding: Finding) -> bool:
        """Whether the finding may join those of other ops through a primitive.

        A gross error on ordinary inputs may not, since that lies more often in how an op uses the primitive.
        """
        symptom = self.symptoms[finding.id]
        is_gross = symptom.harm in ("silent wrong answer", "porting hazard") and not symptom.edge
        is_gross &= finding.kind != "mutation"  # Only a kernel can write to an input that it is handed.
        return (
            not is_gross
            and "steps" not in finding.detail
            and _at_fault(finding) != "adapter"
            and finding.in_eager_mode
        )

    def _fault_key(self, finding: Finding, primitive: str, check: str) -> tuple[str, ...]:
        """What identifies a fault of the primitive. It has the release, since a fault in one explains nothing in another."""
        package = self._packages(finding)[1]
        release = self.backends.get(finding.backend, BackendInfo()).versions.get(package, "")
        return package, release, finding.device, self.symptoms[finding.id].signature, primitive, check

    def _faulty_primitives(self, finding: Finding) -> list[str]:
        primitives, check = _primitives(finding), finding.failed_check
        ran = list(dict.fromkeys([*primitives, *finding.detail.get("gradient_primitives", ())]))
        if finding.verdict != "differ" and (stopped := finding.detail.get("stopped_in", "")) in ran:
            # An op of one primitive has one gradient, in whichever of that gradient's primitives it stops.
            is_its_gradient = stopped not in primitives and _is_a_primitives_own(finding)
            return [f"{primitives[0]} under {check}" if is_its_gradient else stopped]
        # A gradient need not use the output, so the forward primitives count only through `_leaders`.
        suspects = finding.detail.get("gradient_primitives", primitives)

        def faulty(names: list[str], in_check: str) -> list[str]:
            return [name for name in names if self._fault_key(finding, name, in_check) in self._fault_keys]

        return faulty(suspects, "output") or [f"{name} under {check}" for name in faulty(primitives, check)]

    def _key(self, finding: Finding) -> CauseKey:
        symptom, (own, under), detail = self.symptoms[finding.id], self._packages(finding), finding.detail
        modes = () if finding.in_eager_mode else finding.all_modes
        where = (finding.device, *modes, *(["meant"] if symptom.harm == "porting hazard" else []))

        def key(name: str, owner: str, why: str, *shared: str) -> CauseKey:
            return CauseKey(name, owner, symptom.signature, (*where, *shared), why)

        if layer := finding.detail.get("layer"):
            meta = finding.meta if isinstance(finding.meta, dict) else {}
            line = meta.get("library") or meta.get("source", finding.op)
            if "why" in detail:
                return key(layer, finding.backend, "their class, and the reason", "")
            return key(layer, finding.backend, "their class, and the line", line)
        if "steps" in detail:
            why = "their error" if finding.kind == "raises" else "what their steps do, once they are cut down"
            return key(finding.op, under, why)
        if symptom.systemic:
            return key(symptom.systemic, own, "one symptom, in code that all these ops go through")
        check, primitives, at_fault = finding.failed_check, _primitives(finding), _at_fault(finding)
        if finding.kind == "raises":
            stopped = detail.get("stopped_in", "")
            if _raised_by(stopped, finding) and (symptom.edge or primitives == [stopped]):
                return key(stopped, under, f"one error from the primitive {stopped}")
            if site := detail.get("site", ""):
                return key(site.partition(" ")[0], under, f"one error from {site}", site)
            owner = under if at_fault == "kernel" or (stopped and at_fault != "adapter") else own
            return key(family(finding.op), owner, "one error of one op")
        if finding.kind == "structure":
            # The op's own Python code packs the results, whatever computes them.
            return key(plain_name(finding.op), own, "one symptom of one op")
        if self._crosses_ops(finding) and (faulty := self._faulty_primitives(finding)):
            return key("-".join(faulty[:2]), under, f"the primitive {' and '.join(faulty)}", *faulty)
        # With the same primitives a layered backend has the fault of the one under it, unless triage found otherwise.
        owner = under if at_fault == "kernel" or (primitives and not at_fault) else own
        listed = ", ".join(primitives)
        if len(primitives) >= _SHARED_CODE_COUNT or (primitives and finding.op not in op_names()):
            name, why = "-".join(primitives[:2]), f"one symptom, from the same primitives: {listed}"
        elif primitives:
            name = re.sub(r"\dd$", "", _function_of(finding))
            why = f"one symptom of one op, which runs {listed}"
        else:
            name, why = family(finding.op), "one symptom of one op"
        return key(name, owner, why, check, *primitives)


def _raised_by(primitive: str, finding: Finding) -> bool:
    """Whether the finding's error came from this primitive.

    Python code may raise after a primitive has run well. A primitive names itself, or raises a RuntimeError.
    """
    error = error_line(finding.detail)
    computes = primitive in (*_primitives(finding), *finding.detail.get("gradient_primitives", ()))
    return computes and (primitive.lower() in error.lower() or "RuntimeError: " in error)


def stands_for(result: Result, finding: Finding) -> bool:
    return (result.sample, result.mode, result.spelling) == (finding.sample, finding.mode, finding.spelling)


def _may_lead(earlier: Result, later: Result) -> bool:
    """Whether `later` may be a consequence of `earlier`.

    A result that only repeats another check's follows that one. No check is built on `backward()`.
    """
    if "stage" in later.detail:
        return earlier.check == later.failed_check
    return earlier.check not in (later.check, "backward")


def _function_of(finding: Finding) -> str:
    """The op's family, or that of another op whose function spells it, as `eigh` spells `eigvalsh`."""
    called = finding.spelling.partition("(")[0].rpartition(".")[2]
    namespace = finding.op.rpartition(".")[0]
    return family(called if namespace and f"{namespace}.{called}" in op_names() else finding.op)


def _is_a_primitives_own(finding: Finding) -> bool:
    """Whether the op runs one primitive, which is named after it. `signbit` runs only Less, but is not Less's own op."""
    names = [primitive.lower() for primitive in _primitives(finding)]
    op = re.sub(r"\dd$", "", family(finding.op))
    return len(names) == 1 and (op in names[0] or names[0] in op)


def _primitives(finding: Finding) -> list[str]:
    return finding.detail.get("primitives", [])


def _at_fault(finding: Finding) -> str:
    return finding.detail.get("at_fault", "")
