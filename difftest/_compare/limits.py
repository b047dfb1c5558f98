"""The true value of a call that has an infinity among its inputs: its limit, where there is one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from difftest._compare.numbers import widen
from difftest._compare.variations import Judge, floating_inputs, varied
from difftest._data.arrays import Array, Values
from difftest._data.tasks import Task

# The first still has a fraction, so that a periodic function does not look constant.
_SIZES = (1.2345e14 + 0.37, 1e30, 1e60, 1e120)
_SETTLED = 1e-4
_UNBOUNDED = 100  # a logarithm passes this at the last of those sizes
_MOST_OPERANDS = 4
# Given an input and a random number for each element, this gives the power of the size that stands for an infinity.
Rates = Callable[[Array, Values], Values | float]


def limits(judge: Judge) -> list[Values]:
    """For each of the judge's arrays, the limit of each element, or NaN where it has none.

    Infinities grow and zeros vanish at several mixes of rates, and all must lead to one answer. So an indeterminate
    form such as `inf - inf` or `0 * inf` has no limit.
    """
    inputs = floating_inputs(judge.task)
    singular = [given for given in inputs if (np.isinf(given.values) | (given.values == 0)).any()]
    mixes: list[Rates] = [lambda _, draws: 1 - draws / 4, lambda _, draws: 0.75 + draws / 4]
    if len(singular) > 1:
        mixes += [partial(_outrunning, given) for given in singular[:_MOST_OPERANDS]]
    ways = [judge.values([_approaching(judge.task, size, rates) for size in _SIZES]) for rates in mixes]
    found = []
    for index in range(len(judge.arrays)):
        first, *others = (_limit(np.stack([row[index] for row in way])) for way in ways)
        found.append(np.where(np.isclose(first, others, 1e-12, 0).all(axis=0), first, np.nan))
    return found


def _outrunning(fastest: Array, given: Array, draws: Values) -> float:
    return 1 if given is fastest else 0.3


def _approaching(task: Task, size: float, rates: Rates) -> Task:
    rng = np.random.default_rng(0)

    def change(given: Array) -> Values:
        values, exponents = widen(given.values), rates(given, rng.random(given.shape))
        if values.dtype.kind == "c":
            return values
        huge = np.copysign(size**exponents, values)
        return np.asarray(np.where(np.isinf(values), huge, np.where(values == 0, 1 / huge, values)))

    return varied(task, change)


def _limit(sequence: Values) -> Values:
    if sequence.dtype.kind == "c":
        return np.full(sequence.shape[1:], np.nan)
    last, sizes = sequence[-1], np.abs(sequence)
    settles = np.isfinite(last) & (np.abs(sequence - last) <= _SETTLED * np.maximum(1, sizes[-1])).all(axis=0)
    vanishes = sizes[-1] < 1e-10 * sizes[1]
    grows = ((sizes[1:] > 1.5 * sizes[:-1]) | np.isinf(sizes[1:])).all(axis=0) & (sizes[-1] > _UNBOUNDED)
    diverges = grows & (np.sign(sequence) == np.sign(last)).all(axis=0)
    return np.asarray(
        np.where(settles, np.where(vanishes, 0, last + 0.0), np.where(diverges, last * np.inf, np.nan))
    )
