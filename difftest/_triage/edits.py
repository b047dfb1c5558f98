"""Changes to a call's tensors, which both shrinking and the search for a passing call make."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from difftest._data.arrays import Array, Values, is_inexact
from difftest._data.calls import Call, is_layer
from difftest._data.trees import arrays_in
from difftest._plan.edges import OF_ELEMENTS
from difftest._source.array_source import MAX_LISTED

_FEW = 4
_ORDINARY = np.array([0.5, 1.5, 0.75, 2.0, 1.25, 0.25, 1.75])


def operands(call: Call) -> list[Array]:
    """Its arrays, but for a layer's weights, whose shapes are fixed by how the layer was made."""
    return arrays_in(call.args) if is_layer(call.op) else call.arrays


def with_operands(call: Call, change: Callable[[Array], Array]) -> Call:
    count = len(operands(call))
    return call.with_arrays(
        change(given) if place < count else given for place, given in enumerate(call.arrays)
    )


def ordinary_values(shape: tuple[int, ...], dtype: str, start: int = 0) -> Values:
    """Values in the domain of most ops. Neighbours differ, and so do those of arrays with another `start`."""
    values = np.resize(np.roll(_ORDINARY, -start), shape)
    return values if is_inexact(dtype) else np.ceil(values)


def contiguous(call: Call) -> Call:
    return replace(call.with_arrays(replace(given, layout="") for given in call.arrays), cotangent_layout="")


def without_edge(call: Call, edge: str) -> Call:
    """The call with ordinary values for the elements that have that edge. Indices and masks stay as they are."""
    starts = itertools.count()

    def mended(given: Array) -> Array:
        if not is_inexact(given.dtype) and (given.dtype != call.dtype or given.dtype == "bool"):
            return given
        with np.errstate(all="ignore"):
            ordinary = ordinary_values(given.shape, given.dtype, next(starts)).astype(given.values.dtype)
            signed = np.where(given.values.real < 0, -ordinary, ordinary)
            return given.holding(np.where(OF_ELEMENTS[edge](given), signed, given.values))

    return with_operands(call, mended)


def with_other_values(call: Call) -> Call:
    """The call with ordinary sizes for its floating operands, whose signs stay."""
    starts = itertools.count()

    def other(given: Array) -> Array:
        if given.values.dtype.kind != "f" or not np.isfinite(given.values).all():
            return given
        return given.holding(np.sign(given.values) * ordinary_values(given.shape, given.dtype, next(starts)))

    return with_operands(call, other)


def in_dtype(call: Call, dtype: str) -> Call:
    """The call with another dtype for the arrays that have the one which names it."""

    def cast(given: Array) -> Array:
        # Through its digits, a widened 0.1 stays 0.1.
        is_widened = dtype == "float64" and given.dtype == "float32" and given.size <= MAX_LISTED
        return given.holding(
            given.values.astype(str).astype(dtype) if is_widened else given.values.real, dtype
        )

    with np.errstate(all="ignore"):
        return call.with_arrays(cast(given) if given.dtype == call.dtype else given for given in call.arrays)


def doubled(call: Call) -> Call:
    """A call of single elements, with a second element in each array."""
    return with_operands(
        call, lambda given: given.holding(np.concatenate([given.values] * 2, -1)) if given.shape else given
    )


def halved(call: Call) -> Iterator[Call]:
    arrays = operands(call)
    # Axes of one size usually belong together, so they are cut alike before any is cut alone.
    for size in sorted({size for given in arrays for size in given.shape if size > 1}, reverse=True):
        yield from (_cut_alike(call, size, None, part) for part in _parts(size))
    for back in range(1, max((len(given.shape) for given in arrays), default=0) + 1):
        size = max(given.shape[-back] for given in arrays if len(given.shape) >= back)
        yield from (_cut_alike(call, size, back, part) for part in (_parts(size) if size > 1 else ()))


def _parts(size: int) -> list[slice]:
    halves = [slice(0, (size + 1) // 2), slice(size // 2, size)]
    return [*halves, slice(size // 4, size - size // 4)] if size > _FEW else halves


def _cut_alike(call: Call, size: int, back: int | None, part: slice) -> Call:
    """Cuts the axes of that size: all of them, or the one that is `back` from the end."""

    def cut(given: Array) -> Array:
        rank = len(given.shape)
        index = (
            part if own == size and back in (None, rank - axis) else slice(None)
            for axis, own in enumerate(given.shape)
        )
        return given.holding(given.values[tuple(index)])

    return with_operands(call, cut)
