"""Samples in which every two unusual features meet: dtype, layout, edge value, rank and options."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest._data.arrays import FLOATS
from difftest._data.calls import Call
from difftest._plan.depth.profile import CaseProfile, changing, interchangeable, settings
from difftest.families._covering import covering
from difftest.families._values import planted

_PLANTED = {"nan": [np.nan], "inf": [np.inf, -np.inf], "zero": [0.0, -0.0]}
_LAYOUTS = ("transposed", "sliced", "expanded", "channels-last", "overlapping")
_SHAPES = {1: (9,), 3: (2, 3, 2), 4: (2, 3, 2, 2), 5: (2, 3, 1, 2, 2)}
# Unless the run is thorough, one dtype of each of these groups stands for the rest, whose kernels are alike.
_GROUPS = (
    ("float32",),
    ("float16",),
    ("bfloat16",),
    ("float64",),
    ("int64", "int32"),
    ("uint8", "int8", "int16"),
)
_MOST_FORMS = {False: 6, True: 16}


def of_features(profile: CaseProfile) -> Iterator[Call]:
    thorough, forms = profile.context.thorough, _forms(profile)
    groups = ([dtype for dtype in group if dtype in profile.dtypes][:1] for group in _GROUPS)
    typical = [dtype for group in groups for dtype in group] or [profile.main]
    dtypes = list(profile.dtypes) if thorough else typical
    edges = ["", *(edge for edge in _PLANTED if edge in profile.edges and profile.main in FLOATS)]
    offered = (*_LAYOUTS, *["strided"] * thorough) if "noncontiguous" in profile.edges else ()
    layouts = ["", *(layout for layout in offered if any(_laid_out(profile, form, layout) for form in forms))]
    if not forms or sum(len(levels) > 1 for levels in (forms, dtypes, edges, layouts)) < 2:
        return
    apart = [
        (("form", i), ("layout", j))
        for i, form in enumerate(forms)
        for j, layout in enumerate(layouts)
        if not _laid_out(profile, form, layout)
    ]
    apart += [
        (("dtype", i), ("edge", j))
        for i, dtype in enumerate(dtypes)
        for j in range(1, len(edges))
        if dtype not in FLOATS
    ]
    for row in covering({"form": forms, "dtype": dtypes, "layout": layouts, "edge": edges}, apart=apart):
        yield _sample(profile, **row)


def _sample(profile: CaseProfile, form: Call, dtype: str, layout: str, edge: str) -> Call:
    operands = profile.operands(form)
    call = changing(form, operands[:1], lambda given: planted(given, _PLANTED[edge])) if edge else form
    call = profile.in_dtype(_laid_out(profile, call, layout) or call, dtype)
    label = "-".join(filter(None, (form.id, layout, edge)))
    return replace(call, id=label, edge=edge or "noncontiguous" * bool(layout))


def _forms(profile: CaseProfile) -> list[Call]:
    """A few samples that together have each rank, and each option with another value than in the first sample."""
    forms, most = profile.bases[:1], _MOST_FORMS[profile.context.thorough]
    if base := profile.pointwise:
        forms += [
            replace(
                base.with_arrays(given.holding(np.resize(given.values, shape)) for given in base.arrays),
                id=f"rank{rank}",
            )
            for rank, shape in _SHAPES.items()
            if profile.context.thorough or rank == 4
        ]
    features = [(call, _features(call)) for call in profile.bases]
    seen = {feature for form in forms for feature in _features(form)}
    while features and len(forms) < most:
        # A slot that no form has set yet counts for more than another value in one that is set.
        slots = {slot for slot, _ in seen}
        call, own = max(
            features, key=lambda pair: (len({slot for slot, _ in pair[1]} - slots), len(pair[1] - seen))
        )
        if own <= seen:
            break
        forms.append(call)
        seen |= own
    return forms


def _features(call: Call) -> set[tuple[object, str]]:
    ranks = [len(given.shape) for given in call.arrays]
    shapes = {("rank", str(ranks[0])), ("alike", str(len({given.shape for given in call.arrays}) == 1))}
    return {
        *shapes,
        *((slot, repr(value)) for slot, value in settings(call)),
        *[("eval", "")] * (call.kwargs.get("training") is False),
    }


def _laid_out(profile: CaseProfile, call: Call, layout: str) -> Call | None:
    """The call with the layout on some of its operands. None if no operand can have it."""
    operands, arrays = profile.operands(call), call.arrays
    read = [place for place in operands if place != call.written and arrays[place].shape[:1] > (1,)]
    # Equal or shifted rows would spoil an input that must keep a structure, such as an invertible matrix.
    read = [place for place in read if "nan" in profile.edges or len(arrays[place].shape) > 2]
    if layout == "expanded":
        return changing(call, read[-1:], lambda given: given.in_layout(layout)) if read else None
    if layout == "overlapping":
        later = [
            place for place in read if place - 1 in read and arrays[place - 1].shape == arrays[place].shape
        ]
        # The second operand gets the first one's values, so both must have the same domain.
        if not later or not interchangeable(arrays[later[0] - 1], arrays[later[0]]):
            return None
        return changing(call, later[:1], lambda given: given.following(arrays[later[0] - 1]))
    least = {"channels-last": 4, "transposed": 2}.get(layout, 1)
    # The first operand alone is transposed, since operands that differ in layout are what kernels get wrong.
    fitting = [place for place in operands if len(arrays[place].shape) >= least]
    fitting = fitting[:1] if layout == "transposed" else fitting
    if layout and not fitting:
        return None
    return changing(call, fitting, lambda given: replace(given, layout=layout))
