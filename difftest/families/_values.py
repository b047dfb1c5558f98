"""The numbers that samples are made of."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from difftest._data.arrays import COMPLEXES, DTYPES, FLOATS, Array, Values, array, carrier, is_inexact
from difftest._data.errors import unknown

Domain = tuple[float, float]
Shape = tuple[int, ...]

REALS: Domain = (-math.inf, math.inf)
# float32 leads, since vmap and dynamic calls derive from a case's first float32 sample.
FLOAT_DTYPES = ("float32", "float64", "float16", "bfloat16")
INTEGER_DTYPES = ("int64", "int32", "int16", "int8", "uint8")
ALL_DTYPES = (*FLOAT_DTYPES, *INTEGER_DTYPES, "bool", *COMPLEXES)


class DefaultDTypes(tuple[str, ...]):
    """A family's default for `dtypes`. Its type tells it from the same list that a user has written out."""


DEFAULT_DTYPES = DefaultDTypes(ALL_DTYPES)
EDGES = (
    *("nan", "inf", "zero", "large", "tiny", "subnormal", "domain", "limits", "ties"),
    *("empty", "0-d", "one-element", "noncontiguous", "mixed", "scalar", "invalid"),
)


def names(what: str, given: str | Iterable[str], known: Sequence[str]) -> tuple[str, ...]:
    listed = (given,) if isinstance(given, str) else tuple(given)
    for name in listed:
        if name not in known:
            raise ValueError(str(unknown(what, name, known)))
    return listed


def dtype_names(given: str | Iterable[str]) -> tuple[str, ...]:
    if not (listed := names("dtype", given, DTYPES)):
        raise ValueError("a family needs at least one dtype")
    return listed


def checked_domain(domain: Domain) -> Domain:
    if len(domain) != 2 or not domain[0] < domain[1]:
        raise ValueError(f"a domain is (low, high) with low below high, not {domain!r}")
    return domain


def main_dtype(dtypes: Sequence[str]) -> str:
    """The dtype in which a family varies shapes and layouts."""
    return "float32" if "float32" in dtypes else dtypes[0]


def window(domain: Domain, reach: float) -> Domain:
    """The part of the domain, at most twice `reach` wide, that lies nearest to zero."""
    low, high = domain
    start = max(low, min(-reach, high - 2 * reach))
    return start, min(high, start + 2 * reach)


def draw(
    rng: np.random.Generator, shape: Shape, dtype: str = "float32", domain: Domain = REALS, reach: float = 3
) -> Array:
    """Ordinary values: spread over the domain, distinct where the dtype allows, and away from kinks."""
    size = math.prod(shape)
    if dtype == "bool":
        return array(rng.permutation(np.arange(size) % 2).reshape(shape), dtype)
    if not is_inexact(dtype):
        return array(_integers(rng, size, dtype, domain).reshape(shape), dtype)
    values = _spread(rng, size, window(domain, reach))
    if dtype in COMPLEXES:
        return array((values + 1j * _spread(rng, size, (-2, 2))).reshape(shape), dtype)
    # Whole numbers and halves are where ops have their kinks, steps and poles.
    held = array(values, dtype).values.astype("float64")
    moved = held * (1 + 1 / 64) + 1 / 64
    return array(np.where((held * 2 % 1 == 0) & (moved < domain[1]), moved, held).reshape(shape), dtype)


def _spread(rng: np.random.Generator, size: int, interval: Domain) -> Values:
    low, high = interval
    fractions = (rng.permutation(size) + rng.uniform(0.2, 0.8, size)) / max(size, 1)
    decimals = 2 + max(0, math.ceil(math.log10(max(size, 1) / (high - low))))
    return np.round(low + (high - low) * (0.02 + 0.96 * fractions), decimals)


def _integers(rng: np.random.Generator, size: int, dtype: str, domain: Domain) -> Values:
    low, high = window(domain, 9 if domain[0] < 0 else 4.5)
    pool = [n for n in range(math.ceil(low), math.floor(high) + 1) if n and _fits(n, dtype)]
    return np.resize(rng.permutation(pool or [1]), size)


def _fits(number: int, dtype: str) -> bool:
    return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)


def special_values(edge: str, dtype: str) -> list[float]:
    """The values of one edge in a real floating dtype, with both signs."""
    info = np.finfo(carrier(dtype))
    wide = [1e200] if dtype == "float64" else []
    magnitudes = {
        "nan": [math.nan],
        "inf": [math.inf],
        "zero": [0.0],
        # 89 and 710 are where exp overflows in float32 and in float64.
        "large": [50.25, 89.25, 710.25, 1e4 + 0.25, 1e10, 1e20, 1e38, *wide],
        "tiny": [1e-3, 1e-6, 1e-8, 1e-12, 1e-20, 1e-30, *(1 / size for size in wide)],
        "subnormal": [float(info.tiny) / 4, float(info.tiny) / 1024],
    }[edge]
    return magnitudes if edge == "nan" else [sign * size for size in magnitudes for sign in (1, -1)]


def integer_limits(dtype: str) -> list[int]:
    """The dtype's ends, and the first integers that float32, int32 and float64 cannot hold."""
    info = np.iinfo(dtype)
    past = [sign * (2**power + 1) for power in (24, 31, 53) for sign in (1, -1)]
    return [number for number in (*past, info.max, info.min) if number and _fits(number, dtype)]


def planted(into: Array, values: Sequence[complex]) -> Array:
    """The values in turn at the first, middle and last position: kernels treat a vector's tail apart."""
    flat = into.values.reshape(-1).copy()
    count = min(max(3, len(values)), max(1, flat.size - 1))
    flat[np.linspace(0, flat.size - 1, count).round().astype(int)] = np.resize(values, count)
    return into.holding(flat.reshape(into.shape))


def recast(original: Array, dtype: str) -> Array:
    """The values in another dtype. Signs stay and no zero appears, so that most domains hold."""
    values = original.values if dtype in COMPLEXES else original.values.real
    if dtype in COMPLEXES:
        return original.holding(values + 0.5j * np.roll(values, 1), dtype)
    if dtype in FLOATS:
        return original.holding(values, dtype)
    if dtype == "bool":
        return original.holding(values > 0, dtype)
    whole = np.clip(np.nan_to_num(np.sign(values) * np.ceil(np.abs(values))), -100, 100)
    return original.holding(np.abs(whole) if dtype.startswith("u") else whole, dtype)
