"""Makes a failing call smaller and plainer, for as long as it fails in the same way."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from difftest._data.arrays import Array, is_inexact
from difftest._data.calls import Call, is_layer

_FEW = 4


def shrink(call: Call, worst: Sequence[int], fails: Callable[[Call], bool], seconds: float) -> Call:
    """The smallest failing call that is found in time. `worst` is the index of the output's worst element, if any."""
    if call.vmap or call.dynamic:
        return call
    deadline = time.monotonic() + seconds

    def first_failing(candidates: Iterator[Call]) -> Call | None:
        for candidate in candidates:
            if time.monotonic() > deadline:
                break
            if candidate != call and fails(candidate):
                return candidate
        return None

    def contiguous(call: Call) -> Iterator[Call]:
        yield call.with_arrays(replace(given, layout="") for given in call.arrays)

    # A program's values were chosen to keep clear of ties and kinks, and its steps have been cut down already.
    if call.steps:
        return first_failing(contiguous(call)) or call
    if not is_layer(call.op):  # a layer's shapes are fixed by how it was made
        call = first_failing(_one_element(call, worst)) or call
        while smaller := first_failing(_halved(call)):
            call = smaller
    for simplified in (contiguous, _without_specials, _rounded):
        call = first_failing(simplified(call)) or call
    return call


def _without_specials(call: Call) -> Iterator[Call]:
    """The call with 0.5 for each NaN, infinity and zero. A fault may first show beside those, and yet need none."""
    if call.edge in ("nan", "inf", "zero"):
        yield call.with_arrays(
            given.holding(np.where(np.isfinite(given.values) & (given.values != 0), given.values, 0.5))
            if is_inexact(given.dtype)
            else given
            for given in call.arrays
        )


def _one_element(call: Call, worst: Sequence[int]) -> Iterator[Call]:
    try:
        shape = np.broadcast_shapes(*(given.shape for given in call.arrays))
        picked = [np.broadcast_to(given.values, shape)[tuple(worst)] for given in call.arrays]
    except (ValueError, IndexError):
        return
    if worst and len(worst) == len(shape):
        yield call.with_arrays(
            given.holding([value]) if given.shape else given
            for given, value in zip(call.arrays, picked, strict=True)
        )


def _halved(call: Call) -> Iterator[Call]:
    arrays = call.arrays
    # Axes of one size usually belong together, so they are cut alike before any is cut alone.
    for size in sorted({size for given in arrays for size in given.shape if size > 1}, reverse=True):
        for part in _parts(size):
            yield call.with_arrays(
                _cut(given, [axis for axis, own in enumerate(given.shape) if own == size], part)
                for given in arrays
            )
    for back in range(1, max((len(given.shape) for given in arrays), default=0) + 1):
        size = max(given.shape[-back] for given in arrays if len(given.shape) >= back)
        for part in _parts(size) if size > 1 else ():
            yield call.with_arrays(
                _cut(given, [len(given.shape) - back], part)
                if len(given.shape) >= back and given.shape[-back] == size
                else given
                for given in arrays
            )


def _parts(size: int) -> list[slice]:
    halves = [slice(0, (size + 1) // 2), slice(size // 2, size)]
    return [*halves, slice(size // 4, size - size // 4)] if size > _FEW else halves


def _cut(given: Array, axes: list[int], part: slice) -> Array:
    return given.holding(
        given.values[tuple(part if axis in axes else slice(None) for axis in range(len(given.shape)))]
    )


def _rounded(call: Call) -> Iterator[Call]:
    for digits in (1, 2, 3):
        yield call.with_arrays(_significant(given, digits) for given in call.arrays)


def _significant(given: Array, digits: int) -> Array:
    if not is_inexact(given.dtype) or given.size > 4096:
        return given

    def plain(value: float) -> float:
        return float(f"{value:.{digits}g}")

    flat = given.values.reshape(-1).tolist()
    rounded = [
        complex(plain(value.real), plain(value.imag)) if isinstance(value, complex) else plain(value)
        for value in flat
    ]
    return given.holding(np.reshape(rounded, given.shape))
