"""Compares the state in which two targets left their inputs."""

from functools import partial
from typing import Any

import numpy as np

from difftest._compare.describe import describe, differing_elements
from difftest._compare.numbers import compare_floats
from difftest._compare.outputs import Mismatch, alike
from difftest._compare.referee import Referee
from difftest._data.arrays import Array, epsilon, is_inexact
from difftest._data.calls import Call
from difftest._data.case import Case
from difftest._data.outcomes import Outcome
from difftest._data.results import Detail
from difftest._data.trees import arrays_in, leaves


def compare_inputs(
    case: Case, call: Call, actual: Outcome, expected: Outcome, reported: bool, referee: Referee | None
) -> list[Mismatch]:
    """Whether both left their inputs in the same state. `reported` says that the outputs' values differ."""
    by_target, by_reference = dict(actual.changed), dict(expected.changed)
    found, outputs = [], sum(1 for _ in leaves(expected.value))
    for index in sorted(by_target.keys() | by_reference.keys()):
        left, right = (changed.get(index, call.arrays[index]) for changed in (by_target, by_reference))
        returned_by_both = left.data in _bytes_of(actual.value) and right.data in _bytes_of(expected.value)
        in_place = index == call.written
        # An in-place op's input is its output, and has been compared as such. But the tolerance there would
        # pass a target that skipped a small step altogether, so that case goes on unless it is reported already.
        skipped_the_step = index not in by_target and not reported and case.compare != "random"
        if in_place and returned_by_both and not skipped_the_step:
            continue
        if index not in by_target and left.constant and not in_place and _only_rounded(left, right):
            continue
        both_changed = index in by_target and index in by_reference
        if (
            both_changed
            and not case.promise
            and referee
            and _within_rounding(left, right, referee, outputs + index)
        ):
            continue
        rule = case if case.compare == "elementwise" and not case.promise else None
        if both_changed and (case.compare == "random" or alike(rule, call, left, right)):
            continue
        how = "changed otherwise" if both_changed else "changed" if index in by_target else "not changed"
        where = f"input {index}"
        message = f"{where} is {how}: {describe(left)}, not {describe(right)}"
        detail = Detail(where=where)
        if left.shape == right.shape:
            unequal = (left.values != right.values) & ~(np.isnan(left.values) & np.isnan(right.values))
            detail["elements"] = differing_elements(left.values, right.values, unequal)
        found.append(Mismatch("mutation", message, "input", (index,), right, detail=detail))
    return found


def _within_rounding(left: Array, right: Array, referee: Referee, index: int) -> bool:
    """What a call leaves in an input, such as a running statistic, is refereed like an output."""
    if (left.shape, left.dtype) != (right.shape, right.dtype) or not is_inexact(left.dtype):
        return False
    return not compare_floats(
        left.values, right.values, left.dtype, partial(referee.opinion, index, left.dtype)
    )


def _only_rounded(before: Array, after: Array) -> bool:
    """In eval mode PyTorch may write a running statistic back as the mean of its own copies, which rounds it."""
    if (before.shape, before.dtype) != (after.shape, after.dtype) or not is_inexact(before.dtype):
        return False
    return np.allclose(before.values, after.values, 2 * epsilon(before.dtype), 0, equal_nan=True)


def _bytes_of(value: Any) -> list[bytes]:
    return [each.data for each in arrays_in(value)]
