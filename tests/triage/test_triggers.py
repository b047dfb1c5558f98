"""Shrinking and the nearest passing call, against bugs that are conditions on a call."""

import numpy as np
import pytest

from difftest import array
from difftest._data.calls import Call
from difftest._source.array_source import values_source
from difftest._triage.nearest import passing_neighbours
from difftest._triage.shrink import shrink

RNG = np.random.default_rng(0)
X = array(RNG.normal(size=(4, 6)))


def first(call):
    return call.arrays[0].values


def conditions(call, fails, names=()):
    small = shrink(call, (), fails, 60)
    found = passing_neighbours(small, call, "", names, lambda other: not fails(other), fails, is_slight=False)
    assert fails(small) and not any(fails(neighbour.call) for neighbour in found)
    return [neighbour.condition for neighbour in found]


@pytest.mark.parametrize(
    ("args", "kwargs", "fails", "expected"),
    [
        ((X,), {}, lambda call: (first(call) < 0).any(), [["sign", "negative"]]),
        ((X,), {}, lambda call: (first(call) < -1.9).any(), [["sign", "negative", "some"]]),
        (
            (X.holding([[1, np.nan], [2, 3]]),),
            {},
            lambda call: np.isnan(first(call)).any(),
            [["edge", "nan"]],
        ),
        ((X.holding(X.values, "float16"),), {}, lambda call: call.dtype == "float16", [["dtype", "float16"]]),
        (
            (X,),
            {"alpha": 0.25, "dim": 1},
            lambda call: "alpha" in call.kwargs,
            [["argument", "alpha", "0.2", "omitted"]],
        ),
        (
            (X, 1, True),
            {},
            lambda call: call.args[2:] == (True,),
            [["argument", "keepdim", "True", "omitted"]],
        ),
        ((array([2.0]),), {}, lambda call: call.size == 1, [["edge", "one-element"]]),
        ((array(np.zeros((0, 3))),), {}, lambda call: not call.size, [["edge", "empty"]]),
        ((array(np.ones((2, 2, 2))),), {}, lambda call: first(call).ndim == 3, [["rank", "3"]]),
        ((array(np.ones(1024)),), {}, lambda call: call.size > 100, [["size", "128"]]),
        ((X,), {}, lambda call: True, []),
        (
            (array([-0.0]),),
            {},
            lambda call: (np.signbit(first(call)) & (first(call) == 0)).any(),
            [["edge", "negative zero"]],
        ),
        (
            (X, 2),
            {},
            lambda call: type(call.args[-1]) is int,
            [["type", "dim", "2"]],
        ),
        (
            (X,),
            {"p": np.nan},
            lambda call: np.isnan(call.kwargs.get("p", 0)),
            [["argument", "p", "nan", "omitted"]],
        ),
        (
            (X,),
            {"low": np.inf},
            lambda call: call.kwargs.get("low", 0) > 1,
            [["argument", "low", "2.0", "omitted"]],
        ),
        # An unsorted pair is no bug of positive inputs, though its negative passes.
        (
            (array([3.0, 1.0]),),
            {},
            lambda call: call.size > 1 and first(call).flat[0] > first(call).flat[1],
            [],
        ),
    ],
)
def test_the_trigger_is_what_a_passing_call_lacks(args, kwargs, fails, expected):
    assert conditions(Call("", "foo", args, kwargs), fails, ("input", "dim", "keepdim")) == expected


@pytest.mark.parametrize(
    ("planned", "is_named"), [(array([2.0]), True), (array([2.0, 3.0, 4.0, 5.0, 6.0]), False)]
)
def test_one_element_is_no_trigger_if_the_planned_call_had_more(planned, is_named):
    small, planned = Call("", "foo", (array([2.0]),)), Call("", "foo", (planned,))
    found = passing_neighbours(
        small, planned, "", (), lambda call: call.size == 2, lambda call: call.size != 2, is_slight=False
    )
    assert (["edge", "one-element"] in [neighbour.condition for neighbour in found]) == is_named


def test_options_that_the_bug_does_not_need_are_dropped():
    call = Call("", "foo", (X, 1, True), {"alpha": 2, "mode": "x"})
    small = shrink(call, (), lambda call: call.kwargs.get("mode") == "x", 60)
    assert (len(small.args), small.kwargs) == (1, {"mode": "x"})


def test_a_long_input_gets_values_that_one_expression_makes():
    small = shrink(Call("", "foo", (array(RNG.normal(size=20_000)),)), (), lambda call: call.size > 9000, 60)
    assert values_source(first(small)) == "np.ones(10000)"


def test_a_triangular_matrix_stays_triangular():
    call = Call("", "foo", (array(np.tril(RNG.normal(size=(4, 4)))),), edge="zero")
    assert not np.triu(first(shrink(call, (), lambda call: call.size == 16, 60)), 1).any()


def test_a_permutation_stays_one():
    call = Call("", "foo", (array(RNG.permutation(12), "int64"),))
    assert sorted(first(shrink(call, (), lambda call: call.size == 12, 60))) == list(range(12))


def test_an_image_keeps_its_batch_axis():
    call = Call("", "nn.functional.foo", (array(np.ones((2, 2, 2))),))
    assert first(shrink(call, (), lambda call: True, 60)).shape == (1, 1, 1)


def test_shrinking_does_not_slip_into_a_bug_of_single_elements():
    def fails(call):
        return call.size == 1 or (first(call) > 5).any()

    small = shrink(Call("", "foo", (array([0.5, 0.5, 0.5, 9.0]),)), (), fails, 60)
    assert first(small).max() > 5
