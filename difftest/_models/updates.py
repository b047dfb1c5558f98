"""Judges a backend's optimizer by its updates, from PyTorch's weights and gradients."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from difftest._compare.numbers import is_half
from difftest._data.arrays import Values, epsilon, smallest_normal
from difftest._models import schedules
from difftest._models.errors import TensorError, distances, error_of
from difftest._models.faults import Fault, Update, failure, wrong_values
from difftest._models.narrowing import check_comparable
from difftest._models.sides import Bundle, ModelSide
from difftest._models.training import Training, TrainingStep
from difftest._models.worker.records import (
    CLIPPING,
    OPTIMIZER,
    Reply,
    Stepping,
    Trainers,
    gradient_of,
    state_key,
)

_WEIGHT_EPSILONS = 3  # a decay and a step each round the weight, and so does storing the truth
# The tolerance of an update, as a share of it. On made-up gradients it only has to cover betas that are kept in
# float32, where 1 - 0.999 is off by 1e-5 of itself. Among real gradients some are so small that epsilon's place counts.
_ON_MADE_UP, _ON_REAL = 1e-4, 1e-3
_HALF_EPSILONS = 8  # in 16 bits the optimizer's state is rounded at each step too


def share_allowed(dtype: str, is_real: bool = True) -> float:
    return _HALF_EPSILONS * epsilon(dtype) if is_half(dtype) else _ON_REAL if is_real else _ON_MADE_UP


def where_pytorch_meets(allowed: Values, own: Values, truth: Values) -> Values:
    """Where PyTorch's own result misses the tolerance, no backend can be held to it."""
    return np.where(distances(own, truth) <= allowed, allowed, np.inf)


class UpdateTrial:
    """Takes PyTorch's steps with a new optimizer, up to the first that is wrong. `steps` gives them from the start.

    If it `clips_itself`, the backend gets the gradients as they were before PyTorch clipped them.
    """

    def __init__(
        self,
        side: ModelSide,
        training: Training,
        steps: Callable[[], Iterator[TrainingStep]],
        stepping: Stepping,
        *,
        is_real: bool = False,
        clips_itself: bool = False,
    ) -> None:
        self.side, self.training, self._steps, self.stepping = side, training, steps, stepping
        self.is_real, self.clips_itself = is_real, clips_itself
        self.errors: list[TensorError] = []
        self.trainers, self.first_update = Trainers(), np.zeros(())
        self.fault: Fault | None = None
        self._wrong: tuple[str, Values, Values] | None = None  # a weight, its truth and its tolerance
        self._taken, self._largest_updates = 0, Bundle(side.folder, ())

    def run(self) -> "UpdateTrial":
        for step in self._steps():
            self.take(step)
            if self.fault:
                break
        return self

    def take(self, step: TrainingStep) -> None:
        if self.fault:
            return
        side, state, self._taken = self.side, step.snapshot.state(self.side), step.number
        if step.number == 1:
            if not (reply := side.client.ask("trainer.start", state, self.stepping)).outcome.ok:
                return self._fail(reply)
            self.trainers = reply.outcome.value
        gradients = step.gradients.given if self.clips_itself else step.gradients.truth
        if self.clips_itself and CLIPPING in side.layout.modules:
            if not (clipped := side.ask("trainer.clip", gradients.path)).outcome.ok:
                return self._fail(clipped.reply)
            gradients = clipped.values
        if not (answer := side.ask("trainer.update", state, gradients.path, step.loss)).outcome.ok:
            return self._fail(answer.reply)
        if step.number == 1:
            self.first_update = answer.values[state_key(side.binding.trainable[0])]
        if self.is_real:
            self.fault = schedules.wrong_rate(self.training, self.trainers, step, answer.outcome.value)
        if not self.fault:
            self._largest_updates = Bundle(side.folder, self._judged(step, answer.values))

    def _fail(self, reply: Reply) -> None:
        check_comparable(reply.outcome)
        self.fault = failure(OPTIMIZER, "training", self.training.first, None, reply)

    def _judged(self, step: TrainingStep, weights: Bundle) -> Iterator[tuple[str, Values]]:
        """Judges each weight, and gives the largest update that each of its elements has had."""
        for weight in self.side.binding.trainable:
            key, dtype = state_key(weight), self.side.binding.dtypes[weight]
            if self.is_real and is_half(dtype):
                continue  # The squares of real gradients underflow in 16 bits, on PyTorch too.
            truth = step.truth[key]
            before = step.snapshot.tensor(key).astype(truth.dtype, copy=False)
            # Momentum may cancel in a later update, whose error is still that of the earlier ones.
            largest = np.fmax(self._largest_updates.get(key, 0), np.abs(truth - before))
            yield key, largest
            size = np.fmax(np.fmax(np.abs(before), np.abs(truth)), smallest_normal(dtype))
            allowed = np.nan_to_num(
                _WEIGHT_EPSILONS * epsilon(dtype) * size + share_allowed(dtype, self.is_real) * largest
            )
            del size, largest
            allowed = where_pytorch_meets(allowed, step.own[key], truth)
            with np.errstate(invalid="ignore"):
                actual, right = weights[key] - before, truth - before
            self.errors.append(error := error_of(actual, [right], allowed, dtype))
            if error.exceeds and not (self.fault and self.fault.size >= error.relative_size):
                self.fault, self._wrong = self._wrong_update(step, weight, error), (weight, truth, allowed)
                if self.is_real and not self._lacks_only_clipping(step, key, actual, right):
                    self.fault = schedules.blamed(
                        self.fault, self.side, self.training, self.trainers, step, actual, right
                    )

    def _lacks_only_clipping(self, step: TrainingStep, key: str, actual: Values, right: Values) -> bool:
        """Whether the update is too large by just the factor by which PyTorch clipped, which looks like a wrong rate."""
        if not self.clips_itself:
            return False
        given, clipped = (
            np.linalg.norm(own[gradient_of(key)]) for own in (step.gradients.given, step.gradients.truth)
        )
        return math.isclose(np.linalg.norm(actual) * clipped, np.linalg.norm(right) * given, rel_tol=0.01)

    def _wrong_update(self, step: TrainingStep, weight: str, error: TensorError) -> Fault:
        factor = self.stepping.rate_factor
        rate = f" and {factor:,.0f} times the learning rate" if factor != 1 else ""
        source = "PyTorch's gradients" if self.is_real else f"made-up gradients{rate}"
        what = f"at step {step.number}, with {source}, the update of {weight}"
        return wrong_values(OPTIMIZER, "training", self.training.first, None, what, error)

    def faults(self) -> list[Fault]:
        """PyTorch takes its steps again, for the history that a script needs. So no other steps may be under way."""
        if self.fault is None or self.fault.evidence:
            return list(filter(None, [self.fault]))
        weight, truth, allowed = self._wrong or (self.side.binding.trainable[0], None, None)
        key = state_key(weight)
        history = [
            (step.snapshot.tensor(key), step.gradients.truth[gradient_of(key)], step.loss)
            for step in islice(self._steps(), self._taken)
        ]
        before, gradients, losses = map(np.stack, zip(*history, strict=True))
        update = Update(weight, self.stepping, before, gradients, losses, truth, allowed)
        return [replace(self.fault, evidence=update)]
