"""What a timing's interval says. The times are given here, so no clock is read."""

import ast

import numpy as np
import pytest

from difftest._timing.records import Timing, ratio_with_interval
from difftest._timing.terminal import conclusion, duration
from difftest._timing.worker import _repeated


def timing(low, high, at_most):
    names = "op", "sample", "ops.op", "ms-cpu-eager", "torch-cpu-eager", "output", "float32"
    return Timing(*names, [[2]], 1, [1], [1], (low * high) ** 0.5, [low, high], at_most)


@pytest.mark.parametrize(
    ("low", "high", "at_most", "standing", "says"),
    [
        (0.9, 1.1, 1.1, "within", "1 of 1 timing within 1.1 times the reference's time."),
        (1.11, 3, 1.1, "over", "Too slow: 1 of 1 timing over 1.1 times the reference's time."),
        (1.05, 1.15, 1.1, "undecided", "Too near the limit to tell in 1 of 1 timing."),
        (0.8, 1.5, 1.1, "too noisy", "The machine is too noisy to tell in 1 of 1 timing."),
        (0.8, 1.5, None, "too noisy", "The machine is too noisy to tell in 1 of 1 timing."),
        (2, 2.1, None, "", ""),
    ],
)
def test_only_a_whole_interval_decides(low, high, at_most, standing, says):
    own = timing(low, high, at_most)
    assert (own.standing, " ".join(conclusion([own]))) == (standing, says)


def test_the_interval_holds_the_true_ratio_as_often_as_it_says():
    draws = np.random.default_rng(1).lognormal(np.log(1.3), 0.1, (1000, 10))
    intervals = [ratio_with_interval(ratios)[1] for ratios in draws]
    assert 975 <= sum(low <= 1.3 <= high for low, high in intervals) < 1000


def test_one_slow_process_does_not_decide():
    assert ratio_with_interval([1.0, 1.01, 0.99] * 3 + [10])[1] == pytest.approx([1, 1], abs=0.03)


def test_durations():
    assert list(map(duration, (1.234e-6, 2.5e-4, 0.01234, 12.34))) == [
        "1.23 µs",
        "250 µs",
        "12.3 ms",
        "12.3 s",
    ]


@pytest.mark.parametrize(
    ("source", "repeated"),
    [
        ("def f(x): return run(x)\nrun = f\nresult = run(x)\nresult = (result, mean)", "result = run(x)"),
        (
            "run = f\nleaves = [x]\ny = run(x)\ngrads = grad(y)\ngrads = shaped(grads)",
            "y = run(x)\ngrads = grad(y)",
        ),
        ("w = 1\ngrads = differentiate(f, w)", "grads = differentiate(f, w)"),
    ],
)
def test_only_the_call_is_repeated(source, repeated):
    assert "\n".join(map(ast.unparse, _repeated(ast.parse(source).body))) == repeated
