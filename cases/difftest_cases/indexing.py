"""Indexing and assignment. No assignment repeats an index, since PyTorch leaves that result undefined."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from difftest import Case, array
from difftest.families import Call, Context, Samples, draw

_SHAPE = (3, 4, 5)
_ALL = slice(None)


def _long(values: Any) -> Any:
    return array(values, "int64")


def _mask(*shape: int) -> Any:
    return array(np.arange(np.prod(shape)).reshape(shape) % 3 != 1, "bool")


# Each key is a sample's id, after its edge and a colon if it has one.
_BASIC: dict[str, Any] = {
    "integer": 1,
    "negative": -1,
    "element": (1, -2, 3),
    "slice": slice(1, 3),
    "step": (_ALL, slice(None, None, 2), slice(1, None, 3)),
    "from-the-end": (slice(-2, None), slice(None, -1)),
    "past-the-end": (slice(1, 99), slice(-99, 2)),
    "ellipsis": (..., 2),
    "inner-ellipsis": (1, ..., slice(2)),
    "new-axis": (None, 1, None),
    "whole": ...,
    "empty:backwards": slice(2, 1),
    "invalid:negative-step": slice(None, None, -1),
    "invalid:zero-step": slice(None, None, 0),
    "invalid:out-of-range": 3,
    "invalid:too-many": (0, 0, 0, 0),
}
_ADVANCED: dict[str, Any] = {
    "tensor": _long([2, 0]),
    "negative": _long([-1, 0]),
    "int32": array([2, 0], "int32"),
    "list": [2, 0],
    "matrix": (_ALL, _long([[3, 0], [1, 2]])),
    "pair": (_long([0, 2]), _long([3, 1])),
    "broadcast-pair": (_long([[0], [2]]), _long([3, 1, 0])),
    "separated": (_long([0, 2]), _ALL, _long([4, 1])),
    "after-slice": (slice(1, None), _long([3, 1])),
    "after-ellipsis": (..., _long([4, 0, 2])),
    # NumPy counts the integer as an index array here, and moves the axis; PyTorch does not.
    "integer-and-tensor": (1, _ALL, _long([4, 1])),
    "0-d:tensor": _long(1),
    "empty:tensor": _long([]),
    "invalid:out-of-range": _long([0, 3]),
    "invalid:floats": array([0, 1], constant=True),
    "invalid:shapes-clash": (_long([0, 1]), _long([0, 1, 2])),
}
_MASKS: dict[str, Any] = {
    "full": _mask(*_SHAPE),
    "rows": _mask(3),
    "two-axes": _mask(3, 4),
    "inner": (_ALL, _mask(4)),
    "last": (..., _mask(5)),
    "list": [True, False, True],
    "with-integer": (_mask(3), 2),
    "with-tensor": (_mask(3), _long([3, 1])),
    "all": array(np.ones(_SHAPE), "bool"),
    "scalar:true": True,
    "empty:false": False,
    "empty:none": array(np.zeros(_SHAPE), "bool"),
    "invalid:wrong-length": _mask(4),
}
_REPEATED = {"repeated": _long([1, 1, 0, 1])}
_OTHER_DTYPES = ("float16", "int64", "bool")


def _reads(indices: Mapping[str, Any]) -> Samples:
    def make(context: Context) -> Iterator[Call]:
        tensor = draw(context.rng("tensor"), _SHAPE)
        for key, index in indices.items():
            edge, _, label = key.rpartition(":")
            yield Call(f"{edge}-{label}".lstrip("-"), context.op, (tensor, index), edge=edge)
        label, index = next(iter(indices.items()))
        for dtype in _OTHER_DTYPES:
            yield Call(label, context.op, (draw(context.rng("tensor"), _SHAPE, dtype), index))
        yield Call(
            "transposed", context.op, (replace(tensor, layout="transposed"), index), edge="noncontiguous"
        )

    return make


def _selected_shape(index: Any) -> tuple[int, ...]:
    """The shape of `tensor[index]` in PyTorch, which applies integers before index arrays."""
    parts = [getattr(part, "values", part) for part in (index if isinstance(index, tuple) else (index,))]
    if len(parts) == 3 and type(parts[0]) is int:
        return tuple(np.zeros(_SHAPE)[parts[0]][tuple(parts[1:])].shape)
    return tuple(np.zeros(_SHAPE)[tuple(parts)].shape)


def _writes(indices: Mapping[str, Any]) -> Samples:
    """Each selection gets a tensor of its own shape, or a number if the selection is invalid."""

    def make(context: Context) -> Iterator[Call]:
        for call in _reads(indices)(context):
            tensor, index = call.args
            shape = None if call.edge == "invalid" else _selected_shape(index)
            value = 7.5 if shape is None else draw(context.rng("value"), shape, tensor.dtype, (10, 20))
            yield replace(call, args=(tensor, index, value))

    return make


def _values(context: Context) -> Iterator[Call]:
    """What may stand on the right of an assignment."""

    def drawn(shape: tuple[int, ...], dtype: str = "float32") -> Any:
        return draw(context.rng(shape, dtype), shape, dtype, (10, 20))

    for name, index in {"slice": slice(1, None), "tensor": _long([2, 0]), "mask": _mask(3)}.items():
        for label, edge, dtype, value in (
            ("number", "scalar", "float32", 7.5),
            ("fraction", "scalar", "int64", 7.5),
            ("past-2**24", "limits", "int64", 2**24 + 1),
            ("row", "", "float32", drawn((4,))),
            ("leading-ones", "", "float32", drawn((1, 2, 4))),
            ("0-d", "0-d", "float32", drawn(())),
            ("float64", "mixed", "float32", drawn((2, 4), "float64")),
            ("shapes-clash", "invalid", "float32", drawn((3,))),
        ):
            tensor = draw(context.rng("tensor"), (3, 4), dtype)
            yield Call(f"{name}-{label}", context.op, (tensor, index, value), edge=edge)


indexing = [
    Case(f"Tensor.__{name}", samples, compare="exact", quick=False)
    for name, samples in {
        "getitem__": _reads(_BASIC),
        "getitem__:advanced": _reads({**_ADVANCED, **_REPEATED}),
        "getitem__:mask": _reads(_MASKS),
        "setitem__": _writes(_BASIC),
        "setitem__:advanced": _writes(_ADVANCED),
        "setitem__:mask": _writes(_MASKS),
        "setitem__:value": _values,
    }.items()
]
