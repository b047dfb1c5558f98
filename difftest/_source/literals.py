"""Values as Python source. Text goes through repr, so it stays text."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from difftest._data.arrays import Array, DType, Values, carrier


def literal(value: Any, names: Iterator[str], dtype_source: Callable[[str], str]) -> str:
    """Each array becomes the next of `names`: a tensor that is not an argument would be constant-folded."""
    if isinstance(value, Array):
        return next(names)
    if isinstance(value, DType):
        return dtype_source(value.name)
    if isinstance(value, (tuple, list)):
        items = [literal(item, names, dtype_source) for item in value]
        return tuple_of(items) if isinstance(value, tuple) else f"[{', '.join(items)}]"
    if isinstance(value, dict):
        pairs = (f"{key!r}: {literal(item, names, dtype_source)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, float):
        return _real(value)
    if isinstance(value, complex):
        return f"complex({_real(value.real)}, {_real(value.imag)})"
    return "..." if value is Ellipsis else repr(value)


def tuple_of(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _real(value: float) -> str:
    return repr(float(value)) if math.isfinite(value) else f"float('{value}')"


def elements(values: Values) -> str:
    """Nested lists in the fewest digits that give the same bits. It uses the names `nan` and `inf`."""
    if values.ndim:
        return f"[{', '.join(elements(values[index, ...]) for index in range(len(values)))}]"
    if values.dtype.kind == "c":
        return f"complex({values.real[()]!s}, {values.imag[()]!s})"
    return str(values[()])


def numpy_source(value: Array) -> str:
    if not value.size:
        return f"np.zeros({value.shape}, {carrier(value.dtype)!r})"
    return f"np.array({elements(value.values)}, {carrier(value.dtype)!r})"


def tensor_source(values: str, dtype: str, layout: str) -> str:
    """Source for a tensor, given source for its NumPy values."""
    if layout == "transposed":
        return f"tensor({values}.swapaxes(0, -1).copy(), {dtype!r}).swapaxes(0, -1)"
    if layout == "strided":
        return f"tensor({values}.repeat(2, -1), {dtype!r})[..., ::2]"
    return f"tensor({values}, {dtype!r})"
