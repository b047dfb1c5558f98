"""The error of an inexact unary op, over a range around the inputs that showed it."""

from collections.abc import Callable

import numpy as np

from difftest._checks.builtin import output
from difftest._checks.comparison import Comparison
from difftest._checks.sides import Reference
from difftest._compare.numbers import ulps
from difftest._data.arrays import FLOATS, Array, smallest_normal
from difftest._data.outcomes import Outcome
from difftest._data.tasks import Task

_POINTS = 240


def error_plot(shown: Comparison, reference: Reference, run: Callable[[Task], Outcome]) -> list[list[float]]:
    """Pairs of an input and the error there in ULPs. There are none unless the op is a function of one number."""
    call, kind = shown.task.call, shown.judgement and shown.judgement.kind
    unary = shown.task.case.compare == "elementwise" and len(call.arrays) == 1 and call.dtype in FLOATS
    if not unary or shown.check is not output.CHECK or kind not in ("precision", "value"):
        return []
    centre = float(np.nan_to_num(call.arrays[0].values.reshape(-1)[0]))
    with np.errstate(all="ignore"):
        around = np.sort(centre * np.geomspace(1 / 8, 8, _POINTS))
        sweep = call.arrays[0].holding(around if centre else np.linspace(-1, 1, _POINTS))
        task = shown.task.with_call(call.with_arrays([sweep]))
        value = run(task).value
        if not isinstance(value, Array) or value.shape != sweep.shape or value.dtype not in FLOATS:
            return []
        truth = output.CHECK.referee(reference, task.planned).estimate(0, sweep.shape)
        if truth is None:
            return []
        # An error in ULPs means nothing at zero and among subnormal numbers.
        measurable = np.abs(truth) >= smallest_normal(value.dtype)
        errors = np.where(measurable, ulps(value.values, truth, value.dtype), np.nan)
    points = zip(sweep.values.tolist(), errors.tolist(), strict=True)
    return [
        [float(f"{x:.6g}"), float(f"{error:.3g}")] for x, error in points if np.isfinite([x, error]).all()
    ]
