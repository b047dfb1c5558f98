"""Judges one answer: against the reference, and against the truth wherever the reference is known to miss that."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest._checks.check import Check
from difftest._checks.judgement import Judgement, judged
from difftest._checks.sides import Answer, Reference
from difftest._compare.numbers import same, widen, with_ruling
from difftest._compare.outputs import Mismatch, as_array, comparable, from_discrepancy
from difftest._data.arrays import is_inexact
from difftest._data.trees import leaves


def judge(reference: Reference, check: Check, target: Answer, expected: Answer) -> Judgement:
    unequal = target.outcome.ok and target.outcome.value != expected.outcome.value
    referee = check.shared_referee(reference, expected.task.planned) if unequal else None
    judgement = check.judge(target, expected, referee)
    compared = judgement.resolution is not None or judgement.verdict == "differ"
    if not (compared and target.outcome.ok and (fault := audit(reference, check, expected))):
        return judgement
    # Outputs that have another form, or that break their promise, have no elements to hold to the truth.
    if any(
        mismatch.subject == "promised" or mismatch.kind in ("shape", "structure")
        for mismatch in judgement.mismatches
    ):
        return judgement
    reported = {
        (mismatch.subject, mismatch.path) for mismatch in judgement.mismatches if mismatch.discrepancy
    }
    with np.errstate(all="ignore"):
        shared = [
            error for error in _shared_errors(target, fault) if (error.subject, error.path) not in reported
        ]
    return judged(*judgement.mismatches, *judgement.against_reference, *shared) if shared else judgement


def audit(reference: Reference, check: Check, answer: Answer) -> Judgement | None:
    """The verdict on the reference's own answer, if the self-check finds a gross error in it."""
    if not reference.self_check:
        return None
    key = check.name, answer.task.call.digest, answer.task.planned.by_ones
    if key not in reference.audits:
        with np.errstate(all="ignore"):
            reference.audits[key] = check.audit(reference, answer)
    return reference.audits[key]


def _shared_errors(target: Answer, fault: Judgement) -> Iterator[Mismatch]:
    """The reference's gross errors, at the elements where the target is grossly wrong too."""
    for mismatch in fault.mismatches:
        found = mismatch.discrepancy
        assert found
        if mismatch.subject == "promised":
            kept = comparable(target.task.case, target.task.call, target.outcome.value)
            values, dtype = kept[mismatch.path[0]], target.task.call.dtype
        elif given := as_array(dict(leaves(target.outcome.value)).get(mismatch.path)):
            values, dtype = given.values, given.dtype
        else:
            continue
        if values is None or values.shape != found.wrong.shape or not is_inexact(dtype):
            continue
        right = same(widen(values), found.expected) | (np.abs(values - found.expected) <= found.allowed)
        if (wrong := found.wrong & ~right).any():
            shared = with_ruling(replace(found, wrong=wrong), "both", values, dtype, found.referee)
            yield from_discrepancy(
                shared, values, values, mismatch.detail["where"], mismatch.subject, mismatch.path
            )
