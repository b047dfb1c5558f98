"""Whether a write through a view reaches its base, and whether a write to a copy does not.

Each function writes into a tensor of its own making, so that the input stays a leaf for the gradient.
"""

from __future__ import annotations

from typing import Any

from difftest.families import function, tensors

# The functions use only methods that MindSpore's tensors have too, so `ms` and `mint` run them as
# they are written.
_aliasing = function(
    tensors((3, 4), dtypes=("float32", "float16", "int64")), compare="equal", ms="op", mint="op", quick=False
)


@_aliasing
def write_through_reshape(x: Any) -> Any:
    base = x + 1
    view = base.reshape(-1)
    view[0] = 50
    return base, view


@_aliasing
def write_through_view(x: Any) -> Any:
    base = x + 1
    view = base.view(4, 3)
    view[0] = 50
    return base, view


@_aliasing
def write_through_flatten(x: Any) -> Any:
    base = x + 1
    view = base.flatten()
    view[0] = 50
    return base, view


@_aliasing
def write_through_transpose(x: Any) -> Any:
    base = x + 1
    view = base.swapaxes(0, 1)
    view[0] = 50
    return base, view


@_aliasing
def write_through_permute(x: Any) -> Any:
    base = x + 1
    view = base.permute(1, 0)
    view[0] = 50
    return base, view


@_aliasing
def write_through_unsqueeze(x: Any) -> Any:
    base = x + 1
    view = base.unsqueeze(1)
    view[0] = 50
    return base, view


@_aliasing
def write_through_squeeze(x: Any) -> Any:
    base = x + 1
    view = base.reshape(3, 1, 4).squeeze(1)
    view[0] = 50
    return base, view


@_aliasing
def write_through_row(x: Any) -> Any:
    base = x + 1
    view = base[1]
    view[0] = 50
    return base, view


@_aliasing
def write_through_slice(x: Any) -> Any:
    base = x + 1
    view = base[1:, ::2]
    view[0] = 50
    return base, view


@_aliasing
def write_through_narrow(x: Any) -> Any:
    base = x + 1
    view = base.narrow(1, 1, 2)
    view[0] = 50
    return base, view


@_aliasing
def write_through_diagonal(x: Any) -> Any:
    base = x + 1
    view = base.diagonal()
    view[0] = 50
    return base, view


@_aliasing
def write_through_split(x: Any) -> Any:
    base = x + 1
    view = base.split(2, 1)[1]
    view[0] = 50
    return base, view


@_aliasing
def write_through_chunk(x: Any) -> Any:
    base = x + 1
    view = base.chunk(2, 1)[1]
    view[0] = 50
    return base, view


@_aliasing
def write_through_unbind(x: Any) -> Any:
    base = x + 1
    view = base.unbind(0)[1]
    view[0] = 50
    return base, view


@_aliasing
def write_through_contiguous(x: Any) -> Any:
    base = x + 1
    view = base.contiguous()
    view[0] = 50
    return base, view


@_aliasing
def write_to_clone(x: Any) -> Any:
    base = x + 1
    copy = base.clone()
    copy[0] = 50
    return base, copy


@_aliasing
def write_to_index_list(x: Any) -> Any:
    base = x + 1
    copy = base[[0, 2]]
    copy[0] = 50
    return base, copy


@_aliasing
def write_to_flattened_transpose(x: Any) -> Any:
    base = x + 1
    copy = base.swapaxes(0, 1).reshape(-1)
    copy[0] = 50
    return base, copy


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
