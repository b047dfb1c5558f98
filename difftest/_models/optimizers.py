"""Judges a backend's optimizer by its updates, from PyTorch's weights and gradients."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest._compare.numbers import is_half
from difftest._data.arrays import Values, epsilon, smallest_normal
from difftest._models.errors import TensorError, distances, error_of
from difftest._models.faults import Fault, Update, failure, wrong_values
from difftest._models.sides import ModelSide
from difftest._models.training import Training, TrainingStep
from difftest._models.worker.records import OPTIMIZER, Module, Reply, state_key

_WEIGHT_EPSILONS = 3  # a decay and a step each round the weight, and so does storing the truth
# The tolerance of an update, as a share of it. On made-up gradients it only has to cover betas that are kept in
# float32, where 1 - 0.999 is off by 1e-5 of itself. Among real gradients some are so small that epsilon's place counts.
_ON_MADE_UP, _ON_REAL = 1e-4, 1e-3
_HALF_EPSILONS = 8  # in 16 bits the optimizer's state is rounded at each step too


def optimizer_faults(side: ModelSide, training: Training) -> tuple[list[Fault], list[TensorError], Module]:
    """The faults, the errors of the updates, and the backend's optimizer."""
    if not training.has_optimizer:
        return [], [], Module("")
    real = _Trial(side, training, training.steps, is_real=True)
    if real.failure:
        return [failure(OPTIMIZER, "training", training.first, None, real.failure)], [], real.optimizer
    made_up = [_made_up(side, training, size) for size in _gradient_sizes(real.optimizer, training.optimizer)]
    errors = [error for trial in made_up for error in trial.errors] or real.errors
    return [fault for trial in (real, *made_up) for fault in trial.faults], errors, real.optimizer


def _largest_setting(optimizer: Module, name: str) -> object:
    """A setting that varies between groups of parameters is a tuple of its values."""
    value = optimizer.settings.get(name)
    return max(value) if isinstance(value, tuple) and None not in value else value


def _gradient_sizes(own: Module, torch: Module) -> Iterator[float]:
    """An epsilon shows only beside gradients that are about as small."""
    yield 1.0
    first, second = _largest_setting(own, "eps"), _largest_setting(torch, "eps")
    if (
        isinstance(first, float)
        and isinstance(second, float)
        and not math.isclose(first, second, rel_tol=1e-3)
    ):
        yield max(first, second)


def _made_up(side: ModelSide, training: Training, size: float) -> "_Trial":
    """Steps at a learning rate near 1. At a usual one, a weight's last bit would hide its decay."""
    rate = _largest_setting(training.optimizer, "lr")
    factor = 2.0 ** round(-math.log2(rate)) if isinstance(rate, float) and 0 < rate < 1 else 1.0
    raised = _Trial(side, training, training.made_up_steps(size, factor), factor)
    if factor == 1 or not (raised.faults or raised.failure):
        return raised
    # A schedule, or an optimizer of the user's own, may keep its rate where it cannot be changed.
    plain = _Trial(side, training, training.made_up_steps(size, 1.0))
    return (
        plain if raised.failure or np.array_equal(plain.first_update, raised.first_update, True) else raised
    )


class _Trial:
    """Takes the steps with a new optimizer, up to the first that is wrong."""

    def __init__(
        self,
        side: ModelSide,
        training: Training,
        steps: list[TrainingStep],
        factor: float = 1,
        is_real: bool = False,
    ) -> None:
        self.side, self.steps, self.factor, self.is_real = side, steps, factor, is_real
        self.faults: list[Fault] = []
        self.errors: list[TensorError] = []
        self.failure: Reply | None = None
        self.optimizer, self.first_update = Module(""), np.zeros(())
        self._largest_updates: dict[str, Values] = {}
        for number, step in enumerate(steps, 1):
            answer = training.updated(side, step.snapshot, step.gradients, factor if number == 1 else None)
            if not answer.outcome.ok:
                self.failure = answer.reply
                return
            self.optimizer = answer.outcome.value
            if number == 1:
                self.first_update = answer.values[state_key(side.binding.trainable[0])]
            for weight in side.binding.trainable:
                self._judge(number, weight, answer.values[state_key(weight)])
            if self.faults:
                return

    def _judge(self, number: int, weight: str, actual: Values) -> None:
        step, key, dtype = self.steps[number - 1], state_key(weight), self.side.binding.dtypes[weight]
        if self.is_real and is_half(dtype):
            return  # The squares of real gradients underflow in 16 bits, on PyTorch too.
        before, truth, own = step.snapshot.tensor(key), step.truth[key], step.own[key]
        # Momentum may cancel in a later update, whose error is still that of the earlier ones.
        update = np.fmax(self._largest_updates.get(weight, 0), np.abs(truth - before))
        self._largest_updates[weight] = update
        share = (
            _HALF_EPSILONS * epsilon(dtype) if is_half(dtype) else _ON_REAL if self.is_real else _ON_MADE_UP
        )
        size = np.fmax(np.fmax(np.abs(before), np.abs(truth)), smallest_normal(dtype))
        allowed = np.nan_to_num(_WEIGHT_EPSILONS * epsilon(dtype) * size + share * update)
        # Where PyTorch's own update misses that tolerance, no backend can be held to it.
        allowed = np.where(distances(own, truth) <= allowed, allowed, np.inf)
        with np.errstate(invalid="ignore"):
            error = error_of(actual - before.astype(float), [truth - before.astype(float)], allowed, dtype)
        self.errors.append(error)
        if error.exceeds:
            rate = f" and {self.factor:,.0f} times the learning rate" if self.factor != 1 else ""
            source = "PyTorch's gradients" if self.is_real else f"made-up gradients{rate}"
            what = f"at step {number}, with {source}, the update of {weight}"
            fault = wrong_values(OPTIMIZER, "training", self.steps[0].snapshot, None, what, error)
            steps = [(taken.snapshot, taken.gradients) for taken in self.steps[:number]]
            self.faults.append(replace(fault, update=Update(weight, steps, self.factor, truth, allowed)))
            self.faults = [max(self.faults, key=lambda found: found.size)]
