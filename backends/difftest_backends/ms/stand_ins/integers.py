"""Arithmetic on integers. It has no gradient, so NumPy does it."""

from __future__ import annotations

from functools import partial
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from .arguments import axes, require
from .dispatch import Op, stand_in
from .tensors import COMPLEX, constant, is_float, promoted, values


def _are_int64(*args: Any, **kwargs: Any) -> bool:
    """Whether there is an int64 tensor, and no operand that is not whole."""
    given = (*args, *kwargs.values())
    dtypes = {each.dtype for each in given if isinstance(each, Tensor)}
    return dtypes == {ms.int64} and not any(isinstance(each, (float, complex)) for each in given)


def _array(operand: Any) -> Any:
    return values(operand) if isinstance(operand, Tensor) else operand


# The kernels of these three compute in floats, and so lose the digits of a hash.
@stand_in("Tensor.__pow__", trial=None, only=("int64", _are_int64))
def power(self: Tensor, other: Any) -> Tensor:
    base, exponent = np.broadcast_arrays(values(self), _array(other))
    require(isinstance(other, Tensor) or other >= 0, "an integer has no negative power")
    # A negative power is truncated, so only those of 1 and -1 are not 0.
    return constant(np.where((exponent < 0) & (abs(base) != 1), 0, base ** abs(exponent)), ms.int64)


@stand_in("Tensor.__mod__", trial=None, only=("int64", _are_int64))
def remainder(self: Tensor, other: Any) -> Tensor:
    require(np.all(_array(other)), "an integer must not be divided by 0")
    with np.errstate(over="ignore"):
        return constant(values(self) % _array(other), ms.int64)


def _sums_int64(*args: Any, dtype: Any = None, **kwargs: Any) -> bool:
    return dtype is None and _are_int64(*args, **kwargs)


@stand_in("mint.sum", trial=None, only=("int64", _sums_int64))
def sum_of(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: None = None) -> Tensor:
    return constant(values(input).sum(axes(dim, input.ndim), keepdims=keepdim), ms.int64)


def _bitwise(function: Op, input: Tensor, other: Any) -> Tensor:
    operands = [each for each in (input, other) if isinstance(each, Tensor)]
    is_whole = not any(is_float(each) or each.dtype in COMPLEX for each in operands)
    require(is_whole and not isinstance(other, (float, complex)), "the operands must be integers or bool")
    # A tensor without axes, like a number, only decides between bool and integers.
    dtype = promoted(*([each for each in operands if each.ndim and each.dtype != ms.bool_] or operands))
    dtype = ms.int64 if dtype == ms.bool_ and type(other) is int else dtype
    return constant(function(values(input).astype("int64"), np.asarray(_array(other)).astype("int64")), dtype)


for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    stand_in(f"mint.{_name}", trial=lambda op, x: op(x > 0.5, x > 0.3))(partial(_bitwise, getattr(np, _name)))
