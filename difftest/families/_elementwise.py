"""Families for ops that work element by element."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest._data.arrays import FLOATS, LAYOUTS, Array, array, epsilon
from difftest._data.calls import Call
from difftest._data.case import Context, Samples
from difftest.families._edges import laid_out, leaving_out, marking_defaults
from difftest.families._values import (
    DEFAULT_DTYPES,
    REALS,
    DefaultDTypes,
    Domain,
    Shape,
    checked_domain,
    draw,
    dtype_names,
    integer_limits,
    main_dtype,
    planted,
    special_values,
)

# These sizes lie around the widths of SSE, AVX2 and AVX-512, and past the size at which kernels split their work.
_WIDTHS = (7, 16, 33, 1031)
_MORE_WIDTHS = (3, 4, 5, 8, 9, 15, 17, 31, 32, 63, 64, 65, 127, 129, 40_001)
_FLOAT32, _BESIDE_SCALARS = DefaultDTypes(["float32"]), DefaultDTypes(["float32", "float16"])
_MIXED = (
    ("float32", "float64"),
    ("float16", "float32"),
    ("int32", "float32"),
    ("float32", "bool"),
    ("int32", "int64"),
    ("uint8", "int8"),
)


@dataclass(frozen=True)
class _Operands:
    """Makes the calls of an op that has an operand for each of `domains`."""

    context: Context
    domains: tuple[Domain, ...]
    dtypes: tuple[str, ...]

    def among(self, *dtypes: str) -> list[str]:
        return [dtype for dtype in dtypes if dtype in self.dtypes]

    def drawn(self, label: str, shape: Shape, dtype: str, index: int, reach: float = 3) -> Array:
        return draw(self.context.rng(label, dtype, index), shape, dtype, self.domains[index], reach)

    def all_drawn(self, label: str, shape: Shape, dtype: str, reach: float = 3) -> list[Array]:
        return [self.drawn(label, shape, dtype, index, reach) for index in range(len(self.domains))]

    def call(self, label: str, args: Iterable[Any], edge: str = "") -> Call:
        return Call(label, self.context.op, tuple(args), edge=edge)

    def holding(self, label: str, edge: str, index: int, values: Sequence[Any], dtype: str) -> Call:
        """One operand holds the values, and the others are ordinary."""
        args = self.all_drawn(label, (len(values),), dtype)
        args[index] = array(values, dtype)
        return self.call(self.numbered(label, index), args, edge)

    def numbered(self, label: str, index: int) -> str:
        return f"{label}-{index}" if len(self.domains) > 1 else label


def elementwise(
    *domains: Domain,
    poles: Sequence[float] = (),
    dtypes: Iterable[str] = DEFAULT_DTYPES,
    without: str | Iterable[str] = (),
) -> list[Samples]:
    """Ordinary and edge inputs for an op with an operand for each domain; one real operand if none is given.

    `poles` are further points of the first operand to try, exactly and from both sides.
    """
    checked, tried = tuple(map(checked_domain, domains)) or (REALS,), dtype_names(dtypes)

    def make(context: Context) -> Iterator[Call]:
        operands = _Operands(context, checked, tried)
        yield from _ordinary(operands)
        for index in range(len(checked)):
            yield from _special(operands, index)
            yield from _domain_edges(operands, index, () if index else poles)
        yield from _shapes(operands)
        if len(checked) > 1:
            yield from _broadcasts(operands)
            yield from _meetings(operands)
            yield from _promotions(operands)

    return leaving_out(without, marking_defaults(dtypes, make))


def broadcasting(
    count: int, *, dtypes: Iterable[str] = DEFAULT_DTYPES, without: str | Iterable[str] = ()
) -> list[Samples]:
    """`elementwise` for `count` operands that take any number."""
    if count < 1:
        raise ValueError("broadcasting needs at least one operand")
    return elementwise(*[REALS] * count, dtypes=dtypes, without=without)


def tensors(
    *shapes: Shape, dtypes: Iterable[str] = _FLOAT32, domain: Domain = REALS, id: str = "", edge: str = ""
) -> list[Samples]:
    """One call for each dtype, with an ordinary tensor of each shape."""
    tried, domain = dtype_names(dtypes), checked_domain(domain)
    label = id or "-".join("x".join(map(str, shape)) or "0d" for shape in shapes)

    def make(context: Context) -> Iterator[Call]:
        for dtype in tried:
            args = (
                draw(context.rng(label, dtype, n), shape, dtype, domain) for n, shape in enumerate(shapes)
            )
            yield Call(label, context.op, tuple(args), edge=edge)

    return [marking_defaults(dtypes, make)]


def with_scalar(count: int = 2, /, **scalars: complex) -> list[Samples]:
    """`count` tensors, then Python numbers by keyword."""

    def make(context: Context) -> Iterator[Call]:
        label = "-".join(("scalar", *scalars))
        for dtype in _BESIDE_SCALARS:
            args = tuple(draw(context.rng(label, dtype, index), (2, 3), dtype) for index in range(count))
            yield Call(label, context.op, args, dict(scalars), "scalar")

    return [marking_defaults(_BESIDE_SCALARS, make)]


def _ordinary(operands: _Operands) -> Iterator[Call]:
    for dtype in operands.dtypes:
        yield operands.call("values", operands.all_drawn("values", (2, 4), dtype))
    for dtype in operands.among("float32", "float64"):
        yield operands.call("sweep", operands.all_drawn("sweep", (400,), dtype, reach=20))
    for width in _WIDTHS + (_MORE_WIDTHS if operands.context.thorough else ()):
        label = f"width-{width}"
        yield operands.call(label, operands.all_drawn(label, (width,), main_dtype(operands.dtypes)))


def _special(operands: _Operands, index: int) -> Iterator[Call]:
    alone = len(operands.domains) == 1
    floats = operands.among(*FLOATS) if operands.context.thorough else []
    for edge in ("nan", "inf", "zero"):
        for dtype in floats or operands.among("float32", *(("float64", "float16") if alone else ())):
            args = operands.all_drawn(edge, (19,), dtype)
            args[index] = planted(args[index], special_values(edge, dtype) * 2)
            yield operands.call(operands.numbered(edge, index), args, edge)
    low, high = operands.domains[index]
    for edge in ("large", "tiny", "subnormal"):
        for dtype in operands.among("float32", *(("float64",) if alone or floats else ())):
            if values := [value for value in special_values(edge, dtype) if low < value < high]:
                yield operands.holding(edge, edge, index, values, dtype)
    for dtype in operands.among("int64"):
        yield operands.holding("zero", "zero", index, [0, 1, 0], dtype)
    for dtype in operands.among("int64", "int32", *(("int8", "uint8") if alone else ())):
        if limits := [number for number in integer_limits(dtype) if low <= number <= high]:
            # The lowest integer is never paired with -1, since dividing them kills the process, even PyTorch's.
            args = [array([[1] * len(limits), [3] * len(limits)], dtype) for _ in operands.domains]
            args[index] = array(limits if alone else [limits, limits], dtype)
            yield operands.call(operands.numbered("limits", index), args, "limits")


def _domain_edges(operands: _Operands, index: int, poles: Sequence[float]) -> Iterator[Call]:
    ends = [
        (end, inward)
        for end, inward in zip(operands.domains[index], (1, -1), strict=False)
        if math.isfinite(end)
    ]
    for dtype in operands.among("float32", "float64"):
        steps = [step for step in (1e-2, 1e-3, 1e-5, 1e-10) if step > 16 * epsilon(dtype)]
        groups = {
            "domain-end": [end for end, _ in ends],
            "domain-near": [end + inward * step for end, inward in ends for step in steps],
            "domain-outside": [end - inward * step for end, inward in ends for step in (0.25, 2.5)],
            "pole": list(poles),
            "pole-near": [pole + side * step for pole in poles for side in (1, -1) for step in steps[:2]],
        }
        for label, values in groups.items():
            if values:
                yield operands.holding(label, "domain", index, values, dtype)


def _shapes(operands: _Operands) -> Iterator[Call]:
    dtype = main_dtype(operands.dtypes)
    shapes: dict[str, Shape] = {"empty": (0,), "empty-inner": (2, 0, 3), "0-d": (), "one-element": (1,)}
    for label, shape in shapes.items():
        yield operands.call(label, operands.all_drawn(label, shape, dtype), label.removesuffix("-inner"))
    for layout in LAYOUTS:
        first, *rest = operands.all_drawn(layout, (3, 4), dtype)
        yield operands.call(layout, [laid_out(first, layout), *rest], "noncontiguous")


def _broadcasts(operands: _Operands) -> Iterator[Call]:
    count, dtype = len(operands.domains), main_dtype(operands.dtypes)

    def shaped(label: str, index: int, its: Shape, others: Shape, edge: str = "") -> Call:
        args = [operands.drawn(label, its if n == index else others, dtype, n) for n in range(count)]
        return operands.call(label, args, edge)

    for index in range(count):
        yield shaped(f"broadcast-{index}", index, (3,), (3, 3))  # square, so that the wrong axis fits too
        yield shaped(f"0-d-{index}", index, (), (2, 3), "0-d")
    yield shaped("broadcast-both", 0, (2, 1, 3), (4, 1))
    yield shaped("broadcast-empty", 0, (2, 1), (0,), "empty")
    yield shaped("shapes-clash", 0, (2, 3), (2,), "invalid")


def _meetings(operands: _Operands) -> Iterator[Call]:
    """Special values that meet each other, and operands that are equal."""
    count = len(operands.domains)
    for dtype in operands.among("float32"):
        grids = {"nan": [math.nan], "inf": [math.inf, -math.inf, 0.0], "zero": [0.0, -0.0]}
        for edge, values in grids.items():
            columns = np.array(list(itertools.product(values, repeat=count))).T
            yield operands.call(f"{edge}-all", [array(column, dtype) for column in columns], edge)
    for dtype in operands.among("float32", "int64"):
        yield operands.call("ties", [operands.drawn("ties", (4,), dtype, count - 1)] * count, "ties")


def _promotions(operands: _Operands) -> Iterator[Call]:
    last = len(operands.domains) - 1

    def leading(label: str, dtype: str) -> list[Array]:
        return operands.all_drawn(label, (4,), dtype)[:last]

    for dtype, other in _MIXED:
        if operands.among(dtype, other) == [dtype, other]:
            label = f"mixed-{other}-with"
            yield operands.call(
                label, [*leading(label, dtype), operands.drawn(label, (4,), other, last)], "mixed"
            )
    if len(operands.among("float32", "float64")) == 2:
        # A 0-d tensor does not widen the result in PyTorch.
        wide = operands.drawn("mixed-0-d", (), "float64", last)
        yield operands.call("mixed-0-d", [*leading("mixed-0-d", "float32"), wide], "mixed")
    low, high = operands.domains[last]
    for dtype, number in (("float32", 2.5), ("float16", 2.5), ("float32", 2), ("int32", 2), ("int32", 2.5)):
        if dtype in operands.dtypes and low < number < high and (number == 2 or operands.among("float32")):
            label = f"scalar-{type(number).__name__}"
            yield operands.call(label, [*leading(label, dtype), number], "scalar")
