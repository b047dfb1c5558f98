"""Steps of training.

Two correct runs drift apart, since rounding moves a ReLU across its kink, and Adam amplifies a gradient that is
pure rounding. So PyTorch trains in float64, and a backend is judged at each of that run's steps: its model on
those weights, and its optimizer on those gradients. The backend's own run only gives the losses for the plot.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from difftest._data.arrays import array
from difftest._data.outcomes import Outcome
from difftest._models.sides import Bundle, IsolatedPass, ModelAnswer, ModelSide
from difftest._models.snapshots import COTANGENTS, Snapshot
from difftest._models.worker.records import OPTIMIZER, Module, Reply, gradient_of, state_key

_FIRST_STEP = 0.01  # without an optimizer, plain descent moves the weights by this share of their norm
_MADE_UP_STEPS = 3
_MADE_UP_WEIGHTS = 16  # times the size of their gradients, so that a decay weighs as much as a step


@dataclass(frozen=True)
class TrainingStep:
    snapshot: Snapshot
    gradients: Bundle
    truth: Bundle  # the weights after the step
    own: Bundle  # the same in the model's dtypes


class Training:
    """PyTorch's run of training."""

    def __init__(self, first: Snapshot, count: int) -> None:
        self.first, self.steps = first, list[TrainingStep]()
        reference = first.reference
        self.has_optimizer = OPTIMIZER in reference.single.layout.modules
        self.optimizer = Module("")
        self._rate = 0.0
        self._made_up: dict[tuple[float, float], list[TrainingStep]] = {}
        snapshot, self.losses = first, [self._loss(first, first.expectation(IsolatedPass(first.whole)).truth)]
        for number in range(1, count + 1):
            gradients = snapshot.expectation(IsolatedPass(snapshot.whole, differentiate=True)).truth
            self._rate = self._rate or self._first_rate(gradients)
            step, optimizer = self._step(snapshot, gradients, 1 if number == 1 else None)
            self.steps.append(step)
            self.optimizer = optimizer or self.optimizer
            buffers = snapshot.expectation(IsolatedPass(snapshot.whole)).truth
            snapshot = snapshot.next(f"step-{number + 1}", buffers, self._as_held(step.truth))
            last = snapshot.run(reference.double, IsolatedPass(snapshot.whole))
            reference.require(last.reply, f" after step {number}")
            self.losses.append(self._loss(snapshot, last.values))
        self._drop_optimizers()

    def _step(
        self, snapshot: Snapshot, gradients: Bundle, rate_factor: float | None
    ) -> tuple[TrainingStep, Module | None]:
        reference = self.first.reference
        own, truth = (
            self.updated(side, snapshot, gradients, rate_factor)
            for side in (reference.single, reference.double)
        )
        for answer in (own, truth):
            reference.require(answer.reply, " in its optimizer")
        return TrainingStep(snapshot, gradients, truth.values, own.values), own.outcome.value

    def _drop_optimizers(self) -> None:
        for side in (self.first.reference.single, self.first.reference.double):
            side.client.ask("drop_optimizer")

    def _as_held(self, weights: Bundle) -> Bundle:
        """The weights rounded to their dtypes, so that every side and every script starts from the same numbers."""
        binding = self.first.reference.single.binding
        if not {"float16", "bfloat16"} & {binding.dtypes[name] for name in binding.trainable}:
            return weights
        keys = {state_key(name): binding.dtypes[name] for name in binding.trainable}
        return Bundle(weights.folder, {key: array(weights[key], dtype).values for key, dtype in keys.items()})

    def made_up_steps(self, size: float, rate_factor: float) -> list[TrainingStep]:
        """Steps from large weights, with gradients of that size. A quarter of those are zero, which leaves only decay."""
        if (size, rate_factor) not in self._made_up:
            single, rng = self.first.reference.single, np.random.default_rng(self.first.seed)
            shapes = {state_key(name): single.binding.shapes[name] for name in single.binding.trainable}
            eighths = COTANGENTS.astype("float32")
            weights = {key: _MADE_UP_WEIGHTS * rng.choice(eighths, shape) for key, shape in shapes.items()}
            snapshot = self.first.next("step-1", Bundle(single.folder, weights))
            steps = []
            for number in range(_MADE_UP_STEPS):
                gradients = {
                    gradient_of(key): np.array(size * rng.choice(eighths, shape))
                    for key, shape in shapes.items()
                }
                for values in gradients.values():
                    values.flat[3::4] = 0
                bundle = Bundle(single.folder, gradients)
                steps.append(self._step(snapshot, bundle, None if number else rate_factor)[0])
            self._made_up[size, rate_factor] = steps
            self._drop_optimizers()
        return self._made_up[size, rate_factor]

    def _first_rate(self, gradients: Bundle) -> float:
        names = (
            [] if self.has_optimizer else list(map(state_key, self.first.reference.single.binding.trainable))
        )
        weights = np.linalg.norm([np.linalg.norm(self.first.weights[0][name]) for name in names])
        slope = np.linalg.norm([np.linalg.norm(gradients[gradient_of(name)]) for name in names])
        return float(_FIRST_STEP * weights / slope) if 0 < slope < np.inf else 1.0

    def updated(
        self, side: ModelSide, snapshot: Snapshot, gradients: Bundle, rate_factor: float | None
    ) -> ModelAnswer:
        """The weights after one step. Given a factor for its learning rate, the optimizer starts afresh."""
        if self.has_optimizer:
            return side.ask("update", snapshot.state(side), gradients.path, rate_factor)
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
            after = self.updated(side, snapshot, gradients.values, 1 if number == 1 else None)
            if not after.outcome.ok:
                return
            snapshot = snapshot.next(f"step-{number + 1}", forward.values, after.values)


def training_for(first: Snapshot, count: int) -> Training | None:
    """None if the model has nothing to train."""
    requires_grad = any(leaf.requires_grad for leaf in first.whole.outputs.values())
    return Training(first, count) if requires_grad and first.reference.single.binding.trainable else None
