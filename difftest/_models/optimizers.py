"""Examines what turns gradients into new weights: the clipping, the optimizer and its scheduler."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from difftest._models.clipping import ClippingTrial
from difftest._models.errors import TensorError
from difftest._models.faults import Fault
from difftest._models.sides import ModelSide
from difftest._models.training import Training, TrainingStep
from difftest._models.updates import UpdateTrial
from difftest._models.worker.records import CLIPPING, OPTIMIZER, SCHEDULER, Module, Stepping

_EVEN = (1.0, 1.0, 1.0)
# Adam is blind to a factor that all gradients share, so clipping shows only if their size changes from step to step.
_UNEVEN = (2.0**6, 1.0, 2.0**-6)


class OptimizerExaminer:
    """Give it each of PyTorch's steps, and then ask for its faults."""

    def __init__(self, side: ModelSide, training: Training) -> None:
        self.side, self.training = side, training
        self.clipping = ClippingTrial(side, training)
        # A port without `clip_gradients` may clip inside its optimizer, so the two are then judged together.
        self._together = self.clipping.has_own != self.clipping.has_pytorchs
        self.real = UpdateTrial(
            side, training, training.steps, training.stepping, is_real=True, clips_itself=self._together
        )
        self.errors: dict[str, list[TensorError]] = {}

    def take(self, step: TrainingStep) -> None:
        self.clipping.take(step.gradients, f"at step {step.number}")
        if self.training.has_optimizer:
            self.real.take(step)

    def faults(self) -> list[Fault]:
        self.clipping.take_made_up()
        trials, clipping = self._trials(self._together), self.clipping.fault
        if self._together and trials and clipping:
            if any(trial.fault and trial.fault.path == OPTIMIZER for trial in trials):
                scheduled = [trial for trial in trials if trial.fault and trial.fault.path == SCHEDULER]
                trials = [*scheduled, *self._made_up_trials(clips=False)]
            else:
                clipping, self.clipping.errors = None, []
        made_up = [error for trial in trials if not trial.is_real for error in trial.errors]
        errors = {CLIPPING: self.clipping.errors, OPTIMIZER: made_up or self.real.errors}
        self.errors = {path: own for path, own in errors.items() if own}
        faults = [*filter(None, [clipping]), *(fault for trial in trials for fault in trial.faults())]
        self.side.client.ask("trainer.stop")
        return faults

    def _trials(self, clips: bool) -> list[UpdateTrial]:
        if not self.training.has_optimizer:
            return []
        # Made-up steps would fail alike, and would blame the optimizer for a schedule that is inside it.
        fault = self.real.fault
        is_settled = fault and (not fault.error or (fault.path == SCHEDULER and self._has_one_scheduler))
        return [self.real, *([] if is_settled else self._made_up_trials(clips))]

    @property
    def _has_one_scheduler(self) -> bool:
        return (SCHEDULER in self.side.layout.modules) != (SCHEDULER in self.training.functions)

    def _made_up_trials(self, clips: bool) -> list[UpdateTrial]:
        sizes = _gradient_sizes(self.real.trainers.optimizer, self.training.trainers.optimizer)
        return [
            self._made_up([size * step for step in (_UNEVEN if clips else _EVEN)], clips) for size in sizes
        ]

    def _made_up(self, sizes: list[float], clips: bool) -> UpdateTrial:
        """Steps at a learning rate near 1. At a usual one, a weight's last bit would hide its decay."""

        def tried(factor: float) -> UpdateTrial:
            # A schedule that lies inside the port's optimizer cannot be left out, so PyTorch keeps its own.
            stepping = Stepping(factor, scheduled=self._has_one_scheduler)
            steps = partial(self.training.made_up_steps, sizes, stepping, clips)
            return UpdateTrial(self.side, self.training, steps, stepping, clips_itself=clips).run()

        rate = _largest_setting(self.training.trainers.optimizer, "lr")
        if self._has_one_scheduler or not (isinstance(rate, float) and 0 < rate < 1):
            return tried(1.0)
        raised = tried(2.0 ** round(-math.log2(rate)))
        if raised.stepping.rate_factor == 1 or not raised.fault:
            return raised
        # A schedule, or an optimizer of the user's own, may keep its rate where it cannot be changed.
        plain = tried(1.0)
        is_unmoved = not raised.fault.error or np.array_equal(plain.first_update, raised.first_update, True)
        return plain if is_unmoved else raised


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
