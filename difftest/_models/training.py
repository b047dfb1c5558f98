"""Steps of training.

Two correct runs drift apart, since rounding moves a ReLU across its kink, and Adam amplifies a gradient that is
pure rounding. So PyTorch trains in float64, and a backend is judged at each of that run's steps: its model on
those weights, and its optimizer on those gradients. The backend's own run only gives the losses for the plot.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from difftest._data.outcomes import Outcome
from difftest._models.errors import Expectation, distances, largest
from difftest._models.faults import Fault, failure, worst, wrong_values
from difftest._models.sides import Bundle, IsolatedPass, ModelAnswer, ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.records import OPTIMIZER, Module, Reply, gradient_of, state_key

_FIRST_STEP = 0.01  # without an optimizer, plain descent moves the weights by this share of their norm
# A backend may keep Adam's betas in float32, and 1 - 0.999 is then off by 1e-5 of itself.
_SHARE_OF_STEP = 1e-4
_FLOOR_ULPS = 8


@dataclass(frozen=True)
class TrainingStep:
    snapshot: Snapshot
    gradients: Bundle
    after: Expectation  # the weights after the step


class Training:
    """PyTorch's run of training."""

    def __init__(self, first: Snapshot, count: int) -> None:
        self.first, self.steps = first, list[TrainingStep]()
        reference = first.reference
        self.has_optimizer = OPTIMIZER in reference.single.layout.modules
        self.optimizer = Module("")
        self._rate = 0.0
        snapshot, self.losses = first, [self._loss(first, first.expectation(IsolatedPass(first.whole)).truth)]
        for number in range(1, count + 1):
            gradients = snapshot.expectation(IsolatedPass(snapshot.whole, differentiate=True)).truth
            self._rate = self._rate or self._first_rate(gradients)
            truth = self._updated(reference.double, snapshot, gradients, number)
            own = self._updated(reference.single, snapshot, gradients, number)
            for answer in (own, truth):
                reference.require(answer.reply, " in its optimizer")
            self.optimizer = own.outcome.value or self.optimizer
            after = Expectation(truth.values, own.values, _FLOOR_ULPS * reference.epsilon)
            self.steps.append(TrainingStep(snapshot, gradients, after))
            snapshot = snapshot.next(
                f"step-{number + 1}", snapshot.expectation(IsolatedPass(snapshot.whole)).truth, truth.values
            )
            last = snapshot.run(reference.double, IsolatedPass(snapshot.whole))
            reference.require(last.reply, f" after step {number}")
            self.losses.append(self._loss(snapshot, last.values))
        for side in (reference.single, reference.double):
            side.client.ask("drop_optimizer")

    def _first_rate(self, gradients: Bundle) -> float:
        names = (
            [] if self.has_optimizer else list(map(state_key, self.first.reference.single.binding.trainable))
        )
        weights = np.linalg.norm([np.linalg.norm(self.first.weights[0][name]) for name in names])
        slope = np.linalg.norm([np.linalg.norm(gradients[gradient_of(name)]) for name in names])
        return float(_FIRST_STEP * weights / slope) if 0 < slope < np.inf else 1.0

    def _updated(self, side: ModelSide, snapshot: Snapshot, gradients: Bundle, number: int) -> ModelAnswer:
        if self.has_optimizer:
            return side.ask("update", snapshot.state(side), gradients.path, number == 1)
        names = map(state_key, side.binding.trainable)
        rate = np.float32(self._rate)
        moved = {name: snapshot.tensor(name) - rate * gradients[gradient_of(name)] for name in names}
        return ModelAnswer(Reply(Outcome("ok")), Bundle(side.folder, moved))

    def _loss(self, snapshot: Snapshot, values: Bundle) -> float:
        """For a model without a loss, this is the sum of its outputs, weighted by their cotangents."""
        leaves = [leaf for leaf in dict.fromkeys(snapshot.whole.outputs.values()) if leaf.requires_grad]
        fitting = all(leaf.name in values and values[leaf.name].shape == leaf.shape for leaf in leaves)
        terms = (
            np.sum(values[leaf.name] * snapshot.root_cotangents[gradient_of(leaf.name)]).real
            for leaf in leaves
        )
        return float(sum(terms)) if fitting else float("nan")

    def optimizer_fault(self, side: ModelSide) -> tuple[Fault | None, Module]:
        """The first step at which the backend's optimizer makes a wrong update from right gradients."""
        optimizer = Module("")
        for number, step in enumerate(self.steps if self.has_optimizer else (), 1):
            answer = self._updated(side, step.snapshot, step.gradients, number)
            if not answer.outcome.ok:
                return failure(OPTIMIZER, "training", step.snapshot, None, answer.reply), optimizer
            optimizer, truth = answer.outcome.value, step.after.truth
            slack = {
                name: _SHARE_OF_STEP * largest(distances(truth[name], step.snapshot.tensor(name)))
                for name in truth
            }
            if found := worst(step.after.errors(answer.values, slack=slack)):
                weight = found[0].removeprefix(state_key(""))
                what = f"after step {number}, from PyTorch's gradients, {weight}"
                fault = wrong_values(OPTIMIZER, "training", step.snapshot, None, what, found[1])
                return replace(fault, weight=weight), optimizer
        return None, optimizer

    def own_losses(self, side: ModelSide) -> Iterator[float]:
        """The backend's losses when it trains by itself, for as long as it can."""
        snapshot, whole = self.first, self.first.whole
        for number in range(1, len(self.losses) + 1):
            forward = snapshot.run(side, IsolatedPass(whole))
            if not forward.outcome.ok:
                return
            yield self._loss(self.first, forward.values)
            if number > len(self.steps):
                return
            gradients = snapshot.run(side, IsolatedPass(whole, differentiate=True))
            if not gradients.outcome.ok:
                return
            after = self._updated(side, snapshot, gradients.values, number)
            if not after.outcome.ok:
                return
            snapshot = snapshot.next(f"step-{number + 1}", forward.values, after.values)


def training_for(first: Snapshot, count: int) -> Training | None:
    """None if the model has nothing to train."""
    requires_grad = any(leaf.requires_grad for leaf in first.whole.outputs.values())
    return Training(first, count) if requires_grad and first.reference.single.binding.trainable else None
