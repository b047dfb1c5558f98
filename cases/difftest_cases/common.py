"""Reductions, scans, sorts, selection and the matrix product."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from difftest import Case, Spelling, array
from difftest.families import (
    Call,
    Context,
    Samples,
    along_axes,
    broadcasting,
    draw,
    edges,
    reduction,
    sample,
    tensors,
    with_arguments,
)
from difftest_cases._promises import picked, sorted_along, top_k
from difftest_cases._shared import REAL_DTYPES, numpy_backed

_ROWS = tensors((3, 5))
_scan = partial(reduction, whole=False, keepdim=False, params="input, dim")

reductions = [
    reduction("sum", several=True, numpy="sum", vmap=True, dynamic=True),
    reduction("mean", several=True, numpy="mean"),
    reduction("argmin", dtypes=REAL_DTYPES, compare="exact", numpy="argmin"),
    reduction("prod", without="limits", quick=False, numpy="prod"),  # integer products overflow
    reduction(
        "max",
        dtypes=REAL_DTYPES,
        extra=tensors((2, 4), (4,), id="other"),
        compare="equal",
        quick=False,
        ms=Spelling("ops.maximum", when=lambda input, other: hasattr(other, "dtype")),
    ),
    reduction("median", dtypes=REAL_DTYPES, compare="equal", promise=picked, ties=True, quick=False),
]

scans = [
    _scan("cumsum", numpy="np.cumsum(input, dim)"),
    _scan("cumprod", without="limits", quick=False, numpy="np.cumprod(input, dim)"),
    _scan("cummin", dtypes=REAL_DTYPES, compare="equal", promise=picked, ties=True, quick=False),
    _scan("softmax", numpy="special.softmax(input, dim)"),
]

sort = Case(
    "sort",
    along_axes(whole=True, dtypes=REAL_DTYPES)
    + with_arguments(_ROWS, descending=True, id="descending")
    + sample(array([2, 1, 2, 1, 1] * 4), id="stable", edge="ties", dim=0, stable=True),
    compare="equal",
    promise=sorted_along,
    ties=True,
    params="input, dim=-1, descending=False, stable=False",
    mint="mint.sort(input, dim=dim, descending=descending, stable=stable)",
)
topk = Case(
    "topk",
    along_axes(2, whole=True, dtypes=REAL_DTYPES)
    + with_arguments(_ROWS, 3, largest=False, id="smallest")
    + with_arguments(_ROWS, 5, id="all")
    + with_arguments(tensors((3, 5), edge="empty"), 0, id="none")
    + with_arguments(tensors((3, 5), edge="invalid"), 6, id="too-many"),
    compare="equal",
    promise=top_k,
    ties=True,
    quick=False,
)


def _with_condition(context: Context) -> Iterator[Call]:
    [family] = broadcasting(2, without=("large", "tiny"))
    for call in family(context):
        yield Call(
            call.id,
            call.op,
            (draw(context.rng(call.id), call.args[0].shape, "bool"), *call.args),
            edge=call.edge,
        )


where = Case("where", _with_condition, params="condition, input, other", compare="exact", numpy="np.where")


def _listed(samples: list[Samples], *dim: int) -> list[Samples]:
    """The calls' tensors as one list, then `dim`."""

    def make(context: Context) -> Iterator[Call]:
        for call in (call for family in samples for call in family(context)):
            label = "-dim".join((call.id, *map(str, dim)))
            yield Call(label, call.op, (list(call.args), *dim), edge=call.edge)

    return [make]


cat = Case(
    "cat",
    edges(_listed(tensors((2, 3), (2, 3)), 0))
    + [family for dim in (1, -1, -2) for family in _listed(tensors((2, 3, 2), (2, 3, 2), (2, 3, 2)), dim)]
    + _listed(tensors((2, 3), (1, 3)) + tensors((2, 3)) + tensors((2, 3), (0, 3), edge="empty"))
    + _listed(tensors((2, 3), (2, 4), edge="invalid") + tensors((2, 3), (3,), edge="invalid"), 0)
    + _listed(tensors((2, 3), (2, 3), edge="invalid"), 2),
    params="tensors, dim=0",
    compare="exact",
    numpy="np.concatenate(tensors, dim)",
)


def _selecting(dim: int, index: Any, id: str, edge: str = "", dtype: str = "int64") -> list[Samples]:
    return with_arguments(tensors((3, 4), id=id, edge=edge), dim, array(index, dtype))


index_select = Case(
    "index_select",
    edges(_selecting(0, [2, 0, 2], "rows"))
    + _selecting(1, [3, 1], "columns")
    + _selecting(-1, [3, 1], "int32-index", dtype="int32")
    + _selecting(0, [], "no-index", "empty")
    + _selecting(0, 1, "0-d-index", "0-d")
    + _selecting(0, [-2], "negative-index", "invalid")
    + _selecting(0, [3], "index-too-large", "invalid")
    + _selecting(2, [0], "dim-too-large", "invalid"),
    params="input, dim, index",
    compare="exact",
    quick=False,
)

matmul = Case(
    "matmul",
    edges(tensors((3, 4), (4, 2)))
    + tensors((4,), (4,))
    + tensors((3, 4), (4,))
    + tensors((4,), (4, 2))
    + tensors((2, 3, 4), (4, 2))
    + tensors((2, 1, 3, 4), (3, 4, 2))
    + tensors((8, 96), (96, 8))
    + tensors((17, 33), (33, 9))
    + tensors((1, 1), (1, 1), edge="one-element")
    + tensors((0, 3), (3, 2), edge="empty")
    + tensors((2, 0), (0, 2), edge="empty")
    + tensors((2, 3), (2, 3), edge="invalid")
    + tensors((), (2,), edge="invalid"),
    params="input, other",
    numpy="np.matmul",
)

fft = Case(
    "fft.fft",
    edges(tensors((2, 8)), without=("nan", "inf"))  # how they spread depends on the algorithm
    + tensors((7,))
    + with_arguments(_ROWS, 4, 0, id="padded")
    + with_arguments(_ROWS, n=3, id="cut")
    + with_arguments(_ROWS, norm="ortho", id="ortho")
    + with_arguments(_ROWS, norm="forward", id="forward"),
    params="input, n=None, dim=-1, norm=None",
    raises=numpy_backed("fft"),
    quick=False,
    numpy="np.fft.fft(input, n, dim, norm)",
)
