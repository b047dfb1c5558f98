"""Mathematical functions, and division."""

from __future__ import annotations

import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, ops

from .arguments import any_tensor, require
from .dispatch import Op, real, stand_in
from .tensors import constant, exact, float_dtype, is_float, promoted, values, wide


def in_float64(function: Op) -> Op:
    """A function of one tensor, computed in float64. Integers give float32."""

    def widened(input: Tensor) -> Tensor:
        return function(wide(input)).astype(float_dtype(input))

    return widened


def _has_float32(*args: Any, **kwargs: Any) -> bool:
    return any_tensor(args, kwargs, [ms.float32])


_LACKING: dict[str, Op] = {
    "log2": lambda x: mint.log(x) / exact(math.log(2)),
    "log10": lambda x: mint.log(x) / exact(math.log(10)),
    "acos": lambda x: ops.acos(x),
    "asin": lambda x: ops.asin(x),
    "atan": lambda x: ops.atan(x),
}
for _name, _function in _LACKING.items():
    stand_in(f"mint.{_name}", trial=lambda op, x: op(x))(in_float64(_function))

# These kernels are approximations, which are off by up to 1e-4 of the result.
for _op in ("mint.exp", "mint.log", "mint.tanh", "Tensor.exp", "Tensor.log", "Tensor.tanh"):
    stand_in(_op, trial=None, only=("float32", _has_float32))(in_float64(real(_op)))


@stand_in("mint.atan2", trial=lambda op, x: op(x, x))
def atan2(input: Tensor, other: Tensor) -> Tensor:
    floats = [x for x in (input, other) if is_float(x)]
    # A 0-d tensor does not widen one that has axes.
    dtype = promoted(*([x for x in floats if x.ndim] or floats)) if floats else ms.float32
    return ops.atan2(wide(input), wide(other)).astype(dtype)


def _rounds_by_a_scalar(*args: Any, rounding_mode: str | None = None, **kwargs: Any) -> bool:
    return rounding_mode is not None and not all(isinstance(x, Tensor) for x in (*args, *kwargs.values()))


def _try_rounding(op: Op, x: Tensor) -> Tensor:
    if ms.get_context("device_target") == "CPU":
        raise RuntimeError(
            "The CPU kernel raises on a few calls in a hundred, at random, so one call shows nothing."
        )
    return op(x, 2, rounding_mode="floor")


@stand_in("mint.div", "Tensor.div", trial=_try_rounding, only=("rounding_mode", _rounds_by_a_scalar))
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    require(
        rounding_mode in (None, "floor", "trunc"),
        f"rounding_mode must be floor or trunc, but is {rounding_mode}",
    )
    if rounding_mode is None:
        return input / other
    # A rounded quotient has no gradient, so NumPy can compute it.
    dtype = (input * other).dtype
    require(dtype not in (ms.bool_, ms.complex64, ms.complex128), f"{dtype} has no rounded quotient")
    numpy_dtype = values(constant(0, dtype)).dtype
    a, b = (np.asarray(values(x) if isinstance(x, Tensor) else x) for x in (input, other))
    require(numpy_dtype.kind == "f" or b.all(), "an integer must not be divided by 0")
    with np.errstate(all="ignore"):
        a, b = (x.astype("float32" if numpy_dtype == "float16" else numpy_dtype) for x in (a, b))
        if rounding_mode == "floor":
            return constant(a // b, dtype)
        return constant(np.trunc(a / b) if numpy_dtype.kind == "f" else (a - np.fmod(a, b)) // b, dtype)


@stand_in("mint.floor_divide", "Tensor.floor_divide", trial=lambda op, x: op(x, 2))
def floor_divide(input: Any, other: Any) -> Tensor:
    return div(input, other, rounding_mode="floor")
