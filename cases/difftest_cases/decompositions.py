"""The inverse and the matrix decompositions."""

from __future__ import annotations

from functools import partial

from difftest import Case, array
from difftest.families import Samples, sample, square_matrices, tensors, with_arguments
from difftest_cases._promises import (
    eigenpairs,
    hermitian_eigenpairs,
    orthogonal_triangular,
    singular_triplets,
)
from difftest_cases._shared import all_but, numpy_backed

_case = partial(Case, quick=False)
# These rotate the whole matrix, so the rounding of its largest element reaches all the others.
_rotating = partial(_case, normwise=True)


def _spectra(kind: str = "general", rectangular: bool = False) -> list[Samples]:
    """Matrices to decompose. Repeated and zero values have no gradient, so matrices with those are `constant`."""
    return [
        *square_matrices(kind, rectangular=rectangular, without=("ties", "zero", "domain")),
        *sample(array([[2, 0], [0, 2]], constant=True), id="repeated", edge="ties"),
        *sample(array([[0, 0], [0, 0]], constant=True), id="zero", edge="zero"),
        *sample(array([[1, 2], [2, 4]], constant=True), id="singular", edge="domain"),
    ]


def _ordinary(kind: str = "general", rectangular: bool = False) -> list[Samples]:
    return square_matrices(kind, rectangular=rectangular, dtypes=["float32"], without=all_but())


inv = Case(
    "linalg.inv", square_matrices(), params="A", normwise=True, ms="ops.inverse(A)", numpy="np.linalg.inv"
)

cholesky = _case(
    "linalg.cholesky",
    square_matrices("positive") + with_arguments(_ordinary("positive"), upper=True, id="upper"),
    params="A, *, upper=False",
    # The op reads one triangle, and PyTorch shares the gradient out between both.
    conventional_grad=True,
    ms="ops.cholesky(A, upper=upper)",
    numpy="np.linalg.cholesky(A)",
)

# `ops.svd` returns S, U and V, where PyTorch returns U, S and V's adjoint.
_MS_SVD = "ops.svd(A, full_matrices=full_matrices)"
_svd = partial(
    _rotating,
    params="A, full_matrices=True",
    promise=singular_triplets,
    ms=f"({_MS_SVD}[1], {_MS_SVD}[0], ops.adjoint({_MS_SVD}[2]))",
    numpy="np.linalg.svd(A, full_matrices)",
)
svd = _svd("linalg.svd", _spectra(rectangular=True), grad="y[1]", defaults={"full_matrices": True})
# Squares do not depend on a vector's sign. The reduced form has no further freedom.
svd_vectors = _svd(
    "linalg.svd:reduced",
    with_arguments(_ordinary(rectangular=True), full_matrices=False),
    grad="(y[0] * y[0], y[1], y[2] * y[2])",
)

# Only one triangle is read, so the other may hold anything.
_TRIANGLES = with_arguments(tensors((3, 3)), id="lower") + with_arguments(tensors((3, 3)), "U", id="upper")
eigh = _rotating(
    "linalg.eigh",
    _spectra("symmetric") + _TRIANGLES,
    params="A, UPLO='L'",
    promise=hermitian_eigenpairs,
    grad="(y[0], abs(y[1]) * abs(y[1]))",
    raises=numpy_backed("eigh"),
    conventional_grad=True,
    ms="ms.scipy.linalg.eigh(A, lower=UPLO == 'L')",
    numpy="np.linalg.eigh",
)
eigvalsh = _rotating(
    "linalg.eigvalsh",
    _spectra("symmetric") + _TRIANGLES,
    params="A, UPLO='L'",
    raises=numpy_backed("eigvalsh"),
    conventional_grad=True,
    ms="ms.scipy.linalg.eigh(A, lower=UPLO == 'L', eigvals_only=True)",
    numpy="np.linalg.eigvalsh",
)
eig = _rotating(
    "linalg.eig", _spectra(), params="A", promise=eigenpairs, grad="(y[0] * y[0]).sum(-1)", ms="ops.eig(A)"
)
qr = _case(
    "linalg.qr",
    _spectra(rectangular=True) + with_arguments(tensors((3, 5)), "complete", id="complete"),
    params="A, mode='reduced'",
    promise=orthogonal_triangular,
    grad="(abs(y[0]) * abs(y[0]), abs(y[1]) * abs(y[1]))",
    ms="ops.qr(A, mode=mode)",
    numpy="np.linalg.qr",
)
lu_factor = _case(
    "linalg.lu_factor",
    square_matrices(rectangular=True),
    params="A, *, pivot=True",
    raises=numpy_backed("lu_factor"),
    # SciPy counts pivots from 0, and PyTorch from 1.
    ms="(ms.scipy.linalg.lu_factor(A)[0], ms.scipy.linalg.lu_factor(A)[1] + 1)",
)
