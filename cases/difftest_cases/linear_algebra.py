"""Products, norms, distances, solvers and the less common factorisations."""

from __future__ import annotations

from typing import Any

import numpy as np

from difftest import Spelling, array
from difftest.families import Call
from difftest_cases._opinfo import FINITE, FLOATING, MULTIPLIED, STRUCTURED, Extra, drawn, given, op
from difftest_cases._promises import orthogonal_triangular

# Promises are unannotated, since they are copied into scripts.
# mypy: allow-untyped-defs

_X, _Y, _U, _V = drawn(3, 4), drawn(4, 2), drawn(3), drawn(4)
_BATCHES = (drawn(2, 3, 4), drawn(2, 4, 2))
_SQUARE = array([[2, -1, 0.5], [0.25, 3, 1], [-1, 0.75, 2.5]])
_POSITIVE = array([[4, 1, 0.5], [1, 3, -1], [0.5, -1, 2]])
_LOWER = array([[2, 0, 0], [0.5, 1.5, 0], [-1, 0.25, 1]])
_FACTORED = (array(_SQUARE.values, constant=True), array([2, 3, 3], "int32"))
_MS_SVD = "ops.svd(input, not some)"
_SIDES = drawn(3, 2)
_LEAST_SQUARES = "input, B, rcond=None, *, driver=None"
_SOLUTION = "torch.linalg.lstsq(input, B)[0]"
_GENERAL = Extra("noncontiguous", ("float64", "complex64"))


def _triplets(out, a, *_, **__):
    """The singular values, the product, and that the vectors are orthonormal."""
    (u, s, v), k = out, out[1].shape[-1]
    product = (u[..., :k] * s[..., None, :]) @ v[..., :k].conj().swapaxes(-1, -2)
    return s, product, 1 + u.conj().swapaxes(-1, -2) @ u, 1 + v.conj().swapaxes(-1, -2) @ v


def _spectrum(out, a):
    """Eigenvalues come in any order."""
    return (np.sort(out.real) + 1j * np.sort(out.imag),)


def _reflected(out, a):
    """R up to the sign of each row, which the choice of reflectors sets."""
    return (abs(np.triu(out[0])),)


def _is_entrywise(input: Any, p: Any = "fro", *_: Any, **__: Any) -> bool:
    return isinstance(p, (int, float))


def _has_full_rank(call: Call) -> bool:
    """Whether every matrix is well conditioned.

    For a matrix of deficient rank, rounding decides both its factors and the rank that is found.
    """
    values = call.args[0].values
    if call.edge == "invalid" or not values.size:
        return True
    return bool((np.linalg.cond(values) < 1e3).all())


products = [
    op("mm", MULTIPLIED, given(_X, _Y)),
    op("bmm", MULTIPLIED, given(*_BATCHES)),
    op("mv", MULTIPLIED, given(_X, _V)),
    # `ops.dot` contracts tensors of two or more dimensions, and rejects vectors.
    op("dot", MULTIPLIED, given(_V, _V), ms="ms.numpy.dot"),
    op("vdot", MULTIPLIED, given(_V, _V)),
    op("inner", MULTIPLIED, given(_X, _X)),
    op("outer", MULTIPLIED, given(_U, _V)),
    op("ger", MULTIPLIED, given(_U, _V)),
    op("kron", MULTIPLIED, given(_X, drawn(2, 2))),
    op("cross", MULTIPLIED, given(drawn(2, 3), drawn(2, 3), dim=1)),
    op("addmm", MULTIPLIED, given(drawn(3, 2), _X, _Y)),
    op("addmv", MULTIPLIED, given(_U, _X, _V)),
    op("addr", MULTIPLIED, given(_X, _U, _V)),
    op("addbmm", MULTIPLIED, given(drawn(3, 2), *_BATCHES)),
    op("baddbmm", MULTIPLIED, given(drawn(2, 3, 2), *_BATCHES)),
    op("einsum", MULTIPLIED, given("ij,jk->ik", _X, _Y)),
    op("tensordot", MULTIPLIED, given(_X, _Y, 1), params="a, b, dims=2", ms="ops.tensor_dot(a, b, dims)"),
    op(
        "linalg.cross",
        MULTIPLIED,
        given(drawn(2, 3), drawn(2, 3)),
        params="input, other, *, dim=-1",
        ms="ops.cross(input, other, dim)",
        mint="mint.cross(input, other, dim)",
    ),
    op("linalg.vecdot", FLOATING, given(_X, _X), ms="ops.vecdot"),
    op("linalg.multi_dot", FINITE, given([_X, _Y, drawn(2, 3)]), ms="ms.numpy.multi_dot"),
    op("vander", None, given(_V) + given(_V, 3), opinfo="", grad=False),
    # `ops.vander` is `vander`, whose powers fall.
    op("linalg.vander", STRUCTURED, given(_V), params="x, *, N=None", ms="ops.flip(ops.vander(x, N), (-1,))"),
    op("linalg.matrix_power", _GENERAL, given(_SQUARE, 3), ms="ops.matrix_power"),
    op("matrix_power", _GENERAL, given(_SQUARE, 3)),
    op("matrix_exp", _GENERAL, given(_SQUARE)),
]

norms = [
    # `ops.norm` is `linalg.norm`, for which a number selects an operator norm of a matrix.
    op(
        "norm",
        FLOATING,
        given(_X, 2, 1) + given(_X),
        opinfo=". .fro .nuc .inf",
        params="input, p='fro', dim=None, keepdim=False, *, dtype=None",
        ties=True,
        ms=[
            Spelling("ops.vector_norm(input, p, axis=dim, keepdims=keepdim, dtype=dtype)", _is_entrywise),
            Spelling(
                "ops.norm(input, ord=p, dim=dim, keepdim=keepdim, dtype=dtype)",
                lambda *args, **kwargs: not _is_entrywise(*args, **kwargs),
            ),
        ],
    ),
    op("linalg.norm", FLOATING, given(_X, dim=1) + given(_X), ms="ops.norm"),
    op("linalg.vector_norm", FLOATING, given(_X, dim=1) + given(_X, 1), ms="ops.vector_norm"),
    op("linalg.matrix_norm", FLOATING, given(_X), ms="ops.matrix_norm"),
    op("linalg.cond", STRUCTURED, given(_SQUARE) + given(_SQUARE, "fro"), ms="ops.cond"),
    op("renorm", FINITE, given(_X, 2, 0, 2.5)),
    op("dist", FLOATING, given(_X, _X)),
    op("cdist", FINITE, given(_X, drawn(2, 4)) + given(_X, drawn(2, 4), 1.0) + given(_X, drawn(2, 4), 3.0)),
]

solvers = [
    op("inverse", _GENERAL, given(_SQUARE), normwise=True),
    op("linalg.inv_ex", _GENERAL, given(_SQUARE), normwise=True),
    op("det", _GENERAL, given(_SQUARE)),
    op("logdet", STRUCTURED, given(_POSITIVE)),
    op(
        "linalg.solve",
        _GENERAL,
        given(_SQUARE, _SIDES),
        params="A, B, *, left=True",
        ms=Spelling("ops.matrix_solve(A, B)", lambda A, B, **_: A.shape[:-1] == B.shape[:-1]),
    ),
    op(
        "linalg.solve_triangular",
        STRUCTURED,
        given(_LOWER, _SIDES, upper=False),
        params="A, B, *, upper, left=True, unitriangular=False",
        ms="ops.auto_generate.solve_triangular(A, B, 0, not upper, unitriangular)",
    ),
    op("triangular_solve", STRUCTURED, given(_SIDES, _LOWER, False)),
    op("cholesky_solve", STRUCTURED, given(_SIDES, _LOWER), conventional_grad=True),
    op("cholesky_inverse", STRUCTURED, given(_LOWER), conventional_grad=True),
    op("lu_solve", STRUCTURED, given(_SIDES, *_FACTORED)),
    op(
        "linalg.lu_solve",
        STRUCTURED,
        given(*_FACTORED, _SIDES),
        params="LU, pivots, B, *, left=True, adjoint=False",
        ms="ops.lu_solve(B, LU, pivots)",
    ),
    # `ops.lstsq` returns the solution alone, so a variant compares that.
    op(
        "linalg.lstsq",
        STRUCTURED,
        given(drawn(4, 3), _Y),
        keep=_has_full_rank,
        grad="(y[0],)",
        params=_LEAST_SQUARES,
        ms="ops.lstsq(input, B)",
    ),
    op(
        "linalg.lstsq:solution",
        STRUCTURED,
        given(drawn(4, 3), _Y) + given(_X, _SIDES) + given(_SQUARE, _U),
        opinfo="",
        params=_LEAST_SQUARES,
        ms="ops.lstsq(input, B)",
        torch=_SOLUTION,
        mindtorch=_SOLUTION,
        mindnlp=_SOLUTION,
    ),
    op("linalg.pinv", _GENERAL, given(_SQUARE) + given(_X), keep=_has_full_rank, ms="ops.pinv"),
    op("pinverse", _GENERAL, given(_SQUARE), params="input, rcond=1e-15", ms="ops.pinv(input, rtol=rcond)"),
    op("linalg.matrix_rank", STRUCTURED, given(_SQUARE), opinfo=". .hermitian", keep=_has_full_rank),
]

factorisations = [
    op("cholesky", STRUCTURED, given(_POSITIVE), conventional_grad=True),
    op("linalg.cholesky_ex", STRUCTURED, given(_POSITIVE), conventional_grad=True),
    op(
        "qr",
        STRUCTURED,
        given(_SQUARE),
        promise=orthogonal_triangular,
        grad="(y[0] * y[0], y[1] * y[1])",
        params="input, some=True",
        ms="ops.qr(input)",
        mint="mint.linalg.qr(input, 'reduced' if some else 'complete')",
    ),
    op("geqrf", STRUCTURED, given(_SQUARE), promise=_reflected, grad=False),
    op("orgqr", STRUCTURED),
    op("linalg.householder_product", STRUCTURED, ms="ops.orgqr"),
    op("ormqr", STRUCTURED),
    # `ops.svd` returns the singular values first.
    op(
        "svd",
        STRUCTURED,
        given(_SQUARE),
        promise=_triplets,
        normwise=True,
        grad="(y[1],)",
        params="input, some=True, compute_uv=True",
        ms=f"({_MS_SVD}[1], {_MS_SVD}[0], {_MS_SVD}[2])",
    ),
    op("linalg.svdvals", _GENERAL, given(_X), params="A", ms="ops.svd(A, compute_uv=False)", normwise=True),
    op(
        "linalg.eigvals",
        _GENERAL,
        given(_SQUARE),
        promise=_spectrum,
        normwise=True,
        grad=False,
        ms="ops.eigvals",
    ),
    op("lu", STRUCTURED, given(_SQUARE)),
    op("linalg.lu", STRUCTURED, given(_SQUARE), params="A, *, pivot=True", ms="ms.scipy.linalg.lu(A)"),
    op("linalg.lu_factor_ex", STRUCTURED, given(_SQUARE)),
    op("lu_unpack", STRUCTURED),
]
