"""Joins findings into causes, and ranks those by harm and then by how common their ops are."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from difftest._data.causes import Cause
from difftest._data.findings import Finding
from difftest._data.op_families import family, plain_name, rarity
from difftest._data.outcomes import BackendInfo
from difftest._data.records import from_fields
from difftest._data.results import Result
from difftest._store.rules import Rule
from difftest._triage.consequences import stands_for
from difftest._triage.joining import CauseKey, Joiner
from difftest._triage.symptoms import SELDOM_USED, Symptom, symptom_as_planned, symptom_of
from difftest._triage.titles import headline, title, topic

# Each harm, and whether it comes on ordinary inputs, gravest first. A minor symptom has its place with "minor".
_GRAVITY = (
    ("crash", "ordinary"),
    ("silent wrong answer", "ordinary"),
    ("crash", "edge"),
    ("leftover", "edge"),
    ("refusal", "ordinary"),
    ("silent wrong answer", "edge"),
    ("silent wrong answer", "minor"),
    ("refusal", "minor"),
    ("imprecision", "ordinary"),
    ("porting hazard", "ordinary"),
    ("refusal", "edge"),
    ("imprecision", "edge"),
    ("porting hazard", "edge"),
    ("convention", "ordinary"),
    ("convention", "edge"),
)
_SLUG_LENGTH = 32
_DEFAULTS = "Its signature documents the default."


def joined(
    findings: Sequence[Finding],
    results: Iterable[Result],
    backends: Mapping[str, BackendInfo],
    deliberate: Sequence[Rule],
) -> list[Cause]:
    """New causes first, and the gravest of them first."""
    failing = [result for result in results if result.failing]
    by_id = {finding.id: finding for finding in findings}
    reasons = {finding.id: _why_deliberate(finding, backends, deliberate) for finding in findings}
    symptoms = {id: symptom_of(finding) for id, finding in by_id.items()}
    for result in failing:
        if (
            (finding := by_id.get(result.finding))
            and "errors" in result.detail
            and stands_for(result, finding)
        ):
            symptoms[finding.id] = symptom_as_planned(finding, result.detail)
    symptoms |= {id: replace(symptoms[id], harm="porting hazard") for id, why in reasons.items() if why}
    keys, followers = Joiner(findings, symptoms, backends).keys(failing)
    groups: dict[CauseKey, list[Finding]] = defaultdict(list)
    for finding in sorted(
        findings,
        key=lambda finding: _plainness(
            finding, symptoms[finding.id], [*backends, finding.backend], finding.id in followers
        ),
    ):
        groups[keys[finding.id]._replace(why="")].append(finding)
    # Aliases share a topic, which has the plainest of their names.
    ops = sorted({finding.op for finding in findings}, key=_name_order, reverse=True)
    topics = {family(op): plain_name(op) for op in ops}
    causes = [_cause(keys[own[0].id], own, symptoms, reasons[own[0].id], topics) for own in groups.values()]
    return sorted(
        causes, key=lambda cause: _rank(cause, by_id[cause.findings[0]], symptoms[cause.findings[0]])
    )


def _why_deliberate(finding: Finding, backends: Mapping[str, BackendInfo], rules: Sequence[Rule]) -> str:
    if sentence := finding.detail.get("documented"):
        return f"The docstring says: {sentence}"
    result, info = from_fields(Result, vars(finding)), backends.get(finding.backend, BackendInfo())
    for rule in rules:
        applies = (
            rule.allows("op", finding.op) and rule.applies_to(finding.backend, info) and rule.reaches(result)
        )
        if applies and rule.explains(result, finding.kind):
            return rule.reason
    return _DEFAULTS if finding.kind == "default" else ""


def _name_order(op: str) -> tuple[object, ...]:
    name = plain_name(op)
    return not name.islower(), len(name), name


def _plainness(finding: Finding, symptom: Symptom, backends: list[str], follows: bool) -> tuple[object, ...]:
    """The least of a cause's findings by this key shows it best."""
    proves = (finding.known, not finding.repro, bool(finding.label))
    gravity = _gravity(symptom, finding)
    directness = (
        follows,
        symptom.minor,
        "stage" in finding.detail,
        finding.failed_check != "output",
        len(finding.detail.get("primitives", ())),
        "at_fault" in finding.detail,
        backends.index(finding.backend),
    )
    commonness = rarity(finding.op), finding.dtype != "float32", len(finding.op)
    return (*proves, gravity, *directness, *commonness, finding.id)


def _cause(
    key: CauseKey,
    findings: list[Finding],
    symptoms: Mapping[str, Symptom],
    deliberate: str,
    topics: Mapping[str, str],
) -> Cause:
    best, symptom = findings[0], symptoms[findings[0].id]
    slug = re.sub(r"[^a-z0-9]+", "-", key.name.lower())[:_SLUG_LENGTH].strip("-") or "cause"
    return Cause(
        id=f"{slug}-{hashlib.sha256(repr(key[:-1]).encode()).hexdigest()[:6]}",
        title=title(best, symptom),
        headline=headline(best, symptom),
        titles=[title(finding, symptoms[finding.id]) for finding in findings],
        topic=topic(best, symptom) or topics[family(best.op)],
        harm=symptom.harm,
        ordinary=not symptom.edge,
        findings=[finding.id for finding in findings],
        known=all(finding.known for finding in findings),
        deliberate=deliberate,
        joined_by=key.why if len(findings) > 1 else "",
        backends=list(dict.fromkeys(finding.backend for finding in findings)),
        ops=list(dict.fromkeys(finding.op for finding in findings)),
        count=sum(finding.count for finding in findings),
        repro=best.repro,
    )


def _rank(cause: Cause, best: Finding, symptom: Symptom) -> tuple[object, ...]:
    """Among those of its harm, a cause comes late if its script does not fail by itself, or its symptom is minor."""
    reach = min(map(rarity, cause.ops)), -len(cause.ops), -cause.count
    return cause.known, _gravity(symptom, best), bool(best.label) or symptom.minor, *reach, cause.id


def _gravity(symptom: Symptom, finding: Finding) -> int:
    # What never showed again, even a crash, may be the damage of some earlier call.
    if "seen_once" in finding.detail and symptom.harm in ("crash", "silent wrong answer"):
        return _GRAVITY.index(("silent wrong answer", "minor"))
    inputs = "edge" if symptom.edge or finding.failed_check in SELDOM_USED else "ordinary"
    is_demoted = symptom.minor and (symptom.harm, inputs) != ("refusal", "edge")
    places = [(symptom.name, inputs), *[(symptom.harm, "minor")] * is_demoted, (symptom.harm, inputs)]
    return next(_GRAVITY.index(place) for place in places[symptom.name != "leftover" :] if place in _GRAVITY)
