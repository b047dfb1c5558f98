"""The shapes that are learned from a reference. NumPy functions stand for it here, so no framework runs."""

import numpy as np
import pytest

from difftest import Case, array
from difftest._data.arrays import Array
from difftest._data.outcomes import Outcome
from difftest._plan.frameworks import NoFrameworks
from difftest._plan.selection import Sampling, Selection
from difftest.families import sample, tensors

RNG = np.random.default_rng(3)


class Computing(NoFrameworks):
    def __init__(self, function):
        self.function = function

    def outputs(self, unit):
        return [self.outcome(planned.call) for planned in unit.calls]

    def outcome(self, call):
        try:
            result = np.asarray(
                self.function(*(own.values if isinstance(own, Array) else own for own in call.args))
            )
        except (IndexError, ValueError):
            return Outcome("raised")
        return Outcome("ok", array(result, result.dtype.name))


def planned(function, samples, **options):
    plan = Selection([Case("mine", samples, **options)], Sampling(), (), False)
    return [own for unit in plan.units(Computing(function)) for own in unit.calls]


def long_calls(function, samples, **options):
    return [own.call for own in planned(function, samples, **options) if own.call.edge == "long"]


def long_axes(calls):
    """For each call, which axes of each array are long."""
    return {tuple(tuple(np.flatnonzero(np.array(own.shape) > 60)) for own in call.arrays) for call in calls}


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (np.multiply, [(4, 16), (16,)], {((0,), ()), ((1,), (0,))}),
        (np.matmul, [(4, 5), (5, 6)], {((0,), ()), ((1,), (0,)), ((), (1,))}),
        # Equal sizes do not make axes belong together.
        (np.matmul, [(4, 4), (4, 4)], {((0,), ()), ((1,), (0,)), ((), (1,))}),
        (lambda x: x + x.T, [(4, 4)], {((0, 1),)}),
        (lambda x: np.exp(np.abs(x).sum(dtype=float) / 100), [(4, 5)], set()),
        (lambda x: np.exp(-np.abs(x).cumsum(dtype=float)), [(4, 5)], set()),
        (lambda x: x.reshape(20), [(4, 5)], set()),
    ],
)
def test_axes_that_must_be_equal_grow_together(function, shapes, expected):
    assert long_axes(long_calls(function, tensors(*shapes))) == expected


def test_a_size_among_the_arguments_grows_with_its_axis_and_an_axis_number_does_not():
    x = array(RNG.normal(size=(2, 6)))
    calls = long_calls(lambda x, width, axis: x.reshape(len(x), 1, width).sum(axis), sample(x, 6, 2))
    assert {call.args[1:] for call in calls} == {(call.args[0].shape[1], 2) for call in calls}
    assert long_axes(calls) == {((0,),), ((1,),)}


def test_each_dimension_is_odd_and_aligned_in_every_dtype_and_once_of_one_sign():
    calls = long_calls(np.multiply, tensors((4, 16), (16,), dtypes=("float32", "float16")))
    assert len(calls) == 8 and all(call.arrays[0].size >= 2**15 for call in calls)
    for dtype in ("float32", "float16"):
        odd, aligned = (call.arrays[0] for call in calls if call.dtype == dtype and call.arrays[1].size > 16)
        assert odd.shape[1] % 2 and odd.values.min() < 0
        assert aligned.shape[1] % 1024 == 0 and aligned.values.min() > 0


def test_long_values_stay_in_the_domain():
    calls = long_calls(np.log, tensors((3, 5), domain=(2, 4)))
    assert calls and all(
        2 <= call.arrays[0].values.min() < call.arrays[0].values.max() <= 4 for call in calls
    )


def test_an_output_that_grows_as_a_square_keeps_its_input_short():
    assert {call.size for call in long_calls(lambda x: np.outer(x, x), tensors((7,)))} == {256, 293}


@pytest.mark.parametrize(
    "values", [np.tril(RNG.normal(size=(4, 4))), np.sort(RNG.normal(size=(4, 5))), np.full((4, 5), 0.2)]
)
def test_an_input_with_a_structure_is_not_made_long(values):
    assert not long_calls(np.negative, sample(array(values)))


@pytest.mark.parametrize(("index", "grows"), [([2, 0, 1], False), ([2, 0, 2], True)])
def test_an_index_grows_only_if_it_repeats_itself(index, grows):
    calls = long_calls(np.take, sample(array(RNG.normal(size=7)), array(index, "int64")))
    assert (((), (0,)) in long_axes(calls)) == grows
    assert all({*call.arrays[1].values} <= {*index} for call in calls)


@pytest.mark.parametrize(
    ("function", "ranks"), [(np.multiply, set(range(1, 9))), (lambda x, w: np.einsum("ij,j", x, w), {2})]
)
def test_the_ranks_are_those_that_the_reference_takes(function, ranks):
    assert {len(own.call.arrays[0].shape) for own in planned(function, tensors((4, 16), (16,)))} == ranks


def test_a_case_can_decline_them_and_compiled_modes_leave_them_out():
    assert len(planned(np.negative, tensors((4, 5)), deep=False)) == 1
    assert [own.compiled for own in planned(np.negative, tensors((4, 5)))].count(True) == 1


def test_compiled_modes_take_a_wide_reduction_in_each_integer_dtype_and_no_long_sample():
    samples = tensors((4, 5), dtypes=("float32", "int8", "int64"))
    compiled = [own.call for own in planned(lambda x: x.sum(-1), samples) if own.compiled]
    wide = {(call.dtype, call.args[0].shape) for call in compiled if call.size > 200}
    assert wide == {("int8", (4, 259)), ("int64", (4, 259))}
    assert not any("reduce" in own.call.id for own in planned(np.cumsum, samples))


def test_a_plan_that_is_made_again_does_not_try_the_reference_again():
    plan = Selection([Case("mine", tensors((4, 5)))], Sampling(), (), False)
    first = [own.call for unit in plan.units(Computing(np.cumsum)) for own in unit.calls]
    assert first == [own.call for unit in plan.units(NoFrameworks()) for own in unit.calls]
    assert any(call.edge == "long" for call in first)


def test_a_case_may_limit_the_length():
    lengths = {max(call.args[0].shape) for call in long_calls(np.cumsum, tensors((4, 5)), longest=300)}
    assert lengths == {256, 293}
    with pytest.raises(ValueError, match="longest is a whole number"):
        Case("mine", tensors((4, 5)), longest="300")


class WithASquareOnTheWay(Computing):
    def outputs(self, unit):
        return [
            Outcome("ok", len(own.call.args[0].values) ** 2) if own.measured else self.outcome(own.call)
            for own in unit.calls
        ]


def test_a_dimension_stays_shorter_if_an_intermediate_tensor_grows_with_its_square():
    plan = Selection([Case("mine", tensors((4, 5)))], Sampling(), (), False)
    calls = [own.call for unit in plan.units(WithASquareOnTheWay(np.cumsum)) for own in unit.calls]
    assert {call.args[0].shape for call in calls if "one-sign" in call.id} == {(512, 5), (4, 8192)}
