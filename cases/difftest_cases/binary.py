"""Elementwise ops of two or three tensors."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import inf
from typing import Any

from difftest import Case, Spelling, array
from difftest.families import (
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    REALS,
    Call,
    Context,
    Samples,
    binary,
    broadcasting,
    elementwise,
    sample,
    tensors,
    with_arguments,
)
from difftest_cases._shared import REAL_DTYPES, all_but, numpy_backed

_POSITIVE = (0, inf)
_PAIR = tensors((2, 4), (2, 4), dtypes=("float32", "int64"))


def _scaled(name: str, formula: str, **options: Any) -> Case:
    extra = with_arguments(_PAIR, alpha=2, id="alpha")
    return binary(name, extra=extra, params="input, other, *, alpha=1", numpy=formula, **options)


def _rounded(mode: str) -> list[Samples]:
    def integer_edges(context: Context) -> Iterator[Call]:
        [family] = broadcasting(2, dtypes=["int64"], without=all_but("limits", "zero"))
        return (call for call in family(context) if call.edge)

    return with_arguments([*_PAIR, integer_edges], rounding_mode=mode, id=mode)


def _division(name: str, **options: Any) -> Case:
    extra = _rounded("trunc") + _rounded("floor")
    params = "input, other, *, rounding_mode=None"
    return binary(name, extra=extra, params=params, numpy="input / other", **options)


# PyTorch takes no Python number in place of a tensor for the ops declared `without="scalar"`.
quick = [
    _scaled("add", "input + alpha * other", vmap=True, dynamic=True),
    binary("mul", numpy="multiply"),
    _division("div"),
    binary("maximum", without="scalar", compare="equal", numpy="maximum"),
]

_op = partial(binary, quick=False)
_tensors_only = partial(_op, without="scalar")
_floating = partial(_op, dtypes=(*FLOAT_DTYPES, "int64"), without="scalar")
_bitwise = partial(_op, dtypes=(*INTEGER_DTYPES, "bool"), compare="exact")

arithmetic = [
    *(_scaled(name, "input - alpha * other", quick=False) for name in ("sub", "subtract")),
    _scaled(
        "rsub",
        "other - alpha * input",
        quick=False,
        ms=Spelling("ops.sub(other, input)", lambda input, other, alpha=1: alpha == 1),
        mint="mint.sub(other, input, alpha=alpha)",
    ),
    _op("multiply", numpy="multiply"),
    _division("divide", quick=False),
    _op("true_divide", numpy="true_divide"),
    # If the quotient has more digits than the dtype, rounding decides the result of these three.
    _op("floor_divide", without=("large", "tiny", "subnormal"), numpy="floor_divide"),
    _op("fmod", without=("large", "tiny", "subnormal"), compare="close", numpy="fmod"),
    _op("remainder", without=("large", "tiny", "subnormal"), compare="close", numpy="remainder"),
    *(
        _op(
            name,
            domains=(_POSITIVE, REALS),
            without="limits",  # integer powers overflow
            dtypes=(*FLOAT_DTYPES, "complex64", "complex128"),
            extra=[
                *tensors((4,), (4,), dtypes=("int64", "int32"), domain=(0, 5), id="whole"),
                *sample(array([-2, -1.5, -3, -1]), array([2, 3, -1, 0]), id="negative-base"),
                *sample(
                    array([1, -1, 2], "int64"), array([-1, -3, -1], "int64"), id="inverse", edge="domain"
                ),
            ],
            params="input, exponent",
            numpy=formula,
        )
        for name, formula in (("pow", "power"), ("float_power", "float_power"))
    ),
    *(_tensors_only(name, dtypes=REAL_DTYPES, numpy="arctan2") for name in ("atan2", "arctan2")),
    _op("copysign", dtypes=REAL_DTYPES, compare="exact", numpy="copysign"),
    _floating("hypot", numpy="hypot"),
    _floating("nextafter", compare="exact", conventional_grad=True, numpy="nextafter"),
    _floating("ldexp", without=("scalar", "limits", "large"), numpy="input * 2.0 ** other"),
    _floating("logaddexp", compare="close", numpy="logaddexp"),
    _floating("logaddexp2", compare="close", numpy="logaddexp2"),
    _tensors_only("heaviside", dtypes=REAL_DTYPES, params="input, values", compare="equal"),
    _floating("complex", params="real, imag", compare="exact", ms="ops.Complex()(real, imag)"),
    _floating(
        "polar",
        domains=(_POSITIVE, REALS),
        params="abs, angle",
        numpy="abs * np.exp(1j * angle)",
        # PyTorch leaves a negative magnitude undefined.
        formula="np.sqrt(abs) ** 2 * np.exp(1j * angle)",
    ),
    *(
        Case(
            name,
            broadcasting(3, without="scalar")
            + with_arguments(tensors((4,), (4,), (4,)), value=0.5, id="value"),
            params="input, tensor1, tensor2, *, value=1",
            quick=False,
            numpy=f"input + value * tensor1 {symbol} tensor2",
        )
        for name, symbol in (("addcmul", "*"), ("addcdiv", "/"))
    ),
]

extremes = [
    _tensors_only("minimum", compare="equal", numpy="minimum"),
    _tensors_only("fmax", compare="equal", numpy="fmax"),
    _tensors_only("fmin", compare="equal", raises=numpy_backed("fmin"), numpy="fmin"),
    *(
        Case(
            name,
            with_arguments(elementwise(poles=[-1, 2], dtypes=REAL_DTYPES), -1.0, 2.0)
            + with_arguments(tensors((8,), dtypes=("float32", "int64")), min=1, id="min")
            + with_arguments(tensors((8,), dtypes=("float32", "int64")), max=1, id="max")
            + with_arguments(tensors((8,)), 2.0, -1.0, id="crossed")
            + tensors((2, 4), (4,), (2, 1), id="tensor-bounds")
            + tensors((4,), id="no-bounds", edge="invalid"),
            params="input, min=None, max=None",
            compare="equal",
            quick=False,
            numpy="np.clip(input, min, max)",
        )
        for name in ("clamp", "clip")
    ),
    _op(
        "clamp_min",
        params="input, min",
        compare="equal",
        ms="ops.clamp(input, min=min)",
        mint="mint.clamp(input, min=min)",
        numpy="maximum",
    ),
    _op(
        "clamp_max",
        params="input, max",
        compare="equal",
        ms="ops.clamp(input, max=max)",
        mint="mint.clamp(input, max=max)",
        numpy="minimum",
    ),
]

comparisons = [
    *(
        _op(name, compare="exact", numpy=formula)
        for formula, names in {
            "equal": ["eq"],
            "not_equal": ["ne", "not_equal"],
            "less": ["lt", "less"],
            "less_equal": ["le", "less_equal"],
            "greater": ["gt", "greater"],
            "greater_equal": ["ge", "greater_equal"],
        }.items()
        for name in names
    ),
    *(
        _tensors_only(name, compare="exact", numpy=name)
        for name in ("logical_and", "logical_or", "logical_xor")
    ),
    _tensors_only(
        "isclose",
        extra=[
            *sample(array([1, 1, 100, 0]), array([1.000001, 1.001, 100.0005, 1e-9]), id="near"),
            *sample(array([1, 2, 9]), array([2, 1, 1]), id="relative", rtol=0.6, atol=0.0),
            *sample(array([float("nan")]), array([float("nan")]), id="equal-nan", edge="nan", equal_nan=True),
        ],
        params="input, other, rtol=1e-05, atol=1e-08, equal_nan=False",
        compare="exact",
        numpy="isclose",
    ),
]

integers = [
    *(_bitwise(name, numpy=name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")),
    # Shifts by the width or more are undefined in C++.
    _bitwise("bitwise_left_shift", domains=(REALS, (0, 7)), numpy="left_shift"),
    _bitwise("bitwise_right_shift", domains=(REALS, (0, 7)), numpy="right_shift"),
    # The lowest integer has no absolute value.
    _bitwise("gcd", without=("scalar", "limits"), numpy="gcd"),
    _bitwise("lcm", without=("scalar", "limits"), numpy="lcm"),
]

_POLYNOMIALS = {
    "chebyshev_polynomial_t": "eval_chebyt",
    "chebyshev_polynomial_u": "eval_chebyu",
    "chebyshev_polynomial_v": "",
    "chebyshev_polynomial_w": "",
    "hermite_polynomial_h": "eval_hermite",
    "hermite_polynomial_he": "eval_hermitenorm",
    "laguerre_polynomial_l": "eval_laguerre",
    "legendre_polynomial_p": "eval_legendre",
    "shifted_chebyshev_polynomial_t": "eval_sh_chebyt",
    "shifted_chebyshev_polynomial_u": "eval_sh_chebyu",
    "shifted_chebyshev_polynomial_v": "",
    "shifted_chebyshev_polynomial_w": "",
}
# These sum a series whose length grows with the operands.
_series = partial(_floating, without=("scalar", "large", "limits", "inf"))

special_functions = [
    *(
        _op(name, domains=(REALS, _POSITIVE), dtypes=REAL_DTYPES, numpy="special.xlogy")
        for name in ("xlogy", "special.xlogy")
    ),
    _op("special.xlog1py", domains=(REALS, (-1, inf)), dtypes=REAL_DTYPES, numpy="special.xlog1py"),
    *(
        _series(name, domains=(_POSITIVE, _POSITIVE), ms="ops.igamma", numpy="special.gammainc")
        for name in ("igamma", "special.gammainc")
    ),
    *(
        _series(name, domains=(_POSITIVE, _POSITIVE), ms="ops.igammac", numpy="special.gammaincc")
        for name in ("igammac", "special.gammaincc")
    ),
    _series("special.zeta", domains=((1, inf), _POSITIVE), numpy="special.zeta"),
    *(
        Case(
            f"special.{name}",
            # For NaN, PyTorch returns leftover memory from several of these.
            with_arguments(elementwise(dtypes=("float32", "float64"), without=("large", "inf", "nan")), 3),
            params="input, n",
            grad=False,  # PyTorch defines none
            quick=False,
            numpy=f"special.{formula}(n, input)" if formula else None,
        )
        for name, formula in _POLYNOMIALS.items()
    ),
]
