"""Families made from other families."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from difftest._data.arrays import LAYOUTS, Array
from difftest._data.calls import Call
from difftest._data.case import Context, Samples
from difftest.families._values import (
    DEFAULT_DTYPES,
    EDGES,
    DefaultDTypes,
    dtype_names,
    names,
    planted,
    recast,
)

_PLANTED = {"nan": [np.nan], "inf": [np.inf, -np.inf], "zero": [0.0, -0.0]}
# Squares and products of a few such values stay in range, so that the order of a sum cannot overflow it.
_SCALES = {"large": 1e4, "tiny": 1e-8, "subnormal": 1e-39}
_MAX_OPERANDS = 3


def calls_of(samples: Samples | Sequence[Samples], context: Context) -> list[Call]:
    return [call for family in ([samples] if callable(samples) else samples) for call in family(context)]


def leaving_out(without: str | Iterable[str], make: Samples) -> list[Samples]:
    """The family `make`, less the edges named in `without`."""
    dropped = names("edge", without, EDGES)
    return [lambda context: (call for call in make(context) if call.edge not in dropped)]


def marking_defaults(dtypes: Iterable[str], make: Samples) -> Samples:
    """The family `make`, whose calls say so if `dtypes` is a default list."""
    if not isinstance(dtypes, DefaultDTypes):
        return make
    return lambda context: (replace(call, default_dtype=True) for call in make(context))


def with_arguments(
    samples: Samples | Sequence[Samples], *args: Any, id: str = "", before: Sequence[Any] = (), **kwargs: Any
) -> list[Samples]:
    """The same calls with more arguments: `before` ahead of their own, the others after. `id` is a prefix."""

    def make(context: Context) -> Iterator[Call]:
        for call in calls_of(samples, context):
            name = f"{id}-{call.id}" if id else call.id
            yield replace(call, id=name, args=(*before, *call.args, *args), kwargs={**call.kwargs, **kwargs})

    return [make]


def edges(
    samples: Samples | Sequence[Samples],
    *,
    dtypes: Iterable[str] = DEFAULT_DTYPES,
    without: str | Iterable[str] = (),
    bases: int = 1,
) -> list[Samples]:
    """The family's own calls, then variations of `bases` of its ordinary float32 calls.

    Each base comes in every dtype of `dtypes`, and with these edges unless `without` names them: nan, inf
    and zero in each operand, large, tiny, subnormal, ties, limits, mixed, noncontiguous, empty, 0-d and
    one-element. Only float32 arrays change, so indices and masks stay valid, and `constant` ones change
    only in dtype.
    """
    tried, dropped = dtype_names(dtypes), names("edge", without, EDGES)

    def make(context: Context) -> Iterator[Call]:
        calls = calls_of(samples, context)
        yield from calls
        # A base of several elements has room for an edge value beside ordinary ones.
        usable = sorted(filter(_is_base, calls), key=lambda call: call.arrays[_operands(call)[0]].size < 4)
        for given in usable[:bases]:
            listed = replace(given, default_dtype=isinstance(dtypes, DefaultDTypes))
            yield from (_in_dtype(listed, dtype) for dtype in tried if dtype != "float32")
            base = listed if "float32" in tried else given
            for label, edge, arrays in _variations(base, tried):
                if edge not in dropped:
                    yield replace(base.with_arrays(arrays), id=f"{base.id}-{label}", edge=edge)

    return [make]


def _operands(call: Call) -> list[int]:
    arrays = enumerate(call.arrays)
    return [
        index for index, array in arrays if array.dtype == "float32" and array.size and not array.constant
    ]


def _is_base(call: Call) -> bool:
    return call.is_plain and not call.edge and bool(_operands(call))


def _in_dtype(base: Call, dtype: str) -> Call:
    return base.with_arrays(
        recast(array, dtype) if array.dtype == "float32" else array for array in base.arrays
    )


def _variations(base: Call, dtypes: Sequence[str]) -> Iterator[tuple[str, str, list[Array]]]:
    operands = _operands(base)
    first = base.arrays[operands[0]]

    def changed(chosen: list[int], change: Callable[..., Array], *how: Any, call: Call = base) -> list[Array]:
        return [change(array, *how) if index in chosen else array for index, array in enumerate(call.arrays)]

    for edge, values in _PLANTED.items():
        for index in operands[:_MAX_OPERANDS]:
            yield f"{edge}-{index}", edge, changed([index], planted, values)
    for edge, scale in _SCALES.items():
        yield edge, edge, changed(operands[:1], _scaled, scale)
    yield "ties", "ties", changed(operands, _tied)
    if "int64" in dtypes:
        past = changed(operands[:1], planted, [2**24 + 1], call=_in_dtype(base, "int64"))
        yield "limits", "limits", past
    if len(operands) > 1 and "float64" in dtypes:
        yield "mixed", "mixed", changed(operands[1:2], recast, "float64")
    if first.shape:
        for layout in LAYOUTS:
            yield layout, "noncontiguous", changed(operands, laid_out, layout)
        # Other shapes suit the op only if all its arrays can take them together.
        if all(array.shape in (first.shape, ()) for array in base.arrays):
            shaped = [index for index, array in enumerate(base.arrays) if array.shape]
            rank = len(first.shape)
            cuts = {"empty": slice(0), "one-element": (slice(1),) * rank, "0-d": (0,) * rank}
            for edge, part in cuts.items():
                yield edge, edge, changed(shaped, _cut, part)


def _scaled(original: Array, scale: float) -> Array:
    return original.holding(original.values * scale)


def _cut(original: Array, part: Any) -> Array:
    return original.holding(original.values[part])


def _tied(original: Array) -> Array:
    flat = original.values.reshape(-1)
    return original.holding(np.resize(np.repeat(flat[:2], 2), flat.size).reshape(original.shape))


def laid_out(original: Array, layout: str) -> Array:
    return replace(original, layout=layout) if original.shape else original
