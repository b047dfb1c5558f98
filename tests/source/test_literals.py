import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from difftest._data.arrays import DTYPES, DType, array, carrier
from difftest._source.literals import literal, numpy_source, tensor_source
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
    shapes = hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3)
    value = array(data.draw(hnp.arrays(carrier(dtype), shapes)), dtype)
    made = eval(numpy_source(value), {"np": np, "nan": math.nan, "inf": math.inf})
    assert (made.dtype, made.shape) == (value.values.dtype, value.shape)
    assert repr(made.tolist()) == repr(value.values.tolist())


def test_elements_have_the_fewest_digits():
    assert numpy_source(array([0.1, -0.0])) == "np.array([0.1, -0.0], 'float32')"


@pytest.mark.parametrize("layout", ["transposed", "strided"])
def test_a_layout_changes_the_strides_and_not_the_values(layout):
    values = np.arange(24).reshape(2, 3, 4)
    made = eval(tensor_source("values", "int64", layout), {"tensor": np.asarray, "values": values})
    np.testing.assert_array_equal(made, values)
    assert not made.flags.c_contiguous
