"""The family for ops that work along an axis: reductions, scans, sorts and softmax."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from difftest._data.arrays import LAYOUTS, Array, array
from difftest._data.calls import Call
from difftest._data.case import Context, Samples
from difftest.families._edges import laid_out, leaving_out, marking_defaults
from difftest.families._values import (
    DEFAULT_DTYPES,
    REALS,
    Domain,
    Shape,
    checked_domain,
    draw,
    dtype_names,
    main_dtype,
)

_TIES = [[2, 1, 2, 1], [1, 1, 1, 1], [1, 3, 3, 2]]
_SCALES = {"large": 1e6, "tiny": 1e-8, "subnormal": 1e-39}
_PLANTED = {"nan": [np.nan] * 3, "inf": [np.inf, -np.inf, np.inf], "zero": [0.0, 0.0, -0.0]}
# Around these, a detour through a narrower type would merge neighbours, and a sum overflows int8.
_LIMITS = {"int32": 2**24, "int64": 2**53, "int8": 124}


def along_axes(
    *args: Any,
    whole: bool = False,
    keepdim: bool = False,
    several: bool = False,
    domain: Domain = REALS,
    dtypes: Iterable[str] = DEFAULT_DTYPES,
    without: str | Iterable[str] = (),
) -> list[Samples]:
    """Calls `op(tensor, *args, dim)` for every axis, with edge inputs.

    `whole` adds calls that omit `dim`, `keepdim` ones with that keyword, `several` ones with a tuple of axes.
    """
    tried, domain = dtype_names(dtypes), checked_domain(domain)
    main = main_dtype(tried)

    def make(context: Context) -> Iterator[Call]:
        def drawn(label: str, shape: Shape, dtype: str = main) -> Array:
            return draw(context.rng(label, dtype), shape, dtype, domain)

        def call(label: str, tensor: Array, *dim: Any, edge: str = "", **kwargs: Any) -> Call:
            return Call(label, context.op, (tensor, *args, *dim), kwargs, edge)

        def each_way(label: str, tensor: Array, edge: str) -> Iterator[Call]:
            yield call(f"{label}-last", tensor, -1, edge=edge)
            if len(tensor.shape) > 1:
                yield call(f"{label}-first", tensor, 0, edge=edge)
            if whole:
                yield call(f"{label}-whole", tensor, edge=edge)

        for dtype in tried:
            yield call("values", drawn("values", (3, 4), dtype), 1)
        cube = drawn("axes", (3, 4, 5))
        for dim in range(-3, 3):
            yield call(f"dim{dim}", cube, dim)
        yield call("dim-keyword", cube, dim=1)
        if whole:
            for dtype in (main, *(other for other in ("int32", "bool") if other in tried and other != main)):
                yield call("whole", drawn("whole", (3, 4), dtype))
        if keepdim:
            yield call("keepdim", cube, 1, keepdim=True)
        if several:
            yield call("dims", cube, (0, 2))
            yield call("dims-repeated", cube, (1, -2), edge="invalid")
        for width in (7, 16, 33, 131, *((8, 9, 15, 17, 32, 63, 64, 65) if context.thorough else ())):
            yield call(f"width-{width}", drawn(f"width-{width}", (2, width)), 1)

        if "float32" in tried:
            for edge, values in _PLANTED.items():
                # The edge value comes first, in the middle and last, each in its own row, and one row has none.
                rows = drawn(edge, (4, 5)).values.copy()
                rows[[0, 1, 2], [0, 2, 4]] = values
                yield from each_way(edge, array(rows), edge)
            for edge, values in _PLANTED.items():
                yield call(f"{edge}-only", array([values, [values[1]] * 3]), 1, edge=edge)
            for edge, scale in _SCALES.items():
                yield call(edge, array(drawn(edge, (3, 4)).values * scale), 1, edge=edge)
        for dtype, start in _LIMITS.items():
            if dtype in tried:
                yield call(
                    "limits", array(start + np.array([[1, 0, 3], [0, 1, -1]]), dtype), 1, edge="limits"
                )
        yield from each_way("ties", array(_TIES, main), "ties")
        yield from each_way("empty", drawn("empty", (2, 0)), "empty")
        yield from each_way("0-d", drawn("0-d", ()), "0-d")
        yield call("one-element", drawn("one-element", (1,)), 0, edge="one-element")
        for layout in LAYOUTS:
            yield call(layout, laid_out(drawn(layout, (3, 4)), layout), 1, edge="noncontiguous")
        for dim in (3, -4):
            yield call(f"dim{dim}", cube, dim, edge="invalid")

    return leaving_out(without, marking_defaults(dtypes, make))
