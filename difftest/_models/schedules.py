"""Judges a backend's learning rate at each step: by reading it, or else by the size of its updates."""

import math
from dataclasses import replace

import numpy as np

from difftest._data.arrays import Values, epsilon
from difftest._models import settings
from difftest._models.errors import error_of
from difftest._models.faults import Fault, Schedule, wrong_values
from difftest._models.sides import ModelSide
from difftest._models.training import Training, TrainingStep
from difftest._models.worker.records import OPTIMIZER, SCHEDULER, Rates, Trainers

# MindSpore computes each rate from the one before, in float32, so every step may add this share of the largest.
_ROUNDING = 4 * epsilon("float32")
# If only the rate is wrong, scaling the update leaves at most this share of its error.
_RESIDUE = 0.05


def wrong_rate(training: Training, own: Trainers, step: TrainingStep, rates: Rates) -> Fault | None:
    """For a backend that has a scheduler. Its groups may be others, so the least and the greatest rate are compared."""
    if not (own.scheduler and rates and step.rates) or _starts_at_another_rate(own, training):
        return None
    actual, right = (np.array([given[0], given[-1]]) for given in (rates, step.rates))
    peak = max(max(earlier) for earlier in (*training.curve.rates[: step.number], step.rates))
    allowed = np.array(_ROUNDING * (step.number + 1) * peak)
    if not (error := error_of(actual, [right], allowed, "float32")).exceeds:
        return None
    fault = wrong_values(SCHEDULER, "training", training.first, None, "", error)
    return replace(
        fault,
        message=_message(step, error.actual.real, error.right.real),
        why=_reason(training, own, step, rates[-1], 1e-4),
        evidence=Schedule(training.curve.losses[: step.number - 1], right, allowed),
    )


def blamed(
    fault: Fault,
    side: ModelSide,
    training: Training,
    own: Trainers,
    step: TrainingStep,
    actual: Values,
    right: Values,
) -> Fault:
    """An optimizer may keep its schedule inside. Its wrong update is that schedule's if it is a multiple of PyTorch's."""
    if (
        own.scheduler
        or not (training.trainers.scheduler and step.rates)
        or _starts_at_another_rate(own, training)
    ):
        return fault
    line = side.layout.modules[OPTIMIZER].line
    if not step.rates[-1]:
        message = f"at step {step.number} it moves the weights, and PyTorch's learning rate is 0"
        return replace(fault, path=SCHEDULER, message=message, line=line)
    given, due = (np.nan_to_num(values.astype(float)).ravel() for values in (actual, right))
    ratio = float(given @ due / (due @ due or 1))
    if np.linalg.norm(given - ratio * due) > _RESIDUE * np.linalg.norm(given - due):
        return fault
    rate = ratio * step.rates[-1]
    is_constant = isinstance(own.optimizer.settings.get("lr"), float)
    why = _reason(training, own, step, rate, 1e-3)
    why = "the port defines no function make_scheduler(optimizer)" if is_constant else why
    return replace(
        fault,
        path=SCHEDULER,
        message=_message(step, float(f"{rate:.4g}"), step.rates[-1]),
        why=why,
        line=line,
    )


def _starts_at_another_rate(own: Trainers, training: Training) -> bool:
    return any(name == "lr" for name, *_ in settings.differing(own.optimizer, training.trainers.optimizer))


def _message(step: TrainingStep, actual: float, right: float) -> str:
    return f"at step {step.number}, the learning rate is {actual:.7g}, not {right:.7g}"


def _reason(training: Training, own: Trainers, step: TrainingStep, rate: float, tolerance: float) -> str:
    theirs = training.trainers.scheduler
    if own.scheduler and not theirs:
        return "PyTorch's file defines no function make_scheduler(optimizer)"
    for number, word in ((step.number - 1, "late"), (step.number + 1, "early")):
        if 0 < number <= training.count and math.isclose(
            rate, training.curve.rates[number - 1][-1], rel_tol=tolerance
        ):
            return (
                f"at step {step.number} it has PyTorch's rate of step {number}, so it may be one step {word}"
            )
    if own.scheduler and theirs and own.scheduler.kind != theirs.kind:
        return f"it is {own.scheduler.kind}, PyTorch's is {theirs.kind}"
    return ""


def unchanging_rate(training: Training) -> str:
    """A note, if PyTorch has a scheduler and the steps are too few for it to do anything."""
    if SCHEDULER not in training.functions or len(set(training.curve.rates)) != 1:
        return ""
    return "The learning rate does not change within these steps, so its schedule was not compared. Raise --steps for that."
