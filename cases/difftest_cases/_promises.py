"""What ops with a free choice in their answer promise. Each result is compared in place of the outputs.

A promise is copied into scripts, so it is short and uses nothing but `np`. One is added to a matrix
that should hold zeros, so that its rounding is measured against the size of the factors.
"""

from __future__ import annotations

import numpy as np

# Unannotated, since the annotations would be copied too.
# mypy: allow-untyped-defs


def picked(out, x, dim=None, *_, **__):
    """The values, and what the indices pick: any of several equal elements will do."""
    if not isinstance(out, (tuple, list)) or dim is None or not x.ndim:
        return (out[0] if isinstance(out, (tuple, list)) else out,)
    indices = out[1] if out[1].ndim == x.ndim else np.expand_dims(out[1], dim)
    return out[0], np.take_along_axis(x, indices.astype(int), dim)


def sorted_along(out, x, dim=-1, descending=False, stable=False):
    """The values, what the indices pick, and that each index is used once. A stable sort has no choice."""
    order = np.atleast_1d(out[1]).astype(int)
    return out[0], np.take_along_axis(np.atleast_1d(x), order, dim), order if stable else np.sort(order, dim)


def top_k(out, x, k, dim=-1, largest=True, sorted=True):
    """The values, what the indices pick, and that no index repeats."""
    values, order = np.atleast_1d(out[0], out[1].astype(int))
    both = np.stack([values, np.take_along_axis(np.atleast_1d(x), order, dim)])
    return both if sorted else np.sort(both, dim % order.ndim + 1), np.diff(np.sort(order, dim), axis=dim) > 0


def singular_triplets(out, a, *_, **__):
    """The singular values, the product, and that the vectors are orthonormal."""
    (u, s, vh), k = out, out[1].shape[-1]
    product = (u[..., :k] * s[..., None, :]) @ vh[..., :k, :]
    return s, product, 1 + u.conj().swapaxes(-1, -2) @ u, 1 + vh @ vh.conj().swapaxes(-1, -2)


def hermitian_eigenpairs(out, a, *_, **__):
    """The eigenvalues in order, the product, and that the vectors are orthonormal."""
    (w, v), vh = out, out[1].conj().swapaxes(-1, -2)
    return w, (v * w[..., None, :]) @ vh, 1 + vh @ v


def eigenpairs(out, a):
    """The eigenvalues in any order, that each vector belongs to its value, and the vectors' lengths."""
    w, v = out
    residual = (a @ v - v * w[..., None, :]) / (np.abs(a).max(initial=0) or 1)
    return np.sort(w.real) + 1j * np.sort(w.imag), 1 + residual, np.linalg.norm(v, axis=-2)


def orthogonal_triangular(out, a, *_, **__):
    """The product, that Q is orthonormal, and R up to the sign of each row."""
    q, r = out
    return (q @ r, 1 + q.conj().swapaxes(-1, -2) @ q, abs(r)) if q.ndim > 1 else (abs(r),)


def rows_by_key(out, *_):
    """Keys, and a row for each, in any order."""
    order = np.argsort(out[0])
    return out[0][order], out[1][order]
