from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from difftest._data.arrays import DTYPES, DType, array, carrier
from difftest._source.array_source import values_source
from difftest._source.literals import literal, tensor_lines
from difftest._source.spelling import input_names

seeded = settings(derandomize=True, database=None, deadline=None)
bounds = st.none() | st.integers()
plain = st.recursive(
    st.one_of(
        st.sampled_from([None, ..., True]),
        st.integers(),
        st.floats(),
        st.complex_numbers(),
        st.text(),
        st.builds(slice, bounds, bounds, bounds),
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=2),
        st.lists(inner, max_size=2).map(tuple),
        st.dictionaries(st.text(), inner, max_size=2),
    ),
    max_leaves=5,
)


@seeded
@given(plain)
def test_a_literal_evaluates_to_its_value(value):
    only = {"__builtins__": {"float": float, "complex": complex, "slice": slice}}
    assert repr(eval(literal(value, input_names(), str), only)) == repr(value)


def test_arrays_become_names_in_order():
    value = [array(1), {"k": (array(2),)}, DType("int8")]
    assert literal(value, input_names(3), "ms.{}".format) == "[x3, {'k': (x4,)}, ms.int8]"


@pytest.mark.parametrize("dtype", DTYPES)
@settings(seeded, max_examples=15)
@given(data=st.data())
def test_array_source_gives_the_same_values(dtype, data):
    shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)
    value = array(data.draw(hnp.arrays(carrier(dtype), shapes)), dtype)
    made = np.array(eval(values_source(value.values), {"np": np}), carrier(dtype))
    assert (made.dtype, made.shape) == (value.values.dtype, value.shape)
    assert repr(made.tolist()) == repr(value.values.tolist())


def test_elements_have_the_fewest_digits():
    assert values_source(array([0.1, -0.0]).values) == "[0.1, -0.0]"


@pytest.mark.parametrize(
    ("values", "source"),
    [
        (np.ones((3, 4), "float16"), "np.ones((3, 4))"),
        (np.arange(1, 13).reshape(3, 4), "np.arange(1, 13).reshape(3, 4)"),
        (np.full(5000, 0.1, "float32"), "np.full(5000, 0.1)"),
        (np.resize([1.5, np.nan], 99), "np.resize([1.5, np.nan], 99)"),
        (np.random.default_rng(5).normal(size=5000), ""),
    ],
)
def test_many_values_are_an_expression_or_else_go_in_a_file(values, source):
    assert values_source(values) == source


def made(**inputs):
    scope = {
        "np": np,
        "tensor": np.array,
        **{f"{name}_values": given.values for name, given in inputs.items()},
    }
    exec("\n".join(tensor_lines(inputs, "{}_values".format, "np.broadcast_to")), scope)
    return [scope[name] for name in inputs]


@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("transposed", (1, 8, 2, 24)),
        ("strided", (120, 40, 10, 2)),
        ("sliced", (210, 42, 7, 1)),
        ("expanded", (0, 20, 5, 1)),
        ("channels-last", (60, 1, 15, 3)),
    ],
)
def test_a_layout_changes_the_strides_and_not_the_values(layout, strides):
    values = np.resize(np.arange(60), (2, 3, 4, 5))
    [tensor] = made(x0=replace(array(values, "int8"), layout=layout))
    np.testing.assert_array_equal(tensor, values)
    assert tensor.strides == strides


def test_overlapping_tensors_share_memory_only_while_their_values_allow_it():
    second = replace(array([2, 3, 4]), layout="overlapping")
    tensors = made(x0=array([1, 2, 3]), x1=second)
    assert [tensor.tolist() for tensor in tensors] == [[1, 2, 3], [2, 3, 4]]
    assert np.shares_memory(*tensors)
    tensors = made(x0=array([1, 2, 9]), x1=second)
    assert [tensor.tolist() for tensor in tensors] == [[1, 2, 9], [2, 3, 4]]
