"""Function modes under which the reference runs a user's model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.double() if value.dtype in _NARROW else value
    return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW else value


class InFloat64(TorchFunctionMode):  # type: ignore[misc]
    """`model.double()` is not enough: code says `x.float()`, and keeps tensors that are no buffers."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if func in _CASTS:
            return args[0].double()
        # A tensor that is written to, or asked about, must stay itself.
        kept = int(
            name in ("__get__", "__set__", "__setitem__") or (name.endswith("_") and not name.endswith("__"))
        )
        rest, kwargs = tree_map(_widened, (tuple(args[kept:]), kwargs or {}))
        if name == "__set__":
            rest = args[kept:]
        return func(*args[:kept], *rest, **kwargs)


class Watching(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, notify: Callable[[str], None]) -> None:
        super().__init__()
        self.notify = notify

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.notify(getattr(func, "__name__", ""))
        return func(*args, **(kwargs or {}))
