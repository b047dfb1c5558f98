"""The few operations that stand-ins are made of. Each has a right kernel, and gradient, on a CPU.

Arithmetic is done in float64 and rounded once, because the float32 kernels of `exp`, `log` and `tanh` are up to 1e-4
off. An op that only moves elements lets NumPy move their positions, and then gathers from those.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, ops
from numpy.typing import NDArray

from .arguments import Unhandled, require

Array = NDArray[Any]
HALVES = (ms.float16, ms.bfloat16)
FLOATS = (*HALVES, ms.float32, ms.float64)
INDICES = (ms.int32, ms.int64)
COMPLEX = (ms.complex64, ms.complex128)


def is_float(x: Tensor) -> bool:
    return x.dtype in FLOATS


def values(x: Tensor) -> Array:
    """A tensor's elements in NumPy, which has no bfloat16."""
    return np.asarray((x.astype(ms.float32) if x.dtype == ms.bfloat16 else x).asnumpy())


def constant(array: Any, dtype: Any = None) -> Tensor:
    if dtype == ms.bfloat16:
        return Tensor(np.array(array, "float32", order="C")).astype(dtype)
    with np.errstate(all="ignore"):
        return Tensor(np.array(np.asarray(array), dtype and ms.dtype_to_nptype(dtype), order="C"))


def exact(value: float) -> Tensor:
    """A float64 operand. MindSpore would round a Python number to float32."""
    return constant(value, ms.float64)


def wide(x: Tensor) -> Tensor:
    if x.dtype in COMPLEX:
        raise Unhandled("a complex tensor")
    return x.astype(ms.float64)


def wide_float(x: Tensor) -> Tensor:
    """As `wide`, for an op that takes only floats."""
    widened = wide(x)
    require(is_float(x), f"the input must be of a float dtype, but is {x.dtype}")
    return widened


def wide_operand(x: Tensor) -> Tensor:
    """As `wide`, for an op that may take integers, which float64 cannot hold."""
    if not is_float(x):
        raise Unhandled(f"a tensor of {x.dtype}")
    return wide(x)


def float_dtype(x: Tensor) -> Any:
    """The dtype of a function that turns integers into floats."""
    return x.dtype if is_float(x) else ms.float32


def promoted(*tensors: Tensor) -> Any:
    """The dtype of an op on these tensors."""
    dtypes = {x.dtype for x in tensors}
    if len(dtypes) == 1:
        return tensors[0].dtype
    return sum((mint.zeros((1,), dtype=dtype) for dtype in dtypes), mint.zeros((1,), dtype=ms.bool_)).dtype


def same_dtype(*tensors: Tensor | None) -> None:
    dtypes = [x.dtype for x in tensors if x is not None]
    require(len(set(dtypes)) == 1, f"the tensors must have one dtype, but have {', '.join(map(str, dtypes))}")


def movable(x: Tensor) -> Tensor:
    """A tensor in a dtype that can be gathered, and whose gradients add up without much rounding."""
    return x.astype(ms.float32) if x.dtype in HALVES else x


def copy(x: Tensor) -> Tensor:
    return pick(x, positions(x)) if x.dtype in COMPLEX or x.dtype == ms.bool_ else x * constant(1, x.dtype)


def positions(x: Tensor) -> Array:
    """An array of x's shape, with the position of each element in x flattened."""
    return np.arange(x.size).reshape(x.shape)


def take(x: Tensor, dim: int, index: Array) -> Tensor:
    """As `numpy.take`."""
    shape = (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :])
    if 0 in shape:
        return mint.zeros(shape, dtype=x.dtype)
    taken = ops.gather(movable(x).contiguous(), constant(index.ravel(), ms.int64), dim)
    return taken.reshape(shape).astype(x.dtype)


def pick(x: Tensor, chosen: Array) -> Tensor:
    """The elements of x at these positions."""
    return take(x.reshape((x.size,)), 0, np.asarray(chosen))


def overwritten(x: Tensor, targets: Array, source: Tensor) -> Tensor:
    """A copy of x with the elements of `source` at these positions."""
    if not targets.size:
        return copy(x)
    chosen = np.arange(x.size)
    chosen[targets.ravel()] = x.size + np.arange(targets.size)
    return pick(mint.cat([x.reshape(-1), source.reshape(-1)]), chosen.reshape(x.shape))


def accumulated(x: Tensor, targets: Array, source: Tensor) -> Tensor:
    """A copy of x with the elements of `source` added at these positions."""
    if not targets.size:
        return copy(x)
    base, added = (t.astype(ms.int64) if t.dtype == ms.bool_ else movable(t) for t in (x, source))
    index = constant(targets.reshape(-1, 1), ms.int64)
    sums = ops.tensor_scatter_add(base.reshape(-1), index, added.reshape(-1))
    return sums.reshape(x.shape).astype(x.dtype)


def select(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return mint.where(condition, movable(chosen), movable(other)).astype(chosen.dtype)


def total(x: Tensor, dims: Sequence[int], keepdim: bool = False) -> Tensor:
    """The sum over exactly these axes. The kernel's sum of no elements is leftover memory."""
    if not dims:
        return x
    if not x.size:
        kept = [1 if d in dims else n for d, n in enumerate(x.shape) if keepdim or d not in dims]
        return mint.zeros(tuple(kept), dtype=x.dtype)
    return mint.sum(x, tuple(dims), keepdim)


def average(x: Tensor, dims: Sequence[int], keepdim: bool = False) -> Tensor:
    return total(x, dims, keepdim) / exact(math.prod(x.shape[d] for d in dims))


def product(a: Tensor, b: Tensor) -> Tensor:
    """The product of two matrices, or of two equally long batches of them."""
    if not (a.size and b.size):
        return mint.zeros((*a.shape[:-1], b.shape[-1]), dtype=a.dtype)
    # The gradient of `matmul` raises for some batches of one matrix.
    return (mint.bmm if a.ndim == 3 else mint.matmul)(a.contiguous(), b.contiguous())


def index_values(index: Tensor, size: int, name: str = "index") -> Array:
    """The elements of an index into an axis of this size."""
    require(index.dtype in INDICES, f"{name} must be int32 or int64, but is {index.dtype}")
    array = values(index).astype("int64")
    require(((array >= 0) & (array < size)).all(), f"{name} must be in [0, {size})")
    return array
