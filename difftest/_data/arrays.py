"""Arrays and dtypes as plain data, the same in every interpreter."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]

INTEGERS = ("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEXES = ("complex64", "complex128")
DTYPES = ("bool", *INTEGERS, *FLOATS, *COMPLEXES)
# The two layouts that every family tries: with the first and last axes swapped in memory, and with gaps.
LAYOUTS = ("transposed", "strided")
# A `sliced` tensor lies inside a larger one. An `expanded` one holds its first row once. An `overlapping` one
# starts a row later in the memory of the call's previous array.
ALL_LAYOUTS = (*LAYOUTS, "sliced", "expanded", "channels-last", "overlapping")


def carrier(dtype: str) -> str:
    """The NumPy dtype that holds `dtype`. NumPy has no bfloat16, and float32 holds one exactly."""
    return "float32" if dtype == "bfloat16" else dtype


def is_inexact(dtype: str) -> bool:
    return dtype in FLOATS or dtype in COMPLEXES


def dtype_class(dtype: str) -> str:
    """Dtypes of one class mostly share a kernel, and so share their bugs."""
    if dtype in INTEGERS:
        return "integer"
    return "float" if dtype in FLOATS else "complex" if dtype in COMPLEXES else dtype


def wide_dtype(dtype: str) -> str:
    return "complex128" if dtype in COMPLEXES else "float64"


def epsilon(dtype: str) -> float:
    return 2.0**-7 if dtype == "bfloat16" else float(np.finfo(dtype).eps)


def smallest_normal(dtype: str) -> float:
    return float(np.finfo(carrier(dtype)).tiny)


@dataclass(frozen=True)
class DType:
    """A dtype passed as an argument, or returned."""

    name: str


@dataclass(frozen=True)
class Array:
    """A tensor. Two are equal when their bits are."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes
    layout: str = ""
    constant: bool = False  # floating, yet not to be differentiated: a running mean, a class weight

    @property
    def values(self) -> Values:
        return np.frombuffer(self.data, carrier(self.dtype)).reshape(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def digest(self) -> tuple[object, ...]:
        """Stands for the array in a key, without its bytes."""
        return self.dtype, self.shape, self.layout, self.constant, hashlib.sha256(self.data).digest()

    @property
    def differentiable(self) -> bool:
        return is_inexact(self.dtype) and not self.constant

    def holding(self, values: Any, dtype: str | None = None) -> Array:
        """Other values, in the same role and layout."""
        made = array(values, dtype or self.dtype, constant=self.constant)
        return replace(made, layout=self.layout) if self.layout and made.takes(self.layout) else made

    def in_layout(self, layout: str) -> Array:
        """The array in that layout. An expanded one repeats its first row."""
        values = np.broadcast_to(self.values[:1], self.shape) if layout == "expanded" else self.values
        return replace(self, data=values.tobytes(), layout=layout)

    def following(self, first: Array) -> Array:
        """The array as it would be in the memory of `first`, from its second row on. Only the last row is its own."""
        return self.holding(np.concatenate([first.values[1:], self.values[-1:]])).in_layout("overlapping")

    def takes(self, layout: str) -> bool:
        """Whether a tensor of these values can have that layout."""
        if layout == "expanded" and self.shape and self.size:
            return self.data == self.values[:1].tobytes() * self.shape[0]
        return len(self.shape) >= (3 if layout == "channels-last" else 1)


def array(values: Any, dtype: str = "float32", *, constant: bool = False) -> Array:
    """A tensor argument. No gradient is taken with respect to a `constant` one."""
    if dtype not in DTYPES:
        raise ValueError(f"unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}")
    with np.errstate(all="ignore"):
        held = np.asarray(values, carrier(dtype))
    if dtype == "bfloat16":
        held = _round_to_bfloat16(held)
    return Array(dtype, held.shape, held.tobytes(), constant=constant)


def _round_to_bfloat16(values: Values) -> Values:
    bits = values.reshape(-1).view(np.uint32).astype(np.uint64)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000
    rounded = nearest_even.astype(np.uint32).view(np.float32).reshape(values.shape)
    return np.where(np.isnan(values), values, rounded)


def widened(leaf: Any, integers: bool = False) -> Any:
    """A floating array or dtype in double precision. Any other argument stays as it is."""
    if isinstance(leaf, Array) and (integers or is_inexact(leaf.dtype)):
        return leaf.holding(leaf.values, wide_dtype(leaf.dtype))
    return DType(wide_dtype(leaf.name)) if isinstance(leaf, DType) and is_inexact(leaf.name) else leaf


def is_index(given: Array, dtype: str) -> bool:
    """Whether the array holds positions or counts, in a call whose operands have that dtype."""
    return given.dtype in INTEGERS and given.dtype != dtype


def overlap(first: Array, second: Array) -> bool:
    """Whether one tensor could hold both, with the second starting a row later than the first."""
    alike = (first.dtype, first.shape) == (second.dtype, second.shape) and bool(first.shape and first.size)
    return alike and not first.layout and first.values[1:].tobytes() == second.values[:-1].tobytes()


def apart(given: Array) -> Array:
    """The array in memory of its own."""
    return replace(given, layout="") if given.layout == "overlapping" else given
