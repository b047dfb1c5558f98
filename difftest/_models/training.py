"""Steps of training.

Two correct runs drift apart, since rounding moves a ReLU across its kink, and Adam blows up a gradient that is
pure rounding. So PyTorch trains in float64, and a backend is judged at each of that run's steps: its model on
those weights, and its optimizer on those gradients. Its own run only gives the losses for the plot.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from difftest._models.errors import distances, largest
from difftest._models.faults import Fault, failure, worst, wrong_values
from difftest._models.scenes import Scene, Yardstick
from difftest._models.sides import Alone, Bundle, ModelAnswer, ModelSide
from difftest._models.worker.records import OPTIMIZER, Module, gradient_of, held

_FIRST_STEP = 0.01  # without an optimizer, plain descent moves the weights by this share of their norm
# A backend may keep Adam's betas in float32, and 1 - 0.999 is then off by 1e-5 of itself.
_SHARE_OF_STEP = 1e-4
_FLOOR_ULPS = 8


@dataclass(frozen=True)
class TrainingStep:
    scene: Scene
    gradients: Bundle
    after: Yardstick  # for the weights


class Training:
    """PyTorch's run of training."""

    def __init__(self, first: Scene, count: int) -> None:
        self.first, self.steps = first, list[TrainingStep]()
        reference = first.reference
        self.has_optimizer = OPTIMIZER in reference.single.layout.modules
        self.optimizer = Module("")
        self._rate = 0.0
        scene, self.losses = first, [self._loss(first, first.yardstick(Alone(first.whole)).truth)]
        for number in range(1, count + 1):
            gradients = scene.yardstick(Alone(scene.whole, differentiate=True)).truth
            self._rate = self._rate or self._first_rate(gradients)
            truth, own = (
                self._updated(side, scene, gradients, number) for side in (reference.double, reference.single)
            )
            for answer in (own, truth):
                reference.require(answer.reply, " in its optimizer")
            self.optimizer = own.outcome.value or self.optimizer
            self.steps.append(
                TrainingStep(
                    scene, gradients, Yardstick(truth.values, own.values, _FLOOR_ULPS * reference.epsilon)
                )
            )
            scene = scene.next(f"step-{number + 1}", scene.yardstick(Alone(scene.whole)).truth, truth.values)
            last = reference.double.run(Alone(scene.whole), scene)
            reference.require(last.reply, f" after step {number}")
            self.losses.append(self._loss(scene, last.values))
        for side in (reference.single, reference.double):
            side.client.ask("drop_optimizer")

    def _first_rate(self, gradients: Bundle) -> float:
        names = [] if self.has_optimizer else list(map(held, self.first.reference.single.binding.trained))
        weights = np.linalg.norm([np.linalg.norm(self.first.weights[0][name]) for name in names])
        slope = np.linalg.norm([np.linalg.norm(gradients[gradient_of(name)]) for name in names])
        return float(_FIRST_STEP * weights / slope) if 0 < slope < np.inf else 1.0

    def _updated(self, side: ModelSide, scene: Scene, gradients: Bundle, number: int) -> ModelAnswer:
        if self.has_optimizer:
            return side.update(scene, gradients, afresh=number == 1)
        names = map(held, side.binding.trained)
        moved = {
            name: scene.held(name) - np.float32(self._rate) * gradients[gradient_of(name)] for name in names
        }
        return ModelAnswer.of(Bundle(side.folder, moved))

    def _loss(self, scene: Scene, values: Bundle) -> float:
        """Without a loss, the outputs are weighed by their cotangents."""
        leaves = [leaf for leaf in dict.fromkeys(scene.whole.outputs.values()) if leaf.learns]
        fitting = all(leaf.name in values and values[leaf.name].shape == leaf.shape for leaf in leaves)
        terms = (np.sum(values[leaf.name] * scene.seeds[gradient_of(leaf.name)]).real for leaf in leaves)
        return float(sum(terms)) if fitting else float("nan")

    def optimizer_fault(self, side: ModelSide) -> tuple[Fault | None, Module]:
        """The first step at which the backend's optimizer makes a wrong update from right gradients."""
        optimizer = Module("")
        for number, step in enumerate(self.steps if self.has_optimizer else (), 1):
            answer = self._updated(side, step.scene, step.gradients, number)
            if not answer.outcome.ok:
                return failure(OPTIMIZER, "training", step.scene, None, answer.reply), optimizer
            optimizer, truth = answer.outcome.value, step.after.truth
            slack = {
                name: _SHARE_OF_STEP * largest(distances(truth[name], step.scene.held(name)))
                for name in truth
            }
            if found := worst(step.after.errors(answer.values, slack=slack)):
                weight = found[0].removeprefix(held(""))
                what = f"after step {number}, from PyTorch's gradients, {weight}"
                return replace(
                    wrong_values(OPTIMIZER, "training", step.scene, None, what, found[1]), weight=weight
                ), optimizer
        return None, optimizer

    def own_losses(self, side: ModelSide) -> Iterator[float]:
        """The backend's losses when it trains by itself, for as long as it can."""
        scene, whole = self.first, self.first.whole
        for number in range(1, len(self.losses) + 1):
            forward = side.run(Alone(whole), scene)
            if not forward.outcome.ok:
                return
            yield self._loss(self.first, forward.values)
            if number > len(self.steps):
                return
            gradients = side.run(Alone(whole, differentiate=True), scene)
            after = (
                self._updated(side, scene, gradients.values, number) if gradients.outcome.ok else gradients
            )
            if not after.outcome.ok:
                return
            scene = scene.next(f"step-{number + 1}", forward.values, after.values)


def training_for(first: Scene, count: int) -> Training | None:
    """None if the model has nothing to train."""
    learns = any(each.learns for each in first.whole.outputs.values())
    return Training(first, count) if learns and first.reference.single.binding.trained else None
