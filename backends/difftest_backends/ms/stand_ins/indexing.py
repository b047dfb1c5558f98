"""Ops that read or write the elements that an index names."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from .arguments import Unhandled, axis, require
from .creation import full
from .dispatch import stand_in
from .tensors import (
    Array,
    accumulated,
    constant,
    index_values,
    overwritten,
    pick,
    positions,
    same_dtype,
    select,
    take,
    values,
)


def first_row() -> Tensor:
    """An index for trials."""
    return constant([0], ms.int64)


def _slices(x: Tensor, dim: int, index: Tensor) -> Array:
    """The positions of the slices of x that an index names."""
    require(index.ndim <= 1, "index must have at most 1 axis")
    dim, every = axis(dim, x.ndim), np.atleast_1d(positions(x))
    chosen = every.take(index_values(index, every.shape[dim]).reshape(-1), dim)
    return chosen if x.ndim else chosen.reshape(())


@stand_in("mint.index_select", trial=lambda op, x: op(x, 0, first_row()))
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return pick(input, _slices(input, dim, index))


@stand_in("mint.nn.functional.embedding", trial=lambda op, x: op(first_row(), x))
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    if max_norm is not None:
        raise Unhandled("the argument max_norm")
    if scale_grad_by_freq:
        raise Unhandled("the argument scale_grad_by_freq")
    require(weight.ndim == 2, "weight must have 2 axes")
    count = weight.shape[0]
    require(
        padding_idx is None or -count <= padding_idx < count, f"padding_idx must be in [{-count}, {count})"
    )
    index = index_values(input, count, "input")
    rows = take(weight, 0, index)
    if padding_idx is None or not (index == padding_idx % count).any():
        return rows
    is_padding = np.broadcast_to((index == padding_idx % count)[..., None], rows.shape)
    return select(constant(is_padding), ops.stop_gradient(rows), rows)


def _as_tuple(*args: Any, as_tuple: bool = False, **kwargs: Any) -> bool:
    return as_tuple


@stand_in(
    "mint.nonzero", "Tensor.nonzero", trial=lambda op, x: op(x, as_tuple=True), only=("as_tuple", _as_tuple)
)
def nonzero(input: Tensor, *, as_tuple: bool = True) -> tuple[Tensor, ...]:
    return tuple(constant(index, ms.int64) for index in np.atleast_1d(values(input)).nonzero())


def _has_one_argument(*args: Any, **kwargs: Any) -> bool:
    return len(args) + len(kwargs) == 1


@stand_in("mint.where", trial=lambda op, x: op(x > 0), only=("condition", _has_one_argument))
def where(condition: Tensor) -> tuple[Tensor, ...]:
    return nonzero(condition)


def _scattered(input: Tensor, dim: int, index: Tensor, src: Any) -> tuple[Array, Tensor]:
    """The positions that a scatter writes, and what it writes there."""
    dim = axis(dim, input.ndim)
    if not isinstance(src, Tensor):
        src = full(index.shape, src, dtype=input.dtype)
    same_dtype(input, src)
    if not index.size:
        return np.zeros(0, int), src
    targets, sources = np.atleast_1d(positions(input), positions(src))
    chosen = np.atleast_1d(index_values(index, targets.shape[dim]))
    require(chosen.ndim == targets.ndim == sources.ndim, "input, index and src must have equally many axes")
    for d, size in enumerate(chosen.shape):
        require(size <= sources.shape[d], "index must not be larger than src")
        require(
            d == dim or size <= targets.shape[d], "index must not be larger than the input, except along dim"
        )
    grid = tuple(np.indices(chosen.shape))
    return targets[(*grid[:dim], chosen, *grid[dim + 1 :])], pick(src, sources[grid])


def _has_scalar_source(*args: Any, **kwargs: Any) -> bool:
    return not isinstance(args[3] if len(args) > 3 else kwargs.get("src"), Tensor)


@stand_in(
    "mint.scatter",
    "Tensor.scatter",
    trial=lambda op, x: op(x, 0, x.long(), 1),
    only=("scalar", _has_scalar_source),
)
def scatter(input: Tensor, dim: int, index: Tensor, src: Any) -> Tensor:
    return overwritten(input, *_scattered(input, dim, index, src))


@stand_in("mint.scatter_add", trial=lambda op, x: op(x, 0, x.long(), x))
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Any) -> Tensor:
    return accumulated(input, *_scattered(input, dim, index, src))


def _has_dim(self: Tensor, *args: Any, **kwargs: Any) -> bool:
    """Whether a method is called as in PyTorch. MindSpore's older form starts with a tensor of indices."""
    return "dim" in kwargs or (bool(args) and isinstance(args[0], int))


stand_in("Tensor.scatter_add", trial=lambda op, x: op(x, 0, x.long(), x), only=("dim", _has_dim))(scatter_add)


def _slices_for(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Array:
    same_dtype(input, source)
    targets = _slices(input, dim, index)
    shapes = targets.shape or (1,), source.shape or (1,)
    require(shapes[0] == shapes[1], f"the source must have the shape {targets.shape}, but has {source.shape}")
    return targets


@stand_in("mint.index_add", trial=lambda op, x: op(x, 0, first_row(), x[:1]))
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    targets = _slices_for(input, dim, index, source)
    return accumulated(input, targets, source if alpha == 1 else source * constant(alpha, source.dtype))


stand_in("Tensor.index_add", trial=lambda op, x: op(x, 0, first_row(), x[:1]), only=("dim", _has_dim))(
    index_add
)


def index_copy(input: Tensor, dim: int, index: Tensor, tensor: Tensor) -> Tensor:
    return overwritten(input, _slices_for(input, dim, index, tensor), tensor)


def _masked(input: Tensor, mask: Tensor) -> Array:
    require(mask.dtype == ms.bool_, f"mask must be bool, but is {mask.dtype}")
    return np.flatnonzero(np.broadcast_to(values(mask), input.shape))


def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    targets = _masked(input, mask)
    return overwritten(input, targets, full(targets.shape, value, dtype=input.dtype))


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    same_dtype(input, source)
    targets = _masked(input, mask)
    require(source.size >= targets.size, "source must have an element for each that the mask selects")
    return overwritten(input, targets, pick(source, np.arange(targets.size)))


def index_put(input: Tensor, indices: Any, source: Tensor, accumulate: bool) -> Tensor:
    same_dtype(input, source)
    targets = np.asarray(positions(input)[tuple(map(values, indices))])
    spread = pick(source, np.broadcast_to(positions(source), targets.shape))
    return (accumulated if accumulate else overwritten)(input, targets, spread)
