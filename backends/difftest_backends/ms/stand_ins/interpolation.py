"""Linear and cubic interpolation."""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from .arguments import number, per_axis, require
from .dispatch import stand_in
from .tensors import Array, constant, take, total, wide_float

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
# The free parameter of Keys' cubic kernel.
_A = -0.75


def _taps(size: int, count: int, scale: float | None, aligned: bool, cubic: bool) -> tuple[Array, Array]:
    """For each element of the output, the indices that it reads along an axis, and their weights."""
    if aligned:
        centres = np.arange(count) * (size - 1) / max(count - 1, 1)
    else:
        centres = (np.arange(count) + 0.5) / (scale or count / size) - 0.5
    centres = (centres if cubic else centres.clip(0))[:, None]
    index = np.floor(centres).astype(int) + (np.arange(-1, 3) if cubic else np.arange(2))
    t = abs(centres - index)
    weights = (
        np.where(t <= 1, ((_A + 2) * t - _A - 3) * t * t + 1, _A * (((t - 5) * t + 8) * t - 4))
        if cubic
        else 1 - t
    )
    return index.clip(0, size - 1), weights


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    x, rank = wide_float(input), _RANKS[mode]
    require(x.ndim == rank + 2, f"the mode {mode} needs {rank + 2} axes, but the input has {x.ndim}")
    require((size is None) != (scale_factor is None), "either size or scale_factor must be given")
    require(size is None or not recompute_scale_factor, "recompute_scale_factor needs a scale_factor")
    scales = scale_factor if isinstance(scale_factor, (tuple, list)) else [scale_factor] * rank
    require(len(scales) == rank, f"scale_factor must have {rank} elements")
    if size is None:
        size = [math.floor(n * number(scale)) for n, scale in zip(x.shape[2:], scales)]
    for dim, count, scale in zip(range(2, x.ndim), per_axis("size", size, rank, 1), scales):
        require(x.shape[dim], "the input must not be empty")
        kept = None if recompute_scale_factor else number(scale)
        index, weights = _taps(x.shape[dim], count, kept, bool(align_corners), mode == "bicubic")
        weights = weights.reshape(weights.shape + (1,) * (x.ndim - dim - 1))
        x = total(take(x, dim, index) * constant(weights, ms.float64), [dim + 1])
    return x.astype(input.dtype)


def _declare(mode: str, rank: int) -> None:
    def has_mode(*args: Any, **kwargs: Any) -> bool:
        return bool(mode == (args[3] if len(args) > 3 else kwargs.get("mode")))

    stand_in(
        "mint.nn.functional.interpolate",
        trial=lambda op, x: op(x.reshape((1, 2) + (1,) * (rank - 1) + (2,)), (3,) * rank, mode=mode),
        only=(mode, has_mode),
    )(interpolate)


for _mode, _rank in _RANKS.items():
    _declare(_mode, _rank)
