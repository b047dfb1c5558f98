"""Samples of an elementwise op in the ranks from 5 to 8, where kernels leave their special cases for a general one."""

import re
from collections.abc import Iterator
from dataclasses import replace

from difftest._data.calls import DEEP, Call
from difftest._plan.depth.profile import CaseProfile

_SHAPES = {5: (2, 3, 2, 2, 2), 6: (2, 2, 3, 1, 2, 2), 7: (2, 1, 2, 3, 2, 1, 2), 8: (2, 2, 1, 2, 3, 1, 2, 2)}
# Some of MindSpore's kernels refuse rank 8, which would hide what else they do in a dtype.
_RANK_OF_EVERY_DTYPE = 7


def high_ranks(profile: CaseProfile) -> Iterator[Call]:
    if not (base := profile.pointwise):
        return
    count = len(base.arrays)
    broadcasts = any(len({given.shape for given in call.arrays}) > 1 for call in profile.bases)
    for rank, shape in _SHAPES.items():
        is_for_all = rank == _RANK_OF_EVERY_DTYPE or profile.context.thorough
        for dtype in profile.dtypes if is_for_all else [profile.main]:
            yield replace(profile.in_shape(shape, dtype), id=f"rank-{rank}")
        if count > 1 and broadcasts:
            whole = profile.in_shape(shape, profile.main)
            # Neighbouring axes are broadcast in different operands, so a kernel can merge none of them.
            cut = (
                given.holding(given.values[_first_of_alternate_axes(rank, place)])
                if place != whole.written
                else given
                for place, given in enumerate(whole.arrays)
            )
            yield replace(whole.with_arrays(cut), id=f"rank-{rank}-broadcast")


def _first_of_alternate_axes(rank: int, start: int) -> tuple[slice, ...]:
    return tuple(slice(1 if (axis + start) % 2 else None) for axis in range(rank))


def is_of_high_rank(call: Call) -> bool:
    """Whether `high_ranks` made this sample of a plan."""
    return bool(re.search(rf"{DEEP}rank-[5-8]\b", call.id))
