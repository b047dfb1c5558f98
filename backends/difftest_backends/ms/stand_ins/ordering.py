"""Ops that sort or search. NumPy finds the indices, which have no gradient."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from .arguments import axis, integer, require
from .dispatch import stand_in
from .tensors import Array, constant, pick, positions, values, wide


def _comparable(x: Tensor) -> Array:
    return np.atleast_1d(values(wide(x) if x.dtype in (ms.complex64, ms.complex128) else x))


def _order(x: Tensor, dim: int, descending: bool) -> Array:
    """The indices of a stable sort, in which NaN is the largest."""
    array = _comparable(x)
    if not descending:
        return np.argsort(array, dim, kind="stable")
    return np.asarray(
        array.shape[dim] - 1 - np.flip(np.argsort(np.flip(array, dim), dim, kind="stable"), dim)
    )


def _with_values(x: Tensor, dim: int, index: Array) -> tuple[Tensor, Tensor]:
    shape = index.shape if x.ndim else ()
    chosen = np.take_along_axis(np.atleast_1d(positions(x)), index, dim)
    return pick(x, chosen.reshape(shape)), constant(index.reshape(shape), ms.int64)


@stand_in("mint.sort", trial=lambda op, x: op(x))
def sort(
    input: Tensor, *, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Tensor, Tensor]:
    """A stable order is right whether or not `stable` asks for it."""
    dim = axis(dim, input.ndim)
    return _with_values(input, dim, _order(input, dim, descending))


@stand_in("mint.argsort", trial=lambda op, x: op(x))
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    return sort(input, dim=dim, descending=descending, stable=stable)[1]


@stand_in("mint.topk", trial=lambda op, x: op(x, 1))
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """A sorted result is right whether or not `sorted` asks for it."""
    dim, k = axis(dim, input.ndim), integer(k)
    order = _order(input, dim, largest)
    require(0 <= k <= order.shape[dim], f"k must be in [0, {order.shape[dim]}], but is {k}")
    return _with_values(input, dim, order.take(np.arange(k), dim))


def _extreme(search: Any, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    index = search(
        _comparable(x), None if dim is None else axis(dim, x.ndim), keepdims=keepdim and x.ndim > 0
    )
    return constant(index, ms.int64)


@stand_in("mint.argmax", trial=lambda op, x: op(x, 0))
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _extreme(np.argmax, input, dim, keepdim)


@stand_in("mint.argmin", trial=lambda op, x: op(x, 0))
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _extreme(np.argmin, input, dim, keepdim)


@stand_in("mint.unique", trial=lambda op, x: op(x.long()))
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    dim = None if dim is None else axis(dim, input.ndim)
    found, inverse, counts = np.unique(
        _comparable(input), return_inverse=True, return_counts=True, axis=dim, equal_nan=False
    )
    inverse = inverse.reshape(input.shape if dim is None else -1)
    extras = [
        constant(x, ms.int64) for x, wanted in ((inverse, return_inverse), (counts, return_counts)) if wanted
    ]
    return (constant(found, input.dtype), *extras) if extras else constant(found, input.dtype)
