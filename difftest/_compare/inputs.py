"""Compares the state in which two targets left their inputs."""

from typing import Any

import numpy as np

from difftest._compare.describe import describe, differing_elements
from difftest._compare.floats import FloatRule
from difftest._compare.outputs import Mismatch, contrast
from difftest._data.arrays import Array, epsilon, is_inexact
from difftest._data.calls import Call
from difftest._data.case import Case
from difftest._data.outcomes import Outcome
from difftest._data.results import Detail
from difftest._data.trees import arrays_in


def compare_inputs(
    case: Case, call: Call, actual: Outcome, expected: Outcome, reported: bool, rule: FloatRule
) -> list[Mismatch]:
    """A mismatch for each input that the two left in different states. `reported` says that the outputs differ."""
    by_target, by_reference = dict(actual.changed), dict(expected.changed)
    found = []
    for index in sorted(by_target.keys() | by_reference.keys()):
        left, right = (changed.get(index, call.arrays[index]) for changed in (by_target, by_reference))
        returned_by_both = left.data in _bytes_of(actual.value) and right.data in _bytes_of(expected.value)
        in_place = index == call.written
        # An in-place op's input is its output, and has been compared as such. But the allowance there would
        # pass a target that skipped a small step altogether, so that case goes on unless it is reported already.
        skipped_the_step = index not in by_target and not reported and case.compare != "random"
        if in_place and returned_by_both and not skipped_the_step:
            continue
        if index not in by_target and left.constant and not in_place and _only_rounded(left, right):
            continue
        both_changed = index in by_target and index in by_reference
        if both_changed and (
            case.compare == "random" or _within_noise(left, right, rule, index - len(call.arrays))
        ):
            continue
        detail = Detail(where=f"input {index}", found=describe(left), wanted=describe(right))
        detail["change"] = (
            "changed otherwise" if both_changed else "changed" if index in by_target else "not changed"
        )
        if left.shape == right.shape:
            unequal = (left.values != right.values) & ~(np.isnan(left.values) & np.isnan(right.values))
            detail["elements"] = differing_elements(left.values, right.values, unequal)
        found.append(contrast("mutation", "input", (index,), right, detail))
    return found


def _within_noise(left: Array, right: Array, rule: FloatRule, index: int) -> bool:
    """Whether both sides left the same in an input, as far as rounding allows.

    What a call leaves in an input, such as a running statistic, is refereed like an output.

    The inputs are the last of the referee's arrays, so `index` counts from the end.
    """
    if (left.shape, left.dtype) != (right.shape, right.dtype) or not is_inexact(left.dtype):
        return (left.shape, left.dtype, left.data) == (right.shape, right.dtype, right.data)
    return not rule.compare(left.values, right.values, left.dtype, index)


def _only_rounded(before: Array, after: Array) -> bool:
    """Whether `after` differs from `before` by rounding at most.

    In eval mode PyTorch may write a running statistic back as the mean of its own copies, which rounds it.
    """
    if (before.shape, before.dtype) != (after.shape, after.dtype) or not is_inexact(before.dtype):
        return False
    return np.allclose(before.values, after.values, 2 * epsilon(before.dtype), 0, equal_nan=True)


def _bytes_of(value: Any) -> list[bytes]:
    return [output.data for output in arrays_in(value)]
