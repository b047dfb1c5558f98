"""A promise accepts every right answer, and no wrong one."""

import numpy as np
import pytest

from difftest.families import matrix
from difftest_cases import _promises as promises

A = matrix(np.random.default_rng(0), (3, 3), "float64").values
H = matrix(np.random.default_rng(0), (3, 3), "float64", "symmetric").values
FLIP = np.array([1, -1, 1])
TIED = np.array([2.0, 1.0, 2.0, 1.0])
U, S, VH = np.linalg.svd(A)
W, V = np.linalg.eigh(H)
Q, R = np.linalg.qr(A)
L, P = np.linalg.eig(A)


def pair(values, indices):
    return np.array(values, float), np.array(indices)


# The arguments, an answer, another right answer, and wrong ones.
ANSWERS = {
    "picked": ((TIED, 0), pair(1, 1), pair(1, 3), [pair(1, 0), pair(2, 1)]),
    "sorted_along": (
        (TIED,),
        pair([1, 1, 2, 2], [1, 3, 0, 2]),
        pair([1, 1, 2, 2], [3, 1, 2, 0]),
        [pair([1, 1, 2, 2], [1, 1, 0, 2]), pair([1, 1, 2, 2], [0, 1, 2, 3])],
    ),
    "top_k": (
        (TIED, 2),
        pair([2, 2], [0, 2]),
        pair([2, 2], [2, 0]),
        [pair([2, 2], [0, 0]), pair([2, 2], [0, 1])],
    ),
    "singular_triplets": (
        (A,),
        (U, S, VH),
        (U * FLIP, S, FLIP[:, None] * VH),
        [(U * FLIP, S, VH), (U * 2, S, VH / 2), (U[:, ::-1], S[::-1], VH[::-1])],
    ),
    "hermitian_eigenpairs": ((H,), (W, V), (W, V * FLIP), [(W, V[:, ::-1]), (W[::-1], V[:, ::-1])]),
    "eigenpairs": ((A,), (L, P), (L[::-1], -P[:, ::-1]), [(L, np.roll(P, 1, 1)), (L, P * 0)]),
    "orthogonal_triangular": ((A,), (Q, R), (Q * FLIP, FLIP[:, None] * R), [(Q * FLIP, R), (np.eye(3), A)]),
    "rows_by_key": ((), (np.arange(3), A), (np.arange(3)[::-1], A[::-1]), [(np.arange(3), A[::-1])]),
}


def same(promise, args, first, second):
    return all(map(np.allclose, promise(first, *args), promise(second, *args)))


@pytest.mark.parametrize("name", ANSWERS)
def test_a_promise_tells_free_choices_from_mistakes(name):
    args, answer, another, wrong = ANSWERS[name]
    promise = getattr(promises, name)
    assert same(promise, args, answer, another)
    assert [same(promise, args, answer, each) for each in wrong] == [False] * len(wrong)


def test_a_stable_sort_has_no_choice():
    _, answer, another, _ = ANSWERS["sorted_along"]
    assert not same(promises.sorted_along, (TIED, 0, False, True), answer, another)
