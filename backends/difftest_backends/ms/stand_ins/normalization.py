"""Normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor, mint, ops

from .arguments import Unhandled, integers, require
from .dispatch import stand_in
from .in_place import write
from .tensors import average, exact, wide, wide_float


def _moments(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = average(x, dims, True)
    centred = x - mean
    return mean, average(centred * centred, dims, True)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    x = x if weight is None else x * wide(weight).reshape(shape)
    return x if bias is None else x + wide(bias).reshape(shape)


def _require_shape(shape: tuple[int, ...], **tensors: Tensor | None) -> None:
    for name, x in tensors.items():
        if x is not None:
            require(x.shape == shape, f"{name} must have the shape {shape}, but has {x.shape}")


@stand_in("mint.nn.functional.layer_norm", trial=lambda op, x: op(x, (2,), x[0], x[1]))
def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    x, shape = wide_float(input), integers(normalized_shape)
    require(shape and x.shape[-len(shape) :] == shape, f"the input's shape {x.shape} must end with {shape}")
    _require_shape(shape, weight=weight, bias=bias)
    mean, variance = _moments(x, range(x.ndim - len(shape), x.ndim))
    return _affine((x - mean) * mint.rsqrt(variance + exact(eps)), weight, bias, shape).astype(input.dtype)


@stand_in("ops.rms_norm", trial=lambda op, x: op(x, x[0]))
def rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    require(
        x.shape[x.ndim - gamma.ndim :] == gamma.shape,
        f"the input's shape {x.shape} must end with {gamma.shape}",
    )
    widened = wide_float(x)
    scale = mint.rsqrt(average(widened * widened, range(x.ndim - gamma.ndim, x.ndim), True) + exact(epsilon))
    return (widened * scale * wide(gamma)).astype(x.dtype), scale.astype(ms.float32)


@stand_in("mint.nn.functional.batch_norm", trial=lambda op, x: op(x, x[0], x[1], x[0], x[1]))
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not input.size:
        raise Unhandled("an empty input")
    require(input.ndim >= 2, "the input must have at least 2 axes")
    _require_shape(
        input.shape[1:2], running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    x, shape = wide_float(input), (input.shape[1],) + (1,) * (input.ndim - 2)
    if training:
        dims = (0, *range(2, x.ndim))
        count = math.prod(x.shape[d] for d in dims)
        require(count != 1, "training needs more than 1 value for each channel")
        mean, variance = _moments(x, dims)
        for running, new in ((running_mean, mean), (running_var, variance * exact(count / (count - 1)))):
            if running is not None:
                mixed = wide(running) * exact(1 - momentum) + new.reshape(running.shape) * exact(momentum)
                with ms._no_grad():
                    write(running, ops.stop_gradient(mixed))
    else:
        require(
            running_mean is not None and running_var is not None, "evaluation needs the running statistics"
        )
        mean, variance = (ops.stop_gradient(wide(s)).reshape(shape) for s in (running_mean, running_var))
    return _affine((x - mean) * mint.rsqrt(variance + exact(eps)), weight, bias, shape).astype(input.dtype)
