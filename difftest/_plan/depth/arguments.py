"""Samples whose unusual part is in the arguments that are no tensors."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from difftest._data.arrays import INTEGERS, Array
from difftest._data.calls import Call, is_layer
from difftest._plan.depth.profile import CaseProfile, Slot, changing, name_of, settings, with_setting
from difftest.families._covering import covering

_MOST_OPTIONS = 6
_MOST_FLOATS = 3
_MOST_SIZES = 5
_ABSENT = object()


def option_triples(profile: CaseProfile) -> Iterator[Call]:
    """Every three keywords together, each in two of the values that the case's samples give it."""
    if is_layer(profile.case.op) or not profile.bases:
        return
    base = max(profile.bases, key=lambda call: len(call.kwargs))
    # A value may hold an entry for each axis, so it is borrowed only from a call of the same ranks.
    ranks = [len(given.shape) for given in base.arrays]
    alike = [
        call
        for call in profile.bases
        if len(call.args) == len(base.args) and [len(given.shape) for given in call.arrays] == ranks
    ]
    values: dict[str, dict[str, Any]] = {}
    for call in (base, *alike):
        for slot, value in settings(call):
            if isinstance(slot, str):
                values.setdefault(slot, {})[repr(value)] = value
    levels = {
        name: [*seen.values(), *[_ABSENT] * any(name not in call.kwargs for call in alike)][:2]
        for name, seen in values.items()
    }
    varied = dict([pair for pair in levels.items() if len(pair[1]) > 1][:_MOST_OPTIONS])
    for row in covering(varied, 3) if len(varied) > 1 else ():
        kwargs = {name: value for name, value in {**base.kwargs, **row}.items() if value is not _ABSENT}
        code = "".join(str(int(row[name] is not varied[name][0])) for name in varied)
        yield replace(base, id=f"options-{code}", kwargs=kwargs)


def odd_numbers(profile: CaseProfile) -> Iterator[Call]:
    scalars = [call for call in profile.calls if call.edge == "scalar" and call.dtype == profile.main]
    for slot, call, value in _slots([*profile.ordinary, *scalars], float)[:_MOST_FLOATS]:
        whole = round(value) or 1 if math.isfinite(value) else 1
        odd = {
            "nan": math.nan,
            "inf": math.inf,
            "minus-inf": -math.inf,
            "negated": -value or -1.0,
            "zero": 0.0,
            "int": whole,
        }
        for label, number in odd.items():
            edge = "scalar" if label == "int" else "odd-number"
            yield replace(with_setting(call, slot, number), id=f"{name_of(slot)}-{label}", edge=edge)


def odd_geometry(profile: CaseProfile) -> Iterator[Call]:
    """For layers and their functions: each size or count at 0, below it and past the input, and too small an input."""
    if not profile.case.op.startswith("nn.") or not profile.bases:
        return
    # The weights that are copied into a layer fit only the sizes that it is first made with.
    slots = [
        found
        for found in _slots(profile.bases, int)
        if isinstance(found[0], str) or not found[1].kwargs.get("state")
    ]
    for slot, call, value in slots[:_MOST_SIZES]:
        widest = max(call.arrays[0].shape, default=1)
        for label, size in {"zero": 0, "negative": -1, "as-wide": widest, "too-wide": widest + 2}.items():
            odd = type(value)([size] * len(value)) if isinstance(value, (tuple, list)) else size
            yield replace(with_setting(call, slot, odd), id=f"{name_of(slot)}-{label}", edge="geometry")
    base, shape = profile.bases[0], profile.bases[0].arrays[0].shape
    alike = [place for place, given in enumerate(base.arrays) if given.shape == shape]
    # An integer array that is not cut may index the axis that is, as the targets of a CTC loss do. PyTorch does not
    # check every index, and would read past the end.
    has_indices = any(given.dtype in INTEGERS and given.shape != shape for given in base.arrays[1:])
    if len(shape) > 2 and not has_indices:
        for label, size in (("narrow", 1), ("no-width", 0)):
            yield replace(
                changing(base, alike, partial(_cut, size)), id=label, edge="geometry" if size else "empty"
            )


def odd_slot(call: Call) -> Slot | None:
    """The argument that makes a sample of `odd_numbers` or `odd_geometry` unusual."""
    named = (slot for slot, _ in settings(call) if f"-{name_of(slot)}-" in call.id)
    return next(named, None) if call.edge in ("odd-number", "geometry") else None


def _slots(calls: list[Call], kind: type) -> list[tuple[Slot, Call, Any]]:
    """Each slot that holds a number of this type, or integers in a tuple, with the first call that has it so."""
    found: dict[Slot, tuple[Slot, Call, Any]] = {}
    for call in calls:
        for slot, value in settings(call):
            parts = value if isinstance(value, (tuple, list)) and kind is int else [value]
            if parts and all(type(part) is kind for part in parts):
                found.setdefault(slot, (slot, call, value))
    return list(found.values())


def _cut(width: int, given: Array) -> Array:
    return given.holding(given.values[..., :width])
