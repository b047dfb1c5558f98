"""Reductions, scans, order statistics and histograms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from difftest import Case, Spelling, array
from difftest.families import Call
from difftest_cases._opinfo import FINITE, FLOATING, MOVED, MULTIPLIED, REDUCED, Extra, drawn, given, many, op
from difftest_cases._promises import picked

# Promises are unannotated, since they are copied into scripts.
# mypy: allow-untyped-defs

_X = drawn(3, 5)
_REPEATS = array([3, 1, 3, 2, 1])
_ALONG = given(_X, 1) + given(_X, 0, True)
_BY_KEYWORD = given(_X, dim=1) + given(_X, dim=0, keepdim=True)
_STATISTIC = Extra("nan inf large ties noncontiguous one-element", ("float64", "float16"))
# Beside an infinity, a mean that is updated element by element is NaN and one that is summed is not.
_SPREAD = Extra("nan large ties noncontiguous one-element", ("float64", "float16"))
_ORDERED = Extra("nan inf ties limits noncontiguous", ("float64", "float16", "int64", "int32", "uint8"))


def _ranked(out, input, k, dim=-1, keepdim=False):
    """The values, and what the indices pick: any of several equal elements will do."""
    x, dim = np.atleast_1d(input), -1 if dim is None else dim
    indices = out[1] if out[1].ndim == x.ndim else np.expand_dims(out[1], dim)
    return out[0], np.take_along_axis(x, indices.astype(int), dim)


def _sorting(out, input, dim=-1, descending=False, stable=False):
    """What the indices pick, and that each is used once. A stable sort has no choice."""
    order = np.atleast_1d(out).astype(int)
    return np.take_along_axis(np.atleast_1d(input), order, dim), order if stable else np.sort(order, dim)


def _distinct(out, input, sorted=True, return_inverse=False, return_counts=False, dim=None):
    """Unsorted, the values come in any order, which the inverse and the counts follow."""
    parts = out if isinstance(out, tuple) else (out,)
    if sorted or not input.size or not input.ndim:
        return parts
    rebuilt = [np.take(parts[0], parts[1], dim)] if return_inverse else []
    return (
        np.unique(parts[0], axis=dim),
        *rebuilt,
        *(np.sort(counts) for counts in parts[1 + return_inverse :]),
    )


def _unsorted(inverse: bool) -> Callable[..., bool]:
    def fits(
        input: Any,
        sorted: bool = True,
        return_inverse: bool = False,
        return_counts: bool = False,
        dim: Any = None,
    ) -> bool:
        return not sorted and not return_counts and dim is None and return_inverse == inverse

    return fits


def _spreads(name: str) -> list[Case]:
    """Two cases of the op, for calls without `unbiased` and with it. Only the first get a default `correction`."""

    def is_flag(input: Any, dim: Any = None, *_: Any, **__: Any) -> bool:
        return isinstance(dim, bool)

    def is_unbiased(*args: Any, **kwargs: Any) -> bool:
        return len(args) > 2 or "unbiased" in kwargs

    def is_corrected(*args: Any, **kwargs: Any) -> bool:
        return not is_flag(*args) and not is_unbiased(*args, **kwargs)

    def says_unbiased(call: Call) -> bool:
        return not is_corrected(*call.args, **call.kwargs)

    shared: dict[str, Any] = {
        "params": "input, dim=None, unbiased=True, keepdim=False, *, correction=None",
        "ms": [
            Spelling(f"ops.{name}(input, ddof=dim)", is_flag),
            Spelling(f"ops.{name}(input, axis=dim, ddof=correction, keepdims=keepdim)", is_corrected),
            Spelling(f"ops.{name}(input, axis=dim, ddof=unbiased, keepdims=keepdim)", is_unbiased),
        ],
    }
    return [
        op(
            name,
            _SPREAD,
            given(_X, dim=1, correction=1) + given(_X),
            # An explicit None is the default, which the calls that omit it show under its own kind.
            keep=lambda call: not says_unbiased(call) and call.kwargs.get("correction", 1) is not None,
            defaults={"correction": 1},
            **shared,
        ),
        op(f"{name}:unbiased", None, opinfo=". .unbiased", keep=says_unbiased, **shared),
    ]


spreads = [case for name in ("std", "var", "std_mean", "var_mean") for case in _spreads(name)]

totals = [
    op("all", REDUCED, _ALONG),
    op("any", REDUCED, _ALONG),
    op("count_nonzero", MOVED, given(array([[0, 1.5, 0], [2, -1, 0]]), 1)),
    op("logsumexp", _STATISTIC, _ALONG),
    op("nansum", REDUCED, _ALONG),
    op("nanmean", _STATISTIC, _ALONG),
    op("trace", MULTIPLIED, given(drawn(4, 4))),
    op("allclose", None, given(_X, _X), ms="Tensor.allclose"),
    # `ops.equal` compares element by element.
    op("equal", None, given(_X, _X), ms=None),
]

extremes = [
    op("amax", REDUCED, _ALONG, compare="equal", ties=True),
    op("amin", REDUCED, _ALONG, compare="equal", ties=True),
    op("aminmax", _ORDERED, _BY_KEYWORD + given(_X), compare="equal", ties=True, defaults={"dim": None}),
    op("argmax", REDUCED, _ALONG),
    op(
        "min",
        _ORDERED,
        _ALONG + given(_X) + given(_X, _X),
        opinfo=".reduction_with_dim .reduction_no_dim",
        compare="equal",
        ties=True,
        ms=Spelling("ops.minimum", lambda input, other: hasattr(other, "shape")),
    ),
]

scans = [
    op("cummax", _ORDERED, given(_X, 1) + given(_X, 0), compare="equal", promise=picked, ties=True),
    op("logcumsumexp", _STATISTIC, given(_X, 1)),
    op("diff", MULTIPLIED, given(_X)),
    op("gradient", FINITE, given(_X)),
    op("trapz", FLOATING, given(_X)),
    op("trapezoid", FLOATING, given(_X), ms="ops.trapz"),
    op("cumulative_trapezoid", FLOATING, given(_X)),
]

order = [
    op("argsort", _ORDERED, given(_X, 1), compare="equal", promise=_sorting),
    op("msort", _ORDERED, given(_X), compare="equal", ties=True),
    op(
        "kthvalue",
        _ORDERED,
        given(_X, 2, 1),
        compare="equal",
        promise=_ranked,
        ties=True,
        ms="Tensor.kthvalue",
    ),
    op("nanmedian", _ORDERED, _ALONG, compare="equal", promise=picked, ties=True),
    op("quantile", FLOATING, given(_X, 0.3, 1) + given(_X, 0.6), ties=True),
    op("nanquantile", FLOATING, given(_X, 0.3, 1) + given(_X, 0.6), ties=True),
    op(
        "unique",
        None,
        given(_REPEATS) + given(_REPEATS, return_inverse=True),
        more=many(_REPEATS, False, id="unsorted") + many(_REPEATS, False, True, id="unsorted-inverse"),
        compare="equal",
        promise=_distinct,
        grad=False,
        params="input, sorted=False, return_inverse=False, return_counts=False, dim=None",
        # `ops.unique` does not sort, and always returns the inverse too. The method has PyTorch's options.
        ms=[
            Spelling("ops.unique(input)[: 1 + return_inverse]", _unsorted(inverse=True)),
            Spelling("ops.unique(input)[0]", _unsorted(inverse=False)),
            Spelling(
                "Tensor.unique",
                lambda *args, **kwargs: (
                    not any(_unsorted(inverse)(*args, **kwargs) for inverse in (True, False))
                ),
            ),
        ],
    ),
    op("unique_consecutive", None, given(array([3, 3, 1, 2, 2, 3])), compare="equal", grad=False),
]

_EDGES = array([-2, -1, 0.5, 2], constant=True)
counting = [
    op("bincount", None, given(array([1, 3, 1, 0], "int64"))),
    op(
        "bucketize",
        Extra("inf noncontiguous", ("float64",)),
        given(array([-3, -1, 0, 0.5, 4]), _EDGES) + given(array([-3, -1, 0, 0.5, 4]), _EDGES, right=True),
        # Unsorted boundaries give an undefined result.
        keep=lambda call: call.edge == "invalid" or (np.diff(call.args[1].values) > 0).all(),
        params="input, boundaries, *, out_int32=False, right=False",
        ms="ops.bucketize(input, boundaries.tolist(), right=right)",
    ),
    op("searchsorted", Extra("inf", ("float64", "float16")), given(_EDGES, drawn(5))),
    op("isin", None, given(array([1, 2, 3]), array([3, 1])), grad=False),
    op("histc", None, given(drawn(20), 4, -3, 3), grad=False),
    op("histogram", None, grad=False),
    op("histogramdd", None, grad=False),
    op("cov", FINITE, given(_X)),
    op("corrcoef", FINITE, given(_X), ms="ms.numpy.corrcoef"),
]
