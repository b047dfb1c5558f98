"""Random ops. Generators differ, so draws compare by what the op promises. A call that draws nothing is exact."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest import Case, Spelling, array
from difftest.families import Samples
from difftest_cases import _chance as chance
from difftest_cases._chance import DRAWS
from difftest_cases._opinfo import drawn, given, many, op

_X = drawn(4, 5)
_MANY = drawn(DRAWS)
_WEIGHTS = [1, 0, 2, 5]


def _random(name: str, promise: Any, own: Sequence[Samples], more: Sequence[Samples], **options: Any) -> Case:
    """A random op's case. `more` has enough draws to show the op's distribution."""
    return op(name, None, own, more=more, **{"compare": "random", **options}, promise=promise)


def _omits_low(*args: Any, **_: Any) -> bool:
    """Whether the call gives no lower bound.

    MindSpore always takes both bounds, so a call with only the upper one needs a template.
    """
    return len(args) == 2


distributions = [
    _random("rand", chance.unit_uniform, given(4, 5) + given((3,)), many(DRAWS), opinfo=""),
    _random("rand_like", chance.unit_uniform, given(_X), many(_MANY)),
    _random("randn", chance.standard_normal, given(4, 5), many(DRAWS)),
    _random("randn_like", chance.standard_normal, given(_X), many(_MANY)),
    _random(
        "randint",
        chance.integers,
        given(2, 5, (40,)),
        many(-2, 5, (DRAWS,)),
        params="first, second, third=None, *, dtype=None",
        ms=Spelling("ops.randint(0, first, second, dtype=dtype)", _omits_low),
    ),
    _random(
        "randint_like",
        chance.integers,
        given(drawn(40, dtype="int64"), 2, 5),
        many(drawn(DRAWS, dtype="int64"), -2, 5),
        params="input, high, *, dtype=None",
        ms=Spelling("ops.randint_like(input, 0, high, dtype=dtype)", _omits_low),
    ),
    _random("randperm", chance.permutation, given(7) + given(1), many(DRAWS), opinfo=""),
    _random(
        "normal",
        chance.normal,
        given(0.0, 1.0, (4, 5)),
        many(3.0, 0.5, (DRAWS,)),
        opinfo=". .number_mean",
        params="mean, std=1.0, size=()",
        ms="ops.normal(size, mean, std)",
    ),
    # `ops.bernoulli` takes only its shape from the first argument.
    _random(
        "bernoulli",
        chance.coins,
        given(array([0, 0.3, 1] * 8)),
        many(drawn(DRAWS, domain=(0, 1))),
        params="input",
        ms="ops.bernoulli(input, input)",
    ),
    _random(
        "multinomial",
        chance.categories,
        # Drawn with replacement, thirty of thirty would repeat in all but one run in 10**11.
        given(array([1, 0, 2, 3]), 20, True) + given(array(np.ones(30)), 30),
        many(array(_WEIGHTS), DRAWS, True) + many(array([_WEIGHTS] * (DRAWS // 4)), 2, False),
        keep=lambda call: "replacement" in call.kwargs,
        params="input, num_samples, replacement=False",
        defaults={"replacement": False},
    ),
    _random(
        "nn.functional.gumbel_softmax",
        chance.gumbel,
        given(_X) + given(_X, hard=True),
        many(array([[0, -1, 1, 2]] * (DRAWS // 4))),
        opinfo="",
    ),
]


def _dropout(
    name: str, promise: Any, own: Sequence[Samples], *shape: int, trains: bool = True, **options: Any
) -> Case:
    """A dropout's case. `trains` is the op's default. In eval mode, and at the rates 0 and 1, the result is not random."""

    def draws(input: Any, p: float = 0.5, training: bool = trains, inplace: bool = False) -> bool:
        return bool(training) and 0 < p < 1

    small = drawn(2, 3, *shape)
    deterministic = many(small, 0.25, False, id="eval") + many(small, 0.0, True, id="none")
    more = many(drawn(DRAWS // 400, 100, *shape), 0.25, True) + deterministic
    return _random(f"nn.functional.{name}", promise, own, more, compare="equal", random=draws, **options)


dropouts = [
    _dropout("dropout", chance.dropout, given(_X, 0.25), 4),
    _dropout("dropout1d", chance.dropout_1d, given(drawn(2, 4, 3), 0.25), 2, opinfo=""),
    _dropout("dropout2d", chance.dropout_2d, given(drawn(2, 4, 2, 2), 0.25), 2, 2),
    _dropout("dropout3d", chance.dropout_3d, given(drawn(2, 4, 2, 2, 2), 0.25), 1, 2, 2),
    _dropout("alpha_dropout", chance.alpha_dropout, given(_X), 4, trains=False),
    _dropout(
        "feature_alpha_dropout",
        chance.feature_alpha_dropout,
        (),
        2,
        trains=False,
        opinfo=".with_train .without_train",
    ),
]

rrelu = _random(
    "nn.functional.rrelu",
    chance.random_slopes,
    given(_X, 0.2, 0.6, False),
    many(_MANY, 0.2, 0.6, True),
    opinfo="",
    params="input, lower=0.125, upper=1 / 3, training=True",
    compare="elementwise",
    random=lambda input, lower=0, upper=0, training=False, inplace=False: training,
    # `ops.rrelu` always draws, so it stands only for calls in training.
    ms="ops.rrelu(input, lower, upper)",
)
