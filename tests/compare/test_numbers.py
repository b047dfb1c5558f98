import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from difftest._compare.numbers import Opinion, compare_exactly, compare_floats


def kinds(actual, expected, truth=None, dtype="float32", spread=0.0, finite_inputs=True, **rule):
    def consult(doubted):
        if truth is not None:
            return Opinion(
                np.array(truth, float), lambda: np.full(len(truth), spread), "truth", finite_inputs
            )

    with np.errstate(all="ignore"):
        found = compare_floats(np.array(actual, dtype), np.array(expected, dtype), dtype, consult, **rule)
    return [(each.kind, each.side) for each in found]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(hnp.arrays("float32", st.integers(0, 9)))
def test_an_array_agrees_with_itself(values):
    assert kinds(values, values, elementwise=True) == []
    assert compare_exactly(values, values, signed_zero=True) == []


def test_rounding_is_no_difference():
    assert kinds([2.7182825], [2.7182817], [np.e], elementwise=True, unary=True) == []


def test_a_small_error_far_beyond_the_references_is_imprecision():
    truth = [np.tanh(5.01)]
    assert kinds([0.9999955], truth, truth, elementwise=True, unary=True) == [("precision", "target")]


def test_the_absolute_tolerance_hides_a_small_result_only_outside_elementwise_ops():
    assert kinds([0.0], [1e-8], [1e-8], elementwise=True, unary=True) == [("value", "target")]
    assert kinds([0.0], [1e-8], [1e-8]) == []


def test_a_target_as_close_to_the_truth_as_the_reference_agrees():
    assert kinds([1.0002], [0.9999], [1.0]) == []
    assert kinds([1.0002], [0.9999]) == [("precision", "")]
    assert kinds([1.002], [0.9999], [1.0]) == [("precision", "target")]


def test_cancellation_is_excused_by_the_spread_but_not_in_a_function_of_one_number():
    assert kinds([1.0002], [1.0], [1.0], spread=1e-4, elementwise=True) == []
    assert kinds([1.0002], [1.0], [1.0], spread=1e-4, elementwise=True, unary=True) == [
        ("precision", "target")
    ]


def test_the_reference_can_be_the_wrong_one():
    assert kinds([np.inf], [1e14], [np.inf]) == [("nonfinite", "reference")]
    assert kinds([2.0], [3.0], [2.0]) == [("value", "reference")]
    assert kinds([np.nan], [-np.inf], [np.nan], finite_inputs=False) == [("nonfinite", "")]


def test_one_wrong_element_among_a_million_is_found():
    truth = np.random.default_rng(0).normal(size=10**6)
    actual = truth.copy()
    actual[765_432] += 1e-3
    assert kinds(actual, truth, truth, spread=1e-7) == [("precision", "target")]


def test_a_huge_element_does_not_excuse_its_neighbour():
    assert kinds([1e30, 2, 3, 5], [1e30, 2, 3, 4], [1e30, 2, 3, 4]) == [("value", "target")]


@pytest.mark.parametrize(
    ("actual", "expected"), [(np.nan, 1), (1, np.nan), (np.inf, -np.inf), (np.inf, np.nan)]
)
def test_nan_and_infinities_compare_by_position(actual, expected):
    assert kinds([actual, 1], [expected, 1]) == [("nonfinite", "")]


def test_a_reference_with_a_wider_result_is_not_held_to_the_targets_range():
    def consult(doubted):
        return Opinion(np.array([1e90]), lambda: np.zeros(1), "truth", True)

    with np.errstate(all="ignore"):
        found = compare_floats(np.float32([np.inf]), np.float64([1e90]), "float32", consult)
    assert [(each.kind, each.side) for each in found] == [("nonfinite", "target")]


def test_exact_comparison():
    def exact(actual, expected, dtype, signed_zero=True):
        found = compare_exactly(np.array(actual, dtype), np.array(expected, dtype), signed_zero=signed_zero)
        return [each.kind for each in found]

    assert exact([2**53 + 1], [2**53], "int64") == ["value"]
    assert exact([2.0000002], [2.0], "float32") == ["value"]
    assert exact([0.0], [-0.0], "float32") == ["zero-sign"]
    assert exact([0.0], [-0.0], "float32", signed_zero=False) == []
    assert exact([0.0], [1e-40], "float32") == ["subnormal"]
