"""Values as Python source. A string goes through repr, so it cannot become code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from difftest._data.arrays import Array, DType, Values, overlap
from difftest._data.calls import Ref


def literal(value: Any, names: Iterator[str], dtype_source: Callable[[str], str]) -> str:
    """The value as source. Each array becomes the next of `names`, since a tensor literal would be constant-folded."""
    if isinstance(value, Array):
        return next(names)
    if isinstance(value, Ref):
        return value.name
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
    """Nested lists in the fewest digits that give the same bits."""
    if values.ndim:
        return f"[{', '.join(elements(values[index, ...]) for index in range(len(values)))}]"
    if values.dtype.kind == "c":
        return f"complex({values.real[()]!s}, {values.imag[()]!s})"
    return str(values[()])


_LAID_OUT = {
    "transposed": "tensor({values}.swapaxes(0, -1).copy(), {dtype!r}).swapaxes(0, -1)",
    "strided": "tensor({values}.repeat(2, -1), {dtype!r})[..., ::2]",
    "sliced": "tensor(np.pad({values}, 1, constant_values=1), {dtype!r})[{inside}]",
    "expanded": "{broadcast}(tensor({values}[:1].copy(), {dtype!r}), {shape})",
    "channels-last": "tensor(np.moveaxis({values}, 1, -1).copy(), {dtype!r}){swaps}",
}


def tensor_lines(
    inputs: Mapping[str, Array], values_source: Callable[[str], str], broadcast: str
) -> list[str]:
    """Statements that make the tensors. `values_source` gives source for the NumPy values of one, by its name.

    `broadcast` is the backend's function for a view in a larger shape.
    """
    lines: list[str] = []
    previous = ""
    for name, given in inputs.items():
        values, rank = values_source(name), len(given.shape)
        if given.layout == "overlapping" and previous and overlap(inputs[previous], given):
            both = f"tensor(np.concatenate([{values_source(previous)}[:1], {values}]), {given.dtype!r})"
            lines[-1] = f"both = {both}; {previous}, {name} = both[:-1], both[1:]"
            previous = ""
            continue
        swaps = "".join(f".swapaxes({axis - 1}, {axis})" for axis in range(rank - 1, 1, -1))
        parts = {"inside": ", ".join(["1:-1"] * rank), "swaps": swaps, "broadcast": broadcast}
        template = _LAID_OUT.get(given.layout, "tensor({values}, {dtype!r})")
        lines.append(
            f"{name} = {template.format(values=values, dtype=given.dtype, shape=given.shape, **parts)}"
        )
        previous = name
    return lines
