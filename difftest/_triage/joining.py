"""Decides which findings have one cause, by giving each a key.

A wrong join hides a bug, and a missed one only costs a line. So findings of different ops share a key only on
evidence: the same primitive at fault, the same error from the same place, or the same failing calls.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from difftest._data.calls import is_optimizer
from difftest._data.failures import error_line
from difftest._data.findings import Finding
from difftest._data.op_families import family, plain_name, stems
from difftest._data.op_names import op_names
from difftest._data.outcomes import BackendInfo
from difftest._data.results import Result
from difftest._triage.consequences import leaders_of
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

    def keys(self, results: Iterable[Result]) -> tuple[dict[str, CauseKey], set[str]]:
        """The key of each finding by its id, and the ids of those that only follow from another."""
        leaders = leaders_of(self.findings, self.symptoms, results)

        def key_of(id: str) -> CauseKey:
            return key_of(leaders[id]) if id in leaders else self._key(self._innermost(self.findings[id]))

        return {id: key_of(id) for id in self.findings}, set(leaders)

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
            # An op has one key with its mirror image and its forms for other ranks.
            is_an_op = not ("layer" in detail or "steps" in detail or symptom.systemic)
            name, signature, *rest = map(stems if is_an_op else str, (name, symptom.signature, *shared))
            return CauseKey(name, owner, signature, (*where, *rest), why)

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
            if _raised_by(stopped, finding) and (
                symptom.edge or primitives == [stopped] or "promised_device" in detail
            ):
                return key(stopped, under, f"one error from the primitive {stopped}")
            if detail.get("error_type") == "AttributeError" and "NumPy" in detail.get("error_text", ""):
                return key("numpy", own, "a name that NumPy lacks")
            if site := detail.get("site", ""):
                return key(site.partition(" ")[0], under, f"one error from {site}", site)
            owner = under if at_fault == "kernel" or (stopped and at_fault != "adapter") else own
            return key(family(finding.op), owner, "one error of one op")
        if finding.kind == "structure":
            # The op's own Python code packs the results, whatever computes them.
            return key(plain_name(finding.op), own, "one symptom of one op")
        if self._crosses_ops(finding) and (faulty := self._faulty_primitives(finding)):
            distinct = list({stems(name): name for name in faulty}.values())
            return key("-".join(distinct[:2]), under, f"the primitive {' and '.join(faulty)}", *distinct)
        # With the same primitives a layered backend has the fault of the one under it, unless triage found otherwise.
        owner = under if at_fault == "kernel" or (primitives and not at_fault) else own
        listed = ", ".join(primitives)
        if len(primitives) >= _SHARED_CODE_COUNT or (primitives and _is_a_function(finding)):
            name, why = "-".join(primitives[:2]), f"one symptom, from the same primitives: {listed}"
        elif primitives:
            name = re.sub(r"\dd$", "", _function_of(finding))
            why = f"one symptom of one op, which runs {listed}"
        else:
            name, why = family(finding.op), "one symptom of one op"
        return key(name, owner, why, check, *primitives)


def _is_a_function(finding: Finding) -> bool:
    """Whether it is no op of PyTorch's, but code that is made of those."""
    return finding.op not in op_names() and not is_optimizer(finding.op)


def _raised_by(primitive: str, finding: Finding) -> bool:
    """Whether the finding's error came from this primitive.

    Python code may raise after a primitive has run well. A primitive names itself, or raises a RuntimeError.
    """
    error = error_line(finding.detail)
    computes = primitive in (*_primitives(finding), *finding.detail.get("gradient_primitives", ()))
    return computes and (primitive.lower() in error.lower() or "RuntimeError: " in error)


def _function_of(finding: Finding) -> str:
    """The op's family, or that of another op whose function spells it, as `eigh` spells `eigvalsh`."""
    called = finding.spelling.partition("(")[0].rpartition(".")[2]
    namespace = finding.op.rpartition(".")[0]
    return family(called if namespace and f"{namespace}.{called}" in op_names() else finding.op)


def _is_a_primitives_own(finding: Finding) -> bool:
    """Whether the op runs one primitive, which is named after it. `signbit` runs only Less, but is not Less's own op."""
    names = [primitive.lower().removeprefix("reduce") for primitive in _primitives(finding)]
    op = re.sub(r"\dd$", "", family(finding.op))
    return len(names) == 1 and (op in names[0] or names[0] in op)


def _primitives(finding: Finding) -> list[str]:
    return finding.detail.get("primitives", [])


def _at_fault(finding: Finding) -> str:
    return finding.detail.get("at_fault", "")
