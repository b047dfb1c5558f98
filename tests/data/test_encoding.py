import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from difftest._data.arrays import DTYPES, LAYOUTS, Array, DType, array, carrier
from difftest._data.callfile import decode_call, encode_call, read_calls, write_calls
from difftest._data.calls import Call, Dynamic, Vmap
from difftest._data.encoding import decode, encode
from difftest._data.errors import UsageError
from difftest._data.trees import map_arrays

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@st.composite
def arrays(draw, dtypes=DTYPES):
    dtype = draw(st.sampled_from(dtypes))
    shapes = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
    made = array(draw(hnp.arrays(carrier(dtype), shapes)), dtype, constant=draw(st.booleans()))
    return replace(made, layout=draw(st.sampled_from(("", *LAYOUTS)))) if made.shape else made


bounds = st.none() | st.integers()
values = st.recursive(
    st.one_of(
        st.none(),
        st.just(...),
        st.booleans(),
        st.integers(),
        st.floats(),
        st.complex_numbers(),
        st.text(),
        st.builds(slice, bounds, bounds, bounds),
        st.sampled_from(DTYPES).map(DType),
        arrays(),
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.dictionaries(st.sampled_from(["dtype", "tuple", "data", "a b"]), inner, max_size=2),
    ),
    max_leaves=6,
)


def exactly(value):
    """Tells -0.0 from 0.0, 1 from 1.0 and True, and a list from a tuple; every NaN is alike."""
    return repr(map_arrays(lambda tensor: (replace(tensor, data=b""), tensor.values.tolist()), value))


def through_json(value):
    return json.loads(json.dumps(value, allow_nan=False))


@seeded
@given(values)
def test_every_value_comes_back(tmp_path_factory, value):
    assert exactly(decode(through_json(encode(value)), tmp_path_factory.getbasetemp())) == exactly(value)


@pytest.mark.parametrize("dtype", DTYPES)
@settings(seeded, max_examples=10)
@given(data=st.data())
def test_every_dtype_comes_back_inline_and_from_a_file(tmp_path_factory, dtype, data):
    folder, value = tmp_path_factory.getbasetemp(), data.draw(arrays([dtype]))

    def spill(each):
        (folder / "beside").write_bytes(b"pad" + each.data)
        return {"file": "beside", "offset": 3}

    assert exactly(decode(through_json(encode(value)), folder)) == exactly(value)
    assert exactly(decode(through_json(encode(value, spill)), folder)) == exactly(value)


def test_every_field_of_a_call_comes_back(tmp_path):
    x = array([[1, 2], [3, 4]])
    calls = [
        Call(
            "a\u00e9", "sum", (x,), {"dim": (0,)}, edge="ties", case="sum:dim", spelling="ops.sum", meta=[1]
        ),
        Call("b", "add", (x, x), vmap=Vmap((1, None), (0,))),
        Call("c", "abs", (x,), dynamic=Dynamic(((None, 2),), ((array([[5, 6]]),),))),
        Call("d", "nn.Linear", (x,), {"init": (2, 2), "state": {"weight": x}, "training": False}),
        Call("e", "abs", (x,), meta=0),
    ]
    write_calls(tmp_path / "calls.jsonl", calls)
    assert list(read_calls(tmp_path / "calls.jsonl")) == calls


def test_integers_past_2_to_the_53_are_exact(tmp_path):
    data = [2**63 - 1, -(2**63), 2**53 + 1]
    assert decode({"dtype": "int64", "shape": [3], "data": data}, tmp_path).values.tolist() == data


def test_a_file_beside_is_little_endian(tmp_path):
    (tmp_path / "beside").write_bytes(b"\x01\x00\x00\x01")
    assert decode({"dtype": "int16", "shape": [2], "file": "beside"}, tmp_path).values.tolist() == [1, 256]


def test_floats_round_to_their_dtype_as_in_pytorch(tmp_path):
    made = decode({"dtype": "float16", "shape": [3], "data": [2049, 70000, 1e-9]}, tmp_path)
    assert made.values.tolist() == [2048, math.inf, 0]


def test_bfloat16_rounds_to_the_nearest_even(tmp_path):
    made = decode({"dtype": "bfloat16", "shape": [3], "data": [257, 259, "nan"]}, tmp_path)
    assert isinstance(made, Array)
    np.testing.assert_array_equal(made.values, [256, 260, math.nan])


names = st.sampled_from(
    [
        *("dtype", "shape", "data", "file", "offset", "layout", "constant"),
        *("tuple", "slice", "ellipsis", "float", "complex", "type", "dict"),
        *("in_axes", "out_axes", "shapes", "then", "float32", "int8", "complex64", "nan", "", "\0"),
    ]
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.just(10**400) | st.floats() | names,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=2),
    max_leaves=5,
)
almost_arrays = st.fixed_dictionaries(
    {"dtype": st.sampled_from(DTYPES), "shape": st.lists(st.integers(0, 2), max_size=1) | anything},
    optional=dict.fromkeys(("data", "file", "offset", "layout"), anything),
)


@settings(seeded, max_examples=300)
@given(
    st.fixed_dictionaries(
        {"op": st.just("abs"), "args": st.lists(almost_arrays | anything, max_size=1)},
        optional=dict.fromkeys(("kwargs", "vmap", "dynamic"), anything),
    )
)
def test_any_json_is_a_call_or_a_usage_error(tmp_path_factory, line):
    folder = tmp_path_factory.getbasetemp()
    try:
        call = decode_call(line, folder, "a")
    except UsageError as error:
        assert str(error)
    else:
        assert exactly(decode_call(through_json(encode_call(call)), folder).args) == exactly(call.args)
