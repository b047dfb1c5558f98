"""Random ops. Generators differ, so they compare by shape, dtype and what every draw must satisfy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest import Case, Spelling, array
from difftest.families import Samples
from difftest_cases._opinfo import drawn, given, op

# Promises are unannotated, since they are copied into reproducers.
# mypy: allow-untyped-defs

_X = drawn(4, 5)


def _finite(out, *_, **__):
    return (np.isfinite(out),)


def _in_unit_interval(out, *_, **__):
    return ((out >= 0) & (out < 1),)


def _within_bounds(out, *args, **_):
    """The bounds are the arguments that are whole numbers: `high` alone, or `low` and `high`."""
    low, high = [0, *(each for each in args if isinstance(each, int))][-2:]
    return ((out >= low) & (out < high) & (out % 1 == 0),)


def _permutation(out, *_, **__):
    return (np.sort(out),)


def _coin(out, input, **_):
    """Zeros and ones, and no outcome whose chance is zero."""
    return (((out == 0) & (input < 1)) | ((out == 1) & (input > 0)),)


def _categories(out, input, num_samples, replacement=False):
    """Only categories that have weight, and without replacement each at most once."""
    weights = np.take_along_axis(input, out.astype(int), -1)
    return weights > 0, replacement | (np.diff(np.sort(out)) > 0)


def _dropped(out, input, p=0.5, training=True, inplace=False):
    """Each element is zero, or scaled by the chance of staying."""
    p = p if training else 0
    return (((out == 0) & (p > 0)) | (p < 1 and np.isclose(out * (1 - p), input, rtol=1e-4)),)


def _kept_unless_training(out, input, p=0.5, training=False, inplace=False):
    return (np.isfinite(out) if training and p else out == input,)


def _distribution(out, logits, tau=1, hard=False, dim=-1):
    return out >= 0, np.isclose(out.sum(dim), 1, atol=1e-4)


def _random(name: str, promise: Any, own: Sequence[Samples] = (), **options: Any) -> Case:
    return op(name, None, own, compare="random", promise=promise, **options)


# MindSpore takes both bounds always, so each form of the call has its own template.
def _count(count: int) -> Any:
    return lambda *args, **_: len(args) == count


distributions = [
    _random("rand", _in_unit_interval, given(4, 5) + given((3,)), opinfo=""),
    _random("rand_like", _in_unit_interval, given(_X)),
    _random("randn", _finite, given(4, 5)),
    _random("randn_like", _finite, given(_X)),
    _random(
        "randint",
        _within_bounds,
        given(2, 5, (40,)),
        params="first, second, third=None, *, dtype=None",
        ms=Spelling("ops.randint(0, first, second, dtype=dtype)", _count(2)),
    ),
    _random(
        "randint_like",
        _within_bounds,
        given(drawn(40, dtype="int64"), 2, 5),
        params="input, high, *, dtype=None",
        ms=Spelling("ops.randint_like(input, 0, high, dtype=dtype)", _count(2)),
    ),
    _random("randperm", _permutation, given(7) + given(1), opinfo=""),
    _random(
        "normal",
        _finite,
        given(0.0, 1.0, (4, 5)),
        opinfo=". .number_mean",
        params="mean, std=1.0, size=()",
        ms="ops.normal(size, mean, std)",
    ),
    # `ops.bernoulli` takes only its shape from the first argument.
    _random(
        "bernoulli", _coin, given(array([0, 0.3, 1] * 8)), params="input", ms="ops.bernoulli(input, input)"
    ),
    _random(
        "multinomial",
        _categories,
        # Drawn with replacement, thirty of thirty would repeat in all but one run in 10**11.
        given(array([1, 0, 2, 3]), 20, True) + given(array(np.ones(30)), 30),
        keep=lambda call: "replacement" in call.kwargs,
        params="input, num_samples, replacement=False",
        defaults={"replacement": False},
    ),
]

dropouts = [
    _random("nn.functional.dropout", _dropped, given(_X, 0.25)),
    _random("nn.functional.dropout1d", _dropped, given(drawn(2, 4, 3), 0.25), opinfo=""),
    _random("nn.functional.dropout2d", _dropped, given(drawn(2, 4, 2, 2), 0.25)),
    _random("nn.functional.dropout3d", _dropped, given(drawn(2, 4, 2, 2, 2), 0.25)),
    _random("nn.functional.alpha_dropout", _kept_unless_training, given(_X)),
    _random(
        "nn.functional.feature_alpha_dropout", _kept_unless_training, opinfo=".with_train .without_train"
    ),
    _random("nn.functional.gumbel_softmax", _distribution, given(_X) + given(_X, hard=True), opinfo=""),
]
