"""Elementwise ops of one tensor."""

from __future__ import annotations

from functools import partial
from math import inf, pi

from difftest import Case, Spelling
from difftest.families import INTEGER_DTYPES, elementwise, tensors, unary, with_arguments
from difftest_cases._shared import REAL_DTYPES, all_but

quick = [
    unary("abs", numpy="abs"),
    unary("exp", numpy="exp", vmap=True, dynamic=True),
    unary("log", domain=(0, inf), poles=[1], numpy="log"),
    unary("sin", numpy="sin"),
    unary("tanh", numpy="tanh", vmap=True, dynamic=True),
]

_op = partial(unary, quick=False)
_equal = partial(_op, compare="equal")
_exact = partial(_op, compare="exact")
_HALVES = [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, -1, 1]
_GAMMA_POLES = [0, -1, -4]

powers = [
    _op("exp2", numpy="exp2"),
    _op("expm1", numpy="expm1"),
    _op("log10", domain=(0, inf), poles=[1], numpy="log10"),
    _op("log1p", domain=(-1, inf), numpy="log1p"),
    _op("log2", domain=(0, inf), poles=[1], numpy="log2"),
    _op("reciprocal", numpy="1 / input"),
    _op("rsqrt", domain=(0, inf), numpy="1 / np.sqrt(input)"),
    _op("sqrt", domain=(0, inf), numpy="sqrt"),
    _op("square", numpy="square"),
    _op("sigmoid", numpy="special.expit"),
]

trigonometry = [
    *(_op(name, domain=(-1, 1), numpy="arccos") for name in ("acos", "arccos")),
    *(_op(name, domain=(1, inf), numpy="arccosh") for name in ("acosh", "arccosh")),
    *(_op(name, domain=(-1, 1), numpy="arcsin") for name in ("asin", "arcsin")),
    *(_op(name, numpy="arcsinh") for name in ("asinh", "arcsinh")),
    *(_op(name, numpy="arctan") for name in ("atan", "arctan")),
    *(_op(name, domain=(-1, 1), numpy="arctanh") for name in ("atanh", "arctanh")),
    _op("cos", numpy="cos"),
    _op("cosh", numpy="cosh"),
    _op("deg2rad", numpy="deg2rad"),
    _op("rad2deg", numpy="rad2deg"),
    _op("sinh", numpy="sinh"),
    _op("tan", poles=[pi / 2], numpy="tan"),
    # Far out, the rounding of pi * x decides the result.
    *(_op(name, without=("large", "limits"), numpy="sinc") for name in ("sinc", "special.sinc")),
]

rounding = [
    _equal("ceil", poles=_HALVES, numpy="ceil"),
    _equal("floor", poles=_HALVES, numpy="floor"),
    _equal("trunc", poles=_HALVES, numpy="trunc"),
    _equal("fix", poles=_HALVES, ms="ops.trunc", numpy="trunc"),
    _equal("frac", poles=_HALVES, numpy="input - np.trunc(input)"),
    *(
        _op(
            name,
            poles=_HALVES,
            extra=[
                family
                for decimals in (1, -1)
                for family in with_arguments(tensors((8,)), id=f"decimals{decimals}", decimals=decimals)
            ],
            params="input, *, decimals=0",
            numpy="np.round(input, decimals)",
        )
        for name in ("round", "special.round")
    ),
    _exact("frexp", numpy="frexp"),
]

signs = [
    _op("absolute", numpy="abs"),
    _op("angle", numpy="angle"),
    *(_exact(name, numpy="negative") for name in ("neg", "negative")),
    _exact("positive", numpy="positive"),
    _op(
        "sgn",
        formula="input / abs(input)",
        mint=Spelling("mint.sign", lambda input: not input.dtype.startswith("complex")),
    ),
    _equal("sign"),
    _exact("signbit", numpy="signbit"),
    _exact("conj", numpy="conj"),
    _exact("conj_physical", ms="ops.conj", numpy="conj"),
    _exact("real", numpy="real"),
    _exact("imag", dtypes=("complex64", "complex128"), numpy="imag"),
]

predicates = [
    *(
        _exact(name, numpy=name)
        for name in ("isfinite", "isinf", "isnan", "isneginf", "isposinf", "isreal", "logical_not")
    ),
    _exact("bitwise_not", dtypes=(*INTEGER_DTYPES, "bool"), ms="ops.invert", numpy="invert"),
    _exact(
        "nan_to_num",
        extra=with_arguments(
            elementwise(dtypes=["float32"], without=all_but("nan", "inf")), 1.5, 2.5, -3.5, id="given"
        ),
        params="input, nan=0.0, posinf=None, neginf=None",
        numpy="np.nan_to_num(input, nan=nan, posinf=posinf, neginf=neginf)",
    ),
]

_special = partial(_op, dtypes=REAL_DTYPES)
_no_gradient = partial(_special, grad=False)  # PyTorch defines none for these
_FEW = ("float32", "float64")

special_functions = [
    *(_special(name, numpy="special.erf") for name in ("erf", "special.erf")),
    *(_special(name, numpy="special.erfc") for name in ("erfc", "special.erfc")),
    *(_special(name, domain=(-1, 1), numpy="special.erfinv") for name in ("erfinv", "special.erfinv")),
    *(
        _special(name, poles=_GAMMA_POLES, ms="ops.digamma", numpy="special.digamma")
        for name in ("digamma", "special.digamma", "special.psi")
    ),
    *(
        # SciPy's gammaln is wrong at -inf and on subnormal numbers, so only mpmath referees.
        _special(name, poles=_GAMMA_POLES, ms="ops.lgamma", formula="special.gammaln")
        for name in ("lgamma", "special.gammaln")
    ),
    *(
        _special(
            name,
            domain=(0, 1),
            extra=with_arguments(tensors((12,), domain=(-0.5, 1.5)), 0.125, id="eps"),
            params="input, eps=None",
            # Past an eps of one half the bounds cross, and PyTorch then tries the lower one first.
            numpy="special.logit(input if eps is None else np.where(input < eps, eps, np.minimum(input, 1 - eps)))",
        )
        for name in ("logit", "special.logit")
    ),
    *(_special(name, numpy="special.i0") for name in ("i0", "special.i0")),
    _no_gradient("special.airy_ai", without=("large", "limits"), numpy="special.airy(input)[0]"),
    _no_gradient("special.bessel_j0", numpy="special.j0"),
    _no_gradient("special.bessel_j1", numpy="special.j1"),
    _no_gradient("special.bessel_y0", domain=(0, inf), numpy="special.y0"),
    _no_gradient("special.bessel_y1", domain=(0, inf), numpy="special.y1"),
    _special("special.entr", domain=(0, inf), numpy="special.entr"),
    _special("special.erfcx", numpy="special.erfcx"),
    _op("special.exp2", numpy="exp2"),
    _op("special.expit", ms="ops.sigmoid", numpy="special.expit"),
    _op("special.expm1", numpy="expm1"),
    _special("special.i0e", ms="ops.bessel_i0e", numpy="special.i0e"),
    _special("special.i1", ms="ops.bessel_i1", numpy="special.i1"),
    _special("special.i1e", ms="ops.bessel_i1e", numpy="special.i1e"),
    _op("special.log1p", domain=(-1, inf), numpy="log1p"),
    _special("special.log_ndtr", numpy="special.log_ndtr"),
    _no_gradient("special.modified_bessel_i0", ms="ops.bessel_i0", numpy="special.i0"),
    _no_gradient("special.modified_bessel_i1", ms="ops.bessel_i1", numpy="special.i1"),
    _no_gradient("special.modified_bessel_k0", domain=(0, inf), ms="ops.bessel_k0", numpy="special.k0"),
    _no_gradient("special.modified_bessel_k1", domain=(0, inf), ms="ops.bessel_k1", numpy="special.k1"),
    _special("special.ndtr", numpy="special.ndtr"),
    _special("special.ndtri", domain=(0, 1), numpy="special.ndtri"),
    _no_gradient(
        "special.scaled_modified_bessel_k0", domain=(0, inf), ms="ops.bessel_k0e", numpy="special.k0e"
    ),
    _no_gradient(
        "special.scaled_modified_bessel_k1", domain=(0, inf), ms="ops.bessel_k1e", numpy="special.k1e"
    ),
    _no_gradient("special.spherical_bessel_j0", numpy="special.spherical_jn(0, input)"),
    *(
        Case(
            name,
            # SciPy's zeta, which polygamma calls, takes a step for each unit of a negative argument.
            with_arguments(
                elementwise(poles=_GAMMA_POLES, dtypes=REAL_DTYPES, without=("large", "limits", "inf")),
                before=[1],
            )
            + with_arguments(tensors((8,), dtypes=_FEW), before=[0], id="order-0")
            + with_arguments(tensors((8,), dtypes=_FEW), before=[3], id="order-3"),
            params="n, input",
            compare="elementwise",
            quick=False,
            ms="ops.polygamma(Tensor(n), input)",
            numpy="special.polygamma",
        )
        for name in ("polygamma", "special.polygamma")
    ),
    *(
        Case(
            name,
            with_arguments(elementwise((1, inf), dtypes=REAL_DTYPES, without=("domain", "zero", "inf")), 3),
            params="input, p",
            quick=False,
            ms="ops.mvlgamma",
        )
        for name in ("mvlgamma", "special.multigammaln")
    ),
]
