"""The plainest tolerance for an assertion that fails on a wrong answer, and passes on any right one."""

import math
from collections.abc import Iterator
from decimal import ROUND_UP, Context
from typing import NamedTuple

import numpy as np

from difftest._compare.numbers import widen
from difftest._data.arrays import Values

# What a person would write for each dtype, as a power of ten.
_USUAL = {"float16": -2, "bfloat16": -1, "float64": -7, "complex128": -7}
_USUAL_OTHERWISE = -4


class Closeness(NamedTuple):
    expected: Values  # rounded to `digits`
    digits: int
    rtol: float
    atol: float

    def holds(self, actual: Values) -> Values:
        return np.asarray(np.isclose(widen(actual), self.expected, self.rtol, self.atol, equal_nan=True))


def significant(values: Values, digits: int) -> Values:
    def rounded(value: float) -> float:
        short = float(f"{value:.{digits}g}")
        return short if math.isfinite(short) else value

    wide = widen(values)
    for part in (wide.real, wide.imag) if wide.dtype.kind == "c" else (wide,):
        part[...] = np.reshape([rounded(value) for value in part.reshape(-1).tolist()], part.shape)
    return wide


def usual(right: Values, dtype: str) -> Closeness:
    """For an answer of which no wrong version was seen. A small element may have come from large ones."""
    power, sizes = _USUAL.get(dtype, _USUAL_OTHERWISE), np.abs(widen(right))
    scale = float(sizes.max()) if sizes.max() > 1e-6 else 1.0
    atol = _rounded_up(scale * 10.0**power) if sizes.min() < scale / 100 else 0.0
    return Closeness(significant(right, 2 - power), 2 - power, float(f"1e{power}"), atol)


def separating(wrong: Values, right: Values, allowed: Values, dtype: str) -> Closeness | None:
    """`allowed` is how far a right answer may lie from `right`. None if no one tolerance tells the two apart."""
    finite = np.isfinite(right)
    with np.errstate(all="ignore"):
        for candidate in _candidates(right, float(allowed[finite].max(initial=0)), dtype):
            bound = candidate.atol + candidate.rtol * np.abs(candidate.expected)
            admits_the_right = (np.abs(candidate.expected - right) + allowed <= bound)[finite].all()
            if admits_the_right and not candidate.holds(wrong).all():
                return candidate
    return None


def _candidates(right: Values, allowed: float, dtype: str) -> Iterator[Closeness]:
    start = _USUAL.get(dtype, _USUAL_OTHERWISE)
    powers = [*range(start, -17, -1), *range(start + 1, 0)]
    for factors in ((1,), (5, 2)):
        for atol in dict.fromkeys(
            (0.0, max(_rounded_up(allowed), float(f"1e{start - 2}")), _rounded_up(allowed))
        ):
            for power, factor in ((power, factor) for power in powers for factor in factors):
                for digits in (max(1 - power, 4), max(3 - power, 4)):
                    yield Closeness(significant(right, digits), digits, float(f"{factor}e{power}"), atol)
    if math.isfinite(allowed):
        yield from (
            Closeness(widen(right), 17, 0.0, atol) for atol in (float(f"{allowed * 1.05:.2g}"), allowed)
        )


def _rounded_up(value: float) -> float:
    """To one digit."""
    return float(Context(1, ROUND_UP).create_decimal(f"{value:.6g}")) if 0 < value < 1e300 else 0.0
