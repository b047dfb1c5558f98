"""Ops that make a tensor."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from .arguments import integer, number, require, sizes
from .dispatch import stand_in
from .tensors import constant, index_values, values


def _dtype_of(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.dtype
    return {"b": ms.bool_, "f": ms.float32, "c": ms.complex64}.get(np.asarray(value).dtype.kind, ms.int64)


@stand_in("mint.arange", trial=lambda op, x: op(3))
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Tensor:
    start, end, step = map(number, (0, start, step) if end is None else (start, end, step))
    require(step != 0, "step must not be 0")
    require((end - start) * step >= 0, "step must lead from start to end")
    require(dtype != ms.bool_, "dtype must not be bool")
    count = int(
        -((start - end) // step) if isinstance(start + end + step, int) else np.ceil((end - start) / step)
    )
    return constant(start + step * np.arange(count), dtype or _dtype_of(start + end + step))


@stand_in("mint.linspace", trial=lambda op, x: op(0, 1, 3))
def linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None) -> Tensor:
    return constant(np.linspace(number(start), number(end), integer(steps)), dtype or ms.float32)


@stand_in("mint.full", trial=lambda op, x: op((2,), 1.0))
def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    shape, dtype = sizes([size]), dtype or _dtype_of(fill_value)
    if isinstance(fill_value, Tensor):
        require(fill_value.size == 1, "fill_value must have one element")
        return fill_value.reshape(()).astype(dtype) * constant(np.ones(shape), dtype)
    return constant(np.full(shape, fill_value), dtype)


@stand_in("mint.full_like", trial=lambda op, x: op(x, 1.0))
def full_like(input: Tensor, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return full(input.shape, fill_value, dtype=dtype or input.dtype)


@stand_in("mint.zeros_like", trial=lambda op, x: op(x))
def zeros_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    return full_like(input, 0, dtype=dtype)


@stand_in("mint.ones_like", trial=lambda op, x: op(x))
def ones_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    return full_like(input, 1, dtype=dtype)


@stand_in("Tensor.new_full", trial=lambda op, x: op(x, (2,), 1.0))
def new_full(self: Tensor, size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return full(size, fill_value, dtype=dtype or self.dtype)


@stand_in("mint.nn.functional.one_hot", trial=lambda op, x: op(x.long(), 2))
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes == -1:
        require(tensor.size, "num_classes must be given for an empty tensor")
        num_classes = int(values(tensor).max()) + 1
    classes = index_values(tensor, integer(num_classes), "tensor")
    return constant(classes[..., None] == np.arange(integer(num_classes)), ms.int64)
