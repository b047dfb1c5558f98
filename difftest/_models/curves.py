"""Judges a backend's own run of training. Its loss may drift from the truth as far as PyTorch's does by rounding."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from difftest._compare.floats import SENSITIVITY_FACTOR
from difftest._compare.numbers import relative_rounding
from difftest._data.arrays import Values
from difftest._models.errors import BEYOND_LUCK, distances, error_of
from difftest._models.faults import Fault, LossCurve, failure, wrong_values
from difftest._models.losses import when
from difftest._models.narrowing import check_comparable
from difftest._models.sides import ModelSide
from difftest._models.training import Curve, Training

_RUNS = (1, 4, 16)  # disturbed runs of PyTorch, after each round of measuring


class JudgedCurve(NamedTuple):
    losses: list[float]
    drift: float  # the most by which PyTorch's disturbed runs left the truth
    allowed: float  # how far the last loss may be from it
    fault: Fault | None = None
    parts_at: int | None = None  # the number of steps after which the loss is first too far off


def judged_curve(side: ModelSide, training: Training) -> JudgedCurve:
    first, truth = training.first, np.array(training.curve.losses)
    curve = training.curve_of(side, f"Training on {side.client.target} by itself")
    if curve.failure:
        check_comparable(curve.failure.outcome)
        fault = failure("", "training", first, first.whole, curve.failure)
        message = f"when it trains by itself, at step {len(curve.losses) + 1}, {fault.message}"
        return JudgedCurve(
            curve.losses, np.nan, np.nan, replace(fault, message=message, evidence=LossCurve())
        )
    dtype = first.precisions.dtype(
        *(leaf.dtype for leaf in first.whole.outputs.values() if leaf.requires_grad)
    )
    apart = distances(np.array(curve.losses), truth)
    for round_number, count in enumerate(_RUNS):
        drift = _drift(training.disturbed(count), truth)
        allowed = side.tolerance_factor * np.fmax(
            SENSITIVITY_FACTOR * drift, relative_rounding(dtype) * np.abs(truth)
        )
        if (apart <= allowed).all():
            return JudgedCurve(curve.losses, drift[-1], allowed[-1])
        if round_number and (apart > BEYOND_LUCK * allowed).any():
            break
    done = int(np.argmax(apart > allowed))
    error = error_of(np.array(curve.losses[done]), [truth[done, ...]], allowed[done, ...], dtype)
    fault = wrong_values(
        "", "training", first, first.whole, f"when it trains by itself, {when(done)} the loss", error
    )
    why = "each step is right from PyTorch's weights, so it carries something else from one step to the next"
    evidence = LossCurve(truth[: done + 1], allowed[: done + 1])
    return JudgedCurve(curve.losses, drift[-1], allowed[-1], replace(fault, why=why, evidence=evidence), done)


def _drift(runs: list[Curve], truth: Values) -> Values:
    """For each step, the furthest that any run has been from the truth so far. One that has ended is infinitely far."""
    losses = np.array([[*run.losses, *[np.inf] * (len(truth) - len(run.losses))] for run in runs])
    apart = np.where(np.isfinite(truth), distances(losses, truth), np.inf)
    return np.asarray(np.maximum.accumulate(apart.max(axis=0)))
