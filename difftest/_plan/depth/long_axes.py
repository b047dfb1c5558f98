"""Samples of any case with one dimension long, and in other ranks. The reference has shown which shapes it takes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest._data.calls import Call
from difftest._data.trees import arrays_in
from difftest._plan.axes import Dimension, Shapes, TryCalls, learn, of_other_ranks
from difftest._plan.depth.profile import CaseProfile

_PREFIX = "axis-"
_BLOCK = 64  # a multiple of every vector's width
_SHORT = 37
# From this many elements on PyTorch splits its work, and a sum of this many terms stalls in float16.
_SPLIT, _STALLS = 2**15, 4096
_MOST_ELEMENTS = 2**17
_OVERFLOWING = 1e12
_MOST_DIMENSIONS = 4
_MOST_RANK = 8


def learned(profile: CaseProfile, try_calls: TryCalls) -> Iterator[Call]:
    """An op of the family `elementwise` takes any shape, and has its long samples and ranks already."""
    # A promise is checked element by element in Python, and a solver's inputs must be well conditioned.
    if profile.pointwise or not profile.bases or profile.case.promise or profile.case.normwise:
        return
    if shapes := learn(profile.bases[0], try_calls):
        for number, dimension in enumerate(shapes.dimensions[:_MOST_DIMENSIONS]):
            yield from _long(profile, shapes, number, dimension, try_calls)
        yield from _ranks(profile, shapes.base, try_calls)


def _long(
    profile: CaseProfile, shapes: Shapes, number: int, dimension: Dimension, try_calls: TryCalls
) -> Iterator[Call]:
    def sample(length: int, one_sign: bool) -> Call:
        call = shapes.resized({dimension: length}, profile.context.rng(_PREFIX, number, length), one_sign)
        return replace(call, id=f"{_PREFIX}{number}-{length}{'-one-sign' * one_sign}", edge="long")

    aligned = _BLOCK
    while shapes.largest({dimension: 2 * aligned}) <= _MOST_ELEMENTS and (
        aligned < _STALLS or shapes.largest({dimension: aligned}) < _SPLIT
    ):
        aligned *= 2
    yield replace(sample(_SHORT, one_sign=False), edge="")
    # A kernel may drop what is left after its last block, or its last whole block.
    calls = [sample(aligned + _SHORT, one_sign=False), sample(aligned, one_sign=True)]
    # A long product or power overflows, at a point that depends on the order of its factors.
    outputs = arrays_in(try_calls(calls[:1])[0].value)
    if not outputs or not all((np.abs(given.values) < _OVERFLOWING).all() for given in outputs):
        return
    # A coarse dtype has too few values to keep so many elements apart, and an index among equal ones may be any.
    apart = ("float32", "float64") if shapes.has_indices and "ties" not in profile.edges else profile.dtypes
    yield from (profile.in_dtype(call, dtype) for dtype in profile.dtypes if dtype in apart for call in calls)


def _ranks(profile: CaseProfile, base: Call, try_calls: TryCalls) -> Iterator[Call]:
    present = {len(call.arrays[0].shape) for call in profile.bases}
    tried = [
        replace(call, id=f"{_PREFIX}rank-{rank}")
        for rank in range(1, _MOST_RANK + 1)
        if rank not in present
        for call in of_other_ranks(base, rank, profile.context.rng(_PREFIX, "rank", rank))
    ]
    taken: dict[str, Call] = {}
    for call, outcome in zip(tried, try_calls(tried), strict=True):
        if outcome.ok:
            taken.setdefault(call.id, call)
    yield from taken.values()
