"""Triage reads a difference's fields, and never its message. Only stored runs without the fields are parsed."""

from dataclasses import replace

import pytest

from difftest import Case, Raises, array
from difftest._checks import checks
from difftest._checks.comparison import Comparison
from difftest._checks.explanations import _explained
from difftest._checks.sides import Side
from difftest._data.calls import Call
from difftest._data.failures import Failure
from difftest._data.findings import Finding
from difftest._data.outcomes import BackendInfo, Outcome, Placement
from difftest._data.results import Result
from difftest._data.tasks import PlannedCall, Task
from difftest._triage.causes import joined
from difftest._triage.grouping import Grouping
from difftest.adapter import Adapter, Limitation

X, OTHER = array([1.0, 2.0]), array([1.0, 3.0])
OK = Outcome("ok", X)
REJECTS = Outcome("raised", message="x must have 3 dimensions", error_type="ValueError")
NO_KERNEL = Outcome("raised", message="no kernel here", error_type="RuntimeError", documented=True)
VIEW, COPY = (replace(OK, memory=(Placement(shares, (1,)),)) for shares in ("x0", ""))
WRITES, MISWRITES = (replace(OK, changed=((0, array([value, 0.0])),)) for value in (0.0, 5.0))
NEW_FIELDS = {
    "found",
    "wanted",
    "change",
    "error_type",
    "error_text",
    "promised_device",
    "defaults",
    "flushes_inputs",
}


class Lacking(Adapter):
    limitations = (Limitation("kernel", "it is for GPUs", "no kernel"),)


SIDE = Side("ms", BackendInfo("ms"), Lacking(), "cpu", {}, 0)


def compared(actual, expected, **options):
    task, check = Task(PlannedCall(Case("abs", **options), Call("a", "abs", (X,))), ""), checks()["output"]
    target, reference = (SIDE.answer("eager", task, outcome) for outcome in (actual, expected))
    return Comparison(check, task, target, reference, check.judge(target, reference, None))


def explained(kind, explanation, **facts):
    return _explained(compared(Outcome("ok", OTHER), OK), {"value"}, kind, explanation, facts)


# The keys are the ids of their causes. Users keep such ids in links and rules, so they are pinned here.
COMPARISONS = {
    "abs-e0cb63": compared(REJECTS, OK),
    "abs-0a5b5d": compared(NO_KERNEL, OK),
    "abs-6e6154": compared(OK, REJECTS),
    "abs-b9ece5": compared(REJECTS, OK, raises=[Raises("ms", "TypeError", "no ...")]),
    "abs-5b0f94": compared(Outcome("ok", (X, X)), OK),
    "abs-249dd3": compared(Outcome("ok", array([[1.0, 2.0]])), OK),
    "abs-a40141": compared(Outcome("ok", array([1.0, 2.0], "float64")), OK),
    "abs-7a9b59": compared(Outcome("ok", OTHER), OK),
    "abs-57bbf2": compared(Outcome("ok", array([1.0, float("nan")])), OK),
    "abs-53edc9": compared(WRITES, OK),
    "abs-50d58a": compared(OK, WRITES),
    "abs-912dcb": compared(MISWRITES, WRITES),
    "abs-4e97e3": compared(VIEW, COPY),
    "abs-0258b4": compared(COPY, VIEW),
    "abs-b739a1": explained(
        "default", "a default differs, and spelling out dim=1 mends it", defaults="dim=1"
    ),
    "takes-subnormal-inputs-for-zero-7c7b2f": explained(
        "subnormal", "it takes subnormal inputs for zero", flushes_inputs=True
    ),
}


def triaged(result):
    grouping = Grouping()
    grouping.add(Result.from_json(result.to_json()))
    [(finding, _)] = grouping.findings()
    [cause] = joined([Finding.from_json(finding.to_json())], [], {}, [])
    return finding, cause


@pytest.mark.parametrize(("cause_id", "comparison"), COMPARISONS.items(), ids=COMPARISONS)
def test_rewording_a_message_changes_no_class_id_or_symptom(cause_id, comparison):
    judgement, words = comparison.judgement, "The two sides disagree."
    mismatches = [replace(mismatch, message=words) for mismatch in judgement.mismatches]
    reworded = replace(comparison, judgement=replace(judgement, message=words, mismatches=mismatches))
    (finding, cause), (new_finding, new_cause) = (
        triaged(version.result("unit", SIDE)) for version in (comparison, reworded)
    )
    assert new_finding.message == words != finding.message
    assert (new_finding.id, new_finding.detail["symptoms"]) == (finding.id, finding.detail["symptoms"])
    assert (new_cause.id, new_cause.class_name, new_cause.topic) == (cause_id, cause.class_name, cause.topic)


@pytest.mark.parametrize("comparison", COMPARISONS.values(), ids=COMPARISONS)
def test_a_stored_result_with_only_its_prose_has_the_same_cause(comparison):
    result = comparison.result("unit", SIDE)
    detail = {name: value for name, value in result.detail.items() if name not in {*NEW_FIELDS, "elements"}}
    assert triaged(replace(result, detail=detail))[1] == triaged(result)[1]
    assert Result.from_json(result.to_json()) == result


def test_failures_are_alike_by_their_gravest_kind_and_their_error():
    def raising(text):
        return Failure.of("differ", ("raises",), {"error_type": "ValueError", "error_text": text})

    wrong, imprecise = Failure("differ", ("value", "dtype")), Failure("differ", ("precision",))
    assert raising("axis 3 of float32").is_like(raising("axis 0 of int64"))
    assert not raising("axis 3").is_like(raising("rank 3"))
    assert wrong.is_like(imprecise, in_any_degree=True) and not wrong.is_like(imprecise)
    assert not Failure("crash").is_like(Failure("timeout"), in_any_degree=True)
    assert Failure("differ", ("dtype",)).is_within(wrong) and not wrong.is_within(
        Failure("differ", ("value",))
    )
