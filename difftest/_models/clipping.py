"""Judges a backend's `clip_gradients` by what it makes of PyTorch's gradients."""

from dataclasses import replace

import numpy as np

from difftest._compare.numbers import is_half
from difftest._data.arrays import smallest_normal
from difftest._models.errors import TensorError, error_of
from difftest._models.faults import Clipping, Fault, failure, wrong_values
from difftest._models.narrowing import check_comparable
from difftest._models.sides import Bundle, ModelSide
from difftest._models.training import Clipped, Training
from difftest._models.updates import share_allowed, where_pytorch_meets
from difftest._models.worker.records import CLIPPING, gradient_of, state_key

# The model's own gradients may never reach the limit, or never fall below it. Their squares must fit in 16 bits.
_MADE_UP_SIZES, _IN_HALF = (2.0**6, 2.0**-20), (2.0**-2,)


class ClippingTrial:
    """A side without the function leaves its gradients as they are."""

    def __init__(self, side: ModelSide, training: Training) -> None:
        self.side, self.training = side, training
        self.has_own, self.has_pytorchs = CLIPPING in side.layout.modules, CLIPPING in training.functions
        self.errors: list[TensorError] = []
        self.fault: Fault | None = None

    def take_made_up(self) -> None:
        binding, rng = self.side.binding, np.random.default_rng(self.training.first.seed)
        in_half = any(is_half(binding.dtypes[name]) for name in binding.trainable)
        for size in _IN_HALF if in_half else _MADE_UP_SIZES:
            if self._goes_on:
                gradients = self.training.clipped(self.training.made_up_gradients(size, rng))
                self.take(gradients, f"with made-up gradients of about {size:.2g}")

    @property
    def _goes_on(self) -> bool:
        return (self.has_own or self.has_pytorchs) and not self.fault

    def take(self, gradients: Clipped, when: str) -> None:
        if not self._goes_on:
            return
        side, first, actual = self.side, self.training.first, gradients.given
        if self.has_own:
            if not (answer := side.ask("trainer.clip", gradients.given.path)).outcome.ok:
                check_comparable(answer.outcome)
                fault = failure(CLIPPING, "training", first, None, answer.reply)
                self.fault = replace(fault, evidence=Clipping(gradients.given))
                return
            actual = answer.values
        for weight in side.binding.trainable:
            key, dtype = gradient_of(state_key(weight)), side.binding.dtypes[weight]
            truth = gradients.truth[key]
            allowed = share_allowed(dtype) * np.fmax(np.abs(truth), smallest_normal(dtype))
            allowed = where_pytorch_meets(allowed, gradients.own[key], truth)
            self.errors.append(error := error_of(actual[key], [truth], allowed, dtype))
            if error.exceeds:
                fault = wrong_values(
                    CLIPPING, "training", first, None, f"{when}, the clipped gradient of {weight}", error
                )
                evidence = Clipping(gradients.given, weight, truth, allowed)
                self.fault = replace(fault, why=self._reason(gradients, actual), evidence=evidence)
                return

    def _reason(self, gradients: Clipped, actual: Bundle) -> str:
        if not self.has_own:
            return "the port defines no function clip_gradients(gradients), and its optimizer does not clip alike"
        if not self.has_pytorchs:
            return "PyTorch's file defines no function clip_gradients(parameters)"
        keys = [gradient_of(state_key(weight)) for weight in self.side.binding.trainable]
        given, own, right = (
            np.linalg.norm([np.linalg.norm(values[key].astype(float)) for key in keys])
            for values in (gradients.given, actual, gradients.truth)
        )
        return f"gradients of norm {given:.4g} come out with norm {own:.4g}, and PyTorch's with {right:.4g}"
