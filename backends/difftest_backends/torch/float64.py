"""Runs a user's model in float64, without a copy of its large weights in that dtype.

Such a weight stays in float32, which holds it exactly. Each op gets a wide copy, which is freed when the op ends.
"""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

LARGE = 2**17  # elements
_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)
# A tensor that is written to, or asked about, must stay itself.
_KEEPS_ITS_FIRST = re.compile(
    r"__(get|setitem|len|hash)__|size|dim|numel|stride|data_ptr|is_\w+|register_\w+|.*[^_]_"
)
_KEEPS_ALL = ("__set__", "grad", "backward")


def use_float64(model: Any) -> None:
    """From now on the model, and all that this process makes, computes in float64."""
    large = {
        id(weight) for weight in model.parameters() if weight.numel() >= LARGE and weight.dtype in _NARROW
    }
    model._apply(
        lambda own: own.float() if id(own) in large else own.double() if own.dtype in _NARROW else own
    )
    torch.set_default_dtype(torch.float64)
    _InFloat64().__enter__()
    if large:
        torch.autograd.graph.saved_tensors_hooks(_packed, _unpacked).__enter__()


def _widened(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW else value
    if value.dtype not in _NARROW:
        return value
    wide = value.double()
    if value.numel() >= LARGE:
        wide.narrow_source = value.detach()
    return wide


def _all_widened(value: Any) -> Any:
    # `tree_map` takes far longer than most ops of a small model, so only containers go through it.
    return tree_map(_widened, value) if isinstance(value, (tuple, list, dict)) else _widened(value)


def _packed(saved: Any) -> Any:
    """Autograd keeps the narrow weight in place of its wide copy, or of a view of that."""
    with torch._C.DisableTorchFunction():
        base = saved if saved._base is None else saved._base
        if hasattr(base, "narrow_source") and not base._version and saved.dtype == base.dtype:
            return base.narrow_source, (saved.shape, saved.stride(), saved.storage_offset())
        return saved.detach(), None


def _unpacked(packed: Any) -> Any:
    kept, view = packed
    with torch._C.DisableTorchFunction():
        return kept.double().as_strided(*view) if view else kept


class _InFloat64(TorchFunctionMode):  # type: ignore[misc]
    """`model.double()` is not enough: code says `x.float()`, and keeps tensors that are no buffers."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if func in _CASTS:
            return _widened(args[0]).double()
        if name in _KEEPS_ALL:
            return func(*args, **(kwargs or {}))
        kept = int(bool(_KEEPS_ITS_FIRST.fullmatch(name)))
        named = {key: _all_widened(value) for key, value in (kwargs or {}).items()}
        result = func(*args[:kept], *map(_all_widened, args[kept:]), **named)
        # Layers compare their input's dtype with their weight's.
        return _widened(result) if isinstance(result, torch.dtype) else result
