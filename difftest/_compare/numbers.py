"""Whether two arrays of numbers are the same, and if not, which is wrong."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from difftest._data.arrays import Values, carrier, epsilon, is_inexact, smallest_normal
from difftest._data.results import Kind, Wrong


@dataclass(frozen=True)
class Tolerance:
    rtol: float  # these two are PyTorch's defaults for the dtype
    atol: float
    small: float  # the relative error past which a result inside `atol` is still suspect
    gross: float  # the relative error past which a result is a wrong value, not an imprecise one


_SINGLE, _DOUBLE = Tolerance(1.3e-6, 1e-5, 1e-4, 1e-2), Tolerance(1e-7, 1e-7, 1e-6, 1e-2)
TOLERANCES = {
    "bfloat16": Tolerance(1.6e-2, 1e-5, 6e-2, 2e-1),
    "float16": Tolerance(1e-3, 1e-5, 1e-2, 1e-1),
    "float32": _SINGLE,
    "complex64": _SINGLE,
    "float64": _DOUBLE,
    "complex128": _DOUBLE,
}
# A target may be off by this many times the reference's own error, or the effect of rounding the inputs.
SLACK = 8
# A chain of a few roundings is no bug, even where the default tolerance is a single ULP.
ROUNDINGS = 4


@dataclass(frozen=True)
class Opinion:
    """The referee's view of one array."""

    truth: Values
    spread: Callable[[], Values]  # how far the truth moves when the inputs move by their last bit
    source: str
    finite_inputs: bool  # for NaN or infinity, a formula gives one convention among several


# Given a mask of the elements in doubt, this asks the referee.
Consult = Callable[[Values], Opinion | None]


@dataclass(frozen=True)
class Discrepancy:
    kind: Kind
    wrong: Values  # a mask of the elements
    expected: Values  # what a right answer is near to
    allowed: Values | float  # and how near
    tolerance: str
    side: Wrong | Literal[""] = ""  # who is wrong, if a referee has ruled
    ulps: float | None = None
    referee: str = ""


def coarsest(*dtypes: str) -> str | None:
    return max(filter(is_inexact, dtypes), key=epsilon, default=None)


def widen(values: Values) -> Values:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def compare_exactly(actual: Values, expected: Values, *, signed_zero: bool) -> list[Discrepancy]:
    found = []
    unequal = (actual != expected) & ~((actual != actual) & (expected != expected))
    masks: dict[Kind, Values] = {"value": unequal}
    if actual.dtype.kind in "fc" and expected.dtype.kind in "fc":
        finite = np.isfinite(actual) & np.isfinite(expected)
        flushed = unequal & (actual == 0) & (np.abs(expected) < np.finfo(expected.dtype).tiny)
        masks = {"value": unequal & finite & ~flushed, "nonfinite": unequal & ~finite, "subnormal": flushed}
        if signed_zero:
            masks["zero-sign"] = (
                (actual == 0) & (expected == 0) & (np.signbit(actual.real) != np.signbit(expected.real))
            )
    for kind, wrong in masks.items():
        if wrong.any():
            found.append(Discrepancy(kind, wrong, expected, 0.0, "exact"))
    return found


def ruled_exactly(found: Discrepancy, actual: Values, opinion: Opinion | None) -> Discrepancy:
    """For an op that must be exact, the referee sides with the one that gives its truth to the bit."""
    if (
        not opinion
        or not opinion.finite_inputs
        or opinion.truth.shape != actual.shape
        or found.kind == "zero-sign"
    ):
        return found
    truth = opinion.truth.astype(found.expected.dtype)
    if (truth == found.expected)[found.wrong].all():
        return replace(found, side="target", referee=opinion.source)
    if (truth == actual)[found.wrong].all():
        return replace(found, side="reference", referee=opinion.source, expected=truth)
    return found


def compare_floats(
    actual: Values,
    expected: Values,
    dtype: str,
    consult: Consult,
    *,
    elementwise: bool = False,
    unary: bool = False,
    of_terms: bool = False,
) -> list[Discrepancy]:
    """`consult` asks the referee, and is called only if the tolerance is missed.

    With `of_terms`, even an element by itself may be a difference of terms of ordinary size, as a gradient often is.
    """
    tolerance = TOLERANCES[dtype]
    actual, expected = widen(actual), widen(expected)
    finite = np.isfinite(actual) & np.isfinite(expected)
    misplaced = ~finite & ~_same_nonfinite(actual, expected)
    error, size = np.where(finite, np.abs(actual - expected), 0), np.where(finite, np.abs(expected), 0)
    limit = tolerance.atol + tolerance.rtol * size
    outside = error > limit
    # The absolute tolerance would hide a small result that is wholly wrong.
    small_limit = tolerance.small * size + ROUNDINGS * _spacing(np.zeros(()), dtype)
    small = ~outside & (error > small_limit) if elementwise else np.zeros_like(outside)
    if not (misplaced.any() or outside.any() or small.any()):
        return []

    text = f"rtol {tolerance.rtol:g}, atol {tolerance.atol:g}"
    opinion = consult(misplaced | outside | small)
    if opinion is not None and opinion.truth.shape != expected.shape:
        opinion = None
    found = []
    if misplaced.any():
        found += _misplaced(actual, expected, misplaced, dtype, opinion, np.maximum(limit, small_limit))
    limit = np.where(small, small_limit, limit)
    if small.any():
        text += f"; small results rtol {tolerance.small:g}"
    suspect = outside | small
    if not suspect.any():
        return found
    if opinion is None:
        return found + _sorted_by_size(actual, expected, suspect, limit, dtype, text, elementwise)
    # A function of one number has no cancellation to excuse it, once it is outside the tolerance.
    excusable = small if unary else suspect
    # Where the truth is a sum that cancels to nothing, any rounding of the reference's would look gross.
    floor = tolerance.atol + of_terms * epsilon(dtype) if elementwise else tolerance.gross
    return found + _refereed(
        actual, expected, suspect, excusable, limit, dtype, text, opinion, elementwise, floor
    )


def _refereed(
    actual: Values,
    expected: Values,
    suspect: Values,
    excusable: Values,
    limit: Values,
    dtype: str,
    text: str,
    opinion: Opinion,
    elementwise: bool,
    floor: float,
) -> list[Discrepancy]:
    truth = widen(opinion.truth)
    known = np.isfinite(truth)
    off = np.where(known, np.abs(actual - truth), np.inf)
    reference_off = np.where(known & np.isfinite(expected), np.abs(expected - truth), 0)
    rounding = np.maximum(limit, ROUNDINGS * epsilon(dtype) * np.where(known, np.abs(truth), 0))

    def allowance(noise: Values) -> Values:
        # An element's own noise may be small by luck, so it also gets what is usual in its array.
        usual = 0 if elementwise else np.quantile(noise, 0.75, method="lower")
        return np.asarray(np.maximum(rounding, SLACK * np.maximum(noise, usual)))

    allowed = allowance(reference_off)
    reference_wrong = suspect & (reference_off > np.maximum(floor, _gross(truth, dtype, elementwise)))
    if ((suspect & excusable & (off > allowed)) | reference_wrong).any():
        spread = opinion.spread()
        reference_wrong &= reference_off > allowance(spread)
        # The reference's error is a measure of rounding, unless it is gross. Then it excuses nothing.
        noise = np.where(reference_wrong, 0, reference_off)
        allowed = allowance(np.maximum(noise, np.where(excusable | (not elementwise), spread, 0)))
    target_wrong = suspect & (off > allowed)

    found = []
    if target_wrong.any():
        centre = np.where(known | suspect, truth, expected)
        side: Wrong = "both" if (target_wrong & (reference_wrong | ~known)).any() else "target"
        shown = _sorted_by_size(actual, centre, target_wrong, allowed, dtype, text, elementwise)
        found += [with_ruling(each, side, actual, dtype, opinion.source) for each in shown]
    if reference_wrong.any():
        gross = Discrepancy(
            "value", reference_wrong, truth, np.maximum(limit, _gross(truth, dtype, elementwise)), text
        )
        found.append(with_ruling(gross, "reference", expected, dtype, opinion.source))
    return found


def _gross(truth: Values, dtype: str, elementwise: bool) -> Values:
    size = np.where(np.isfinite(truth), np.abs(truth), 0)
    usual = 0 if elementwise else np.quantile(size, 0.5, method="lower")
    return np.asarray(TOLERANCES[dtype].gross * np.maximum(size, usual))


def _sorted_by_size(
    actual: Values, centre: Values, wrong: Values, allowed: Values, dtype: str, text: str, elementwise: bool
) -> list[Discrepancy]:
    """One discrepancy for errors among the subnormal numbers, and one for the rest."""
    error = np.abs(actual - centre)
    subnormal = wrong & (error <= 2 * smallest_normal(dtype))
    rest = wrong & ~subnormal
    found = []
    if rest.any():
        gross = rest & ~(error <= _gross(centre, dtype, elementwise))
        found.append(Discrepancy("value" if gross.any() else "precision", rest, centre, allowed, text))
    if subnormal.any():
        found.append(Discrepancy("subnormal", subnormal, centre, allowed, text))
    return found


def _misplaced(
    actual: Values, expected: Values, wrong: Values, dtype: str, opinion: Opinion | None, limit: Values
) -> list[Discrepancy]:
    """The elements that are NaN or infinite on one side only, split by the side that is wrong there."""

    def discrepancy(mask: Values, centre: Values) -> Discrepancy:
        allowed = np.maximum(limit, _gross(centre, dtype, elementwise=True))
        return Discrepancy("nonfinite", mask, centre, allowed, "by position")

    if opinion is None or not opinion.finite_inputs:
        return [discrepancy(wrong, expected)]
    truth = rounded(opinion.truth, dtype)
    reference_right, target_right = (
        np.isclose(each, truth, TOLERANCES[dtype].gross, TOLERANCES[dtype].atol, equal_nan=True)
        for each in (expected, actual)
    )
    # The reference's result may have a wider dtype than the two are compared in, and so hold the truth itself.
    reference_right |= np.isclose(expected, widen(opinion.truth), TOLERANCES[dtype].gross, 0)
    # Where the truth is not a number, it may be one convention among several, so it convicts neither side alone.
    neither = wrong & ~reference_right & ~target_right
    both = neither & np.isfinite(truth)
    of_target, of_reference = (
        wrong & ~(target_right & ~reference_right),
        wrong & ~reference_right & (target_right | both),
    )
    found = []
    if of_target.any():
        side: Wrong | Literal[""] = "both" if both.any() else "" if neither.any() else "target"
        shown = discrepancy(of_target, np.where(both, truth, expected))
        found.append(replace(shown, side=side, referee=opinion.source if side else ""))
    if of_reference.any():
        found.append(replace(discrepancy(of_reference, truth), side="reference", referee=opinion.source))
    return found


def rounded(truth: Values, dtype: str) -> Values:
    """The truth as the dtype holds it, which may be an infinity."""
    held = carrier(dtype) if truth.dtype.kind != "c" or dtype.startswith("complex") else "complex128"
    return widen(truth.astype(held))


def with_ruling(found: Discrepancy, side: Wrong, values: Values, dtype: str, referee: str) -> Discrepancy:
    # A truth that cannot be told from zero has no last place to count in.
    measurable = found.wrong & (np.abs(found.expected) > np.maximum(found.allowed, smallest_normal(dtype)))
    worst = float(np.max(ulps(values, found.expected, dtype)[measurable], initial=-np.inf))
    return replace(found, side=side, referee=referee, ulps=worst if np.isfinite(worst) else None)


def ulps(values: Values, truth: Values, dtype: str) -> Values:
    return np.asarray(np.abs(widen(values) - truth) / _spacing(truth, dtype))


def _spacing(values: Values, dtype: str) -> Values:
    size = np.maximum(np.abs(values), smallest_normal(dtype))
    return np.asarray(np.exp2(np.floor(np.log2(size))) * epsilon(dtype))


def _same_nonfinite(actual: Values, expected: Values) -> Values:
    return np.asarray((actual == expected) | (np.isnan(actual) & np.isnan(expected)))
