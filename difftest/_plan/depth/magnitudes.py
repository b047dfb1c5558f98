"""Samples that go to the ends of a dtype, or mix two."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from difftest._data.arrays import FLOATS, Values, carrier, epsilon
from difftest._data.calls import Call
from difftest._plan.depth.profile import CaseProfile, changing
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


def whole_range(profile: CaseProfile) -> Iterator[Call]:
    """For an elementwise op, each operand from the least normal number to the greatest, as far as its domain goes."""
    base = profile.pointwise
    if base is None or profile.main != "float32":
        return
    for place in profile.operands(base)[:_MOST_OPERANDS]:
        for edge in ("large", "tiny"):
            signs = _signs(profile, place, edge)
            dtypes = [
                dtype for dtype in FLOATS if dtype in profile.dtypes and (not place or dtype == "float32")
            ]
            for dtype in dtypes if signs.size else ():
                points = np.outer(signs, _magnitudes(dtype, edge)).ravel()
                arrays = [
                    given.holding(
                        points if index == place else np.resize(given.values, points.shape),
                        dtype if given.dtype == "float32" else None,
                    )
                    for index, given in enumerate(base.arrays)
                ]
                yield replace(base.with_arrays(arrays), id=f"range-{edge}-{place}", edge=edge)


def _signs(profile: CaseProfile, place: int, edge: str) -> Values:
    """The case's own samples of an edge stay in the op's domain, so they show which signs an operand can have there."""
    shown = [
        call.arrays[place].values for call in profile.calls if call.edge == edge and place < len(call.arrays)
    ]
    values = np.concatenate([[], *(sample.ravel() for sample in shown)])
    far = values[np.abs(values) > 1e9] if edge == "large" else values[np.abs(values) < 1e-9]
    return np.unique(np.sign(far))


def in_all_operands(profile: CaseProfile) -> Iterator[Call]:
    """One edge at the same places of every operand, as where a formula divides one tiny number by another."""
    base = profile.pointwise or next(
        (call for call in profile.bases if len(profile.operands(call)) > 1), None
    )
    if base is None or len(places := profile.operands(base)) < 2 or profile.main != "float32":
        return
    for edge, values in (("inf", [np.inf, -np.inf]), ("zero", [0.0, -0.0])):
        if edge in profile.edges:
            yield replace(
                changing(base, places, partial(planted, values=values)), id=f"all-{edge}", edge=edge
            )
    # Sums of huge or tiny products overflow or vanish in an order that no op defines.
    for edge in ("large", "tiny") if profile.pointwise else ():
        signs = {place: _signs(profile, place, edge) for place in places}
        for dtype in (dtype for dtype in FLOATS if dtype in profile.dtypes and all(map(len, signs.values()))):
            info = np.finfo(carrier(dtype))
            # The square of each element is then out of the dtype's range.
            scale = 4 * float(info.max) ** 0.5 if edge == "large" else float(info.tiny) ** 0.5 / 16
            arrays = list(profile.in_dtype(base, dtype).arrays)
            for place, allowed in signs.items():
                own = base.arrays[place].values.astype(float)
                sizes = np.clip(np.abs(own), 0.5, 4) * scale
                arrays[place] = arrays[place].holding(sizes * (np.sign(own) if len(allowed) > 1 else allowed))
            yield replace(base.with_arrays(arrays), id=f"all-{edge}", edge=edge)


def _magnitudes(dtype: str, edge: str) -> Values:
    info = np.finfo(carrier(dtype))
    most, least, eps = float(info.max), float(info.tiny), epsilon(dtype)
    if edge == "tiny":
        return np.asarray(least ** (np.arange(1, 17) / 16) * 1.25)
    # Formulas in exp(x), exp(2x) and exp(x * x) overflow, vanish or lose their 1 at these points.
    limits = np.log([most, 2.0, 1 / least, 1 / eps]) + np.log([1, most, 1, 1])
    turns = np.outer([*limits, *(limits / 2), *np.sqrt(limits)], [0.996, 1.004]).ravel()
    return np.concatenate([turns, most ** (np.arange(1, 17) / 16) * 0.9, [most**0.5 * 1.1, most * 0.4]])


def small_in_float16(profile: CaseProfile) -> Iterator[Call]:
    """Ordinary values, and one whose square is subnormal in float16."""
    if profile.bases and "float16" in profile.dtypes and profile.edges & {"tiny", "large", "zero"}:
        base = profile.bases[0]
        call = changing(base, profile.operands(base)[:1], partial(planted, values=[_SMALL]))
        halves = (recast(given, "float16") if given.dtype == "float32" else given for given in call.arrays)
        yield replace(call.with_arrays(halves), id="small", edge="tiny")


def mixed_dtypes(profile: CaseProfile) -> Iterator[Call]:
    """The first operand in one dtype, and the others in another."""
    base = next((call for call in profile.bases if len(profile.operands(call)) > 1), None)
    if base is None or profile.main != "float32":
        return
    first, *others = profile.operands(base)
    for dtype, other in _MIXED:
        if {dtype, other} <= {*profile.dtypes}:
            # An op may cast the others to the first one's dtype, and a negative float has no value as an unsigned one.
            unsigned = others if dtype.startswith("u") else []
            call = changing(base, unsigned, lambda given: given.holding(np.abs(given.values)))
            call = changing(call, [first], partial(recast, dtype=dtype))
            call = changing(call, others, partial(recast, dtype=other))
            yield replace(call, id=f"mixed-{other}-with", edge="mixed")
