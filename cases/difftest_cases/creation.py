"""Ops that make a tensor from sizes and numbers."""

from __future__ import annotations

from difftest import Spelling
from difftest_cases._chance import shape_only
from difftest_cases._opinfo import Extra, drawn, given, op

_X = drawn(2, 3)
_LIKE = Extra("noncontiguous", ("float64", "float16", "bfloat16", "int32", "uint8", "bool", "complex64"))

filled = [
    *(
        op(
            name,
            None,
            given((2, 3)) + given(2, 3),
            params="*size, dtype=None",
            compare="exact",
            ms=Spelling(f"ops.{name}(size, dtype=dtype)", lambda *size, **_: len(size) > 1),
        )
        for name in ("zeros", "ones")
    ),
    op("full", None, given((2, 3), 1.5) + given((2,), 7) + given((2,), True), compare="exact"),
    op("eye", None, given(3) + given(2, 4), compare="exact"),
    op("scalar_tensor", None, given(1.5), compare="exact"),
    op("zeros_like", _LIKE, given(_X), compare="exact", grad=False),
    op("ones_like", _LIKE, given(_X), compare="exact", grad=False),
    op("full_like", _LIKE, given(_X, 1), compare="exact", grad=False),
]

# The elements of these ops' results are whatever the memory held.
uninitialised = [
    op("empty", None, given((2, 3)), compare="random", promise=shape_only),
    op("empty_like", _LIKE, given(_X), compare="random", promise=shape_only),
    op("empty_strided", None, given((2, 3), (3, 1)), compare="random", promise=shape_only),
]

ranges = [
    op("arange", None, given(5) + given(1, 10, 3) + given(0.0, 1.0, 0.25) + given(2**24, 2**24 + 3)),
    op("linspace", None, given(0.0, 1.0, 5) + given(-2, 3, 4) + given(1.0, 2.0, 1), normwise=True),
    op("logspace", None, given(0.0, 2.0, 5) + given(-1.0, 3.0, 4, 2)),
    op("tril_indices", None, given(3, 4)),
    op("triu_indices", None, given(3, 4, 1)),
]
