"""A case's NumPy formula, element by element in arbitrary precision: a truth that owes nothing to a framework.

The formula runs unchanged, with `np` and `special` standing for mpmath. Where it has no answer, the result is NaN:
outside its domain, at a pole or a kink, on a branch cut, or where it calls a function that is not listed here.
"""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mpmath import mp
from mpmath.libmp import NoConvergence

_BITS = 200
# A step is so small that the slope is the same on both sides even at the last float64 before a pole.
_STEP, _STEP_AT_ZERO = 2.0**-90, 2.0**-120
# A special function takes up to milliseconds, and far longer on huge arguments, so both are limited.
_SPECIAL_CALLS = 96
_SPECIAL_RANGE = 1e3
_FAILURES = (
    ArithmeticError,
    AttributeError,
    NameError,
    NoConvergence,
    NotImplementedError,
    TypeError,
    ValueError,
)


def _logaddexp(a: Any, b: Any, base: Any = mp.e) -> Any:
    return max(a, b) + mp.log1p(mp.power(base, -abs(a - b))) / mp.log(base)


def _clip(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else max(x, low)
    return x if high is None else min(x, high)


def _trunc(x: Any) -> Any:
    return mp.sign(x) * mp.floor(abs(x))


def _unchanged(names: str) -> dict[str, Any]:
    return {name: getattr(mp, name) for name in names.split()}


_NUMPY: dict[str, Any] = {
    **_unchanged("exp expm1 log log1p log10 sqrt sin cos tan sinh cosh tanh floor ceil conj hypot power"),
    **{
        f"arc{name}": getattr(mp, f"a{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
    },
    "abs": abs,
    "angle": mp.arg,
    "clip": _clip,
    "deg2rad": mp.radians,
    "exp2": lambda x: mp.power(2, x),
    "float_power": mp.power,
    "floor_divide": lambda a, b: mp.floor(a / b),
    "fmod": lambda a, b: a - b * _trunc(a / b),
    "imag": mp.im,
    "log2": lambda x: mp.log(x, 2),
    "logaddexp": _logaddexp,
    "logaddexp2": lambda a, b: _logaddexp(a, b, 2),
    "maximum": max,
    "minimum": min,
    "multiply": lambda a, b: a * b,
    "negative": lambda x: -x,
    "positive": lambda x: x,
    "rad2deg": mp.degrees,
    "real": mp.re,
    "remainder": lambda a, b: a - b * mp.floor(a / b),
    "sinc": mp.sincpi,
    "square": lambda x: x * x,
    "true_divide": lambda a, b: a / b,
    "trunc": _trunc,
    "where": lambda condition, a, b: a if condition else b,
}
_ELEMENTARY: dict[str, Any] = {
    "entr": lambda x: -x * mp.log(x),
    "expit": lambda x: 1 / (1 + mp.exp(-x)),
    "log_expit": lambda x: -_logaddexp(0, -x),
    "logit": lambda x: mp.log(x / (1 - x)),
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "xlogy": lambda x, y: x * mp.log(y),
}
_SPECIAL = {
    **_unchanged("erf erfc erfinv digamma j0 j1"),
    "airy": lambda x: (mp.airyai(x),),
    "erfcx": lambda x: mp.erfc(x) * mp.exp(x * x),
    "eval_chebyt": mp.chebyt,
    "eval_chebyu": mp.chebyu,
    "eval_hermite": mp.hermite,
    "eval_laguerre": lambda n, x: mp.laguerre(n, 0, x),
    "eval_legendre": mp.legendre,
    "gammainc": lambda a, x: mp.gammainc(a, 0, x, regularized=True) if a > 0 and x > 0 else mp.nan,
    "gammaincc": lambda a, x: mp.gammainc(a, x, regularized=True) if a > 0 and x > 0 else mp.nan,
    "gammaln": lambda x: mp.re(mp.loggamma(x)),
    "i0": lambda x: mp.besseli(0, x),
    "i0e": lambda x: mp.besseli(0, x) * mp.exp(-abs(x)),
    "i1": lambda x: mp.besseli(1, x),
    "i1e": lambda x: mp.besseli(1, x) * mp.exp(-abs(x)),
    "k0": lambda x: mp.besselk(0, x),
    "k0e": lambda x: mp.besselk(0, x) * mp.exp(x),
    "k1": lambda x: mp.besselk(1, x),
    "k1e": lambda x: mp.besselk(1, x) * mp.exp(x),
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
    "ndtr": mp.ncdf,
    "ndtri": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1) if p > 2.0**-100 else mp.nan,
    "polygamma": lambda n, x: mp.psi(int(n), x),
    "spherical_jn": lambda n, x: mp.sinc(x) if n == 0 else mp.nan,
    "y0": lambda x: mp.bessely(0, x),
    "y1": lambda x: mp.bessely(1, x),
    "zeta": lambda s, a: mp.zeta(s, a) if s > 1 and a > 0 else mp.nan,
}


class _Formula:
    """The function `f` on mpmath's numbers."""

    def __init__(self, f: Any) -> None:
        self._special_calls = 0
        numpy = {name: self._real_for_real(function) for name, function in _NUMPY.items()}
        special = {name: self._real_for_real(function) for name, function in _ELEMENTARY.items()}
        special |= {name: self._real_for_real(self._limited(function)) for name, function in _SPECIAL.items()}
        names = {"np": types.SimpleNamespace(**numpy), "special": types.SimpleNamespace(**special)}
        self._f = types.FunctionType(f.__code__, names)

    def __call__(self, point: Sequence[Any]) -> Any:
        try:
            value = self._f(*point)
            # In a gradient's program, `f` returns a tuple.
            return mp.convert(value[0] if isinstance(value, tuple) else value)
        except _FAILURES:
            return mp.nan

    @staticmethod
    def _real_for_real(function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, made to fail outside its real domain. There mpmath gives a complex number, and NumPy NaN."""

        def guarded(*arguments: Any) -> Any:
            value = function(*arguments)
            leaves_the_reals = isinstance(value, mp.mpc) and not any(
                isinstance(argument, mp.mpc) for argument in arguments
            )
            if leaves_the_reals and value.imag:
                raise ValueError("outside the domain")
            return value.real if leaves_the_reals else value

        return guarded

    def _limited(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def limited(*arguments: Any) -> Any:
            self._special_calls += 1
            if self._special_calls > _SPECIAL_CALLS or any(
                abs(argument) > _SPECIAL_RANGE for argument in arguments
            ):
                raise OverflowError("too slow")
            return function(*arguments)

        return limited


def values(f: Any, inputs: list[Any]) -> Any:
    formula, found = _Formula(f), np.full(len(inputs[0]), math.nan, complex)
    for index, point in _points(inputs):
        with mp.workprec(_precision(point)):
            found[index] = complex(formula(point))
    return found


def gradients(f: Any, inputs: list[Any], positions: list[int], cotangent: Any) -> list[Any]:
    """The gradient by the input at each of `positions`.

    For a complex input the slopes of Re(conj(cotangent) * f) along the two axes make one number, as in PyTorch.
    """
    formula, found = _Formula(f), np.full((len(positions), len(cotangent)), math.nan, complex)
    for index, point in _points(inputs):
        with mp.workprec(_precision(point)):
            weight, centre = mp.conj(cotangent[index].item()), formula(point)
            for row, position in enumerate(positions):
                axes = (1, 1j) if isinstance(point[position], mp.mpc) else (1,)
                slopes = [
                    axis * mp.re(weight * _slope(formula, point, position, axis, centre)) for axis in axes
                ]
                found[row, index] = complex(sum(slopes))
    return list(found)


def _precision(point: list[Any]) -> int:
    """Enough bits that a step of a tiny input still shows in a result of ordinary size, or beside a huge input."""
    exponents = [0, *(mp.mag(coordinate) for coordinate in point if coordinate)]
    return int(_BITS + 2 * (max(exponents) - min(exponents)))


def _slope(formula: _Formula, point: list[Any], position: int, axis: complex, centre: Any) -> Any:
    # The two steps differ, or a jump that is symmetric about the point would look like a steep slope.
    step = min(abs(point[position]), 1) * _STEP or _STEP_AT_ZERO
    left, right = (
        (formula([*point[:position], point[position] + axis * by, *point[position + 1 :]]) - centre) / by
        for by in (-step, step / 2)
    )
    smooth = mp.isfinite(left) and mp.isfinite(right) and abs(left - right) <= 1e-9 * (1 + abs(left))
    return (left + 2 * right) / 3 if smooth else mp.nan


def _points(inputs: list[Any]) -> Iterator[tuple[int, list[Any]]]:
    """The elements at which there may be an answer, in an order that covers the whole range if it is cut short."""
    for index in np.random.default_rng(0).permutation(len(inputs[0])).tolist():
        point = [vector[index].item() for vector in inputs]
        if all(map(_is_plain, point)):
            yield index, [mp.convert(coordinate) for coordinate in point]


def _is_plain(number: complex) -> bool:
    """Whether the number is finite, not -0.0 and, if complex, off both axes.

    mpmath has no negative zero, and the branch cuts lie on the axes of the complex plane.
    """
    if isinstance(number, complex):
        return all(math.isfinite(part) and part != 0 for part in (number.real, number.imag))
    return math.isfinite(number) and (number != 0 or math.copysign(1, number) > 0)
