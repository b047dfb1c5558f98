"""Losses."""

from __future__ import annotations

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint

from .activations import log_shares
from .arguments import require
from .dispatch import reached_through, stand_in
from .tensors import (
    INDICES,
    average,
    constant,
    exact,
    is_float,
    pick,
    positions,
    promoted,
    select,
    total,
    values,
    wide,
    wide_float,
)


def _reduced(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    """The losses, their sum, or their mean. A weighted mean divides by `weight`."""
    require(reduction in ("none", "mean", "sum"), f"reduction must be none, mean or sum, but is {reduction}")
    every = range(losses.ndim)
    if reduction == "mean":
        return average(losses, every) if weight is None else total(losses, every) / weight
    return losses if reduction == "none" else total(losses, every)


def _difference(input: Tensor, target: Tensor) -> Tensor:
    require(is_float(input) or is_float(target), "the input or the target must be of a float dtype")
    return wide(input) - wide(target)


@stand_in("mint.nn.functional.mse_loss", trial=lambda op, x: op(x, x))
def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    difference = _difference(input, target)
    return _reduced(difference * difference, reduction).astype(promoted(input, target))


@stand_in("mint.nn.functional.l1_loss", trial=lambda op, x: op(x, x))
def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced(mint.abs(_difference(input, target)), reduction).astype(promoted(input, target))


reached_through("mint.nn.functional.l1_loss", "L1LossExt")


@stand_in("mint.nn.functional.cross_entropy", trial=lambda op, x: op(x, x[0].long()))
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    require(input.ndim, "the input must have an axis of classes")
    require(0 <= label_smoothing <= 1, "label_smoothing must be in [0, 1]")
    dim = min(input.ndim - 1, 1)
    classes = input.shape[dim]
    require(weight is None or weight.shape == (classes,), f"weight must have {classes} elements")
    weights = constant(np.ones(classes)) if weight is None else wide(weight)
    costs = -log_shares(wide_float(input), dim) * weights.reshape((classes,) + (1,) * (input.ndim - dim - 1))
    kept, spread = exact(1 - label_smoothing), exact(label_smoothing / max(classes, 1))
    if is_float(target):
        require(target.shape == input.shape, "a target of probabilities must have the input's shape")
        require(ignore_index < 0, "a target of probabilities takes no ignore_index")
        return _reduced(total(costs * (wide(target) * kept + spread), [dim]), reduction).astype(input.dtype)
    require(target.dtype in INDICES, f"a target of classes must be int32 or int64, but is {target.dtype}")
    shape = input.shape[:dim] + input.shape[dim + 1 :]
    require(target.shape == shape, f"a target of classes must have the shape {shape}, but has {target.shape}")
    counted = values(target) != ignore_index
    labels = np.where(counted, values(target), 0)
    require(((labels >= 0) & (labels < classes)).all(), f"the target must be in [0, {classes})")
    losses = pick(
        costs, np.take_along_axis(positions(costs), np.expand_dims(labels, dim), dim).reshape(shape)
    )
    if label_smoothing:
        losses = losses * kept + total(costs, [dim]) * spread
    losses = select(constant(counted, ms.bool_), losses, exact(0))
    return _reduced(losses, reduction, exact((values(weights)[labels] * counted).sum())).astype(input.dtype)
