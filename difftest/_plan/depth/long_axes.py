"""Samples of any case with one dimension long, and in other ranks. The reference has shown which shapes it takes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from difftest._data.arrays import INTEGERS
from difftest._data.calls import Call
from difftest._plan.axes import Dimension, Shapes, has_index, learn, of_other_ranks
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
        yield from _ranks(profile, shapes, trials)


def wide_integer_reductions(profile: CaseProfile, trials: Trials) -> Iterator[Call]:
    """A compiler vectorises a reduction in code of its own for each dtype, and may accumulate in too few bits."""
    dtypes = [dtype for dtype in profile.dtypes if dtype in INTEGERS]
    if not dtypes or not _can_vary(profile):
        return
    # The catalogue's cases name a few integer dtypes for all, and a user's case those that its kernel has.
    dtypes = list(dict.fromkeys([*dtypes, *_COMMON_INTEGERS * bool(profile.case.family)]))
    # The second form of a reduction is mostly the one along an axis.
    forms = {len(call.args): call for call in reversed(profile.bases) if len(call.arrays) == 1}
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

    wider = replace(sample(_SHORT, one_sign=False), edge="")
    before, after = trials.of([shapes.base, wider])
    yield from [wider] * after.ok
    # Thousands of outputs, as `unbind` would give, test no kernel.
    if after.ok and after.outputs != before.outputs:
        return
    aligned = _aligned_length(
        shapes,
        dimension,
        profile.case.longest,
        lambda length: trials.largest_intermediate(sample(length, False)),
    )
    # A kernel may drop what is left after its last block, or its last whole block.
    calls = [sample(aligned + _SHORT, one_sign=False), sample(aligned, one_sign=True)]
    # A coarse dtype has too few values to keep so many elements apart, and an index among equal ones may be any.
    apart = ("float32", "float64") if shapes.has_indices and "ties" not in profile.edges else profile.dtypes
    # A long product or power overflows or vanishes, at a point that depends on the order of its factors.
    if all(trial.is_in_range or not trial.ok for trial in trials.of(calls)):
        typed = [
            profile.in_dtype(call, dtype) for dtype in profile.dtypes if dtype in apart for call in calls
        ]
        yield from (call for call, trial in zip(typed, trials.of(typed), strict=True) if trial.is_in_range)


def _aligned_length(
    shapes: Shapes, dimension: Dimension, longest: int | None, largest_intermediate: Callable[[int], int]
) -> int:
    aligned = _BLOCK
    while (
        2 * aligned <= (longest or math.inf)
        and shapes.largest({dimension: 2 * aligned}) <= _MOST_ELEMENTS
        and (aligned < _STALLS or shapes.largest({dimension: aligned}) < _SPLIT)
    ):
        aligned *= 2
    if aligned > _MEASURED:
        # Attention, or the gradient of a pseudo-inverse, makes a tensor that grows with the square of the length.
        short, longer = map(largest_intermediate, (_MEASURED // 2, _MEASURED))
        power = round(math.log2(longer / short)) if short and longer else 0
        while aligned > _MEASURED and longer * (aligned / _MEASURED) ** power > _MOST_INTERMEDIATE:
            aligned //= 2
    return aligned


def _ranks(profile: CaseProfile, shapes: Shapes, trials: Trials) -> Iterator[Call]:
    # In another rank an index may name one place twice, and an op that writes there may keep either value.
    if has_index(base := shapes.base) and shapes.output_size == base.arrays[0].size:
        return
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
