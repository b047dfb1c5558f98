"""Samples that go to the ends of a dtype, or mix two."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from difftest._data.arrays import FLOATS, Values, carrier, epsilon
from difftest._data.calls import Call
from difftest._plan.depth.survey import Survey, changing
from difftest.families._values import planted, recast

_MOST_OPERANDS = 2
_SMALL = 2.0**-8
_MIXED = (
    ("float32", "float16"),
    ("float16", "float64"),
    ("float32", "int64"),
    ("uint8", "float16"),
    ("bool", "int32"),
)


def whole_range(survey: Survey) -> Iterator[Call]:
    """For an elementwise op, each operand from the least normal number to the greatest, as far as its domain goes."""
    base = survey.pointwise
    if base is None or survey.main != "float32":
        return
    for place in survey.operands(base)[:_MOST_OPERANDS]:
        for edge in ("large", "tiny"):
            # The case's own samples of this edge keep to the domain, and so show on which sides it is open.
            shown = [
                call.arrays[place].values
                for call in survey.calls
                if call.edge == edge and place < len(call.arrays)
            ]
            values = np.concatenate([[], *(sample.ravel() for sample in shown)])
            far = values[np.abs(values) > 1e9] if edge == "large" else values[np.abs(values) < 1e-9]
            signs = np.unique(np.sign(far))
            for dtype in (
                dtype
                for dtype in FLOATS
                if dtype in survey.dtypes and signs.size and (not place or dtype == "float32")
            ):
                points = np.outer(signs, _magnitudes(dtype, edge)).ravel()
                arrays = [
                    given.holding(
                        points if index == place else np.resize(given.values, points.shape),
                        dtype if given.dtype == "float32" else None,
                    )
                    for index, given in enumerate(base.arrays)
                ]
                yield replace(base.with_arrays(arrays), id=f"range-{edge}-{place}", edge=edge)


def _magnitudes(dtype: str, edge: str) -> Values:
    info = np.finfo(carrier(dtype))
    most, least, eps = float(info.max), float(info.tiny), epsilon(dtype)
    if edge == "tiny":
        return np.asarray(least ** (np.arange(1, 17) / 16) * 1.25)
    # Formulas in exp(x), exp(2x) and exp(x * x) overflow, vanish or lose their 1 at these points.
    limits = np.log([most, 2.0, 1 / least, 1 / eps]) + np.log([1, most, 1, 1])
    turns = np.outer([*limits, *(limits / 2), *np.sqrt(limits)], [0.996, 1.004]).ravel()
    return np.concatenate([turns, most ** (np.arange(1, 17) / 16) * 0.9, [most**0.5 * 1.1, most * 0.4]])


def small_in_float16(survey: Survey) -> Iterator[Call]:
    """A value whose square is no normal number in float16 any more, among ordinary ones."""
    if survey.bases and "float16" in survey.dtypes and survey.edges & {"tiny", "large", "zero"}:
        base = survey.bases[0]
        call = changing(base, survey.operands(base)[:1], partial(planted, values=[_SMALL]))
        halves = (recast(given, "float16") if given.dtype == "float32" else given for given in call.arrays)
        yield replace(call.with_arrays(halves), id="small", edge="tiny")


def mixed_dtypes(survey: Survey) -> Iterator[Call]:
    """The first operand in one dtype, and the others in another."""
    base = next((call for call in survey.bases if len(survey.operands(call)) > 1), None)
    if base is None or survey.main != "float32":
        return
    first, *others = survey.operands(base)
    for dtype, other in _MIXED:
        if {dtype, other} <= {*survey.dtypes}:
            # An op may cast the others to the first one's dtype, and a negative float has no value as an unsigned one.
            signed = changing(
                base, others * dtype.startswith("u"), lambda given: given.holding(np.abs(given.values))
            )
            call = changing(
                changing(signed, [first], partial(recast, dtype=dtype)), others, partial(recast, dtype=other)
            )
            yield replace(call, id=f"mixed-{other}-with", edge="mixed")
