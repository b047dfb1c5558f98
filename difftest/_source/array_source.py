"""The values of an array as short source: a list, or a NumPy expression that makes them."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from difftest._data.arrays import Values

MAX_LISTED = 4096  # elements; larger arrays go in a file beside the script
FEW = 8  # elements; a list of these is plainer than an expression
_SEEDS = 3


def number_source(value: np.generic) -> str:
    """The fewest digits that give the same bits."""
    if isinstance(value, np.complexfloating):
        real, imaginary = number_source(value.real), number_source(value.imag)
        # A literal's sum loses the sign of a zero, and spreads a NaN.
        if "-0.0" in (real, imaginary) or not np.isfinite(value):
            return f"complex({real}, {imaginary})"
        return f"{real} {'-' if value.imag < 0 else '+'} {imaginary.lstrip('-')}j"
    if isinstance(value, np.floating):
        return repr(float(str(value))).replace("nan", "np.nan").replace("inf", "np.inf")
    return str(value)


def list_source(values: Values) -> str:
    if not values.ndim:
        return number_source(values.flat[0])
    return f"[{', '.join(list_source(values[index, ...]) for index in range(len(values)))}]"


def expressions_like(values: Values, seed: int = 0) -> Iterator[str]:
    """Expressions for arrays of this shape, plainest first. Shrinking tries them, so that a script can use one."""
    shape, size, flat = values.shape, values.size, values.reshape(-1)
    sizes, reshaped = shape[0] if len(shape) == 1 else shape, f".reshape{shape}" * (len(shape) > 1)
    yield f"np.ones({sizes})"
    yield f"np.arange(1, {size + 1}){reshaped}"
    yield f"np.full({sizes}, {number_source(flat[0])})"
    if values.dtype.kind in "fc":
        yield f"np.linspace(-1, 1, {size}){reshaped}"
        yield f"np.random.default_rng({seed % _SEEDS}).uniform(-1, 1, {sizes})"
        yield f"np.random.default_rng({seed % _SEEDS}).uniform(0.1, 0.9, {sizes})"
    yield from (f"np.resize({list_source(flat[:count])}, {sizes})" for count in (2, 3, 7) if 2 * count < size)


def evaluated(expression: str, like: Values) -> Values:
    with np.errstate(all="ignore"):
        return np.asarray(eval(expression, {"np": np})).astype(like.dtype)


def values_source(values: Values) -> str:
    """Source that gives these values once it is cast to their dtype. It is empty if they are too many to list."""
    if not values.size:
        return f"np.zeros({values.shape})" if values.ndim > 1 else "[]"
    if values.size > FEW:
        sizes = values.shape[0] if values.ndim == 1 else values.shape
        others = (text for seed in range(_SEEDS) for text in expressions_like(values, seed))
        for expression in dict.fromkeys([f"np.zeros({sizes})", *others]):
            if evaluated(expression, values).tobytes() == values.tobytes():
                return expression
    if values.size > MAX_LISTED:
        return ""
    # Deep nesting, or many short rows, would fill more lines than the numbers do.
    if values.ndim > (3 if values.size > FEW else 4) or math.prod(values.shape[:-1]) > 2 * FEW:
        return f"np.reshape({list_source(values.reshape(-1))}, {values.shape})"
    return list_source(values)
