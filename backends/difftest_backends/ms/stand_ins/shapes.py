"""Ops that join, split, repeat and pad tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, mint

from .arguments import axis, integer, integers, require, sizes
from .creation import full
from .dispatch import stand_in
from .tensors import constant, copy, overwritten, pick, positions, promoted, select, take, values

_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@stand_in("mint.clone", "Tensor.clone", trial=lambda op, x: op(x))
def clone(input: Tensor) -> Tensor:
    return copy(input)


@stand_in("mint.stack", trial=lambda op, x: op([x, x]))
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    require(isinstance(tensors, (tuple, list)), "tensors must be a tuple or a list")
    require(len({x.shape for x in tensors}) == 1, "there must be tensors, all of one shape")
    dim, dtype = axis(dim, tensors[0].ndim + 1), promoted(*tensors)
    return mint.cat([x.astype(dtype).unsqueeze(dim) for x in tensors], dim)


# The kernel's gradient is wrong when a part is transposed.
@stand_in("mint.split", trial=None)
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    require(tensor.ndim, "the tensor must have an axis")
    dim = axis(dim, tensor.ndim)
    size = tensor.shape[dim]
    if isinstance(split_size_or_sections, (tuple, list)):
        lengths = sizes([split_size_or_sections])
        require(sum(lengths) == size, f"the sections must add up to {size}, but are {lengths}")
    else:
        step = integer(split_size_or_sections)
        require(step > 0 or step == size, "the split size must be positive")
        lengths = tuple(min(step, size - start) for start in range(0, size, step or 1)) or (0,)
    ends = itertools.accumulate(lengths)
    return tuple(mint.narrow(tensor, dim, end - length, length) for end, length in zip(ends, lengths))


# The kernel's gradient raises, unlike that of the method.
@stand_in("mint.unbind", trial=lambda op, x: op(x))
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    require(input.ndim, "the input must have an axis")
    return tuple(input.unbind(axis(dim, input.ndim)))


@stand_in("Tensor.repeat", trial=lambda op, x: op(x, 2, 1))
def repeat(self: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    require(repeats is None or not counts, "repeats must be given once")
    counts = sizes(counts if repeats is None else [repeats])
    require(len(counts) >= self.ndim, "repeats must have an element for each axis")
    return pick(self, np.tile(positions(self), counts))


# The trial passes `output_size`, since the method needs the kernel that a CPU lacks only with that argument.
@stand_in(
    "mint.repeat_interleave", "Tensor.repeat_interleave", trial=lambda op, x: op(x, 2, 0, output_size=4)
)
def repeat_interleave(
    input: Tensor, repeats: Any, dim: int | None = None, *, output_size: Any = None
) -> Tensor:
    if dim is None:
        input, dim = input.reshape((input.size,)), 0
    require(input.ndim, "the input must have an axis")
    dim = axis(dim, input.ndim)
    counts = values(repeats) if isinstance(repeats, Tensor) else np.array(integers(repeats))
    index = np.repeat(np.arange(input.shape[dim]), counts)
    require(output_size in (None, len(index)), f"output_size must be {len(index)}, but is {output_size}")
    return take(input, dim, index)


@stand_in("mint.roll", "Tensor.roll", trial=lambda op, x: op(x, 1, 0))
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    shifts, dims = integers(shifts), None if dims is None else integers(dims) or None
    require(len(shifts) == len(dims or [0]), "shifts and dims must be equally long")
    return pick(input, np.roll(positions(input), shifts, dims))


@stand_in("mint.tril", trial=lambda op, x: op(x))
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    require(input.ndim >= 2, "the input must have at least 2 axes")
    if not input.size:
        return copy(input)
    kept = np.tril(np.ones(input.shape, bool), integer(diagonal))
    return select(constant(kept), input, mint.zeros(input.shape, dtype=input.dtype))


@stand_in("mint.diag", trial=lambda op, x: op(x))
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    require(input.ndim in (1, 2), "the input must have 1 or 2 axes")
    if input.ndim == 2:
        return pick(input, np.diagonal(positions(input), diagonal))
    zeros = mint.zeros((input.size + abs(diagonal),) * 2, dtype=input.dtype)
    return overwritten(zeros, np.diagonal(positions(zeros), diagonal), input)


def padded(x: Tensor, margins: Sequence[tuple[int, int]], value: Any = 0) -> Tensor:
    """x with a constant before and after each of its last axes. A negative margin cuts."""
    for dim, (before, after) in enumerate(margins, x.ndim - len(margins)):
        size = x.shape[dim]
        left = size + min(before, 0) + min(after, 0)
        require(left >= 0, "pad must not cut more than there is")
        parts = [
            full((*x.shape[:dim], max(margin, 0), *x.shape[dim + 1 :]), value, dtype=x.dtype)
            for margin in ((before, after) if max(before, after) > 0 else ())
        ]
        x = take(x, dim, np.arange(left) - min(before, 0)) if left < size else x
        if parts:
            parts.insert(1, x)
            filled = [part for part in parts if part.size]
            x = mint.cat(filled or parts, dim)
    return x


@stand_in("mint.nn.functional.pad", trial=lambda op, x: op(x, (1, 1)))
def pad(input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Tensor:
    given = integers(values(pad).tolist() if isinstance(pad, Tensor) else pad)
    require(len(given) % 2 == 0 and len(given) <= 2 * input.ndim, "pad must have a pair for each padded axis")
    margins = list(zip(given[::2], given[1::2]))[::-1]
    if mode == "constant":
        return padded(input, margins, 0 if value is None else value) if any(given) else copy(input)
    require(mode in _NUMPY_MODES, f"mode must be constant, {', '.join(_NUMPY_MODES)}, but is {mode}")
    require(not value, f"the mode {mode} takes no value")
    require(input.ndim - len(margins) in (1, 2), f"the mode {mode} pads all axes but the first one or two")
    for dim, (before, after) in enumerate(margins, input.ndim - len(margins)):
        size = input.shape[dim]
        most = {"reflect": size - 1, "circular": size}.get(mode, max(before, after))
        require(max(before, after) <= most, f"pad must be at most {most} in the mode {mode}")
        require(size + before + after > 0, "pad must leave an element")
        index, cut = np.arange(size), slice(max(-before, 0), min(after, 0) or None)
        added = (max(before, 0), max(after, 0))
        # A circular pad wraps what is left after the cut. The others see the whole axis.
        index = (
            np.pad(index[cut], added, "wrap")
            if mode == "circular"
            else np.pad(index, added, _NUMPY_MODES[mode])[cut]
        )
        input = take(input, dim, index)
    return input
