"""Convolutions, as products of matrices whose columns are the input's windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, mint

from .arguments import per_axis, require
from .dispatch import Op, reached_through, stand_in
from .shapes import padded
from .tensors import Array, accumulated, product, same_dtype, take, wide_operand

Sizes = Sequence[int]


def windows(shape: Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Array:
    """The positions in a grid of each window's elements. The first axis is the kernel's, and the rest count windows."""
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation)]
    require(
        all(s <= n for s, n in zip(spans, shape)),
        f"a window of {spans} does not fit the padded input {shape}",
    )
    every = np.lib.stride_tricks.sliding_window_view(np.arange(math.prod(shape)).reshape(shape), tuple(spans))
    chosen = every[tuple(slice(None, None, step) for step in (*stride, *dilation))]
    return np.moveaxis(chosen.reshape(*chosen.shape[: len(shape)], -1), -1, 0)


def batched(x: Tensor, rank: int) -> Tensor:
    """x with an axis for the batch, one for channels, and this many more."""
    require(
        x.ndim - rank in (1, 2),
        f"the input must have {rank + 1} or {rank + 2} axes, but has the shape {x.shape}",
    )
    return x if x.ndim == rank + 2 else x.unsqueeze(0)


def gather_windows(x: Tensor, index: Array) -> Tensor:
    """The elements at these positions in each channel of a batch."""
    return take(x.reshape((*x.shape[:2], math.prod(x.shape[2:]))), 2, index)


def _add_windows(columns: Tensor, index: Array, batch: int, channels: int, shape: Sizes) -> Tensor:
    """The reverse of `gather_windows`, which adds where windows overlap."""
    starts = np.arange(batch * channels)[:, None] * math.prod(shape)
    return accumulated(
        mint.zeros((batch, channels, *shape), dtype=columns.dtype), starts + index.ravel(), columns
    )


def _finish(y: Tensor, bias: Tensor | None, input: Tensor) -> Tensor:
    if bias is not None:
        require(bias.shape == y.shape[1:2], f"bias must have the shape {y.shape[1:2]}, but has {bias.shape}")
        y = y + wide_operand(bias).reshape((y.shape[1],) + (1,) * (y.ndim - 2))
    return y.reshape(y.shape[-input.ndim :]).astype(input.dtype)


def _by_group(matrices: Tensor, columns: Tensor) -> Tensor:
    """Multiplies columns of the shape (batch, groups, n, count) by each group's matrix."""
    batch, groups, inner, count = columns.shape
    result = product(matrices, columns.permute((1, 2, 0, 3)).reshape((groups, inner, batch * count)))
    return result.reshape((groups, matrices.shape[1], batch, count)).permute((2, 0, 1, 3))


def _convolution(rank: int) -> Op:
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        same_dtype(input, weight, bias)
        x = batched(wide_operand(input), rank)
        require(weight.ndim == rank + 2, f"weight must have {rank + 2} axes")
        outputs, inputs, *kernel = weight.shape
        fits = groups > 0 and outputs % groups == 0 and x.shape[1] == inputs * groups
        require(fits, f"a weight of {weight.shape} in {groups} groups does not fit an input of {input.shape}")
        stride, dilation = per_axis("stride", stride, rank, 1), per_axis("dilation", dilation, rank, 1)
        if isinstance(padding, str):
            require(padding in ("same", "valid"), f"padding must be same or valid, but is {padding}")
            require(padding == "valid" or max(stride) == 1, "the padding same needs a stride of 1")
            added = [(k - 1) * d * (padding == "same") for k, d in zip(kernel, dilation)]
            x = padded(x, [(n // 2, n - n // 2) for n in added])
        else:
            x = padded(x, [(n, n) for n in per_axis("padding", padding, rank, 0)])
        index = windows(x.shape[2:], kernel, stride, dilation)
        inner = inputs * len(index)
        columns = gather_windows(x, index).reshape((x.shape[0], groups, inner, index[0].size))
        y = _by_group(wide_operand(weight).reshape((groups, outputs // groups, inner)), columns)
        return _finish(y.reshape((x.shape[0], outputs, *index.shape[1:])), bias, input)

    return convolve


def _declare_convolution(rank: int) -> None:
    name, shape = f"mint.nn.functional.conv{rank}d", (2, 2) + (1,) * rank
    stand_in(name, trial=lambda op, x: op(x.reshape(shape), x.reshape(shape)))(_convolution(rank))
    reached_through(name, f"Conv{rank}DExt", f"Conv{rank}DPadding")


for _rank in (1, 2, 3):
    _declare_convolution(_rank)


@stand_in("mint.nn.functional.conv_transpose2d", trial=lambda op, x: op(x[None, None], x[None, None]))
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    same_dtype(input, weight, bias)
    x = batched(wide_operand(input), 2)
    require(weight.ndim == 4, "weight must have 4 axes")
    batch, (inputs, outputs, *kernel) = x.shape[0], weight.shape
    fits = groups > 0 and inputs % groups == 0 and x.shape[1] == inputs
    require(fits, f"a weight of {weight.shape} in {groups} groups does not fit an input of {input.shape}")
    stride, dilation = per_axis("stride", stride, 2, 1), per_axis("dilation", dilation, 2, 1)
    padding, extra = per_axis("padding", padding, 2, 0), per_axis("output_padding", output_padding, 2, 0)
    fits = all(e < max(s, d) for e, s, d in zip(extra, stride, dilation))
    require(fits, "output_padding must be less than the stride or the dilation")
    shape = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(x.shape[2:], stride, kernel, dilation)]
    index = windows(shape, kernel, stride, dilation)
    matrices = wide_operand(weight).reshape((groups, inputs // groups, outputs * len(index))).swapaxes(1, 2)
    columns = _by_group(matrices, x.reshape((batch, groups, inputs // groups, index[0].size)))
    y = padded(_add_windows(columns, index, batch, outputs * groups, shape), [(0, e) for e in extra])
    return _finish(padded(y, [(-p, -p) for p in padding]), bias, input)


def _blocks(shape: Sizes, kernel_size: Any, dilation: Any, stride: Any) -> Array:
    kernel = per_axis("kernel_size", kernel_size, 2, 1)
    return windows(shape, kernel, per_axis("stride", stride, 2, 1), per_axis("dilation", dilation, 2, 1))


@stand_in("mint.nn.functional.unfold", trial=lambda op, x: op(x[None, None], 1))
def unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    x = padded(batched(input, 2), [(n, n) for n in per_axis("padding", padding, 2, 0)])
    index = _blocks(x.shape[2:], kernel_size, dilation, stride)
    return gather_windows(x, index).reshape((*input.shape[:-3], x.shape[1] * len(index), index[0].size))


@stand_in("mint.nn.functional.fold", trial=lambda op, x: op(x[None], (1, 2), 1))
def fold(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    x, padding = batched(input, 1), per_axis("padding", padding, 2, 0)
    shape = [n + 2 * p for n, p in zip(per_axis("output_size", output_size, 2, 1), padding)]
    index = _blocks(shape, kernel_size, dilation, stride)
    fits = x.shape[1] % len(index) == 0 and x.shape[2] == index[0].size
    require(fits, f"an input of {input.shape} is not {index[0].size} blocks of {len(index)} elements")
    y = padded(
        _add_windows(x, index, x.shape[0], x.shape[1] // len(index), shape), [(-p, -p) for p in padding]
    )
    return y if input.ndim == 3 else y.squeeze(0)
