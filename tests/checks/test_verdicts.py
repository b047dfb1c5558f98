from dataclasses import replace

import numpy as np
import pytest

from difftest import Captures, Case, Raises, array
from difftest._checks import checks
from difftest._checks.sides import Side
from difftest._compare.gradients import cotangents
from difftest._data.calls import Call
from difftest._data.outcomes import BackendInfo, Capture, Outcome, Placement
from difftest._data.tasks import PlannedCall, Task
from difftest.adapter import Adapter, Limitation

X = array([1, 2])
CALL = Call("a", "abs", (X,))
OK = Outcome("ok", X)
REJECTS = Outcome("raised", message="bad shape", error_type="ValueError")
NO_KERNEL = Outcome("raised", message="no kernel here", error_type="RuntimeError")
NO_DTYPE = replace(NO_KERNEL, message="no dtype here")
CRASH = Outcome("crash", message="killed by SIGFPE")


class Lacking(Adapter):
    limitations = (
        Limitation("dtype", "it has no integers", "no dtype"),
        Limitation("kernel", "it is for GPUs", "no kernel"),
    )


def judge(case, call, check, actual, expected, forward=None):
    task = Task(PlannedCall(case, call), "")
    side = Side("ms", BackendInfo("ms"), Lacking(), "cpu", {}, 0)
    answers = (
        replace(side.answer("graph" if each.capture else "eager", task, each), forward=forward)
        for each in (actual, expected)
    )
    return checks()[check].judge(*answers, None)


def verdict(actual, expected, case=None):
    judgement = judge(case or Case("abs"), CALL, "output", actual, expected)
    return judgement.verdict, *judgement.kinds


@pytest.mark.parametrize(
    ("actual", "expected", "right"),
    [
        (OK, OK, ("agree",)),
        (REJECTS, REJECTS, ("agree",)),
        (NO_DTYPE, REJECTS, ("agree",)),
        (NO_KERNEL, REJECTS, ("unsupported",)),
        (NO_DTYPE, NO_DTYPE, ("unsupported",)),
        (REJECTS, NO_DTYPE, ("unsupported",)),
        (replace(NO_KERNEL, documented=True), OK, ("differ", "raises")),
        (replace(NO_KERNEL, documented=True), NO_KERNEL, ("unsupported",)),
        (Outcome("unsupported", message="no such op"), REJECTS, ("unsupported",)),
        (NO_KERNEL, OK, ("unsupported",)),
        (REJECTS, OK, ("differ", "raises")),
        (OK, REJECTS, ("differ", "accepts")),
        (OK, NO_KERNEL, ("skipped",)),
        (OK, CRASH, ("skipped",)),
        (CRASH, OK, ("crash",)),
        (Outcome("ok", (X, X)), OK, ("differ", "structure")),
        (Outcome("ok", array([[1, 2]])), OK, ("differ", "shape")),
        (Outcome("ok", array([1, 3], "float64")), OK, ("differ", "value", "dtype")),
        (replace(OK, changed=((0, array([0, 0])),)), OK, ("differ", "mutation")),
        (replace(OK, capture=Capture("GRAPH_CALLABLE", graphs=0)), OK, ("unsupported",)),
        (Outcome("ok", 1), Outcome("ok", True), ("differ", "structure")),
    ],
)
def test_verdicts_in_their_order(actual, expected, right):
    assert verdict(actual, expected) == right


def test_a_declared_error_is_judged_by_type_and_text():
    case = Case("abs", raises=[Raises("ms", "RuntimeError", "no kernel ...")])
    assert verdict(NO_KERNEL, OK, case) == ("agree",)
    assert verdict(replace(NO_KERNEL, message="'no kernel here'\n\n----\nstack"), OK, case) == ("agree",)
    assert verdict(replace(NO_KERNEL, message="out of memory"), REJECTS, case) == ("differ", "message")
    assert verdict(replace(NO_KERNEL, error_type="TypeError"), OK, case) == ("differ", "message")
    working = judge(case, CALL, "output", OK, OK)
    assert working.verdict == "agree"
    assert "no longer raises" in working.note


def test_a_broken_promise_function_is_our_error_not_the_frameworks():
    def promise(out, x):
        return out[5]

    assert verdict(Outcome("ok", array([1, 3])), OK, Case("abs", promise=promise)) == ("error",)


def test_a_gradient_is_compared_only_where_it_is_defined():
    call = Call("a", "log", (array([-1, 2]),))
    forward = Outcome("ok", array([np.nan, 0.69]))

    def of(gradient, compare):
        actual, expected = (Outcome("ok", (array(each),)) for each in (gradient, [-1, 0.5]))
        return judge(Case("log", compare=compare), call, "grad", actual, expected, forward).verdict

    assert of([np.nan, 0.5], "elementwise") == "agree"
    assert of([np.nan, 0.7], "elementwise") == "differ"
    assert of([np.nan, 0.5], "close") == "skipped"


def test_cotangents_are_seeded_alike_in_every_dtype_and_are_not_ones():
    def drawn(dtype, seed=0):
        [(_, cotangent)] = cotangents(
            Case("abs"), CALL, (array(np.zeros(20), dtype), array([1], "int64")), seed
        )
        return cotangent.values.tolist()

    assert drawn("bfloat16") == drawn("float64") != drawn("float64", seed=1)
    assert not {0, 1} & set(drawn("float32"))


@pytest.mark.parametrize(
    ("actual", "expected", "expectation", "right"),
    [
        ((1, 0), (1, 0), None, "agree"),
        ((2, 1), (1, 0), None, "differ"),
        ((0, 0), (1, 0), None, "differ"),
        ((2, 1), (2, 1), None, "skipped"),
        ((2, 1), (1, 0), Captures(2, 1, "ms"), "agree"),
        ((1, 0), (1, 0), Captures(2, 1), "differ"),
    ],
)
def test_capture(actual, expected, expectation, right):
    case = Case("abs", captures=[expectation] if expectation else [])
    target, reference = (replace(OK, capture=Capture("state", *each)) for each in (actual, expected))
    assert judge(case, CALL, "capture", target, reference).verdict == right


@pytest.mark.parametrize(
    ("values", "actual", "expected", "right"),
    [([], 0, 1, "skipped"), ([1, 2], 1, 7, "skipped"), ([1, 2], 7, 1, "differ"), ([1, 2], 7, 8, "error")],
)
def test_an_index_out_of_range_counts_against_the_side_that_gave_it(values, actual, expected, right):
    def promise(out, x):
        return x[out]

    sides = (Outcome("ok", array([index], "int64")) for index in (actual, expected))
    call = Call("a", "argmax", (array(values),))
    assert judge(Case("argmax", promise=promise), call, "output", *sides).verdict == right


@pytest.mark.parametrize(
    ("sharing", "copy_for_view", "view_for_copy"),
    [("same", "differ", "differ"), ("optional", "agree", "differ"), ("unspecified", "agree", "agree")],
)
def test_a_case_declares_how_its_output_may_share_memory(sharing, copy_for_view, view_for_copy):
    view, copy = (replace(OK, memory=(Placement(shares, (1,)),)) for shares in ("x0", ""))
    case = Case("abs", sharing=sharing)
    assert (verdict(copy, view, case)[0], verdict(view, copy, case)[0]) == (copy_for_view, view_for_copy)
