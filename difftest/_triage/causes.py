"""Joins findings into causes, and ranks those by harm and then by how common their ops are."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from difftest._data.causes import Cause, Harm
from difftest._data.findings import Finding
from difftest._data.op_families import family, plain_name, rarity
from difftest._data.outcomes import BackendInfo
from difftest._data.records import from_fields
from difftest._data.results import Result
from difftest._store.rules import Rule
from difftest._triage.joining import CauseKey, Joiner, stands_for
from difftest._triage.symptoms import Symptom, symptom_of
from difftest._triage.titles import title, topic

# Each harm, and whether it comes on ordinary inputs, gravest first.
_GRAVITY: tuple[tuple[Harm, bool], ...] = (
    ("crash", True),
    ("silent wrong answer", True),
    ("crash", False),
    ("refusal", True),
    ("silent wrong answer", False),
    ("imprecision", True),
    ("porting hazard", True),
    ("refusal", False),
    ("imprecision", False),
    ("porting hazard", False),
    ("convention", True),
    ("convention", False),
)
# Few programs take these derivatives, so a fault in one ranks as if it came on edge inputs.
_SELDOM_USED = ("gradgrad", "jvp")
_SLUG_LENGTH = 32
_DEFAULTS = "Its signature documents the default."


def joined(
    findings: Sequence[Finding],
    results: Iterable[Result],
    backends: Mapping[str, BackendInfo],
    deliberate: Sequence[Rule],
) -> list[Cause]:
    """New causes first, and the gravest of them first."""
    meant = {each.id: _why_deliberate(each, backends, deliberate) for each in findings}
    failing, by_id = [each for each in results if each.failing], {each.id: each for each in findings}
    # Shrinking may leave a gross error only its last digit, so its size is taken from the call as it was planned.
    sizes = {
        each.finding: each.detail["errors"]
        for each in failing
        if "errors" in each.detail and each.finding in by_id and stands_for(each, by_id[each.finding])
    }
    symptoms = {
        id: symptom_of(replace(each, detail=each.detail | {"errors": sizes[id]}) if id in sizes else each)
        for id, each in by_id.items()
    }
    symptoms |= {id: replace(symptoms[id], harm="porting hazard") for id, why in meant.items() if why}
    keys = Joiner(findings, symptoms, backends).keys(failing)
    groups: dict[CauseKey, list[Finding]] = defaultdict(list)
    for finding in sorted(
        findings, key=lambda each: _plainness(each, symptoms[each.id], [*backends, each.backend])
    ):
        groups[keys[finding.id]].append(finding)
    # Aliases share a topic, which has the plainest of their names.
    topics = {
        family(each.op): plain_name(each.op) for each in sorted(findings, key=_preference, reverse=True)
    }
    causes = [_cause(key, own, symptoms[own[0].id], meant[own[0].id], topics) for key, own in groups.items()]
    doubtful = {each.id for each in findings if each.label or symptoms[each.id].minor}
    return sorted(causes, key=lambda cause: _rank(cause, by_id[cause.findings[0]], doubtful))


def _why_deliberate(finding: Finding, backends: Mapping[str, BackendInfo], rules: Sequence[Rule]) -> str:
    if sentence := finding.detail.get("documented"):
        return f"The framework says: {sentence}"
    result, info = from_fields(Result, vars(finding)), backends.get(finding.backend, BackendInfo())
    for rule in rules:
        applies = (
            rule.allows("op", finding.op) and rule.applies_to(finding.backend, info) and rule.reaches(result)
        )
        if applies and rule.explains(result, finding.kind):
            return rule.reason
    return _DEFAULTS if finding.kind == "default" else ""


def _preference(finding: Finding) -> tuple[object, ...]:
    name = plain_name(finding.op)
    return not name.islower(), len(name), name


def _plainness(finding: Finding, symptom: Symptom, backends: list[str]) -> tuple[object, ...]:
    """The least of a cause's findings by this key shows it best."""
    proves = (finding.known, not finding.repro, bool(finding.label))
    gravity = _GRAVITY.index((symptom.harm, not symptom.edge and finding.failed_check not in _SELDOM_USED))
    directness = (
        "stage" in finding.detail,
        finding.failed_check != "output",
        len(finding.detail.get("primitives", ())),
        "at_fault" in finding.detail,
        backends.index(finding.backend),
    )
    return (
        *proves,
        gravity,
        *directness,
        rarity(finding.op),
        finding.dtype != "float32",
        len(finding.op),
        finding.id,
    )


def _cause(
    key: CauseKey, findings: list[Finding], symptom: Symptom, deliberate: str, topics: Mapping[str, str]
) -> Cause:
    best = findings[0]
    slug = re.sub(r"[^a-z0-9]+", "-", key.name.lower())[:_SLUG_LENGTH].strip("-") or "cause"
    return Cause(
        id=f"{slug}-{hashlib.sha256(repr(key[:-1]).encode()).hexdigest()[:6]}",
        title=title(best, symptom),
        topic=topic(best, symptom) or topics[family(best.op)],
        harm=symptom.harm,
        ordinary=not symptom.edge,
        findings=[each.id for each in findings],
        known=all(each.known for each in findings),
        deliberate=deliberate,
        joined_by=key.why if len(findings) > 1 else "",
        backends=list(dict.fromkeys(each.backend for each in findings)),
        ops=list(dict.fromkeys(each.op for each in findings)),
        count=sum(each.count for each in findings),
        repro=best.repro,
    )


def _rank(cause: Cause, best: Finding, doubtful: set[str]) -> tuple[object, ...]:
    """Among those of its harm, a cause comes late if its script does not fail by itself, or its symptom is minor."""
    gravity = _GRAVITY.index((cause.harm, cause.ordinary and best.failed_check not in _SELDOM_USED))
    return (
        cause.known,
        gravity,
        best.id in doubtful,
        min(map(rarity, cause.ops)),
        -len(cause.ops),
        -cause.count,
        cause.id,
    )
