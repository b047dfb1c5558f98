"""What random ops promise: what every draw must satisfy, and that the draws together follow their distribution.

The tests hold for any number of draws, since few draws pass them easily. By the inequalities of Hoeffding and of
Dvoretzky, Kiefer and Wolfowitz, a right generator fails one with a chance under 2 * exp(-30), or 2e-13.
With 100,000 draws they notice a chance that is off by 0.017. They are copied into scripts, so they use only `np`.
"""

from __future__ import annotations

import numpy as np

# The functions are unannotated, since the annotations would be copied too.
# mypy: allow-untyped-defs, allow-untyped-calls

DRAWS = 100_000


def is_as_likely(events, chances):
    """Whether independent events happen about as often as their chances say."""
    events, chances = np.broadcast_arrays(events, chances)
    # The second term allows for the rounding of a draw to bfloat16.
    return abs(events.sum() - chances.sum()) <= np.sqrt(15 * events.size) + events.size / 250


def is_unordered(draws):
    """Of two neighbours that differ, either is the larger one as often."""
    first, second = draws.ravel()[:-1:2], draws.ravel()[1::2]
    return is_as_likely(np.where(first == second, 0.5, first < second), 0.5) & (
        (first != second).any() | (first.size < 100)
    )


def is_uniform(draws):
    return all(is_as_likely(draws < cut, cut) for cut in np.linspace(0.05, 0.95, 19)) & is_unordered(draws)


def is_normal(draws):
    """Each part of a complex draw has half the variance."""
    draws = np.stack([draws.real, draws.imag], -1) * 2**0.5 if draws.dtype.kind == "c" else draws
    quantiles = {0.5: 0, 0.6915: 0.5, 0.8413: 1, 0.9332: 1.5, 0.9772: 2}
    tails = [
        is_as_likely(sign * draws <= cut, chance) for chance, cut in quantiles.items() for sign in (1, -1)
    ]
    return all(tails) & is_unordered(draws)


def is_drawn_from(picks, weights):
    """Whether each row of `picks` holds categories drawn by that row of `weights`."""
    chances = np.cumsum(weights, -1) / weights.sum(-1, keepdims=True)
    cuts = np.unique(np.linspace(0, weights.shape[-1] - 1, 20).astype(int))
    return all(is_as_likely(picks <= cut, chances[..., cut, None]) for cut in cuts)


def drops_whole(dropped, informative, p, start):
    """Whether what lies along the axes from `start` on is dropped as one, and with the chance `p`."""
    axes = tuple(range(start, dropped.ndim))
    some, every = (dropped & informative).any(axes), (dropped | ~informative).all(axes)
    counted = informative.any(axes)
    groups = np.asarray(some)[counted]
    alike = groups[:-1:2] == groups[1::2]
    return (some == every)[counted].all(), is_as_likely(groups, p) & is_as_likely(alike, p**2 + (1 - p) ** 2)


def shape_only(out, *_, **__):
    """For an op whose elements are whatever the memory held."""
    return (np.shape(out),)


def untested(out, *_, **__):
    """For a random op of which nothing is known. Its results are `skipped`, unless their form differs."""
    return ()


def unit_uniform(out, *_, **__):
    return (out.real >= 0) & (out.real < 1), is_uniform(out.real)


def uniform_between(out, x, low=0, high=1, **named):
    low, high = named.get("from", low), named.get("to", high)
    return (low <= out) & (out <= high), low == high or is_uniform((out - low) / (high - low))


def standard_normal(out, *_, **__):
    return np.isfinite(out), is_normal(out)


def normal(out, mean=0.0, std=1.0, *_, **__):
    spread = np.broadcast_to(std, out.shape)
    return np.where(spread == 0, out, np.isfinite(out)), is_normal(
        (out - mean)[spread > 0] / spread[spread > 0]
    )


def normal_in_place(out, x, *args, **named):
    return normal(out, *args, **named)


def integers(out, *args, **named):
    """The bounds are the arguments that are whole numbers: `high` alone, or `low` and `high`."""
    given = [bound for bound in (*args, named.get("low"), named.get("high")) if isinstance(bound, int)]
    low, high = [0, *given][-2:]
    cuts = np.unique(np.linspace(low, high, 20).round())
    even = all(is_as_likely(out < cut, (cut - low) / (high - low)) for cut in cuts)
    return (out >= low) & (out < high) & (out % 1 == 0), even & (high - low < 2 or is_unordered(out))


def permutation(out, *_, **__):
    return np.sort(out), is_unordered(out) & is_as_likely(out[: out.size // 2] < out.size / 2, 0.5)


def coins(out, input, p=None, **_):
    """Zeros and ones, and no outcome whose chance is zero. Likely and unlikely ones are counted apart."""
    chances = np.broadcast_to(input if p is None else p, out.shape)
    fair = all(is_as_likely(out[part], chances[part]) for part in (chances < 0.5, chances >= 0.5))
    return ((out == 0) & (chances < 1)) | ((out == 1) & (chances > 0)), fair


def coins_in_place(out, x, p=0.5, **_):
    return coins(out, p)


def categories(out, input, num_samples, replacement=False, **_):
    """Only categories that have weight. Without replacement each comes at most once, and only the first is free."""
    weights = np.take_along_axis(input, out.astype(int), -1)
    fair = is_drawn_from(out if replacement else out[..., :1], input)
    return weights > 0, replacement | (np.diff(np.sort(out)) > 0), fair


def gumbel(out, logits, tau=1, hard=False, eps=0, dim=-1):
    """Each row is a distribution, whose largest entry is drawn by the softmax of the logits."""
    rows, picks = np.moveaxis(logits, dim, -1), np.moveaxis(out, dim, -1).argmax(-1)[..., None]
    fair = is_drawn_from(picks, np.exp(rows - rows.max(-1, keepdims=True)))
    return out >= 0, out.sum(dim), np.round(out) - out if hard else 0, fair


def dropout_from(start, out, input, p):
    """What is kept is scaled by the chance of staying, so that undoing it gives the input back."""
    return np.where(out == 0, input, out * (1 - p)), *drops_whole(out == 0, input != 0, p, start)


def dropout(out, input, p=0.5, *_, **__):
    return dropout_from(input.ndim, out, input, p)


def dropout_1d(out, input, p=0.5, *_, **__):
    return dropout_from(input.ndim - 1, out, input, p)


def dropout_2d(out, input, p=0.5, *_, **__):
    return dropout_from(2, out, input, p)


def dropout_3d(out, input, p=0.5, *_, **__):
    return dropout_from(2 if input.ndim == 5 else 1, out, input, p)


def dropout_layer(out, input, init=(), options=None, **_):
    return dropout(out, input, *init, **(options or {}))


def alpha_dropout_from(start, out, input, p):
    """A dropped element becomes SELU's least value, and then all are scaled and shifted to keep mean and variance."""
    least = -1.7580993408473766
    undone = out * np.sqrt((least**2 * p + 1) * (1 - p)) + least * p
    dropped, informative = abs(undone - least) < abs(undone - input), abs(input - least) > 0.1
    # Ten is added, so that rounding is measured against the size of the terms and not of a small difference.
    return 10 + undone - np.where(dropped, least, input), *drops_whole(dropped, informative, p, start)


def alpha_dropout(out, input, p=0.5, *_, **__):
    return alpha_dropout_from(input.ndim, out, input, p)


def feature_alpha_dropout(out, input, p=0.5, *_, **__):
    return alpha_dropout_from(2, out, input, p)


def random_slopes(out, input, lower=1 / 8, upper=1 / 3, *_, **__):
    """A positive element is kept, and each negative one gets a slope of its own."""
    slopes = out[input < 0] / input[input < 0]
    within = (slopes >= lower - 0.01) & (slopes <= upper + 0.01)
    return (
        np.where(input < 0, 0, out),
        within,
        lower == upper or is_uniform((slopes - lower) / (upper - lower)),
    )


def random_slopes_layer(out, input, init=(), options=None, **_):
    return random_slopes(out, input, *init, **(options or {}))


def fractional_maxima(out, input, kernel_size, rank):
    """Each maximum is an element of the input. The windows are random, but the last always lies at the end."""
    maxima = out[0] if isinstance(out, tuple) else out
    window = tuple(slice(-size, None) for size in np.broadcast_to(kernel_size, rank))
    corner = input[(..., *window)].max(tuple(range(-rank, 0)))
    return np.isin(maxima, input), maxima[(..., *[-1] * rank)] == corner


def fractional_maxima_2d(out, input, kernel_size, *_, **__):
    return fractional_maxima(out, input, kernel_size, 2)


def fractional_maxima_3d(out, input, kernel_size, *_, **__):
    return fractional_maxima(out, input, kernel_size, 3)
