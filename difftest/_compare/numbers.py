"""What all comparisons of numbers share: units of error, and the record of elements that differ."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from difftest._data.arrays import Values, carrier, epsilon, is_inexact, smallest_normal
from difftest._data.results import Kind, Wrong


@dataclass(frozen=True)
class Discrepancy:
    kind: Kind
    wrong: Values  # a mask of the elements
    expected: Values  # what a right answer is near to
    allowed: Values | float  # the largest allowed distance from `expected`
    side: Wrong | Literal[""] = ""  # who is wrong, if a referee has ruled
    ulps: float | None = None
    referee: str = ""


def relative_rounding(dtype: str, only_moves: bool = False) -> float:
    """The relative error that a sound kernel may have, from a few roundings and an approximated function or two.

    Kernels for 16 bits compute in more, and only round. The derivative of an op that `only_moves` or picks its
    elements approximates nothing.
    """
    return epsilon(dtype) * (4 if is_half(dtype) else 8 if only_moves else 48)


def rounding(values: Values, dtype: str, only_moves: bool = False) -> Values:
    """That error at each value. Subnormal numbers are as far apart as the least normal ones."""
    return np.asarray(relative_rounding(dtype, only_moves) * np.fmax(np.abs(values), smallest_normal(dtype)))


def is_half(dtype: str) -> bool:
    return dtype in ("float16", "bfloat16")


def gross(dtype: str) -> float:
    """The relative error past which a result is a wrong value, and not an imprecise one."""
    return {"bfloat16": 0.2, "float16": 0.1}.get(dtype, 0.01)


def coarsest(*dtypes: str) -> str | None:
    return max(filter(is_inexact, dtypes), key=epsilon, default=None)


def widen(values: Values) -> Values:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def rounded(truth: Values, dtype: str) -> Values:
    """The truth as the dtype holds it, which may be an infinity."""
    held = carrier(dtype) if truth.dtype.kind != "c" or dtype.startswith("complex") else "complex128"
    return widen(truth.astype(held))


def same(first: Values, second: Values) -> Values:
    """Where they are equal, or both NaN."""
    return np.asarray((first == second) | ((first != first) & (second != second)))


def compare_exactly(actual: Values, expected: Values, *, signed_zero: bool) -> list[Discrepancy]:
    unequal = ~same(actual, expected)
    masks: dict[Kind, Values] = {"value": unequal}
    if actual.dtype.kind in "fc" and expected.dtype.kind in "fc":
        finite = np.isfinite(actual) & np.isfinite(expected)
        flushed = unequal & (actual == 0) & (np.abs(expected) < np.finfo(expected.dtype).tiny)
        masks = {"value": unequal & finite & ~flushed, "nonfinite": unequal & ~finite, "subnormal": flushed}
        if signed_zero:
            masks["zero-sign"] = (
                (actual == 0) & (expected == 0) & (np.signbit(actual.real) != np.signbit(expected.real))
            )
    return [Discrepancy(kind, wrong, expected, 0.0) for kind, wrong in masks.items() if wrong.any()]


def with_ruling(found: Discrepancy, side: Wrong, values: Values, dtype: str, referee: str) -> Discrepancy:
    # A truth that cannot be told from zero has no last place to count in.
    measurable = found.wrong & (np.abs(found.expected) > np.maximum(found.allowed, smallest_normal(dtype)))
    worst = float(np.max(ulps(values, found.expected, dtype)[measurable], initial=-np.inf))
    return replace(found, side=side, referee=referee, ulps=worst if np.isfinite(worst) else None)


def ulps(values: Values, truth: Values, dtype: str) -> Values:
    return np.asarray(np.abs(widen(values) - truth) / spacing(truth, dtype))


def spacing(values: Values, dtype: str) -> Values:
    """A unit in the last place of each value."""
    size = np.maximum(np.abs(values), smallest_normal(dtype))
    return np.asarray(np.exp2(np.floor(np.log2(size))) * epsilon(dtype))
