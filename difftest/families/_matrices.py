"""The family for linear algebra."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from difftest._data.arrays import COMPLEXES, LAYOUTS, Array, Values, array, is_inexact
from difftest._data.calls import Call
from difftest._data.case import Context, Samples
from difftest.families._edges import laid_out, leaving_out, marking_defaults
from difftest.families._values import DEFAULT_DTYPES, Shape, draw, dtype_names, main_dtype, names

_KINDS = ("general", "symmetric", "positive")


def square_matrices(
    kind: str = "general",
    *,
    rectangular: bool = False,
    dtypes: Iterable[str] = DEFAULT_DTYPES,
    without: str | Iterable[str] = (),
) -> list[Samples]:
    """Well-conditioned matrices and batches, then singular, zero, empty and misshapen ones.

    `kind` is general, symmetric (Hermitian) or positive (definite). `rectangular` adds tall and wide ones.
    None holds a NaN or an infinity, with which LAPACK's result is undefined.
    """
    names("kind of matrix", kind, _KINDS)
    tried = dtype_names(dtypes)
    main = main_dtype(tried)

    def make(context: Context) -> Iterator[Call]:
        def call(label: str, tensor: Array, edge: str = "") -> Call:
            return Call(label, context.op, (tensor,), edge=edge)

        def drawn(label: str, shape: Shape, dtype: str = main) -> Array:
            return matrix(context.rng(label, dtype), shape, dtype, kind)

        for dtype in tried:
            yield call("4x4", drawn("4x4", (4, 4), dtype))
        for dtype in tried:
            if dtype in ("float32", "float64", *COMPLEXES):
                yield call("5x5", drawn("5x5", (5, 5), dtype))
        shapes: dict[str, Shape] = {"2x2": (2, 2), "9x9": (9, 9), "batch": (2, 3, 3), "batches": (2, 2, 2, 2)}
        if rectangular:
            shapes |= {"tall": (5, 3), "wide": (3, 5)}
        for label, shape in shapes.items():
            yield call(label, drawn(label, shape))
        for edge, scale in (("large", 1e6), ("tiny", 1e-6)):
            yield call(edge, array(drawn(edge, (3, 3)).values * scale, main), edge)
        # Elimination is exact on this matrix, so that every library meets the zero pivot.
        yield call("singular", array([[1, 2], [2, 4]], main), "domain")
        if kind == "positive":
            yield call("indefinite", array([[1, 2], [2, 1]], main), "domain")
        yield call("zero", array(np.zeros((3, 3)), main), "zero")
        yield call("identity", array(np.eye(3), main), "ties")
        yield call("one-element", drawn("one-element", (1, 1)), "one-element")
        yield call("empty", array(np.zeros((0, 0)), main), "empty")
        yield call("empty-batch", array(np.zeros((0, 3, 3)), main), "empty")
        for layout in LAYOUTS:
            yield call(layout, laid_out(drawn(layout, (3, 3)), layout), "noncontiguous")
        yield call("vector", draw(context.rng("vector"), (3,), main), "invalid")
        if not rectangular:
            yield call("not-square", draw(context.rng("not-square"), (2, 3), main), "invalid")

    return leaving_out(without, marking_defaults(dtypes, make))


def matrix(rng: np.random.Generator, shape: Shape, dtype: str = "float32", kind: str = "general") -> Array:
    """Matrices whose singular values lie well apart between 1 and 3, so that their vectors are stable."""
    *batch, rows, columns = shape
    made = np.array([_one(rng, rows, columns, dtype in COMPLEXES, kind) for _ in range(math.prod(batch))])
    if not is_inexact(dtype):
        made = np.round(made * 3)
        made = np.abs(made) if dtype.startswith("u") else made
    return array(made.reshape(shape), dtype)


def _one(rng: np.random.Generator, rows: int, columns: int, is_complex: bool, kind: str) -> Values:
    rank = min(rows, columns)

    def orthonormal(size: int) -> Values:
        real, imaginary = rng.normal(size=(2, size, rank))
        return np.linalg.qr(real + 1j * imaginary if is_complex else real)[0]

    spectrum = 1 + 2 * (np.arange(rank) + rng.uniform(0.4, 0.6, rank)) / rank
    if kind != "positive":
        spectrum *= rng.choice([-1, 1], rank)
    left = orthonormal(rows)
    made = (left * spectrum) @ (orthonormal(columns) if kind == "general" else left).conj().T
    return np.round(made if kind == "general" else (made + made.conj().T) / 2, 3)
