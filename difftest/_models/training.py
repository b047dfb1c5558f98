"""Steps of training on PyTorch, and any side's own run of them.

Two correct runs drift apart, since rounding moves a ReLU across its kink, and Adam amplifies a gradient that is
pure rounding. So PyTorch trains in float64, and a backend is judged at each of that run's steps: its model on
those weights, and its optimizer on those gradients. A step's files go when the next begins, so PyTorch takes its
steps again for each target.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from difftest._data.arrays import Values, array
from difftest._models.sides import Bundle, IsolatedPass, ModelSide
from difftest._models.snapshots import COTANGENTS, Snapshot
from difftest._models.worker.records import (
    CLIPPING,
    OPTIMIZER,
    Rates,
    Reply,
    Stepping,
    Trainers,
    gradient_of,
    state_key,
)

_FIRST_STEP = 0.01  # without an optimizer, plain descent moves the weights by this share of their norm
_MADE_UP_WEIGHTS = 16  # times the size of their gradients, so that a decay weighs as much as a step


@dataclass(frozen=True)
class Clipped:
    """Gradients, and what PyTorch's `clip_gradients` makes of them. All three are one if it has no such function."""

    given: Bundle
    truth: Bundle
    own: Bundle  # in the model's dtypes


@dataclass(frozen=True)
class TrainingStep:
    number: int  # from 1
    snapshot: Snapshot
    gradients: Clipped
    loss: float
    truth: Bundle  # the weights after the step
    own: Bundle  # the same in the model's dtypes
    rates: Rates


@dataclass
class Curve:
    """A side's own run of training, for as long as it could go on."""

    losses: list[float] = field(default_factory=list)  # before each step, and after the last
    rates: list[Rates] = field(default_factory=list)
    failure: Reply | None = None


class Training:
    """Making one trains the model on PyTorch in float64, and refuses it if that fails."""

    def __init__(self, first: Snapshot, count: int) -> None:
        self.first, self.count, self.reference = first, count, first.reference
        self.functions = self.reference.single.layout.modules
        self.has_optimizer = OPTIMIZER in self.functions
        self.trainers = Trainers()
        self._disturbed: list[Curve] = []
        self.curve = self.curve_of(self.reference.double, "Training on PyTorch in float64")
        if self.curve.failure:
            self.reference.require(self.curve.failure, self._at(len(self.curve.losses)))

    def _at(self, done: int) -> str:
        step, batch = (
            f"in step {done + 1}" if done < self.count else f"after step {done}",
            self._after(done).batch_in_words,
        )
        return f" in float64, {step}" + f", on {batch}" * bool(batch)

    def _after(self, done: int) -> Snapshot:
        """It has the next step's batch. The last loss is on the last step's, since no other batch was compared."""
        return self.first.at_step(min(done + 1, max(self.count, 1)))

    @cached_property
    def stepping(self) -> Stepping:
        if self.has_optimizer:
            return Stepping()
        names = list(map(state_key, self.reference.single.binding.trainable))
        gradients = self.first.expectation(IsolatedPass(self.first.whole, differentiate=True)).truth
        weights = np.linalg.norm([np.linalg.norm(self.first.tensor(name)) for name in names])
        slope = np.linalg.norm([np.linalg.norm(gradients[gradient_of(name)]) for name in names])
        return Stepping(descent=float(_FIRST_STEP * weights / slope) if 0 < slope < np.inf else 1.0)

    def curve_of(self, side: ModelSide, stage: str, draw: int | None = None) -> Curve:
        """The side trains by itself. Given the number of a `draw`, its rounding is disturbed."""
        curve, client = Curve(), side.client
        client.progress.stage(stage, self.count)
        if (
            self.count
            and not (reply := client.ask("trainer.start", self.first.state(side), self.stepping)).outcome.ok
        ):
            return Curve(failure=reply)
        for done in range(self.count + 1):
            snapshot = self._after(done)
            state = snapshot.state(
                side, None if draw is None else snapshot.disturbance(draw * (self.count + 1) + done)
            )
            what = snapshot.whole, snapshot.root_cotangents.path, done < self.count
            reply = client.ask("trainer.train", replace(state, bundles=()) if done else state, *what)
            if not reply.outcome.ok:
                return replace(curve, failure=reply)
            curve.losses.append(reply.outcome.value[0])
            if done < self.count:
                curve.rates.append(reply.outcome.value[1])
                client.progress.advance(f"loss {curve.losses[-1]:.4g}")
        client.ask("trainer.stop")
        return curve

    def disturbed(self, count: int) -> list[Curve]:
        """That many of PyTorch's runs in the model's own dtypes, each with other rounding."""
        for draw in range(len(self._disturbed), count):
            stage = f"Training on PyTorch with disturbed rounding, run {draw + 1}"
            self._disturbed.append(self.curve_of(self.reference.single, stage, draw))
        return self._disturbed[:count]

    def steps(self) -> Iterator[TrainingStep]:
        snapshot = self.first
        with self._optimizers(snapshot, self.stepping) as self.trainers:
            for number in range(1, self.count + 1):
                forward = snapshot.expectation(IsolatedPass(snapshot.whole)).truth
                gradients = snapshot.expectation(IsolatedPass(snapshot.whole, differentiate=True)).truth
                step = self._step(number, snapshot, self.clipped(gradients), _loss(snapshot, forward))
                yield step
                if snapshot is not self.first:
                    snapshot.forget()
                if number < self.count:
                    snapshot = self.first.at_step(number + 1, forward, self._as_held(step.truth))

    def made_up_steps(
        self, sizes: Sequence[float], stepping: Stepping, clips: bool
    ) -> Iterator[TrainingStep]:
        """Steps from large weights, with gradients of these sizes."""
        rng = np.random.default_rng(self.first.seed)
        weights = ((key, _MADE_UP_WEIGHTS * values) for key, values in self._drawn(rng))
        snapshot = self.first.at_step(1, Bundle(self.reference.single.folder, weights))
        with self._optimizers(snapshot, stepping):
            for number, size in enumerate(sizes, 1):
                given = self.made_up_gradients(size, rng)
                yield self._step(
                    number, snapshot, self.clipped(given) if clips else Clipped(given, given, given), 1.0
                )

    def made_up_gradients(self, size: float, rng: np.random.Generator) -> Bundle:
        """A quarter of them are zero, which leaves only decay."""

        def gradients() -> Iterator[tuple[str, Values]]:
            for key, values in self._drawn(rng):
                values.flat[3::4] = 0
                yield gradient_of(key), np.float32(size) * values

        return Bundle(self.reference.single.folder, gradients())

    def _drawn(self, rng: np.random.Generator) -> Iterator[tuple[str, Values]]:
        binding, eighths = self.reference.single.binding, COTANGENTS.astype("float32")
        for name in binding.trainable:
            picks = rng.integers(len(eighths), size=binding.shapes[name], dtype="uint8")
            yield state_key(name), np.asarray(eighths[picks])

    def clipped(self, gradients: Bundle) -> Clipped:
        if CLIPPING not in self.functions:
            return Clipped(gradients, gradients, gradients)
        answers = [
            side.ask("trainer.clip", gradients.path)
            for side in (self.reference.double, self.reference.single)
        ]
        for answer in answers:
            self.reference.require(answer.reply, " when it clips its gradients")
        return Clipped(gradients, *(answer.values for answer in answers))

    @contextmanager
    def _optimizers(self, snapshot: Snapshot, stepping: Stepping) -> Iterator[Trainers]:
        sides = self.reference.double, self.reference.single
        for side in sides:
            reply = side.client.ask("trainer.start", snapshot.state(side), stepping)
            self.reference.require(reply, " in its optimizer")
        yield reply.outcome.value
        for side in sides:
            side.client.ask("trainer.stop")

    def _step(self, number: int, snapshot: Snapshot, gradients: Clipped, loss: float) -> TrainingStep:
        # Plain descent is not judged, so it needs no second answer.
        sides = [self.reference.double, self.reference.single][: 1 + self.has_optimizer]
        answers = [
            side.ask("trainer.update", snapshot.state(side), gradients.truth.path, loss) for side in sides
        ]
        for answer in answers:
            self.reference.require(answer.reply, " in its optimizer")
        return TrainingStep(
            number, snapshot, gradients, loss, answers[0].values, answers[-1].values, answers[0].outcome.value
        )

    def _as_held(self, weights: Bundle) -> Bundle:
        """The weights rounded to their dtypes, so that every side and every script starts from the same numbers."""
        binding = self.reference.single.binding
        if not {"float16", "bfloat16"} & {binding.dtypes[name] for name in binding.trainable}:
            return weights
        keys = {state_key(name): binding.dtypes[name] for name in binding.trainable}
        return Bundle(
            weights.folder, ((key, array(weights[key], dtype).values) for key, dtype in keys.items())
        )


def _loss(snapshot: Snapshot, values: Bundle) -> float:
    """For a model without a loss, this is the sum of its outputs, weighted by their cotangents."""
    leaves = [leaf for leaf in dict.fromkeys(snapshot.whole.outputs.values()) if leaf.requires_grad]
    return float(
        sum(
            np.sum(values[leaf.name] * snapshot.root_cotangents[gradient_of(leaf.name)]).real
            for leaf in leaves
        )
    )


def training_for(first: Snapshot, count: int) -> Training | None:
    """None if the model has nothing to train, or is not to."""
    single = first.reference.single
    requires_grad = any(leaf.requires_grad for leaf in first.whole.outputs.values())
    trains = requires_grad and single.binding.trainable and not single.client.loading.forward_only
    return Training(first, count) if trains else None
