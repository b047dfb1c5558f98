"""Which deep samples a case gets, and which modes take them. No framework runs here."""

import itertools
import math

import numpy as np
import pytest

from difftest import Case, array
from difftest._plan.frameworks import NoFrameworks
from difftest._plan.selection import Sampling, Selection
from difftest._plan.subsets import QUICK_DEEP
from difftest.families import covering, sample, unary


def planned(*named, **sampling):
    units = Selection(named, Sampling(**sampling), (), False).units(NoFrameworks())
    return [item for unit in units for item in unit.calls]


def deep(*named, **sampling):
    return [item.call for item in planned(*named, **sampling) if "deep-" in item.call.id]


def edge_value(call):
    values = call.arrays[0].values
    return "nan" if np.isnan(values).any() else "inf" if np.isinf(values).any() else ""


@pytest.mark.parametrize("op", ["atan2", "sum", "nn.Conv2d", "optim.SGD"])
def test_the_samples_that_were_there_keep_their_ids_and_values(op):
    before = [item.call for item in planned(op, depth=False)]
    assert [item.call for item in planned(op)][: len(before)] == before
    assert deep(op) and not deep(op, depth=False)


def test_every_two_features_meet():
    calls = [item.call for item in planned("atan2")]
    seen = {(call.dtype, max(given.layout for given in call.arrays), edge_value(call)) for call in calls}
    layouts = ("transposed", "sliced", "expanded", "channels-last", "overlapping")
    floats = ("float32", "float16", "bfloat16", "float64")
    assert {row[:2] for row in seen} >= set(itertools.product((*floats, "int64", "uint8"), layouts))
    assert {row[::2] for row in seen} >= set(itertools.product(floats, ("nan", "inf")))
    assert {row[1:] for row in seen} >= set(itertools.product(layouts, ("nan", "inf")))


def test_every_three_options_meet():
    options = [call.kwargs["options"] for call in deep("nn.MaxPool2d") if "options" in call.id]
    seen = {(option["dilation"], option["padding"], option["ceil_mode"]) for option in options}
    assert seen == set(itertools.product((1, 2), (0, 1), (False, True)))


def test_the_rows_of_a_covering_array_stay_the_same_since_ids_are_made_of_them():
    rows = covering({"a": "xy", "b": "xy", "c": "xyz"})
    assert ["".join(row.values()) for row in rows] == ["xxy", "yyz", "yxx", "xyz", "xyx", "xxz", "yyy"]


def test_a_number_argument_takes_odd_values():
    slopes = [call.args[1] for call in deep("clamp") if call.id.startswith("deep-arg1")]
    assert list(map(repr, slopes)) == ["nan", "inf", "-inf", "1.0", "0.0", "-1"]


def test_the_range_reaches_where_the_result_overflows_and_keeps_to_the_domain():
    [call] = [call for call in deep("sinh") if call.id == "deep-range-large-0-float32"]
    values = call.arrays[0].values
    # Here exp overflows in float32, and sinh does not yet.
    assert ((values > math.log(np.finfo("float32").max)) & (values < 89.4)).any()
    assert all((call.arrays[0].values > 0).all() for call in deep("log") if "range" in call.id)


def test_sizes_sharing_and_out():
    calls = {call.id: call for call in deep("mul")}
    assert calls["deep-width-70001-float32"].arrays[0].size > 2**16
    assert len(calls["deep-same-tensor-float32"].arrays) == 1
    assert calls["deep-out-float32"].written == 2 and calls["deep-out-is-input-float32"].written == 0
    assert not [call for call in deep("eq") if "out" in call.kwargs]


def test_no_edge_comes_back_that_the_case_leaves_out():
    calls = deep(unary("tanh", dtypes=("float32", "float64"), without=("nan", "noncontiguous", "large")))
    assert calls and {call.dtype for call in calls} == {"float32", "float64"}
    assert not [
        call.id for call in calls if edge_value(call) == "nan" or call.edge in ("noncontiguous", "large")
    ]


def test_a_case_of_given_calls_gets_no_other_values_and_one_that_declines_gets_nothing():
    given = sample(array([1, 2]), 0.5)
    assert {call.args for call in deep(Case("clamp", given))} == {(array([1, 2]), 0.5)}
    assert not deep(unary("tanh", deep=False))


def test_compiled_modes_get_every_dtype_and_layout_of_a_named_op():
    compiled = [item.call for item in planned("copysign") if item.compiled]
    assert {call.dtype for call in compiled} == {item.call.dtype for item in planned("copysign")}
    assert {call.arrays[0].layout for call in compiled} >= {
        "transposed",
        "strided",
        "sliced",
        "channels-last",
    }
    assert "uint8" in {item.call.dtype for item in planned("any") if item.compiled}


def test_the_quick_tier_takes_a_part_in_eager_mode():
    of_lerp = [item for item in planned() if item.case.name == "lerp" and "deep-" in item.call.id]
    assert len(of_lerp) == QUICK_DEEP < len(deep("lerp"))
    assert not any(item.compiled for item in of_lerp)


@pytest.mark.parametrize("op", ["square", "add", "bitwise_and", "where"])
def test_every_dtype_has_split_sizes_with_and_without_a_tail_and_a_high_rank(op):
    calls = [sample.call for sample in planned(op)]
    for dtype in {call.dtype for call in calls if call.id.startswith("values-")}:
        arrays = [call.arrays[-1] for call in calls if call.dtype == dtype]
        sizes = [given.size for given in arrays if given.size > 2**15]
        assert any(size % 2 for size in sizes) and any(size % 4096 == 0 for size in sizes), dtype
        assert any(len(given.shape) > 4 for given in arrays), dtype
    assert 1024 in {call.arrays[0].size for call in calls if call.arrays}


@pytest.mark.parametrize("op", ["add", "Tensor.add_", "addcmul"])
def test_operands_broadcast_in_each_rank_up_to_eight(op):
    calls = [call for call in deep(op) if "deep-rank-" in call.id and "broadcast" in call.id]
    assert [len(call.arrays[0].shape) for call in calls] == [5, 6, 7, 8]
    for call in calls:
        first, *others = shapes = [given.shape for given in call.arrays]
        assert first != others[0]
        assert (np.broadcast_shapes(*shapes) == first) == (call.written == 0)


def test_compiled_modes_and_the_quick_tier_take_no_high_ranks():
    taken = [sample for sample in planned("add") if sample.compiled] + planned()
    assert not [sample.call.id for sample in taken if "deep-rank-" in sample.call.id]


def test_an_axis_that_another_array_may_index_is_not_cut():
    def is_cut(op):
        return any("narrow" in call.id for call in deep(op))

    assert is_cut("nn.functional.conv1d") and not is_cut("nn.functional.ctc_loss")
