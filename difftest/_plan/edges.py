"""Edges: what is unusual about a call's inputs. Families label their own calls, and this labels the others."""

from collections.abc import Callable
from typing import Any

import numpy as np

from difftest._data.arrays import Array, Values, dtype_class, is_inexact, smallest_normal
from difftest._data.calls import Call

# Ordinary values lie between these sizes, and the families' `tiny` and `large` ones outside them.
_TINY, _LARGE = 1e-2, 30


def _sizes(given: Array) -> Values:
    return np.asarray(np.abs(given.values.astype(complex)))


def _is_subnormal(given: Array) -> object:
    return is_inexact(given.dtype) and (given.values != 0) & (_sizes(given) < smallest_normal(given.dtype))


_Test = Callable[[Array], Any]
# The edges that are obvious enough to label a call that no family has labelled.
_OBVIOUS: dict[str, _Test] = {
    "empty": lambda given: not given.size,
    "nan": lambda given: np.isnan(given.values),
    "inf": lambda given: np.isinf(given.values),
    "subnormal": _is_subnormal,
    "large": lambda given: is_inexact(given.dtype) and _sizes(given) > 1e10,
    "limits": lambda given: dtype_class(given.dtype) == "integer" and _sizes(given) > 2**24,
}
# Whether an input still has the edge with which its family labelled the call.
_SHOWN_BY: dict[str, _Test] = {
    **_OBVIOUS,
    "large": lambda given: _sizes(given) > _LARGE,
    "limits": lambda given: _sizes(given) > _LARGE,
    "tiny": lambda given: (given.values != 0) & (_sizes(given) < _TINY),
    "zero": lambda given: given.values == 0,
    "noncontiguous": lambda given: bool(given.layout),
}
# The edges that single elements have.
OF_ELEMENTS: dict[str, _Test] = {
    **{edge: _SHOWN_BY[edge] for edge in ("nan", "inf", "subnormal", "tiny")},
    "large": lambda given: is_inexact(given.dtype) and _sizes(given) > _LARGE,
    "limits": lambda given: not is_inexact(given.dtype) and _sizes(given) > _LARGE,
    "zero": _SHOWN_BY["zero"],
}


def edge_of(call: Call) -> str:
    """The edge that the call's inputs plainly have, if they have one."""
    return next((edge for edge, test in _OBVIOUS.items() if _shows(call, test)), "")


def edge_at(call: Call, wrong: Values) -> str | None:
    """For an elementwise call, the edge of its inputs where `wrong` is set. It is empty if any are ordinary.

    A sample with a NaN in it has ordinary elements too, and an ordinary sample may hold a tiny one.
    The answer is None where values alone cannot tell.
    """
    if (call.edge and call.edge not in OF_ELEMENTS) or not call.is_plain:
        return None
    try:
        inputs = [given.holding(np.broadcast_to(given.values, wrong.shape)[wrong]) for given in call.arrays]
    except ValueError:
        return None
    shown = {
        edge: np.any([np.broadcast_to(test(given), given.shape) for given in inputs], axis=0)
        for edge, test in OF_ELEMENTS.items()
    }
    if not np.any(list(shown.values()), axis=0).all():
        return ""
    return max(shown, key=lambda edge: (edge == call.edge and shown[edge].any(), shown[edge].sum()))


def edge_after_shrinking(edge: str, original: Call, shrunk: Call) -> str:
    """The label stays unless shrinking has removed the very elements that it stood for.

    A label that values alone do not show, such as `invalid` or `domain`, always stays.
    """
    if edge == "ties":
        return edge if has_ties(shrunk) or not has_ties(original) else edge_of(shrunk)
    if edge == "cotangent":
        return edge if shrunk.cotangent_layout else edge_of(shrunk)
    test = _SHOWN_BY.get(edge)
    return edge_of(shrunk) if test and _shows(original, test) and not _shows(shrunk, test) else edge


def _shows(call: Call, test: _Test) -> bool:
    return any(np.asarray(test(given)).any() for given in call.arrays)


def has_ties(call: Call) -> bool:
    values = np.concatenate([[], *(given.values.ravel() for given in call.arrays)])
    return len(np.unique(values)) < len(values)
