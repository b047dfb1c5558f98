"""The rule for numbers, with NumPy functions as the reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from difftest import Case, array
from difftest._compare.floats import FloatRule
from difftest._compare.numbers import compare_exactly
from difftest._compare.referee import Referee
from difftest._data.calls import Call
from difftest._data.tasks import PlannedCall, Task


def rng():
    return np.random.default_rng(0)


ONE_NUMBER = {"by_element": True, "of_one_number": True}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def compared(reference, target, *inputs, dtype="float32", refereed=True, **options):
    """The kind and the wrong side of each discrepancy, and the rule that found them."""
    call = Call("given", "op", tuple(array(values, dtype) for values in inputs))

    def evaluate(tasks):
        return [[np.asarray(reference(*(given.values for given in task.call.arrays)))] for task in tasks]

    task = Task(PlannedCall(Case("op"), call), "")
    rule = FloatRule(Referee(task, "numpy", evaluate) if refereed else None, **options)
    [[expected]] = evaluate([task])
    actual = np.asarray(target(*(given.values for given in call.arrays))).astype(dtype)
    return [(found.kind, found.side) for found in rule.compare(actual, expected, dtype, 0)], rule


def kinds(*arguments, **options):
    return compared(*arguments, **options)[0]


def one_by_one(x):
    return np.add.accumulate(x, -1)[..., -1]


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def in_float32(function):
    return lambda *inputs: function(*(x.astype("float32") for x in inputs)).astype(inputs[0].dtype)


def in_float64(function):
    return lambda *inputs: function(*(x.astype("float64") for x in inputs)).astype(inputs[0].dtype)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(hnp.arrays("float32", st.integers(0, 9)))
def test_an_array_agrees_with_itself(values):
    assert FloatRule().compare(values, values, "float32", 0) == []
    assert compare_exactly(values, values, signed_zero=True) == []


@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1e-3, 1, 1e12])
@pytest.mark.parametrize(("factor", "found"), [(-1, "value"), (0, "value"), (1.0001, "precision")])
def test_no_result_is_hidden_for_being_small(scale, factor, found):
    a, b = rng().uniform(1, 2, (2, 3, 3))
    assert kinds(np.matmul, lambda a, b: factor * (a @ b), a * scale, b) == [(found, "target")]


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3e38])
@pytest.mark.parametrize(("offset", "found"), [(5, "value"), (1e-3, "precision")])
def test_a_mask_excuses_nothing_beside_it(mask, offset, found):
    scores = np.where(np.tril(np.ones((8, 8)), -1) + np.eye(8, k=1), rng().normal(size=(8, 8)), mask)[1:]
    assert kinds(log_softmax, lambda x: log_softmax(x) + offset, scores) == [(found, "target")]
    assert kinds(log_softmax, in_float64(log_softmax), scores) == []


@pytest.mark.parametrize("function", [np.sqrt, np.cumsum, log_softmax, lambda x: x @ x.T])
def test_float64_that_was_computed_in_float32_differs(function):
    assert kinds(function, in_float32(function), rng().uniform(1, 2, (4, 5)), dtype="float64") == [
        ("precision", "target")
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "terms",
    [
        rng().uniform(0.25, 1, 70_001),
        rng().normal(size=(50, 3000)),
        np.full(10_000, 0.1),
        np.full((3, 700), 1 / 3),
    ],
    ids=["of one sign", "cancelling", "equal", "equal in rows"],
)
def test_a_plain_sum_agrees(terms, dtype):
    assert kinds(lambda x: x.sum(-1), one_by_one, terms, dtype=dtype) == []


def test_a_sum_that_accumulates_in_float16_differs():
    terms = rng().uniform(0.25, 1, 5000)
    assert kinds(in_float64(np.sum), one_by_one, terms, dtype="float16") == [("value", "target")]


def test_a_long_input_excuses_nothing_where_no_terms_are_summed():
    def slightly_off(x):
        return np.exp(x) * (1 + 1.2e-5)

    assert kinds(np.exp, slightly_off, rng().uniform(-1, 1, 70_001)) == [("precision", "target")]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_cancellation_in_another_formula_is_noise(dtype):
    operands = rng().uniform(-3, 3, (3, 20_000))
    lerp = in_float64(lambda a, b, w: a + w * (b - a))
    assert kinds(lerp, lambda a, b, w: a * (1 - w) + b * w, *operands, dtype=dtype, by_element=True) == []


def test_the_references_error_is_measured_nearby_since_it_may_be_small_by_luck():
    def slope(x, error=0):
        return 1 - np.nextafter(np.tanh(x), np.tanh(x) + error) ** 2

    assert kinds(slope, lambda x: slope(x, -1), rng().uniform(3, 6, 5000), by_element=True) == []


def test_a_steep_function_of_one_number_is_held_to_its_exact_input():
    def rounded_argument(x):
        return np.sin(np.nextafter(x, np.float32(0)))

    assert kinds(np.sin, rounded_argument, [3.1415], by_element=True) == []
    assert kinds(np.sin, rounded_argument, [3.1415], **ONE_NUMBER) == [("precision", "target")]


@pytest.mark.parametrize(("factor", "found"), [(1.2, ["value"]), (1.001, ["precision"]), (1 + 1e-6, [])])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_call_without_a_floating_input_is_judged_too(factor, found, dtype):
    def window():
        return np.hamming(9).astype(dtype)

    expected = [] if (dtype, factor) == ("float16", 1.001) else found
    assert [kind for kind, _ in kinds(window, lambda: window() * factor, dtype=dtype)] == expected


@pytest.mark.parametrize(("epsilons", "found"), [(0.7, []), (2, [("precision", "target")])])
def test_the_worst_of_many_roundings_is_still_rounding(epsilons, found):
    def rounded_once_more(x, y):
        return x * (1 + rng().normal(0, epsilons * 2.0**-23, x.shape)) - y

    x = rng().uniform(1, 2, 2**15)
    assert kinds(np.subtract, rounded_once_more, x, x * 1.001) == found


def test_a_gross_error_is_not_measured_to_the_end():
    runs = []

    def reference(x):
        runs.append(1)
        return x.sum(-1)

    # The errors rise from none to a tenth, so some lie just past their allowance.
    x = rng().uniform(1, 2, (400, 8))
    assert kinds(reference, lambda x: x.sum(-1) * (1 + np.geomspace(1e-8, 0.1, 400)), x) == [
        ("value", "target")
    ]
    assert len(runs) < 70


def test_autocast_excuses_the_references_own_coarse_rounding_and_no_more():
    a, b = rng().uniform(-2, 2, (2, 8, 8))
    a, b = a + 10, b - b.mean(0)

    def lowered(a, b):
        return a @ b if a.dtype == "float64" else array(a, "bfloat16").values @ array(b, "bfloat16").values

    assert kinds(lowered, np.matmul, a, b) == [("value", "reference")]
    assert kinds(lowered, np.matmul, a, b, autocast="bfloat16") == []
    assert kinds(np.matmul, lowered, a, b, autocast="bfloat16") == [("value", "target")]


def test_a_jump_excuses_nothing():
    assert kinds(np.floor, lambda x: np.ceil(x) - 1, [2, 3, 0.5]) == [("value", "target")]


def test_one_wrong_element_among_a_million_is_found():
    def spoilt(x):
        return np.where(np.arange(x.size) == 765_432, x * 1.001, x) * 2

    assert kinds(lambda x: x * 2, spoilt, rng().normal(size=10**6)) == [("precision", "target")]


def test_only_a_case_that_says_so_is_accurate_in_norm():
    spectrum, spoilt = [1e3, 1e-3], lambda x: 2 * x + [0, 1e-5]
    assert kinds(lambda x: 2 * x, spoilt, spectrum) == [("precision", "target")]
    assert kinds(lambda x: 2 * x, spoilt, spectrum, normwise=True) == []


def test_a_zero_of_an_inverse_may_hold_rounding_and_no_more():
    matrix = [[0, 2.135], [1.62, 0.038]]

    def with_residue(size):
        return lambda x: np.linalg.inv(x) + np.diag([0, size])

    assert kinds(np.linalg.inv, with_residue(3e-8), matrix) == []
    assert kinds(np.linalg.inv, with_residue(3e-5), matrix) == [("value", "target")]


def test_the_variance_of_equal_numbers_may_be_a_rounding_squared():
    columns = np.tile(rng().uniform(1, 3, 200), (3, 1))

    def variance(x):
        return x.var(0)

    assert variance(columns.astype("float32")).any()
    assert kinds(in_float64(variance), variance, columns) == []
    assert kinds(in_float64(variance), lambda x: variance(x) + 1e-10, columns) == [("value", "target")]


def test_the_stairs_of_a_function_are_not_taken_for_rounding():
    def quotient(x):
        return np.trunc(x / 0.3)

    huge = rng().uniform(1e9, 2e9, 8)
    found = kinds(quotient, lambda x: quotient(x) + 0.01, huge, dtype="float64", by_element=True)
    assert [kind for kind, _ in found] == ["precision"]


def test_a_steep_slope_counts_where_the_reference_is_inexact_too():
    def reduced_in(dtype):
        return lambda x: np.sin((x.astype(dtype) - np.pi).astype(x.dtype))

    def shifted(x):
        return -np.sin(x.astype("float64") * (1 + 2.0**-24))

    assert kinds(reduced_in("float64"), shifted, [3.1415, 3.14], **ONE_NUMBER) == [("precision", "target")]
    assert kinds(lambda x: np.sin(x - x.dtype.type(np.pi)), shifted, [3.1415, 3.14], **ONE_NUMBER) == []


def test_a_pass_knows_its_resolution():
    found, rule = compared(np.sum, np.sum, [1, 2])
    assert (found, rule.resolution, rule.is_blunt) == ([], 48 * 2.0**-23, False)
    found, rule = compared(lambda x: x.sum(), lambda x: x.sum() + 2e-5, [100, 1.5, -100])
    assert (found, rule.is_blunt) == ([], False)
    assert 2e-5 / 1.5 < rule.resolution < 1e-3


def test_a_comparison_that_would_miss_a_gross_error_is_blunt():
    found, rule = compared(one_by_one, lambda x: -3, [1e8, 1.5, -1e8])
    assert (found, rule.is_blunt) == ([], True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_reference_that_casts_to_float32_convicts_nobody(dtype):
    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True))

    x = rng().normal(size=(4, 16))
    assert kinds(in_float32(norm), in_float64(norm), x, dtype=dtype) == []
    assert kinds(in_float32(norm), lambda x: 1.1 * norm(x), x, dtype=dtype) == [("value", "")]


def test_the_reference_can_be_the_wrong_one():
    def hypot(x):
        return np.sqrt(x * x + x * x)

    assert kinds(hypot, in_float64(hypot), [1e30]) == [("nonfinite", "reference")]
    assert kinds(lambda x: x * x / (x * x), np.ones_like, [1e30]) == [("nonfinite", "reference")]
    assert kinds(lambda x: (x + 1) - 1, lambda x: x, [2e-6], by_element=True) == [("value", "reference")]
    assert kinds(lambda x: (x + 1) - 1, lambda x: 2 * x, [2e-6], by_element=True) == [
        ("value", "both"),
        ("value", "reference"),
    ]


def softsign(x):
    return x / (1 + np.abs(x))


@pytest.mark.parametrize(
    ("reference", "inputs", "answer", "found"),
    [
        (softsign, [np.inf], 1, [("nonfinite", "reference")]),
        (softsign, [np.inf], 0, [("nonfinite", "both"), ("nonfinite", "reference")]),
        (lambda x: x / (1 + np.exp(-x)), [-np.inf], 0, [("nonfinite", "reference")]),
        (lambda x: x * x - x, [np.inf], np.inf, [("nonfinite", "reference")]),
        (np.log, [np.inf], np.nan, [("nonfinite", "target")]),
        (np.arctan, [-np.inf], np.nan, [("nonfinite", "target")]),
        # These have no limit, so neither side is shown to be wrong.
        (np.sin, [np.inf], 0, [("nonfinite", "")]),
        (lambda x: x - np.floor(x), [np.inf], 0, [("nonfinite", "")]),
        (np.subtract, [np.inf, np.inf], 0, [("nonfinite", "")]),
        (np.multiply, [0, np.inf], 0, [("nonfinite", "")]),
        (np.divide, [np.inf, np.inf], 1, [("nonfinite", "")]),
        (lambda x, y, z: x - y / z, [np.inf] * 3, np.inf, [("nonfinite", "")]),
        (np.abs, [np.nan], 0, [("nonfinite", "")]),
    ],
)
def test_at_an_infinity_the_truth_is_the_limit(reference, inputs, answer, found):
    assert kinds(reference, lambda *_: [answer], *([value] for value in inputs)) == found


def test_how_far_an_infinity_spreads_is_a_convention():
    def softmax(x):
        return np.exp(log_softmax(x))

    assert kinds(softmax, lambda _: [0, 1, 0], [2, np.inf, 3]) == [("nonfinite", "")]
    assert kinds(softmax, lambda _: [0, 1], [-np.inf, np.inf]) == [("nonfinite", "")]


@pytest.mark.parametrize(
    ("actual", "expected"), [(np.nan, 1), (1, np.nan), (np.inf, -np.inf), (np.inf, np.nan)]
)
def test_nan_and_infinities_compare_by_position(actual, expected):
    assert kinds(lambda x: x, lambda _: [actual, 1], [expected, 1], refereed=False) == [("nonfinite", "")]


def test_a_reference_with_a_wider_result_is_not_held_to_the_targets_range():
    assert kinds(lambda x: x.astype("float64") ** 3, lambda x: x**3, [1e30]) == [("nonfinite", "target")]


def test_exact_comparison():
    def exact(actual, expected, dtype, signed_zero=True):
        found = compare_exactly(np.array(actual, dtype), np.array(expected, dtype), signed_zero=signed_zero)
        return [each.kind for each in found]

    assert exact([2**53 + 1], [2**53], "int64") == ["value"]
    assert exact([2.0000002], [2.0], "float32") == ["value"]
    assert exact([0.0], [-0.0], "float32") == ["zero-sign"]
    assert exact([0.0], [-0.0], "float32", signed_zero=False) == []
    assert exact([0.0], [1e-40], "float32") == ["subnormal"]
