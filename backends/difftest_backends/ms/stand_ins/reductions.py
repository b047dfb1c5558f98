"""Sums, norms and statistics."""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, ops

from .arguments import Unhandled, axes, axis, require
from .dispatch import stand_in
from .tensors import (
    accumulated,
    average,
    constant,
    copy,
    exact,
    float_dtype,
    index_values,
    is_float,
    select,
    total,
    values,
    wide,
    wide_float,
)


@stand_in("mint.cumsum", trial=lambda op, x: op(x, 0))
def cumsum(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    dim = axis(dim, input.ndim)
    x = input.astype(dtype) if dtype else input
    widened = (
        x.astype(ms.int64)
        if x.dtype == ms.bool_ or x.dtype in ms.dtype.int_type + ms.dtype.uint_type
        else wide(x)
    )
    sums = ops.cumsum(widened.contiguous(), dim) if x.ndim and x.size else copy(widened)
    return sums.astype(dtype or (x.dtype if is_float(x) else ms.int64))


@stand_in("mint.logsumexp", trial=lambda op, x: op(x, 0))
def logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    x, dims = wide(input), axes(dim, input.ndim)
    largest = np.nan_to_num(values(x).max(dims, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
    sums = total(mint.exp(x - constant(largest)), dims, keepdim)
    return (mint.log(sums) + constant(np.reshape(largest, sums.shape))).astype(float_dtype(input))


def _root(x: Tensor, degree: float) -> Tensor:
    """A root whose gradient at 0 is 0, as that of a norm is."""
    is_zero = x == exact(0)
    return select(is_zero, exact(0), select(is_zero, exact(1), x) ** exact(1 / degree))


def _variance(input: Tensor, dim: Any, correction: float, keepdim: bool) -> Tensor:
    x, dims = wide_float(input), axes(dim, input.ndim)
    centred = x - average(x, dims, True)
    count = math.prod(x.shape[d] for d in dims)
    return total(centred * centred, dims, keepdim) / exact(max(count - correction, 0))


@stand_in("mint.var", trial=lambda op, x: op(x))
def var(input: Tensor, dim: Any = None, *, correction: float = 1, keepdim: bool = False) -> Tensor:
    return _variance(input, dim, correction, keepdim).astype(input.dtype)


@stand_in("mint.std", trial=lambda op, x: op(x))
def std(input: Tensor, dim: Any = None, *, correction: float = 1, keepdim: bool = False) -> Tensor:
    return _root(_variance(input, dim, correction, keepdim), 2).astype(input.dtype)


def _has_new_keywords(*args: Any, **kwargs: Any) -> bool:
    """Without one of these, the method is MindSpore's older one, which has a kernel and no correction."""
    return bool(kwargs.keys() & {"dim", "correction", "keepdim"})


stand_in("Tensor.var", trial=lambda op, x: op(x, dim=0), only=("dim", _has_new_keywords))(var)


def _vector_norm(x: Tensor, order: float, dims: tuple[int, ...], keepdim: bool) -> Tensor:
    if not x.size and (order < 0 or math.isinf(order)):
        raise Unhandled(f"an empty tensor with the order {order}")
    if order == 0:
        return total(wide(x != exact(0)), dims, keepdim)
    if math.isinf(order):
        return (mint.amax if order > 0 else mint.amin)(mint.abs(x), dims, keepdim) if dims else mint.abs(x)
    powers = (
        x * x if order == 2 else _root(mint.abs(x), 1 / order) if order > 0 else mint.abs(x) ** exact(order)
    )
    sums = total(powers, dims, keepdim)
    return _root(sums, order) if order > 0 else sums ** exact(1 / order)


@stand_in("mint.linalg.vector_norm", trial=lambda op, x: op(x))
def vector_norm(
    x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    x = x.astype(dtype) if dtype else x
    return _vector_norm(wide_float(x), ord, axes(dim, x.ndim), keepdim).astype(x.dtype)


@stand_in("mint.norm", trial=lambda op, x: op(x))
def norm(
    input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    if p == "nuc":
        raise Unhandled("p='nuc'")
    require(p == "fro" or isinstance(p, (int, float)), f"p must be a number, fro or nuc, but is {p}")
    require(p != "fro" or dim is None or len(axes(dim, input.ndim)) <= 2, "the norm fro takes at most 2 axes")
    return vector_norm(input, 2 if p == "fro" else p, dim, keepdim, dtype=dtype)


@stand_in("mint.linalg.norm", trial=lambda op, x: op(x))
def linalg_norm(
    A: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    count = len(axes(dim, A.ndim))
    require(count in (1, 2) or (ord is None and dim is None), "a norm is over 1 or 2 axes")
    require(count == 2 or not isinstance(ord, str), f"the norm {ord} is over 2 axes")
    if count == 2 and ord not in (None, "fro"):
        raise Unhandled(f"the matrix norm ord={ord!r}")
    return vector_norm(A, 2 if ord in (None, "fro") else ord, dim, keepdim, dtype=dtype)


@stand_in("mint.nn.functional.normalize", trial=lambda op, x: op(x))
def normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    x = wide_float(input)
    length = _vector_norm(x, p, axes(dim, x.ndim), True)
    return (x / select(length < exact(eps), exact(eps), length)).astype(input.dtype)


@stand_in("mint.count_nonzero", trial=lambda op, x: op(x))
def count_nonzero(input: Tensor, dim: Any = None) -> Tensor:
    return constant((values(input) != 0).sum(axes(dim, input.ndim)), ms.int64)


@stand_in("mint.equal", trial=lambda op, x: op(x, x))
def equal(input: Tensor, other: Tensor) -> bool:
    return bool(np.array_equal(values(input), values(other)))


@stand_in("mint.bincount", trial=lambda op, x: op(x[0].long()))
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    require(input.ndim == 1 and not is_float(input), "the input must be a vector of integers")
    counts = constant(np.bincount(values(input), minlength=minlength), ms.int64)
    if weights is None:
        return counts
    require(weights.shape == input.shape, "weights must have the input's shape")
    bins = index_values(input.astype(ms.int64), counts.size, "input")
    sums = accumulated(mint.zeros(counts.shape, dtype=ms.float64), bins, wide(weights))
    return sums.astype(ms.float32 if weights.dtype == ms.float32 else ms.float64)


@stand_in("mint.histc", trial=lambda op, x: op(x))
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    require(bins > 0, "bins must be positive")
    data = values(wide(input)).ravel()
    low, high = (data.min(), data.max()) if min == max and data.size else (min, max)
    low, high = (low - 1, high + 1) if low == high else (low, high)
    require(
        np.isfinite([low, high]).all() and low < high,
        f"the range [{low}, {high}] must be finite and ascending",
    )
    inside = data[(data >= low) & (data <= high)]
    chosen = np.minimum(((inside - low) * bins / (high - low)).astype(int), bins - 1)
    return constant(np.bincount(chosen, minlength=bins), input.dtype)
