"""Whether a write through a view reaches its base, and whether a write to a copy does not.

Each function writes into a tensor of its own making, so that the input stays a leaf for the gradient.
"""

from __future__ import annotations

from typing import Any

from difftest import Case
from difftest.families import function, tensors

_SAMPLES = tensors((3, 4), dtypes=("float32", "float16", "int64"))
# The functions use only methods that MindSpore's tensors have too, so `ms` and `mint` run them as
# they are written.
_OPTIONS: dict[str, Any] = {"compare": "equal", "ms": "op", "mint": "op", "quick": False}
_aliasing = function(_SAMPLES, **_OPTIONS)

_WRITE = """
def op(x):
    base = x + 1
    {part} = {expression}
    {part}[0] = 50
    return base, {part}
"""
_VIEWS = {
    "reshape": "base.reshape(-1)",
    "view": "base.view(4, 3)",
    "flatten": "base.flatten()",
    "transpose": "base.swapaxes(0, 1)",
    "permute": "base.permute(1, 0)",
    "unsqueeze": "base.unsqueeze(1)",
    "squeeze": "base.reshape(3, 1, 4).squeeze(1)",
    "row": "base[1]",
    "slice": "base[1:, ::2]",
    "narrow": "base.narrow(1, 1, 2)",
    "diagonal": "base.diagonal()",
    "split": "base.split(2, 1)[1]",
    "chunk": "base.chunk(2, 1)[1]",
    "unbind": "base.unbind(0)[1]",
    "contiguous": "base.contiguous()",
}
_COPIES = {
    "clone": "base.clone()",
    "index_list": "base[[0, 2]]",
    "flattened_transpose": "base.swapaxes(0, 1).reshape(-1)",
}
writes = [
    Case(f"{prefix}_{name}", _SAMPLES, function=_WRITE.format(part=part, expression=expression), **_OPTIONS)
    for prefix, part, expressions in (("write_through", "view", _VIEWS), ("write_to", "copy", _COPIES))
    for name, expression in expressions.items()
]


@_aliasing
def write_to_base(x: Any) -> Any:
    base = x + 1
    view = base[1:]
    base[1] = 50
    return base, view


@_aliasing
def write_through_chained_index(x: Any) -> Any:
    base = x + 1
    base[1][2] = 50
    return base


@_aliasing
def add_through_view(x: Any) -> Any:
    base = x + 1
    base[1].add_(x[0])
    return base


@_aliasing
def augment_through_view(x: Any) -> Any:
    base = x + 1
    view = base[1]
    view += x[0]
    return base, view


@_aliasing
def augment_a_slice(x: Any) -> Any:
    base = x + 1
    base[1:] *= x[0]
    return base


@_aliasing
def augment_an_alias(x: Any) -> Any:
    base = x + 1
    alias = base
    alias += x
    return base, alias
