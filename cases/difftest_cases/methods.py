"""Tensor methods and their in-place forms, called by the same name on every backend that has them."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from difftest import Case, DType, Spelling, array
from difftest.families import (
    REALS,
    Samples,
    along_axes,
    edges,
    elementwise,
    sample,
    tensors,
    with_arguments,
)
from difftest_cases import _chance as chance
from difftest_cases._opinfo import drawn, many
from difftest_cases._promises import picked, sorted_along, top_k
from difftest_cases._thinning import FEW_DTYPES, few

_POSITIVE, _UNIT = (0, inf), (-1, 1)
_BITS = ("int64", "int32", "uint8", "bool")
_ONE, _TWO = elementwise(dtypes=FEW_DTYPES), elementwise(REALS, REALS, dtypes=FEW_DTYPES)
_MATRIX, _CUBE = tensors((3, 4)), tensors((2, 3, 4))
_MASK = array(np.arange(12).reshape(3, 4) % 3 == 1, "bool")
_ROWS = array([2, 0], "int64")
# No column repeats a row, since it is undefined which of two writes to one element wins.
_PLACES = array([[2, 0, 1, 0], [0, 1, 2, 2]], "int64")
_SOURCE = array(np.arange(8).reshape(2, 4) + 10.25)


def _method(name: str, samples: Sequence[Samples], compare: str = "close", **options: Any) -> Case:
    chosen = few(samples, in_place=name.endswith("_"))
    return Case(f"Tensor.{name}", chosen, compare=compare, quick=False, **options)


def _both(name: str, samples: Sequence[Samples], compare: str = "elementwise") -> list[Case]:
    """The method and its in-place form."""
    return [_method(name, samples, compare), _method(f"{name}_", samples, compare)]


def _by_int32_index(name: str, last: str, samples: Sequence[Samples], compare: str) -> list[Case]:
    """The method and its in-place form. MindSpore's takes only int32 indices, and PyTorch's `index_fill` only int64."""
    spelling = f"input.{name}(dim, index.int(), {last})"
    return [
        _method(name, samples, compare, params=f"input, dim, index, {last}", ms=spelling),
        _method(f"{name}_", samples, compare),
    ]


def _called(on: Sequence[Samples], *argument_lists: tuple[Any, ...]) -> list[Samples]:
    """A call for each list of arguments, then the edges of the first."""
    calls = [
        family
        for index, arguments in enumerate(argument_lists)
        for family in with_arguments(on, *arguments, id=f"form{index}")
    ]
    return edges(calls, dtypes=FEW_DTYPES, without=("empty", "0-d", "limits", "mixed"))


_UNARY_DOMAINS = {
    **dict.fromkeys(("exp", "expm1", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh"), REALS),
    **dict.fromkeys(("sigmoid", "erf", "reciprocal", "square"), REALS),
    **dict.fromkeys(("log", "log2", "log10", "sqrt", "rsqrt"), _POSITIVE),
    **dict.fromkeys(("asin", "acos", "erfinv"), _UNIT),
    "log1p": (-1, inf),
}
unary = [
    case
    for name, domain in _UNARY_DOMAINS.items()
    for case in _both(name, elementwise(domain, dtypes=FEW_DTYPES, without="limits"))
]
rounding = [
    case
    for name in ("abs", "neg", "sign", "floor", "ceil", "round", "trunc")
    for case in _both(name, _ONE + sample(array([-2.5, -0.5, 0.5, 1.5]), id="halves", edge="ties"), "equal")
]
# PyTorch lets a gradient pass through `logical_not_` untouched, which is no derivative of it.
predicates = [
    _method(name, _ONE, "equal", grad=False)
    for name in ("isnan", "isinf", "isfinite", "logical_not", "logical_not_")
]

_ALPHA = with_arguments(tensors((2, 3), (2, 3)), alpha=2, id="alpha")
_ROUNDED = [
    family
    for mode in ("floor", "trunc")
    for family in with_arguments(
        tensors((2, 3), (2, 3), dtypes=("float32", "int64")), rounding_mode=mode, id=mode
    )
]
arithmetic = [
    *_both("add", _TWO + _ALPHA),
    *_both("sub", _TWO + _ALPHA),
    *_both("div", _TWO + _ROUNDED),
    *(case for name in ("mul", "remainder", "fmod", "floor_divide", "atan2") for case in _both(name, _TWO)),
    *_both("pow", elementwise(_POSITIVE, REALS, dtypes=FEW_DTYPES, without="limits")),
    *_both(
        "lerp", _called(tensors((3, 4), (3, 4)), (0.25,), (1.5,), (array([0.1, 0.4, 0.6, 0.9]),)), "close"
    ),
    *_both("addcmul", _called(tensors((3, 4), (3, 4), (4,)), ()), "close"),
    *_both("addcdiv", _called(tensors((3, 4), (3, 4), (4,)), ()), "close"),
    *_both("clamp", _called(_MATRIX, (-1, 2), (None, 1), (-1, None), (2, -1), (-0.5, 0.5)), "equal"),
]
comparisons = [
    *(case for name in ("eq", "ne", "lt", "le", "gt", "ge") for case in _both(name, _TWO, "equal")),
    *(_method(name, _TWO, "equal") for name in ("maximum", "minimum", "logical_and", "logical_or")),
    *(
        case
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
        for case in _both(name, elementwise(REALS, REALS, dtypes=_BITS), "equal")
    ),
]

_REDUCED = along_axes(whole=True, keepdim=True, dtypes=("float32", "int64", "bool"), without="limits")
_SCANNED = along_axes(dtypes=("float32", "int64", "bool"), without="limits")


def _deviation(name: str) -> Case:
    """The case of `std` or `var`. MindSpore calls the correction `ddof`, and has 0 for it by default."""
    template = f"input.{name}(dim, ddof=correction, keepdims=keepdim)"
    return _method(
        name,
        _REDUCED,
        params="input, dim=None, *, correction=1, keepdim=False",
        defaults={"correction": 1},
        ms=Spelling(
            template, lambda input, dim=None, *, correction=1, keepdim=False: not isinstance(dim, bool)
        ),
    )


reductions = [
    *(_method(name, _REDUCED) for name in ("sum", "mean", "prod")),
    *(_deviation(name) for name in ("std", "var")),
    *(_method(name, _REDUCED, "equal") for name in ("amax", "amin", "argmax", "argmin", "all", "any")),
    *(_method(name, _REDUCED, "equal", promise=picked, ties=True) for name in ("max", "min")),
    *(_method(name, _SCANNED) for name in ("cumsum", "cumsum_", "cumprod", "logsumexp", "softmax")),
    _method("sort", _SCANNED, "equal", promise=sorted_along, ties=True),
    _method("topk", along_axes(2, dtypes=("float32", "int64")), "equal", promise=top_k, ties=True),
]
products = [
    _method("matmul", _called(tensors((2, 3), (3, 4)) + tensors((2, 2, 3), (3,)), ())),
    _method("mm", _called(tensors((2, 3), (3, 4)), ())),
    _method("bmm", _called(tensors((2, 2, 3), (2, 3, 4)), ())),
    *_both("addmm", _called(tensors((2, 4), (2, 3), (3, 4)), ()), "close"),
]

_MOVES = {
    "reshape": _called(_CUBE, (4, 6), ((6, -1),), (-1,)),
    "view": _called(_CUBE, (4, 6), ((6, -1),), (-1,)),
    "flatten": _called(_CUBE, (), (1,), (0, 1)),
    "permute": _called(_CUBE, (2, 0, 1), ((1, -1, 0),)),
    "transpose": _called(_CUBE, (0, 2), (-1, 1)) + with_arguments(_MATRIX, 0, 1),
    "t": _called(_MATRIX + tensors((3,)), ()),
    "squeeze": _called(tensors((1, 3, 1, 2)), (), (0,), (-2,), (1,)),
    "unsqueeze": _called(_MATRIX, (0,), (2,), (-1,)),
    "expand": _called(tensors((4, 1)), (4, 2), (2, -1, 3), ((4, 5),)),
    "repeat": _called(_MATRIX, (2, 1), (2, 1, 2), ((1, 2),)),
    "repeat_interleave": _called(_MATRIX, (2, 1), (2,), (array([1, 0, 2], "int64"), 0)),
    "flip": _called(_CUBE, ((0,),), ((1, -1),)),
    "roll": _called(_MATRIX, (1, 1), (-5,), ((1, 2), (0, 1))),
    "narrow": _called(_MATRIX, (1, 1, 2), (0, -2, 2)),
    "split": _called(_MATRIX, (2, 1), (2,), ([1, 3], -1)),
    "chunk": _called(_MATRIX, (2, 1), (2,), (3, -1)),
    "unbind": _called(_MATRIX, (), (1,)),
    "diagonal": _called(_MATRIX, (), (1,), (-1, 1, 0)),
    "gather": _called(_MATRIX, (0, _PLACES), (-1, _PLACES)),
    "index_select": _called(_MATRIX, (0, _ROWS), (-1, _ROWS)),
    "masked_select": _called(_MATRIX, (_MASK,)),
    "clone": _ONE,
    "contiguous": _ONE,
}
moves = [_method(name, samples, "exact") for name, samples in _MOVES.items()]
writes = [
    *_both("tril", _called(_MATRIX, (), (1,), (-1,)), "equal"),
    *_both("triu", _called(_MATRIX, (), (1,), (-1,)), "equal"),
    *_both("masked_fill", _called(_MATRIX, (_MASK, 7), (_MASK, -inf), (_MASK, array(7.5))), "exact"),
    *_by_int32_index("index_fill", "value", _called(_MATRIX, (0, _ROWS, 7), (-1, _ROWS, 7.5)), "exact"),
    *_both("index_copy", _called(_MATRIX, (0, _ROWS, _SOURCE)), "exact"),
    *_both("scatter", _called(_MATRIX, (0, _PLACES, _SOURCE), (0, _PLACES, 7.5)), "exact"),
    *_by_int32_index(
        "index_add",
        "source",
        _called(_MATRIX, (0, _ROWS, _SOURCE), (0, array([1, 1], "int64"), _SOURCE)),
        "close",
    ),
    *_both("scatter_add", _called(_MATRIX, (0, _PLACES, _SOURCE), (1, _PLACES, _SOURCE)), "close"),
    _method("masked_scatter_", _called(_MATRIX, (_MASK, _SOURCE)), "exact"),
    _method("index_put_", _called(_MATRIX, ((_ROWS,), _SOURCE), ((_ROWS,), _SOURCE, True)), "equal"),
    _method("new_full", _called(_MATRIX, ((2, 3), 7), ((), 1)), "exact", grad=False),
    _method("zero_", _ONE, "exact"),
    _method("fill_", with_arguments(_ONE, 7) + with_arguments(_MATRIX, array(7.5), id="tensor"), "exact"),
    _method("copy_", elementwise(REALS, REALS, dtypes=FEW_DTYPES), "exact"),
    _method("fill_diagonal_", _called(_MATRIX, (7.0,)), "exact"),
]

# An integer dtype cannot hold NaN, an infinity or a wider integer, and the cast of one is undefined.
_CASTABLE = elementwise(dtypes=FEW_DTYPES, without=("nan", "inf", "limits"))
casts = [
    *(_method(name, _ONE, "exact") for name in ("float", "double", "half", "bool")),
    *(_method(name, _CASTABLE, "equal") for name in ("int", "long")),
    *(_method(name, _called(_MATRIX, ()), "exact") for name in ("T", "mT")),
    _method("to", _called(_MATRIX, (DType("float64"),), (DType("int32"),), (DType("bool"),)), "exact"),
]


# These values lie outside every range that is asked for, so that a tensor left as it was is noticed.
_UNFILLED = tensors((3, 4), dtypes=("float32", "float64", "float16"), domain=(10, 20))
_MANY = drawn(chance.DRAWS, domain=(10, 20))


def _random(name: str, promise: Any, id: str, *arguments: float) -> Case:
    samples = _UNFILLED + with_arguments(_UNFILLED, *arguments, id=id) + many(_MANY, *arguments)
    return _method(name, samples, "random", promise=promise)


random = [
    _random("uniform_", chance.uniform_between, "range", -3, -2),
    _random("normal_", chance.normal_in_place, "moved", 5, 0.5),
    _random("bernoulli_", chance.coins_in_place, "p", 0.2),
]
