"""Pooling."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from .arguments import integer, per_axis, require
from .convolution import batched
from .dispatch import stand_in
from .shapes import padded
from .tensors import Array, constant, exact, pick, take, total, values, wide_operand


def _windows(
    shape: tuple[int, ...], kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Array]:
    """For each axis, a row of indices for each window. Those of the padding lie outside the axis."""
    rank = len(shape)
    kernel = per_axis("kernel_size", kernel_size, rank, 1)
    strides = kernel if stride in (None, (), []) else per_axis("stride", stride, rank, 1)
    settings = zip(
        shape, kernel, strides, per_axis("padding", padding, rank, 0), per_axis("dilation", dilation, rank, 1)
    )
    found = []
    for n, k, s, p, d in settings:
        require(2 * p <= k, "padding must be at most half of kernel_size")
        count = (n + 2 * p - (k - 1) * d - 1 + (s - 1) * ceil_mode) // s + 1
        if ceil_mode and (count - 1) * s >= n + p:
            count -= 1
        require(n > 0 and count > 0, f"a window does not fit an input of {shape}")
        found.append(np.arange(count)[:, None] * s - p + np.arange(k) * d)
    return found


def _window_sums(x: Tensor, dim: int, index: Array) -> Tensor:
    """The sum of each row's elements along an axis. An index outside the axis adds nothing."""
    size = x.shape[dim]
    with_zero = padded(x, [(0, 1)] + [(0, 0)] * (x.ndim - dim - 1))
    return total(take(with_zero, dim, np.where((index >= 0) & (index < size), index, size)), [dim + 1])


def _divided(x: Tensor, dim: int, counts: Array) -> Tensor:
    return x / constant(counts.reshape((-1,) + (1,) * (x.ndim - dim - 1)), ms.float64)


def _average_pool(
    input: Tensor,
    rank: int,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    with_padding: bool,
    divisor: Any,
) -> Tensor:
    shape, x = batched(input, rank).shape[2:], wide_operand(input)
    require(divisor != 0, "divisor_override must not be 0")
    indices = _windows(shape, kernel, stride, padding, 1, ceil_mode)
    for dim, size, index, margin in zip(
        range(x.ndim - rank, x.ndim), shape, indices, per_axis("padding", padding, rank, 0)
    ):
        x = _window_sums(x, dim, index)
        if divisor is None:
            counted = index < size + margin if with_padding else (index >= 0) & (index < size)
            x = _divided(x, dim, counted.sum(1))
    return (x if divisor is None else x / exact(divisor)).astype(input.dtype)


@stand_in("mint.nn.functional.avg_pool1d", trial=lambda op, x: op(x[None], 2))
def avg_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    return _average_pool(input, 1, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


@stand_in("mint.nn.functional.avg_pool2d", trial=lambda op, x: op(x[None, None], 2))
def avg_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    return _average_pool(
        input, 2, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def _adaptive_pool(input: Tensor, rank: int, output_size: Any) -> Tensor:
    shape, x = batched(input, rank).shape[2:], wide_operand(input)
    wanted = output_size if isinstance(output_size, (tuple, list)) else (output_size,) * rank
    require(len(wanted) == rank, f"output_size must have {rank} elements")
    for dim, size, count in zip(range(x.ndim - rank, x.ndim), shape, wanted):
        count = size if count is None else integer(count)
        require(size > 0 and count >= 0, "the input must not be empty, nor output_size negative")
        starts, ends = (
            np.arange(count) * size // (count or 1),
            -(-np.arange(1, count + 1) * size // (count or 1)),
        )
        index = starts[:, None] + np.arange((ends - starts).max(initial=1))
        x = _divided(_window_sums(x, dim, np.where(index < ends[:, None], index, -1)), dim, ends - starts)
    return x.astype(input.dtype)


@stand_in("mint.nn.functional.adaptive_avg_pool1d", trial=lambda op, x: op(x[None], 1))
def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    return _adaptive_pool(input, 1, output_size)


@stand_in("mint.nn.functional.adaptive_avg_pool2d", trial=lambda op, x: op(x[None, None], 1))
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    return _adaptive_pool(input, 2, output_size)


@stand_in("mint.nn.functional.max_pool2d", trial=lambda op, x: op(x[None, None], 2))
def max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    height, width = batched(input, 2).shape[2:]
    rows, columns = _windows((height, width), kernel_size, stride, padding, dilation, ceil_mode)
    rows, columns = _inside(rows, height), _inside(columns, width)
    index = (rows[:, None, :, None] * width + columns[None, :, None, :]).reshape(len(rows) * len(columns), -1)
    planes = values(input).reshape(-1, height * width)
    best = index[np.arange(len(index)), planes[:, index].argmax(-1)]
    shape = (*input.shape[:-2], len(rows), len(columns))
    result = pick(input, (best + np.arange(len(planes))[:, None] * height * width).reshape(shape))
    return (result, constant(best.reshape(shape), ms.int64)) if return_indices else result


def _inside(index: Array, size: int) -> Array:
    """Windows in which each index of the padding is replaced by the nearest one of that window in the axis."""
    inside = (index >= 0) & (index < size)
    require(inside.any(1).all(), "each window must hold an element of the input")
    first, last = np.where(inside, index, size).min(1), np.where(inside, index, -1).max(1)
    return np.asarray(index.clip(first[:, None], last[:, None]))
