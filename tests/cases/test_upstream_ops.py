"""The op tests that upstream kept by hand. `pytest cases` runs them whole; this pins what they hold."""

import numpy as np
import pytest

import difftest
from difftest import Case
from difftest.families import Context
from difftest_cases.upstream import det, lerp, lerp_unique, slogdet, truncate_div


def calls(case):
    context = Context(case.name, case.op, seed=0, thorough=False, borrow=lambda *_: [])
    return [call for family in case.samples for call in family(context)]


def narrowed(case, ids, name=None, **spellings):
    """The shipped case on a few of its samples, with some spellings replaced."""
    chosen = [call for call in calls(case) if call.id in ids]
    options = {"op": case.op, "params": case.params, "raises": case.raises, **case.spellings, **spellings}
    return Case(name or case.name, lambda _: chosen, **options)


def test_lerp_has_every_shape_dtype_and_kind_of_weight():
    found = {
        (call.args[0].shape, call.dtype, getattr(call.args[2], "shape", "number"))
        for call in calls(lerp)
        if len(call.args) == 3
    }
    for shape in ((4,), (3, 4), (4, 5, 7)):
        assert {
            (shape, dtype, weight) for dtype in ("float32", "float16") for weight in ("number", ())
        } <= found
    assert [call.vmap.in_axes for call in calls(lerp) if call.vmap] == [
        (0, None, None),
        (0, 1, None),
        (1, 1, 0),
        (None, 1, 0),
    ]


def test_the_gathered_rows_change_in_number_within_one_compilation():
    [call] = [call for call in calls(lerp_unique) if call.dynamic]
    assert len({len(np.unique(arrays[2].values)) for arrays in (call.arrays, *call.dynamic.then)}) == 3


@pytest.mark.parametrize("case", [det, slogdet], ids=repr)
def test_the_determinants_have_every_size_dtype_and_check(case):
    found = {(call.args[0].shape, call.dtype) for call in calls(case)}
    dtypes = ("float32", "float64", "complex64", "complex128")
    assert {((size, size), dtype) for size in (4, 5) for dtype in dtypes} <= found
    assert [call.dynamic.shapes for call in calls(case) if call.dynamic] == [((4, None),)]
    assert [call.args[0].shape for call in calls(case) if call.vmap] == [(2, 2, 2, 2)]


@pytest.fixture(scope="module")
def results():
    """MindSpore's primitives against upstream's figures and formulas, in PyNative and graph mode."""
    thirds = "np.array([0, 1, -2], input.dtype) + 0 * other"
    logarithms = "(np.array([-1, 1], A.dtype), np.array([2.80336046, 3.04452229], A.dtype))"
    cases = [
        narrowed(lerp, ["3x4-number", "4x5x7-0-d-weight"]),
        # SciPy widens the determinant of one single-precision matrix, which is not MindSpore's fault.
        narrowed(det, ["5x5"], numpy="scipy.linalg.det(A).astype(A.dtype)"),
        narrowed(det, ["pair"], "linalg.det:figures", numpy="np.array([-16.5, 21], A.dtype)"),
        narrowed(slogdet, ["pair"], numpy=logarithms),
        narrowed(truncate_div, ["thirds", "by-number", "by-one-element"], numpy=thirds),
        narrowed(truncate_div, ["by-bool"], "truncate_div:bool"),
        # RealDiv does to floats what TruncateDiv once did.
        narrowed(truncate_div, ["thirds"], "old_truncate_div", ms="ops.RealDiv()(input, other)"),
    ]
    options = {"modes": ["eager", "graph"], "checks": ["output"], "known": False, "triage": False}
    return difftest.run(*cases, backends=["numpy", "ms"], depth=False, **options).results


@pytest.mark.parametrize("op", ["lerp", "linalg.det", "linalg.slogdet", "truncate_div"])
def test_the_primitives_give_the_expected_values(results, op):
    compared = [result for result in results if result.op == op and not result.sample.startswith("bool-")]
    assert {(result.mode, result.verdict, result.rejected) for result in compared} == {
        ("eager", "agree", False),
        ("graph", "agree", False),
    }


def test_the_primitive_refuses_two_booleans_and_the_function_does_not(results):
    both = [result for result in results if result.sample == "bool-by-bool-bool" and result.mode == "eager"]
    refusals = {
        result.spelling: result.rejected and result.message.startswith("TypeError") for result in both
    }
    assert refusals == {"ops.TruncateDiv()(input, other)": True, "ops.div": False}


def test_a_division_that_does_not_truncate_floats_is_caught(results):
    old = [result for result in results if result.op == "old_truncate_div"]
    assert {(result.mode, result.verdict, result.kind) for result in old} == {
        ("eager", "differ", "value"),
        ("graph", "differ", "value"),
    }
