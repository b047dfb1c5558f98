"""Second tries of a differing call, which may show the difference to be of a milder kind, or the reference's fault."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from difftest._checks.comparison import Comparison
from difftest._checks.judgement import judged
from difftest._checks.judging import judge
from difftest._checks.sides import Reference, Side
from difftest._compare.describe import describe
from difftest._data.arrays import Array, is_inexact, smallest_normal
from difftest._data.calls import reads_storage
from difftest._data.case import with_defaults
from difftest._data.results import KINDS, Detail, Kind
from difftest._data.tasks import Task

NUMERIC_KINDS: tuple[Kind, ...] = ("value", "nonfinite", "precision", "subgradient")


def differs_from_reference(comparison: Comparison) -> bool:
    differs = comparison.judgement is not None and comparison.judgement.verdict == "differ"
    return differs and comparison.check.judges_values and comparison.target is not comparison.expected


def blaming_defaults(comparison: Comparison, side: Side, compare: Callable[[Task], Comparison]) -> Comparison:
    """Marks the mismatches that vanish when the call spells out PyTorch's defaults."""
    task, first = comparison.task, comparison.judgement
    twin = differs_from_reference(comparison) and task_with_defaults(side, task)
    if not twin or comparison.batch:
        return comparison
    second = compare(twin).judgement
    assert first and second
    if second.verdict not in ("agree", "differ") or {first.kind, "raises"} & set(second.kinds):
        return comparison
    given = ", ".join(f"{name}={describe(value)}" for name, value in task.case.defaults.items())
    mended = set(first.kinds) - set(second.kinds)
    explanation = f"a default differs, and spelling out {given} mends it"
    return _explained(comparison, mended, "default", explanation, Detail(defaults=given))


def task_with_defaults(side: Side, task: Task) -> Task | None:
    """The task for the same call with PyTorch's defaults given, if it omits any that its case lists."""
    call = with_defaults(task.case, task.call)
    if call is None:
        return None
    tasks = side.tasks_of(replace(task.planned, call=replace(call, id=f"{call.id} with defaults")))
    return next((twin for twin in tasks if twin.spelling == task.spelling), tasks[0])


def blaming_subnormals(comparison: Comparison, reference: Reference) -> Comparison:
    """Marks the mismatches that vanish when the reference too takes subnormal inputs for zero."""
    check, task, first = comparison.check, comparison.task, comparison.judgement
    if not first or not differs_from_reference(comparison) or not {*NUMERIC_KINDS} & {*first.kinds}:
        return comparison
    flushed = task.call.with_arrays(map(_flushed, task.call.arrays))
    if flushed.digest == task.call.digest:
        return comparison
    [expected] = check.expected(reference, [task.with_call(flushed).planned])
    second = judge(reference, check, comparison.target, expected)
    if second.verdict not in ("agree", "differ") or not expected.outcome.ok:
        return comparison
    mended = set() if {*NUMERIC_KINDS} & {*second.kinds} else {*NUMERIC_KINDS}
    explanation = "it takes subnormal inputs for zero"
    return _explained(comparison, mended, "subnormal", explanation, Detail(flushes_inputs=True))


def blaming_layouts(comparison: Comparison, reference: Reference) -> Comparison:
    """Blames a reference that contradicts itself: on contiguous copies of the inputs it gives what the target gave.

    The referee cannot see that, since it runs the reference's own kernel on the same layout.
    """
    check, task, first, call = comparison.check, comparison.task, comparison.judgement, comparison.task.call
    # Code of several steps, or a write, may rightly depend on which tensors share memory.
    is_of_values = call.is_plain and not (call.steps or task.case.function or reads_storage(call.op))
    if not (first and differs_from_reference(comparison) and is_of_values and call.written is None):
        return comparison
    if first.kind not in ("value", "nonfinite") or not any(given.layout for given in call.arrays):
        return comparison
    copied = call.with_arrays(replace(given, layout="") for given in call.arrays)
    [right] = check.expected(reference, [task.with_call(copied).planned])
    if not right.outcome.ok or judge(reference, check, comparison.target, right).verdict != "agree":
        return comparison
    own = judge(reference, check, comparison.expected, right).mismatches
    referee = f"{reference.side.title} on a contiguous copy"
    faults = [
        replace(
            fault,
            discrepancy=replace(found, side="reference", referee=referee),
            detail=fault.detail
            | Detail(wrong="reference", referee=referee, truth=fault.detail["elements"][0][2]),
        )
        for fault in own
        if (found := fault.discrepancy) and fault.kind in ("value", "nonfinite")
    ]
    return replace(comparison, judgement=judged(*faults)) if faults else comparison


def _explained(
    comparison: Comparison, mended: set[Any], kind: Kind, explanation: str, facts: Detail
) -> Comparison:
    """Reports the mismatches of the kinds in `mended` as `kind`."""
    first = comparison.judgement
    assert first
    marked = [
        replace(mismatch, explained_as=kind) if mismatch.reported_kind in mended else mismatch
        for mismatch in first.mismatches
    ]
    if all(mismatch.explained_as != kind for mismatch in marked):
        return comparison
    marked = [replace(mismatch, detail=mismatch.detail | facts) for mismatch in marked]
    marked.sort(key=lambda mismatch: (mismatch.explained_as is not None, KINDS.index(mismatch.reported_kind)))
    return replace(
        comparison, judgement=replace(first, mismatches=marked, message=f"{explanation}: {first.message}")
    )


def _flushed(given: Array) -> Array:
    if not is_inexact(given.dtype):
        return given
    subnormal = (given.values != 0) & (np.abs(given.values) < smallest_normal(given.dtype))
    return given.holding(np.where(subnormal, given.values * 0, given.values)) if subnormal.any() else given
