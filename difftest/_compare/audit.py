"""Holds the reference itself to the truth. Frameworks copy each other's formulas, so agreeing proves little."""

from collections.abc import Callable

import numpy as np

from difftest._compare.numbers import Discrepancy, gross, rounded, widen, with_ruling
from difftest._compare.referee import EXACT
from difftest._data.arrays import Array, Values, epsilon, smallest_normal

_ROUNDINGS = 8
# The signs in which the first input and the others are moved.
_MOVES = ((1, 1), (-1, -1), (1, -1), (-1, 1))


def ordinary_rounding(dtype: str, roundings: int = 1) -> float:
    """The error that cancellation among terms of ordinary size may leave. It is no fault of the reference."""
    return 1e-5 + roundings * epsilon(dtype)


def gross_errors(
    given: Array,
    doubted: Values,
    truth_at: Callable[[Values, tuple[float, float]], Values | None],
    *,
    relative: bool,
    scale: float = 1,
) -> list[Discrepancy]:
    """`truth_at` takes a mask, and relative moves of the inputs.

    Unless `relative`, an error is none while it is as small as the rounding of terms of ordinary size. A gradient
    is a derivative times a cotangent, which may be as small as `scale`, and the derivative may overflow first.
    """
    dtype, values = given.dtype, widen(given.values)
    truth = truth_at(doubted, (0, 0))
    if truth is None:
        return []
    held = rounded(truth, dtype)
    allowed = gross(dtype) * np.abs(truth) + (
        2 * smallest_normal(dtype) if relative else ordinary_rounding(dtype, _ROUNDINGS)
    )
    error = np.nan_to_num(np.abs(values - truth), nan=np.inf, posinf=np.inf)
    # A complex number that overflows has no one right form.
    known = np.isfinite(held) if values.dtype.kind == "c" else ~np.isnan(held)
    wrong = known & (values != held) & (np.isinf(error) | (error > allowed))
    wrong &= ~(np.isinf(values) & (rounded(truth / scale, dtype) == values))
    for first, others in _MOVES:
        near = truth_at(wrong, (first * epsilon(dtype), others * epsilon(dtype))) if wrong.any() else None
        if near is not None:
            # What moving the inputs by their last bit would explain is rounding, an overflow included.
            excused = (
                np.isnan(near)
                | (rounded(near, dtype) == values)
                | (error <= _ROUNDINGS * np.abs(near - truth))
            )
            wrong &= ~excused
    finite = np.isfinite(values) & np.isfinite(held)
    found = [
        Discrepancy("value", wrong & finite, held, allowed),
        Discrepancy("nonfinite", wrong & ~finite, held, np.nan_to_num(allowed, posinf=0)),
    ]
    return [with_ruling(each, "reference", values, dtype, EXACT) for each in found if each.wrong.any()]
