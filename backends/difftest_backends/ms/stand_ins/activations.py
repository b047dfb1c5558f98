"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, ops

from .arguments import axis, require
from .dispatch import Op, reached_through, stand_in
from .in_place import write, writing
from .tensors import constant, copy, exact, select, total, values, wide, wide_float

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _finish(function: Op, input: Tensor, inplace: bool = False) -> Tensor:
    """Applies a function in float64."""
    result = function(wide_float(copy(input) if inplace else input)).astype(input.dtype)
    return write(input, result) if inplace else result


def _with_values(x: Tensor, accurate: Any) -> Tensor:
    """Has these values, and the gradient of x. The kernels of `log1p` and `expm1` lose small results."""
    return constant(accurate, x.dtype) + (x - ops.stop_gradient(x))


def _softplus(x: Tensor) -> Tensor:
    positive = x > exact(0)
    small = mint.exp(select(positive, -x, x))
    return select(positive, x, exact(0)) + _with_values(mint.log(small + 1), np.log1p(values(small)))


def _elu(x: Tensor, alpha: float) -> Tensor:
    positive = x > exact(0)
    negative = select(positive, exact(0), x)
    return select(positive, x, exact(alpha) * _with_values(mint.exp(negative), np.expm1(values(negative))))


def _is_in_place(input: Tensor, inplace: bool = False) -> bool:
    return inplace


@stand_in("mint.nn.functional.gelu", trial=lambda op, x: op(x))
def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), f"approximate must be none or tanh, but is {approximate}")
    x = wide_float(input)
    if approximate == "none":
        share = mint.erfc(x * exact(-math.sqrt(0.5))) / 2
    else:
        share = mint.sigmoid(exact(math.sqrt(8 / math.pi)) * (x + exact(0.044715) * x * x * x))
    return (x * share).astype(input.dtype)


@stand_in("mint.nn.functional.softplus", trial=lambda op, x: op(x))
def softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    x = wide_float(input)
    scaled = x * exact(beta)
    return select(scaled > exact(threshold), x, _softplus(scaled) / exact(beta)).astype(input.dtype)


@stand_in("mint.nn.functional.logsigmoid", trial=lambda op, x: op(x))
def logsigmoid(input: Tensor) -> Tensor:
    return _finish(lambda x: -_softplus(-x), input)


@stand_in("mint.nn.functional.mish", trial=lambda op, x: op(x))
def mish(input: Tensor) -> Tensor:
    return _finish(lambda x: x * mint.tanh(_softplus(x)), input)


@stand_in("mint.nn.functional.leaky_relu", trial=lambda op, x: op(x))
def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return _finish(lambda x: select(x > exact(0), x, x * exact(negative_slope)), input)


@stand_in("mint.nn.functional.elu", trial=lambda op, x: op(x))
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _finish(lambda x: _elu(x, alpha), input, inplace)


@stand_in("mint.nn.functional.selu", trial=lambda op, x: op(x))
def selu(input: Tensor) -> Tensor:
    return _finish(lambda x: exact(_SELU_SCALE) * _elu(x, _SELU_ALPHA), input)


@stand_in("mint.nn.functional.hardtanh", trial=lambda op, x: op(x))
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    require(min_val <= max_val, "min_val must not exceed max_val")
    x, low, high = wide(copy(input)), exact(min_val), exact(max_val)
    result = select(x <= low, low, select(x >= high, high, x)).astype(input.dtype)
    return write(input, result) if inplace else result


@stand_in("mint.nn.functional.relu6", trial=lambda op, x: op(x))
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6, inplace)


@stand_in("mint.nn.functional.relu_", trial=lambda op, x: op(x))
def relu_(input: Tensor) -> Tensor:
    require(input.dtype != ms.bool_, "the input must not be bool")
    zero = constant(0, input.dtype)
    return writing(lambda x: select(wide(x) <= exact(0), zero, x))(input)


@stand_in("mint.nn.functional.relu", trial=lambda op, x: op(x, True), only=("inplace", _is_in_place))
def relu(input: Tensor, inplace: bool) -> Tensor:
    return relu_(input)


@stand_in("mint.nn.functional.silu", trial=lambda op, x: op(x, True), only=("inplace", _is_in_place))
def silu(input: Tensor, inplace: bool) -> Tensor:
    return _finish(lambda x: x * mint.sigmoid(x), input, inplace)


def log_shares(x: Tensor, dim: int) -> Tensor:
    """The logarithm of the softmax of a float64 tensor."""
    if not x.size:
        return x
    dims = (axis(dim, x.ndim),)[: x.ndim]
    x = x - constant(values(ops.stop_gradient(x)).max(dims, keepdims=True))
    return x - mint.log(total(mint.exp(x), dims, True))


def _softmax_input(input: Tensor, dim: int | None, dtype: Any) -> tuple[Tensor, int]:
    implicit = 0 if input.ndim in (0, 1, 3) else 1
    return input if dtype is None else input.astype(dtype), implicit if dim is None else dim


@stand_in("mint.nn.functional.log_softmax", trial=lambda op, x: op(x, -1))
def log_softmax(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    input, dim = _softmax_input(input, dim, dtype)
    return _finish(lambda x: log_shares(x, dim), input)


reached_through("mint.nn.functional.log_softmax", "LogSoftmaxExt", arguments=2)


# The kernel's gradient can be wrong when the cotangent is not contiguous.
@stand_in("mint.nn.functional.softmax", "mint.softmax", trial=None)
def softmax(input: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    input, dim = _softmax_input(input, dim, dtype)
    return _finish(lambda x: mint.exp(log_shares(x, dim)), input)


@stand_in("Tensor.softmax", trial=None)
def softmax_method(self: Tensor, axis: int, dtype: Any = None) -> Tensor:
    return softmax(self, axis, dtype)
