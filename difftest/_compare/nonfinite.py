"""NaN and the infinities compare by position. Where the two sides part, the referee says which is wrong."""

from dataclasses import replace
from typing import Literal

import numpy as np

from difftest._compare.numbers import Discrepancy, gross, rounded, same, widen
from difftest._compare.referee import Referee
from difftest._data.arrays import Values, smallest_normal
from difftest._data.results import Wrong


def compare_nonfinite(
    actual: Values,
    expected: Values,
    dtype: str,
    where: Values | bool,
    referee: Referee | None,
    index: int,
    by_element: bool,
) -> tuple[list[Discrepancy], Values]:
    """The discrepancies, and `expected` with the truth in place of the elements at which only the reference is wrong."""
    nonfinite = where & ~(np.isfinite(actual) & np.isfinite(expected))
    misplaced = nonfinite & ~same(actual, expected)

    def discrepancy(mask: Values, centre: Values) -> Discrepancy:
        size = np.where(np.isfinite(centre), np.abs(centre), 0)
        return Discrepancy("nonfinite", mask, centre, gross(dtype) * size + smallest_normal(dtype))

    if not misplaced.any():
        return [], expected
    if referee is None:
        return [discrepancy(misplaced, expected)], expected
    opinion, decided = referee.opinion_on_nonfinite(index, nonfinite, by_element)
    truth = rounded(opinion.truth, dtype)
    reference_right, target_right = (
        decided & np.isclose(values, truth, gross(dtype), smallest_normal(dtype), equal_nan=True)
        for values in (expected, actual)
    )
    # The reference's result may have a wider dtype than the two are compared in, and so hold the truth itself.
    reference_right |= decided & np.isclose(expected, widen(opinion.truth), gross(dtype), 0)
    # Where the truth is not a number, it may be one convention among several, so it convicts neither side alone.
    neither = ~reference_right & ~target_right
    both = neither & decided & np.isfinite(truth)
    only_reference = misplaced & target_right & ~reference_right
    # Once the reference is shown to overflow, it proves nothing that the target shares its other elements.
    # A NaN that both make of an infinite input is the arithmetic's convention, though.
    overflows = referee.has_finite_inputs and (only_reference | (both & misplaced)).any()
    both &= nonfinite if overflows else misplaced
    found = []
    if (of_target := both | (misplaced & ~only_reference)).any():
        side: Wrong | Literal[""] = "both" if both.any() else "" if (neither & misplaced).any() else "target"
        shown = discrepancy(of_target, np.where(both, truth, expected))
        found.append(replace(shown, side=side, referee=opinion.source if side else ""))
    if (of_reference := only_reference | both).any():
        found.append(replace(discrepancy(of_reference, truth), side="reference", referee=opinion.source))
    return found, np.where(only_reference, truth, expected)
