"""Ways to spoil an array. Each gets the values, the least error that counts at each element, and a generator.

An element that must be left alone, such as a NaN, has a least error of NaN.
"""

import numpy as np


def _size(rng):
    """Faults are sized from the least that counts to four times that, so most are barely faults."""
    return rng.choice([-1, 1]) * 4 ** rng.random()


def scaled(values, least, rng):
    ratios = (least / np.abs(values))[np.isfinite(least) & (values != 0)]
    return (
        np.where(np.isfinite(least), values * (1 + _size(rng) * ratios.min()), values)
        if ratios.size
        else values
    )


def _off_at(place, values, least, rng):
    spoiled = values.copy()
    spoiled.flat[place] += _size(rng) * least.flat[place]
    return spoiled


def _places(least):
    return np.flatnonzero(np.isfinite(least))


def any_element_off(values, least, rng):
    return _off_at(rng.choice(_places(least)), values, least, rng)


def smallest_element_off(values, least, rng):
    return _off_at(np.where(np.isfinite(least), np.abs(values), np.inf).argmin(), values, least, rng)


def last_element_off(values, least, rng):
    return _off_at(_places(least)[-1], values, least, rng)


def _small(values, least):
    """The smallest quarter of the elements that are not zero."""
    usable = np.isfinite(least) & (values != 0)
    return usable & (np.abs(values) <= np.quantile(np.abs(values[usable]), 0.25)) if usable.any() else usable


def small_elements_negated(values, least, rng):
    return np.where(_small(values, least), -values, values)


def small_elements_zeroed(values, least, rng):
    return np.where(_small(values, least), 0, values)


def two_elements_swapped(values, least, rng):
    pair, spoiled = rng.permutation(_places(least))[:2], values.copy()
    spoiled.flat[pair] = values.flat[pair[::-1]]
    return spoiled


FAULTS = (
    scaled,
    any_element_off,
    smallest_element_off,
    last_element_off,
    small_elements_negated,
    small_elements_zeroed,
    two_elements_swapped,
)
