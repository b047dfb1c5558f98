import numpy as np
import pytest

from difftest._data.arrays import DType, array
from difftest._data.calls import Call
from difftest._data.errors import Unsupported
from difftest._data.op_names import op_names
from difftest._data.steps import Step
from difftest._source.spelling import express
from difftest.adapter import Adapter

X = array([1, 2])
PARAMS = "input, dim=None, keepdim=False"


class OnNumPy(Adapter):
    def names(self, op):
        return [op] if op.startswith("Tensor.") else [f"np.absent.{op}", f"np.{op}"]

    def dtype_source(self, dtype):
        return f"np.{dtype}"


def source(op, *args, spelling="", params="", **kwargs):
    task = Step(Call("a", op, args, kwargs), spelling=spelling, params=params)
    return express(task, OnNumPy(), {"np": np, "Tensor": np.ndarray})[1]


def test_an_op_without_a_spelling_is_looked_up_by_name():
    assert source("sum", X, 0, dtype=DType("int8")) == "np.sum(x0, 0, dtype=np.int8)"
    assert source("Tensor.clip", X, X, max=1) == "x0.clip(x1, max=1)"


@pytest.mark.parametrize(
    ("op", "args", "expected"),
    [
        ("sub", (X, -1), "x0 - -1"),
        ("rpow", (X, -2), "(-2) ** x0"),
        ("iadd", (X, X), "x0 += x1; x0"),
        ("invert", (X,), "~x0"),
        ("getitem", (X, (slice(None, 2), ..., None, X)), "x0[:2, ..., None, x1]"),
        ("getitem", (X, ()), "x0[()]"),
        ("setitem", (X, slice(0, None, 2), X), "x0[0::2] = x1; x0"),
    ],
)
def test_operators_are_written_as_syntax(op, args, expected):
    assert source(f"Tensor.__{op}__", *args) == expected


def test_every_operator_that_a_call_file_may_name_has_a_form():
    operators = [name for name in op_names() if name.startswith("Tensor.__")]
    operands = {"setitem": 3, "neg": 1, "pos": 1, "invert": 1, "abs": 1}
    assert operators
    for op in operators:
        assert "x0" in source(op, *[X] * operands.get(op[9:-2], 2))


def test_a_template_renames_and_reorders():
    template = "np.sum(input, keepdims=keepdim, axis=dim)"
    assert source("sum", X, 0, keepdim=True, spelling=template, params=PARAMS) == (
        "np.sum(x0, keepdims=True, axis=0)"
    )


def test_an_omitted_keyword_stays_out_so_that_the_backends_default_shows():
    assert source("sum", X, spelling="np.sum(input, axis=dim)", params=PARAMS) == "np.sum(x0)"


def test_an_argument_that_a_template_lacks_is_never_dropped():
    template = {"spelling": "np.sum(input, axis=dim)", "params": PARAMS}
    assert source("sum", X, keepdim=False, **template) == "np.sum(x0)"
    with pytest.raises(Unsupported, match="no argument for keepdim"):
        source("sum", X, keepdim=True, **template)


def test_an_argument_is_substituted_once_and_as_a_whole():
    template = {"spelling": "a ** b + b", "params": "a, b"}
    assert source("pow", -2, "a", **template) == "(-2) ** 'a' + 'a'"


@pytest.mark.parametrize(
    ("op", "args", "options", "cause"),
    [
        ("lerp", (X,), {}, "there is no lerp"),
        ("lerp", (X,), {"spelling": "np.lerp"}, "there is no np.lerp"),
        ("Tensor.clip", ("x0",), {}, "needs a tensor"),
        ("Tensor.__add__", ("%s", X), {}, "takes a tensor"),
        ("Tensor.__add__", (X,), {}, "takes a tensor"),
        ("sum", (X, 1, 2, 3), {"spelling": "np.sum(input)", "params": PARAMS}, "the spelling takes"),
    ],
)
def test_what_cannot_be_spelled_is_unsupported(op, args, options, cause):
    with pytest.raises(Unsupported, match=cause):
        source(op, *args, **options)
