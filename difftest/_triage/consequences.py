"""Finds the findings that merely follow from another, which mending that other would end."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from difftest._checks import checks
from difftest._data.arrays import dtype_class
from difftest._data.findings import Finding
from difftest._data.op_families import family
from difftest._data.op_names import op_names
from difftest._data.results import Result
from difftest._triage.symptoms import Symptom

Findings = Mapping[str, Finding]
Symptoms = Mapping[str, Symptom]
_WRONG = "silent wrong answer"


def leaders_of(findings: Findings, symptoms: Symptoms, results: Iterable[Result]) -> dict[str, str]:
    """For each finding that follows from another, that other's id. No chain of them leads back to its start."""
    return {
        **dict(_ordinary_faults(findings, symptoms)),
        **_earlier_checks(findings, symptoms, results),
        **dict(_unchecked_empties(findings, symptoms)),
        **dict(_lost_writes(findings, symptoms)),
        **_forward_faults(findings),
    }


def _ordinary_faults(findings: Findings, symptoms: Symptoms) -> Iterator[tuple[str, str]]:
    """A finding on an edge whose call fails without that edge too follows the op's fault on ordinary inputs."""

    def place(finding: Finding) -> tuple[object, ...]:
        ran = tuple(finding.detail.get("primitives", ()))
        dtypes = "float" if finding.detail.get("in_float32") else dtype_class(finding.dtype)
        return (
            family(finding.op),
            finding.backend,
            finding.device,
            finding.in_eager_mode,
            finding.failed_check,
            ran,
            dtypes,
        )

    ordinary = {
        place(finding): id
        for id, finding in sorted(findings.items(), reverse=True)
        if not (finding.edge or symptoms[id].edge or "needs" in finding.detail or "stage" in finding.detail)
        and symptoms[id].harm in (_WRONG, "crash")
    }
    for id, finding in findings.items():
        if finding.detail.get("needs") == "" and place(finding) in ordinary:
            yield id, ordinary[place(finding)]


def _unchecked_empties(findings: Findings, symptoms: Symptoms) -> Iterator[tuple[str, str]]:
    """A kernel that reads past the end of an empty input may also crash on it, or hand that on to its gradient."""

    def place(finding: Finding) -> tuple[object, ...]:
        return family(finding.op), finding.backend, finding.device, *finding.detail.get("primitives", ())

    empties = {id: finding for id, finding in sorted(findings.items()) if finding.edge == "empty"}
    leftover = {
        place(finding): id
        for id, finding in empties.items()
        if symptoms[id].name == "leftover" and finding.check == "output"
    }
    for id, finding in empties.items():
        if finding.in_gradient and symptoms[id].harm in (_WRONG, "crash") and place(finding) in leftover:
            yield id, leftover[place(finding)]


def _lost_writes(findings: Findings, symptoms: Symptoms) -> Iterator[tuple[str, str]]:
    """Where in-place ops do nothing, an optimizer never updates, and a function that calls one is wrong."""
    unchanged: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for id, finding in sorted(findings.items()):
        if symptoms[id].name == "unchanged" and symptoms[id].systemic and finding.in_eager_mode:
            unchanged[finding.backend, finding.device].setdefault(finding.op, id)
    for id, finding in findings.items():
        by_op, detail = unchanged[finding.backend, finding.device], finding.detail
        # An optimizer that is stuck in one dtype alone has a fault of its own.
        is_stuck = "never_updates" in detail and detail.get("in_float32", True)
        if used := [op for op in (by_op if is_stuck else detail.get("writes", ())) if op in by_op]:
            yield id, by_op[used[0]]


def _forward_faults(findings: Findings) -> dict[str, str]:
    """For each later fault of one of PyTorch's layers, the fault of its forward pass that has the same reason.

    A module of the user's own is left alone, since its code may have a second fault that the reason does not cover.
    """
    explained = {
        finding.id: (finding.backend, finding.device, finding.in_eager_mode, layer, finding.detail["why"])
        for finding in findings.values()
        if f"nn.{(layer := finding.detail.get('layer'))}" in op_names()
        and "why" in finding.detail
        and finding.kind in ("value", "precision")
    }
    later = {id for id in explained if findings[id].detail.get("phase") != "forward"}
    forward = {key: id for id, key in explained.items() if id not in later}
    return {id: forward[explained[id]] for id in later if explained[id] in forward}


def _earlier_checks(findings: Findings, symptoms: Symptoms, results: Iterable[Result]) -> dict[str, str]:
    """For each finding that is only a consequence of another, as a wrong gradient is of a wrong output, the other.

    A finding follows one of an earlier check if most of its calls fail that check too, the call that its script
    shows among them.
    """
    by_call: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        if result.finding in findings:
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
                if _may_lead(previous, result)
                and _may_cause(symptoms[previous.finding], symptoms[id], findings[id])
            ]
            calls[id] += 1
            explained[id] += bool(earlier)
            if earlier and stands_for(result, findings[id]):
                leaders[id] = earlier[-1]
    return {id: leader for id, leader in leaders.items() if 2 * explained[id] > calls[id]}


def _may_cause(first: Symptom, second: Symptom, later: Finding) -> bool:
    """Whether a fault of a call may be behind one that a later check of the same call shows."""
    is_slight = second.harm == "imprecision" or second.name == "small results"
    follows = (
        first.signature == second.signature
        # What a default explains has been given that kind already.
        or (first.harm == "porting hazard" and first.name != "default")
        or (first.harm == _WRONG and first.name != "small results" and second.harm in (_WRONG, "refusal"))
        or (is_slight and (first.harm == "imprecision" or first.name == "small results"))
    )
    # A gradient that is missing altogether is no consequence of a wrong value.
    return follows and later.kind != "missing" and "promised_device" not in later.detail


def stands_for(result: Result, finding: Finding) -> bool:
    return (result.sample, result.mode, result.spelling) == (finding.sample, finding.mode, finding.spelling)


def _may_lead(earlier: Result, later: Result) -> bool:
    """Whether `later` may be a consequence of `earlier`.

    A result that only repeats another check's follows that one. No check is built on `backward()`.
    """
    if "stage" in later.detail:
        return earlier.check == later.failed_check
    return earlier.check not in (later.check, "backward")
