"""Samples of any case with one dimension long, and in other ranks. The reference has shown which shapes it takes."""

import math
from collections.abc import Iterator
from dataclasses import replace

from difftest._data.arrays import INTEGERS
from difftest._data.calls import Call
from difftest._plan.axes import Dimension, Shapes, learn, of_other_ranks
from difftest._plan.depth.profile import CaseProfile
from difftest._plan.trials import Trials

_PREFIX = "axis-"
_BLOCK = 64  # a multiple of every vector's width
_SHORT = 37
# From this many elements on PyTorch splits its work, and a sum of this many terms stalls in float16.
_SPLIT, _STALLS = 2**15, 4096
_MOST_ELEMENTS, _MOST_INTERMEDIATE = 2**17, 2**19
_MEASURED = 256  # the length at which the growth of intermediate tensors is measured
_WIDE = 259  # past four vector registers of bytes, and past what a byte can count
_COMMON_INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
_MOST_DIMENSIONS = 4
_MOST_RANK = 8


def learned(profile: CaseProfile, trials: Trials) -> Iterator[Call]:
    """An op of the family `elementwise` takes any shape, and has its long samples and ranks already."""
    if _can_vary(profile) and (shapes := learn(profile.bases[0], trials)):
        for number, dimension in enumerate(shapes.dimensions[:_MOST_DIMENSIONS]):
            yield from _long(profile, shapes, number, dimension, trials)
        yield from _ranks(profile, shapes.base, trials)


def wide_integer_reductions(profile: CaseProfile, trials: Trials) -> Iterator[Call]:
    """A compiler vectorises a reduction in code of its own for each dtype, and may accumulate in too few bits."""
    dtypes = [dtype for dtype in profile.dtypes if dtype in INTEGERS]
    if not dtypes or not _can_vary(profile):
        return
    # The catalogue's cases name a few integer dtypes for all, and a user's case those that its kernel has.
    dtypes = list(dict.fromkeys([*dtypes, *_COMMON_INTEGERS * bool(profile.case.family)]))
    # The second form of a reduction is mostly the one along an axis.
    forms = {len(call.args): call for call in reversed(profile.bases)}
    for number, (_, base) in enumerate(sorted(forms.items())[:2]):
        if (shapes := learn(base, trials)) and (not shapes.has_indices or "ties" in profile.edges):
            reduced = [own for own in shapes.dimensions if own.power == 0 and shapes.is_in_first_input(own)]
            for dimension in reduced[-1:]:
                call = shapes.resized({dimension: _WIDE}, profile.context.rng("reduce", number))
                if trials.of([call])[0].size < call.arrays[0].size:
                    named = replace(call, id=f"reduce-{number}-{_WIDE}")
                    yield from (profile.in_dtype(named, dtype) for dtype in dtypes)


def _can_vary(profile: CaseProfile) -> bool:
    # A promise is checked element by element in Python, and a solver's inputs must be well conditioned.
    return bool(profile.bases) and not (profile.pointwise or profile.case.promise or profile.case.normwise)


def _long(
    profile: CaseProfile, shapes: Shapes, number: int, dimension: Dimension, trials: Trials
) -> Iterator[Call]:
    def sample(length: int, one_sign: bool) -> Call:
        call = shapes.resized({dimension: length}, profile.context.rng(_PREFIX, number, length), one_sign)
        return replace(call, id=f"{_PREFIX}{number}-{length}{'-one-sign' * one_sign}", edge="long")

    yield (wider := replace(sample(_SHORT, one_sign=False), edge=""))
    # Thousands of outputs, as `unbind` would give, test no kernel.
    if len({trial.outputs for trial in trials.of([shapes.base, wider])}) > 1:
        return
    aligned = _BLOCK
    while shapes.largest({dimension: 2 * aligned}) <= _MOST_ELEMENTS and (
        aligned < _STALLS or shapes.largest({dimension: aligned}) < _SPLIT
    ):
        aligned *= 2
    while aligned > (profile.case.longest or aligned):
        aligned //= 2
    if aligned > _MEASURED:
        # Attention, or the gradient of a pseudo-inverse, makes a tensor that grows with the square of the length.
        short, longer = (
            trials.largest_intermediate(sample(length, False)) for length in (_MEASURED // 2, _MEASURED)
        )
        power = round(math.log2(longer / short)) if short and longer else 0
        while aligned > _MEASURED and longer * (aligned / _MEASURED) ** power > _MOST_INTERMEDIATE:
            aligned //= 2
    # A kernel may drop what is left after its last block, or its last whole block.
    calls = [sample(aligned + _SHORT, one_sign=False), sample(aligned, one_sign=True)]
    # A long product or power overflows or vanishes, at a point that depends on the order of its factors.
    if not trials.of(calls[:1])[0].is_in_range:
        return
    # A coarse dtype has too few values to keep so many elements apart, and an index among equal ones may be any.
    apart = ("float32", "float64") if shapes.has_indices and "ties" not in profile.edges else profile.dtypes
    yield from (profile.in_dtype(call, dtype) for dtype in profile.dtypes if dtype in apart for call in calls)


def _ranks(profile: CaseProfile, base: Call, trials: Trials) -> Iterator[Call]:
    present = {len(call.arrays[0].shape) for call in profile.bases}
    tried = [
        replace(call, id=f"{_PREFIX}rank-{rank}")
        for rank in range(1, _MOST_RANK + 1)
        if rank not in present
        for call in of_other_ranks(base, rank, profile.context.rng(_PREFIX, "rank", rank))
    ]
    taken: dict[str, Call] = {}
    for call, trial in zip(tried, trials.of(tried), strict=True):
        if trial.ok:
            taken.setdefault(call.id, call)
    yield from taken.values()
