"""`mindspore.numpy`, against NumPy itself. It has no gradients to compare, since NumPy has none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Any

from difftest import Case, array
from difftest.families import REALS, Samples, along_axes, edges, elementwise
from difftest_cases._opinfo import drawn, given
from difftest_cases._shared import all_but
from difftest_cases._thinning import few

# For integers NumPy picks the smallest float that holds them, a rule that `mindspore.numpy` does not claim to follow.
_FLOATS = ("float32", "float64", "float16")
_BITS = ("int64", "int32", "uint8", "bool")
_NUMBERS = (*_FLOATS, "int64", "int32")
_X, _V, _CUBE, _SQUARE = drawn(3, 4), drawn(5), drawn(2, 3, 4), drawn(3, 3)
_WHOLE = array([3, 1, 3, 0, 1], "int64")
_SORTED = array([-2, -1, 0.5, 2])


def _case(name: str, samples: Sequence[Samples], compare: str = "close") -> Case:
    spellings: dict[str, Any] = {"ms": f"ms.numpy.{name}", "numpy": f"np.{name}"}
    return Case(
        f"numpy.{name}", samples, compare=compare, grad=False, quick=False, reference="numpy", **spellings
    )


def _in_numpys_words(family: Samples) -> Samples:
    """The family with NumPy's keywords in place of PyTorch's."""
    words = {"dim": "axis", "keepdim": "keepdims"}
    return lambda context: (
        replace(call, kwargs={words.get(name, name): value for name, value in call.kwargs.items()})
        for call in family(context)
    )


def _pointwise(
    names: str, *domains: tuple[float, float], dtypes: Sequence[str] = _FLOATS, compare: str = "elementwise"
) -> list[Case]:
    # NumPy has other rules than any framework for mixing dtypes, and leaves integers that overflow undefined.
    samples = few(elementwise(*domains, dtypes=dtypes, without=("mixed", "limits")), composed=True)
    return [_case(name, samples, compare) for name in names.split()]


def _called(
    names: str, *argument_lists: tuple[Any, ...], compare: str = "close", unusual: str = ""
) -> list[Case]:
    calls = [family for arguments in argument_lists for family in given(*arguments)]
    without = all_but(*unusual.split(), "noncontiguous")
    return [
        _case(name, edges(calls, dtypes=("float64", "int32"), without=without), compare)
        for name in names.split()
    ]


unary = [
    *_pointwise(
        "sin cos tan arctan sinh cosh tanh arcsinh exp exp2 expm1 cbrt deg2rad rad2deg radians reciprocal",
        REALS,
    ),
    *_pointwise("log log2 log10 sqrt", (0, inf)),
    *_pointwise("arcsin arccos arctanh", (-1, 1)),
    *_pointwise("arccosh", (1, inf)),
    *_pointwise("log1p", (-1, inf)),
    *_pointwise("absolute negative positive sign square", REALS, dtypes=_NUMBERS, compare="equal"),
    *_pointwise(
        "fabs ceil floor fix rint trunc signbit isnan isinf isfinite isneginf isposinf",
        REALS,
        compare="equal",
    ),
    *_pointwise("invert logical_not", REALS, dtypes=_BITS, compare="equal"),
]
binary = [
    *_pointwise("add subtract multiply floor_divide remainder fmod divmod", REALS, REALS, dtypes=_NUMBERS),
    *_pointwise("divide true_divide arctan2 hypot logaddexp logaddexp2", REALS, REALS),
    *_pointwise("power float_power", (0, inf), REALS),
    *_pointwise("copysign heaviside isclose", REALS, REALS, compare="equal"),
    *_pointwise(
        "maximum minimum equal not_equal less less_equal greater greater_equal",
        REALS,
        REALS,
        dtypes=_NUMBERS,
        compare="equal",
    ),
    *_pointwise(
        "bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor",
        REALS,
        REALS,
        dtypes=_BITS,
        compare="equal",
    ),
    *_pointwise("gcd lcm", REALS, REALS, dtypes=_BITS[:2], compare="equal"),
]
_ALONG = list(
    map(_in_numpys_words, few(along_axes(whole=True, dtypes=_NUMBERS, without="limits"), composed=True))
)
_REDUCING = "sum mean average std var amax amin ptp argmax argmin count_nonzero cumsum cumprod"
_WITHOUT_NAN = "nansum nanmean nanstd nanvar nanmax nanmin nancumsum"
reductions = [_case(name, _ALONG) for name in f"{_REDUCING} {_WITHOUT_NAN}".split()]
_MOVING: dict[str, list[tuple[Any, ...]]] = {
    "ravel transpose squeeze fliplr flipud atleast_3d diagflat": [(_X,), (_SQUARE,)],
    "flip expand_dims roll rollaxis tril triu diagonal diag rot90": [(_X, 1), (_X, -1)],
    "repeat tile": [(_X, 2)],
    "reshape": [(_X, (2, -1))],
    "broadcast_to": [(_V, (2, 5))],
    "swapaxes moveaxis": [(_CUBE, 0, -1)],
    "concatenate stack hstack vstack dstack column_stack": [([_X, _X],), ([_V, _V],)],
    "split array_split": [(_X, 2, 1), (_V, (1, 3))],
    "append": [(_X, _V), (_X, _X, 0)],
    "take": [(_V, _WHOLE), (_X, array([2, 0], "int64"), 1)],
    "take_along_axis": [(_X, array([[3], [0], [1]], "int64"), 1)],
    "pad": [
        (_X, 1),
        *((_X, ((1, 2), (2, 0)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    ],
    "clip": [(_X, -1.0, 2.0)],
    "where": [(array([1, 0, 0, 1], "bool"), _X, _X)],
}
moving = [
    case
    for names, lists in _MOVING.items()
    for case in _called(names, *lists, compare="equal", unusual="nan zero")
]
computing = [
    *_called("dot matmul inner kron tensordot", (_SQUARE, _SQUARE), unusual="nan"),
    *_called("outer convolve correlate polyadd polysub polymul polyval", (_V, drawn(3))),
    *_called("cross", (drawn(2, 3), drawn(2, 3))),
    *_called("trace cov corrcoef diff ediff1d gradient", (_X,), unusual="nan"),
    *_called("vander polyder polyint unwrap", (_V,)),
    *_called("interp", (_V, _SORTED, drawn(4))),
    *_called("searchsorted", (_SORTED, _V), (_SORTED, _SORTED, "right")),
    *_called("digitize", (_V, _SORTED), (_SORTED, _SORTED, True)),
    *_called("histogram", (drawn(20), 4, (-3, 3))),
    *_called("bincount unique argwhere", (_WHOLE,)),
    *_called("isin intersect1d setdiff1d", (_WHOLE, array([1, 2], "int64"))),
    *_called("array_equal array_equiv", (_X, _X), unusual="nan"),
]
making = [
    *_called("arange", (5,), (1, 8, 3), (0.0, 1.0, 0.25)),
    *_called("linspace logspace geomspace", (0.5, 2.0, 5), (0.5, 2.0, 4, False)),
    *_called("eye tri tril_indices triu_indices identity diag_indices", (3,)),
    *_called("bartlett blackman hamming hanning", (6,), (1,)),
]
