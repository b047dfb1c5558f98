"""Python's operators on tensors: plain, reflected and augmented."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

from difftest import Case
from difftest.families import REALS, Samples, elementwise, tensors, with_arguments
from difftest_cases._thinning import FEW_DTYPES, few

_BITS = ("int64", "int32", "uint8", "bool")
_POSITIVE = (0, inf)
# A shift by a negative count, or by the width or more, is undefined.
_SHIFTED: dict[str, Any] = {"dtypes": ("int64", "int32", "int16"), "without": ("limits", "domain", "mixed")}


def _operator(name: str, samples: Sequence[Samples], compare: str) -> Case:
    in_place = name.startswith("i") and name != "invert"
    return Case(f"Tensor.__{name}__", few(samples, in_place=in_place), compare=compare, quick=False)


def _forms(name: str, pairs: Sequence[Samples], reflected: Sequence[Samples], compare: str) -> list[Case]:
    return [
        _operator(name, pairs, compare),
        _operator(f"i{name}", pairs, compare),
        _operator(f"r{name}", reflected, compare),
    ]


def _arithmetic(name: str) -> list[Case]:
    """An operator's three forms. Python takes the reflected one only when the left operand is a number."""
    first = _POSITIVE if name == "pow" else REALS
    without = ("limits",) if name == "pow" else ()
    pairs = elementwise(first, REALS, dtypes=FEW_DTYPES, without=without)
    reflected = with_arguments(elementwise(dtypes=FEW_DTYPES, without="limits"), 2.5) + with_arguments(
        tensors((2, 3), dtypes=FEW_DTYPES, domain=first), 3, id="int"
    )
    return _forms(name, pairs, reflected, "elementwise")


arithmetic = [
    case for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow") for case in _arithmetic(name)
]
bitwise = [
    case
    for name in ("and", "or", "xor")
    for case in _forms(
        name,
        elementwise(REALS, REALS, dtypes=_BITS) + tensors((3,), (3,), id="floats", edge="invalid"),
        with_arguments(elementwise(dtypes=_BITS), 6)
        + with_arguments(tensors((4,), dtypes=_BITS), True, id="bool"),
        "equal",
    )
]
shifts = [
    case
    for name in ("lshift", "rshift")
    for case in _forms(
        name,
        elementwise(REALS, (0, 9), **_SHIFTED),
        with_arguments(elementwise((0, 9), **_SHIFTED), 37),
        "equal",
    )
]
comparisons = [
    _operator(name, elementwise(REALS, REALS, dtypes=FEW_DTYPES), "equal")
    for name in ("eq", "ne", "lt", "le", "gt", "ge")
]
signs = [_operator(name, elementwise(dtypes=FEW_DTYPES), "exact") for name in ("neg", "pos", "abs")]
invert = _operator("invert", elementwise(dtypes=_BITS) + tensors((3,), id="floats", edge="invalid"), "equal")
matmul = _operator(
    "matmul",
    tensors((2, 3), (3, 4), dtypes=("float32", "float64", "float16", "int64", "int32", "complex64"))
    + tensors((3,), (3,))
    + tensors((2, 3), (3,))
    + tensors((3,), (3, 2))
    + tensors((2, 2, 3), (2, 3, 4))
    + tensors((2, 2, 3), (3, 4))
    + tensors((2, 3), (2, 3, 4))
    + tensors((2, 1, 2, 3), (3, 3, 2))
    + tensors((2, 0), (0, 2), edge="empty")
    + tensors((2, 3), (2, 3), edge="invalid")
    + tensors((), (3,), edge="invalid"),
    "close",
)
