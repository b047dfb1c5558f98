"""The rule for floating-point numbers: each element is held to its own truth and its own noise."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from difftest._compare.nonfinite import compare_nonfinite
from difftest._compare.numbers import (
    Discrepancy,
    coarsest,
    gross,
    is_half,
    relative_rounding,
    rounding,
    same,
    widen,
    with_ruling,
)
from difftest._compare.referee import Opinion, Referee
from difftest._data.arrays import Values, epsilon, smallest_normal

# An element may be off by these multiples of the reference's own error there, of the effect of moving the inputs by
# their last bit, and of the estimated loss of a plain sum. `scripts/benchmark.py power` tests them from both sides.
REFERENCE_FACTOR = 16
SENSITIVITY_FACTOR = 3
SUMMATION_FACTOR = 0.75
# A round of few draws may find too little noise by luck. Past these multiples of its allowance, no luck explains an error.
# Where terms of a sum cancel, the error is often exactly 0 and sometimes huge, so there the first round proves nothing.
_BEYOND_LUCK = (1e4, 4, 1)
# Cotangents are eighths. A derivative that only adds those, or their halves or quarters, is exact in any order.
# So is one that adds their products with each other.
_EXACT_SHARES = 256
_MANY = 1024  # The factors above hold for arrays of up to this many elements.
_MOST_EXACT = 64  # elements at which arbitrary precision measures the noise of float64


class Allowance(NamedTuple):
    """Each element's tolerance from each measured source of noise."""

    sensitivity: Values | float = 0.0
    summation: Values | float = 0.0
    reference: Values | float = 0.0


class _Ruling(NamedTuple):
    opinion: Opinion
    allowed: Values
    target: Values  # each element's error as a multiple of what is allowed, or 0 if it is not in doubt
    reference: Values  # likewise for the reference, which is allowed anything short of a gross error
    reference_allowed: Values

    @property
    def doubted(self) -> Values:
        return np.asarray((self.target > 1) | (self.reference > 1))

    def settled(self, beyond_luck: float, dtype: str, may_excuse: bool) -> "_Ruling | None":
        """The final ruling, or None while further draws may change it."""
        unsure, unsure_reference = ((own > 1) & (own <= beyond_luck) for own in (self.target, self.reference))
        if not (unsure | unsure_reference).any():
            return self
        is_sure = (self.target > beyond_luck) & (self.target * self.allowed > 2 * smallest_normal(dtype))
        if not (may_excuse and is_sure.any()) or unsure_reference.any():
            return None
        # The result differs whatever they show, so the elements that they might still excuse are excused.
        allowed = np.where(unsure, beyond_luck * self.allowed, self.allowed)
        return self._replace(allowed=allowed, target=np.where(unsure, 0, self.target))


@dataclass
class FloatRule:
    """Compares the floating arrays of one result, and keeps the resolution of the bluntest comparison."""

    referee: Referee | None = None
    by_element: bool = False  # no element of the result says anything of the size of another
    of_one_number: bool = False  # each element is a function of one input element
    only_moves: bool = False  # the op must be exact, and this is its derivative
    normwise: bool = False  # the algorithm is accurate only relative to the largest element
    reference_floor: float = 0  # a smaller error of the reference is not reported, whatever the truth's size
    autocast: str = ""  # a coarser dtype that the call may compute in, whatever it returns
    resolution: float | None = field(default=None, init=False)
    is_blunt: bool = field(default=False, init=False)

    def note(self, resolution: float, dtype: str) -> None:
        self.resolution = max(self.resolution or 0, resolution)
        self.is_blunt |= resolution > gross(dtype)

    def compare(
        self, actual: Values, expected: Values, dtype: str, index: int, where: Values | bool = True
    ) -> list[Discrepancy]:
        """`index` is the array's position in the referee's list of arrays. `where` masks the elements that count."""
        if actual.size:
            self.note(relative_rounding(dtype, self.only_moves), dtype)
        actual, expected = widen(actual), widen(expected)
        if not (where & ~same(actual, expected) & ~self._within_rounding(actual, expected, dtype)).any():
            return []
        if self.referee is None:
            return self._compare(actual, expected, dtype, index, where, None)
        with self.referee.lock:
            known = self.referee.estimate(index, expected.shape) is not None
            return self._compare(actual, expected, dtype, index, where, self.referee if known else None)

    def _compare(
        self,
        actual: Values,
        expected: Values,
        dtype: str,
        index: int,
        where: Values | bool,
        referee: Referee | None,
    ) -> list[Discrepancy]:
        found, expected = compare_nonfinite(actual, expected, dtype, where, referee, index, self.by_element)
        finite = np.isfinite(actual) & np.isfinite(expected)
        suspect = where & finite & ~self._within_rounding(actual, expected, dtype)
        if not suspect.any():
            return found
        if referee is None:
            return found + _graded(actual, expected, suspect, self._rounding(expected, dtype), dtype)
        ruling = self._measured(actual, expected, suspect, dtype, referee, index)
        self._note_ruling(ruling, where & finite, dtype)
        return found + _discrepancies(ruling, actual, expected, dtype)

    def _measured(
        self, actual: Values, expected: Values, suspect: Values, dtype: str, referee: Referee, index: int
    ) -> _Ruling:
        """Measures more of the noise only while that may still change the ruling on an element."""
        estimate = referee.estimate(index, expected.shape)
        assert estimate is not None
        opinion, allowance = Opinion(estimate, "unchecked"), Allowance()

        def rule() -> _Ruling:
            return self._rule(actual, expected, suspect, dtype, opinion, allowance)

        if not (ruling := rule()).doubted.any():
            return ruling
        is_derivative = bool(referee.task.cotangents or referee.task.tangents)
        adds_exactly = is_derivative and _has_few_bits(estimate)
        if self.only_moves and adds_exactly:
            opinion = referee.opinion(index, ruling.doubted)
            return rule()
        dtype = coarsest(dtype, referee.noise.precision(index).dtype) or dtype
        for round, beyond_luck in enumerate(_BEYOND_LUCK if self.by_element else (np.inf, *_BEYOND_LUCK[1:])):
            measured = _allowance(referee, index, dtype, round, ruling, self.by_element, adds_exactly)
            allowance = Allowance(*map(np.fmax, allowance, measured))
            ruling = rule()
            if not round and ruling.doubted.any():
                opinion = referee.opinion(index, ruling.doubted)
                ruling = rule()
            if not round and ruling.doubted.any() and not self.by_element:
                # Counting a sum's terms takes far fewer runs than the next round, and settles most long calls.
                growth = _growth(referee, index, dtype, ruling, adds_exactly)
                sensitivity = allowance.sensitivity / SENSITIVITY_FACTOR
                allowance = allowance._replace(summation=growth * _one_rounding(ruling, sensitivity, dtype))
                ruling = rule()
            if settled := ruling.settled(beyond_luck, dtype, may_excuse=bool(round)):
                return settled
        return ruling

    def _rule(
        self,
        actual: Values,
        expected: Values,
        suspect: Values,
        dtype: str,
        opinion: Opinion,
        allowance: Allowance,
    ) -> _Ruling:
        truth = np.where(np.isfinite(opinion.truth), opinion.truth, expected)
        opinion, size = opinion._replace(truth=truth), np.where(np.isfinite(truth), np.abs(truth), 0)
        plain = self._rounding(truth, dtype)
        # The truth may be a sum that cancels to nothing, and beside that any rounding would look gross.
        usual = 0 if self.by_element else np.quantile(size, 0.5, method="lower")
        reference_allowed = _largest(
            gross(self.autocast or dtype) * np.maximum(size, usual),
            plain,
            np.maximum(5 * allowance.sensitivity, allowance.summation),
            self.reference_floor + 2 * smallest_normal(dtype),
        )
        reference_error = np.where(np.isfinite(expected), np.abs(expected - truth), 0)
        reference = np.where(suspect & bool(opinion.source), reference_error / reference_allowed, 0)
        # The reference's error is a measure of rounding, unless it is gross. A gross one does not widen the tolerance.
        rounded_alike = np.where(
            reference > 1, 0, np.maximum(REFERENCE_FACTOR * reference_error, allowance.reference)
        )
        luck = _among_many(actual.size)
        inherent = luck * np.maximum(allowance.sensitivity, allowance.summation)
        # The input is exact and nothing cancels, so the measured noise is capped at plain rounding.
        # There is no cap where the reference misses plain rounding too, as for Bessel functions.
        if self.of_one_number and (reference_error <= plain).all():
            inherent = np.minimum(inherent, (4 if is_half(dtype) else 1) * plain)
        allowed = _largest(plain, inherent, opinion.error)
        error = np.where(suspect, np.abs(actual - truth), 0)
        # The reference's own error widens the tolerance only if some element would otherwise fail.
        if (error > allowed).any():
            allowed = _largest(allowed, luck * rounded_alike)
        return _Ruling(opinion, allowed, np.where(suspect, error / allowed, 0), reference, reference_allowed)

    def _within_rounding(self, actual: Values, expected: Values, dtype: str) -> Values:
        return np.asarray(
            np.isfinite(expected) & (np.abs(actual - expected) <= self._rounding(expected, dtype))
        )

    def _rounding(self, values: Values, dtype: str) -> Values:
        allowed = rounding(values, dtype, self.only_moves)
        return (
            np.full_like(allowed, allowed.max(initial=0, where=np.isfinite(allowed)))
            if self.normwise
            else allowed
        )

    def _note_ruling(self, ruling: _Ruling, compared: Values, dtype: str) -> None:
        size = np.abs(ruling.opinion.truth)
        # A truth that is zero, to the precision of float64, has no relative error.
        sized = compared & (size > 2.0**-24 * ruling.allowed)
        if sized.any():
            self.note(float((ruling.allowed / size)[sized].min()), dtype)


def _among_many(count: int) -> float:
    """How much further the worst of so many rounding errors lies out than the worst of `_MANY`, as normal ones do."""
    return math.sqrt(math.log(max(count, _MANY)) / math.log(_MANY))


def _has_few_bits(values: Values) -> bool:
    """Whether all are small multiples of 1/256, as exact sums of cotangents are."""
    parts = np.stack([values.real, values.imag])
    return bool(((parts * _EXACT_SHARES % 1 == 0) & (np.abs(parts) < 2**16)).all())


def _allowance(
    referee: Referee,
    index: int,
    dtype: str,
    round: int,
    ruling: _Ruling,
    by_element: bool,
    adds_exactly: bool,
) -> Allowance:
    """The first round is cheap, and settles most calls. The others add what takes further runs to measure."""
    sensitivity, reference_error = referee.noise.sample(index, dtype, round, by_element)
    if not round:
        return Allowance(SENSITIVITY_FACTOR * sensitivity, 0.0, REFERENCE_FACTOR * reference_error)
    if epsilon(dtype) == epsilon("float64"):
        doubted = np.zeros(ruling.target.shape, bool)
        doubted.flat[np.flatnonzero(ruling.target > 1)[:_MOST_EXACT]] = True
        reference_error = np.maximum(reference_error, referee.exact_errors(index, doubted, round))
    growth = _growth(referee, index, dtype, ruling, adds_exactly)
    # A sum that later cancels, such as a mean that is subtracted, shows in the reference's error.
    return Allowance(
        SENSITIVITY_FACTOR * sensitivity,
        growth * _one_rounding(ruling, sensitivity, dtype),
        np.maximum(REFERENCE_FACTOR, growth) * reference_error,
    )


def _growth(referee: Referee, index: int, dtype: str, ruling: _Ruling, adds_exactly: bool) -> Values:
    """How many times a plain sum loses what one rounding in the dtype does."""
    if adds_exactly and ruling.opinion.truth.any():
        return np.zeros(())
    return SUMMATION_FACTOR * referee.noise.summation(index) * min(1, epsilon("float32") / epsilon(dtype))


def _one_rounding(ruling: _Ruling, sensitivity: Values | float, dtype: str) -> Values:
    """Terms of one sign make the sum itself the scale of its partial sums. Others show in the sensitivity."""
    largest = np.fmax(epsilon(dtype) * np.abs(ruling.opinion.truth), 2 * sensitivity)
    return np.asarray(np.nan_to_num(largest, posinf=0))


def _discrepancies(ruling: _Ruling, actual: Values, expected: Values, dtype: str) -> list[Discrepancy]:
    truth, source = ruling.opinion.truth, ruling.opinion.source
    target_wrong, reference_wrong = ruling.target > 1, ruling.reference > 1
    found = _graded(actual, truth, target_wrong, ruling.allowed, dtype)
    if not source:
        return found
    found = [
        with_ruling(
            shown, "both" if (shown.wrong & reference_wrong).any() else "target", actual, dtype, source
        )
        for shown in found
    ]
    if reference_wrong.any():
        shown = Discrepancy("value", reference_wrong, truth, ruling.reference_allowed)
        found.append(with_ruling(shown, "reference", expected, dtype, source))
    return found


def _graded(actual: Values, truth: Values, wrong: Values, allowed: Values, dtype: str) -> list[Discrepancy]:
    """One discrepancy for errors among the subnormal numbers, and one for the rest."""
    error = np.abs(actual - truth)
    subnormal = wrong & (error <= 2 * smallest_normal(dtype))
    # Where terms cancel, an error that barely passes the noise may still be most of the result.
    is_gross = (wrong & ~subnormal & (error > np.maximum(gross(dtype) * np.abs(truth), 4 * allowed))).any()
    found = Discrepancy("value" if is_gross else "precision", wrong & ~subnormal, truth, allowed)
    return [
        shown for shown in (found, replace(found, kind="subnormal", wrong=subnormal)) if shown.wrong.any()
    ]


def _largest(first: Values, *others: Values | float) -> Values:
    """An allowance that could not be measured is NaN. It allows nothing, where `np.maximum` would let it allow all."""
    for other in others:
        first = np.fmax(first, other)
    return np.asarray(first)
