"""Samples past the widths of vector registers, and past the size at which kernels split their work among threads."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest._data.arrays import Array
from difftest._data.calls import Call, is_layer
from difftest._plan.depth.profile import CaseProfile
from difftest.families._values import draw

LONG = 2**16 + 4465  # a prime, so that no split of it is even
# Two AVX-512 registers hold 128 of the narrowest elements, and 32 of float32.
_WIDE = {"float16": 131, "bfloat16": 131, "uint8": 131, "int8": 131, "bool": 131, "float64": 37, "int64": 37}
_WIDE_AXIS = 37
# PyTorch splits most elementwise work from 2**15 elements on. The first is a prime, and the second leaves no tail.
_SPLIT = (2**15 + 3, 2**15 + 2**12)
_BLOCK = 1024


def larger(profile: CaseProfile) -> Iterator[Call]:
    if base := profile.pointwise:
        for dtype, size in {profile.main: LONG, **_WIDE}.items():
            if dtype in profile.dtypes:
                # All operands use the same random picks, which keeps their elements paired and repeats no pattern.
                picks = profile.context.rng("deep", size).integers(base.arrays[0].size, size=size)
                longer = (given.holding(given.values.ravel()[picks]) for given in base.arrays)
                call = profile.in_dtype(base.with_arrays(longer), dtype)
                yield replace(call, id=f"width-{size}", edge="long" if size == LONG else "")
    # The output of any other op may grow as a power of its input's size, so it only gets one wider axis.
    elif "nan" in profile.edges and not is_layer(profile.case.op):
        for base in [call for call in profile.bases if len(profile.operands(call)) == len(call.arrays)][:1]:
            if (shape := base.arrays[0].shape) and shape[-1] > 1:
                wider = base.with_arrays(
                    _widened(profile, place, given, shape[-1]) for place, given in enumerate(base.arrays)
                )
                yield replace(wider, id=f"width-{_WIDE_AXIS}")


def split_in_every_dtype(profile: CaseProfile) -> Iterator[Call]:
    """Sizes that threads split. Each dtype has its own kernel, which may skip a remainder, or the last full block."""
    if profile.pointwise:
        odd, aligned = _SPLIT
        for dtype in profile.dtypes:
            has_odd = dtype == profile.main and dtype not in _WIDE  # `larger` makes that sample
            for size in (*[_BLOCK] * (dtype == profile.main), *[odd] * (not has_odd), aligned):
                yield replace(profile.in_shape((size,), dtype), id=f"width-{size}", edge="long")


def _widened(profile: CaseProfile, place: int, given: Array, size: int) -> Array:
    """The array with every axis of that size made wide, since axes of one size usually belong together."""
    shape = tuple(_WIDE_AXIS if length == size else length for length in given.shape)
    low, high = float(given.values.min()), float(given.values.max())
    if len(np.unique(given.values)) < 3:
        return given.holding(np.resize(given.values, shape))
    return draw(profile.context.rng("deep", place), shape, given.dtype, (low, high), reach=(high - low) / 2)
