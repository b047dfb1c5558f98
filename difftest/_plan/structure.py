"""What an op may require of an input without checking it, and what a change to that input must therefore keep."""

from collections.abc import Callable

import numpy as np

from difftest._data.arrays import Values
from difftest._data.calls import Call


def _is_square(values: Values) -> bool:
    return values.ndim >= 2 and values.shape[-1] == values.shape[-2] > 1


_OF_FORM: tuple[Callable[[Values], object], ...] = (
    lambda values: _is_square(values) and not np.triu(values, 1).any(),
    lambda values: _is_square(values) and not np.tril(values, -1).any(),
    lambda values: _is_square(values) and np.array_equal(values, values.conj().swapaxes(-1, -2)),
    lambda values: values.size > 2 and (np.sort(values) == np.arange(values.shape[-1])).all(),
)
_OF_ROWS: tuple[Callable[[Values], object], ...] = (
    lambda values: (
        values.ndim and values.shape[-1] > 2 and (values.real[..., 1:] >= values.real[..., :-1]).all()
    ),
    lambda values: values.ndim and values.shape[-1] > 1 and np.allclose(values.sum(-1), 1, atol=0.01),
)
_OF_VALUES: tuple[Callable[[Values], object], ...] = (
    *_OF_ROWS,
    lambda values: (values.real >= 0).all(),
    lambda values: (np.abs(values) <= 1).all(),
)


def has_structure(values: Values) -> bool:
    """Whether the array is triangular, symmetric, sorted, a permutation or made of probabilities."""
    with np.errstate(all="ignore"):
        return any(holds(values) for holds in (*_OF_FORM, *_OF_ROWS))


def keeps_structure(call: Call, changed: Call, of_values: bool = False) -> bool:
    """Whether permutations and triangular or symmetric matrices still are. With `of_values`: also order, sums, signs and bounds.

    The reference takes such a call without a word, and its answer then means nothing.
    """
    properties = _OF_FORM + _OF_VALUES * of_values
    pairs = zip(call.arrays, changed.arrays, strict=False)
    with np.errstate(all="ignore"):
        return all(
            holds(new.values) or not holds(old.values)
            for old, new in pairs
            if old.shape == new.shape and old.size and old.data != new.data
            for holds in properties
        )
