"""Ops that write to a tensor."""

from __future__ import annotations

import operator
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from . import indexing
from .arguments import Unhandled, require
from .creation import full, full_like
from .dispatch import Op, real, stand_in
from .elementwise import div
from .indexing import first_row
from .tensors import COMPLEX, constant, copy, is_float, movable, overwritten, pick, positions, select, wide


def write(x: Tensor, new: Tensor) -> Tensor:
    """Gives x these elements, so that every tensor that shares its memory sees them.

    On a CPU only assignment to an integer index does that, and autograd does not see it through `unsqueeze`.
    Assignment to the whole is seen, but gives x memory of its own, so it follows only while a gradient is taken.
    """
    require(new.shape == x.shape, f"the result must have the tensor's shape {x.shape}, but has {new.shape}")
    require(_kind(new) <= _kind(x), f"a result of {new.dtype} cannot be written to a tensor of {x.dtype}")
    if not x.size:
        return x
    new, is_differentiated = new.astype(x.dtype), ms.common.api._pynative_executor.requires_grad()
    with ms._no_grad():
        if x.dtype != ms.bfloat16:
            x.unsqueeze(0)[0] = ms.ops.stop_gradient(new)
        elif x.is_contiguous() and x.untyped_storage().size() == x.nbytes:
            x.copy_(ms.ops.stop_gradient(new))  # That assignment has no kernel for bfloat16.
        else:
            raise Unhandled("a view of a bfloat16 tensor")
    if is_differentiated and is_float(x):
        x[...] = new
    return x


def _kind(x: Tensor) -> int:
    return 3 if x.dtype in COMPLEX else 2 if is_float(x) else int(x.dtype != ms.bool_)


def writing(function: Op) -> Op:
    """The in-place form of a function."""

    def in_place(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        # The function gets copies, since its gradient may need the elements that are about to be overwritten.
        before = copy(self)
        return write(self, function(before, *(before if arg is self else arg for arg in args), **kwargs))

    return in_place


def _add(x: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    return x + other if alpha == 1 else x.add(other, alpha=alpha)


def _sub(x: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    require(ms.bool_ not in (x.dtype, getattr(other, "dtype", None)), "neither tensor may be bool")
    return x - other if alpha == 1 else x.sub(other, alpha=alpha)


def _copy(x: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """`non_blocking` concerns only copies between devices."""
    if not isinstance(src, Tensor):
        raise Unhandled("a src that is no tensor")
    cast = src.astype(x.dtype)
    # Only floats have a gradient, and the kernel for that of a gather refuses bool.
    cast = cast if is_float(src) and is_float(x) else ms.ops.stop_gradient(cast)
    return pick(cast, np.broadcast_to(positions(src), x.shape))


def _assigned(x: Tensor, index: Any, value: Any) -> Tensor:
    changed = movable(x)
    changed[index] = movable(value) if isinstance(value, Tensor) and x.dtype != changed.dtype else value
    return changed


def _scatter(
    x: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: Any = None
) -> Tensor:
    require((src is None) != (value is None), "either src or value must be given")
    if reduce not in (None, "none", "add"):
        raise Unhandled(f"reduce={reduce!r}")
    scatter = indexing.scatter_add if reduce == "add" else indexing.scatter
    return scatter(x, dim, index, value if src is None else src)


def _index_put(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    return indexing.index_put(x, indices, values, accumulate)


def _fill_diagonal(x: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    chosen = np.zeros(x.shape, bool)
    np.fill_diagonal(chosen, True, wrap)
    targets = np.flatnonzero(chosen)
    return overwritten(x, targets, full(targets.shape, fill_value, dtype=x.dtype))


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    require(min is not None or max is not None, "min or max must be given")
    for bound, is_beyond in ((min, operator.lt), (max, operator.gt)):
        if bound is not None:
            require(x.dtype != ms.bool_ or not isinstance(bound, int), "a bool tensor takes no integer bound")
            require(is_float(x) or not isinstance(bound, float), "a tensor of integers takes no float bound")
            limit = bound.astype(x.dtype) if isinstance(bound, Tensor) else constant(bound, x.dtype)
            x = select(is_beyond(movable(x), movable(limit)), limit, x)
    return x


def _remainder(x: Tensor, other: Any) -> Tensor:
    """The kernel divides integers as floats, and so loses the last digits of large ones."""
    return x % other if is_float(x) else x - div(x, other, rounding_mode="floor") * other


def _of_floats(op: str) -> Op:
    def function(x: Tensor) -> Tensor:
        return real(op)(wide(x))

    return function


# These have kernels, which lose a write to a view and hide a write to its base from the view. A tensor does not
# tell whether it shares its memory, so every call can meet that fault.
_LOSING_WRITES: dict[str, Op] = {
    "add_ __iadd__": _add,
    "sub_ __isub__": _sub,
    "mul_ __imul__": lambda x, other: x * other,
    "div_ __itruediv__": div,
    "__ifloordiv__": lambda x, other: div(x, other, rounding_mode="floor"),
    "__imod__": _remainder,
    "exp_": _of_floats("mint.exp"),
    "copy_": _copy,
    "__setitem__": _assigned,
}
for _names, _function in _LOSING_WRITES.items():
    stand_in(*(f"Tensor.{name}" for name in _names.split()), trial=None)(writing(_function))

stand_in("Tensor.fill_", trial=lambda op, x: op(x, 1.0))(writing(lambda x, value: full_like(x, value)))
stand_in("Tensor.zero_", trial=lambda op, x: op(x))(writing(lambda x: full_like(x, 0)))
stand_in("Tensor.fill_diagonal_", trial=lambda op, x: op(x, 1.0))(writing(_fill_diagonal))
stand_in("Tensor.clamp_", trial=lambda op, x: op(x, 0.0, 0.5))(writing(_clamp))
stand_in("Tensor.masked_fill_", trial=lambda op, x: op(x, x > 0, 1.0))(writing(indexing.masked_fill))
stand_in("Tensor.masked_scatter_", trial=lambda op, x: op(x, x > 0, x * 1))(writing(indexing.masked_scatter))
stand_in("Tensor.scatter_", trial=lambda op, x: op(x, 0, x.long(), x * 1))(writing(_scatter))
stand_in("Tensor.scatter_add_", trial=lambda op, x: op(x, 0, x.long(), x * 1))(writing(indexing.scatter_add))
stand_in("Tensor.index_add_", trial=lambda op, x: op(x, 0, first_row(), x[:1] * 1))(
    writing(indexing.index_add)
)
stand_in("Tensor.index_copy_", trial=lambda op, x: op(x, 0, first_row(), x[:1] * 1))(
    writing(indexing.index_copy)
)
stand_in("Tensor.index_put_", trial=lambda op, x: op(x, (first_row(),), x[:1] * 1))(writing(_index_put))
for _name in ("log", "tanh", "sigmoid"):
    stand_in(f"Tensor.{_name}_", trial=lambda op, x: op(x))(writing(_of_floats(f"mint.{_name}")))
stand_in("Tensor.floor_", trial=lambda op, x: op(x))(
    writing(lambda x: ms.mint.floor(wide(x)) if is_float(x) else x)
)
