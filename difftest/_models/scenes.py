"""The model on PyTorch at one set of weights: its visits, and the truth that a backend is held to there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from difftest._data.arrays import Values
from difftest._data.errors import IncompleteError, UsageError
from difftest._models.errors import OWN_ERROR_FACTOR, Error, distances, error_of, jump, largest
from difftest._models.sides import Bundle, ModelAnswer, ModelSide, Pinned, Trial
from difftest._models.worker.records import LOSS, Reply, Visit, gradient_of, visit_key

# The least allowance, in units in the last place of the largest element. One module's code rounds a few times.
# A gradient sums over the batch in an order of the backend's own, and a whole model adds up its layers' errors.
_FLOOR_ULPS, _FOR_GRADIENTS, _FOR_MANY_MODULES = 8, 10, 10
LOCAL_SHARE = 1 / _FOR_MANY_MODULES  # makes the allowance of a module with children that of its own code
_NUDGE_ULPS = 100
_COTANGENTS = np.array([-14, -11, -9, -6, -3, 2, 3, 5, 7, 10, 13, 15]) / 8


@dataclass(frozen=True)
class ReferenceModel:
    """PyTorch as the user runs it, and in float64."""

    name: str
    single: ModelSide
    double: ModelSide
    start: Visit  # the call that `make_inputs()` makes
    epsilon: float  # of the model's dtype
    seed: int

    def require(self, reply: Reply, doing: str = "") -> None:
        """A model that fails on PyTorch itself is the user's to mend."""
        outcome, file = reply.outcome, self.single.client.loading.file
        where = reply.line or file
        if outcome.status == "raised":
            raise UsageError(f"{where}: the model raises on {self.name}{doing}: {outcome.error}")
        if not outcome.ok:
            raise IncompleteError(f"{where}: the model did not finish on {self.name}{doing}: {outcome.error}")


class Yardstick:
    """The truth for one trial, and each tensor's allowance."""

    def __init__(
        self, truth: Bundle, own: Bundle, floor: float, nudged: Callable[[int], Bundle] | None = None
    ) -> None:
        self.truth, self.floor, self._nudged = truth, floor, nudged
        self.scales: dict[str, float] = {}
        self._own_errors: dict[str, float] = {}
        self._neighbours: dict[str, float] = defaultdict(float)
        for name in truth:
            right = truth[name]
            self.scales[name] = largest(right)
            given = own.get(name, right)
            self._own_errors[name] = largest(distances(given, right)) if given.shape == right.shape else 0.0
            self._neighbours[_layer_of(name)] = max(self._neighbours[_layer_of(name)], self.scales[name])

    @cached_property
    def _jumps(self) -> dict[str, float]:
        if self._nudged is None:
            return {}
        up, down = self._nudged(1), self._nudged(-1)
        return {
            name: jump(up[name], self.truth[name], down[name])
            for name in self.truth
            if name in up and name in down
        }

    def errors(
        self,
        actual: Bundle,
        *,
        against: Bundle | None = None,
        share: float = 1,
        slack: Mapping[str, float] = {},
    ) -> dict[str, Error]:
        """For the tensors that both have. `share` scales the least allowance, and `slack` adds to a tensor's."""
        found = {}
        for name in (each for each in self.truth if each in actual and each in (against or self.truth)):
            least = share * self.floor * self._neighbours[_layer_of(name)] + slack.get(name, 0)
            right = (against or self.truth)[name]
            allowed = max(OWN_ERROR_FACTOR * self._own_errors[name], least if right.dtype.kind in "fc" else 0)
            error = error_of(actual[name], right, allowed, self.scales[name])
            if error.exceeds and np.isfinite(error.size):
                error = replace(error, allowed=allowed + 2 * self._jumps.get(name, 0))
            found[name] = error
        return found


def _layer_of(name: str) -> str:
    """The gradients of one layer's weights share a scale: that of a bias before a normalisation is pure rounding."""
    return name.rpartition(".")[0] if name.startswith(gradient_of("held ")) else name


@dataclass(frozen=True, eq=False)
class Scene:
    reference: ReferenceModel
    weights: tuple[Bundle, ...]  # a later one overrides an earlier one
    training: Mapping[str, bool]  # by path
    in_eval_mode: frozenset[str] = frozenset()  # modules that are put in eval mode, since they are random
    label: str = "step-1"
    seed: int = 0
    _yardsticks: dict[Trial, Yardstick] = field(default_factory=dict, init=False)

    @property
    def start(self) -> Visit:
        return self.reference.start

    @cached_property
    def recording(self) -> tuple[dict[str, Visit], Bundle]:
        single = self.reference.single
        values = Bundle(single.folder)
        reply = single.client.ask("record", single.state(self), self.start, values.path)
        self.reference.require(reply)
        return {visit.key: visit for visit in reply.outcome.value}, values

    @property
    def visits(self) -> dict[str, Visit]:
        return self.recording[0]

    @cached_property
    def model(self) -> Visit:
        """The model's own visit, with the arguments as `make_inputs()` gives them."""
        root = self.visits[visit_key("", 1)]
        return replace(self.start, key=root.key, result=root.result, outputs=root.outputs, ops=root.ops)

    @cached_property
    def whole(self) -> Visit:
        """The model together with its loss, if it has one."""
        loss = self.visits.get(visit_key(LOSS, 1))
        return (
            replace(self.model, outputs=loss.outputs, result=loss.result, then_loss=True)
            if loss
            else self.model
        )

    @cached_property
    def seeds(self) -> Bundle:
        """The gradients of the last outputs: 1 for a loss, and otherwise numbers that are exact in every dtype."""
        rng = np.random.default_rng(self.reference.seed)
        values = {
            gradient_of(leaf.name): np.ones(leaf.shape)
            if self.whole.then_loss
            else rng.choice(_COTANGENTS, leaf.shape)
            for leaf in self.whole.outputs.values()
        }
        return Bundle(self.reference.single.folder, values)

    @cached_property
    def cotangents(self) -> Bundle:
        single = self.reference.single
        values, visits = Bundle(single.folder), list(self.visits.values())
        reply = single.client.ask(
            "cotangents", single.state(self), self.start, visits, self.seeds.path, values.path
        )
        self.reference.require(reply, " when it is differentiated")
        return values

    def cotangents_of(self, visit: Visit) -> Bundle:
        return self.seeds if visit is self.whole else self.cotangents

    def calls_of(self, visit: Visit) -> list[Visit]:
        if visit.then_loss:
            return [self.model, self.visits[visit_key(LOSS, 1)]]
        return [each for each in self.visits.values() if each.caller == visit.key]

    def callers_of(self, visit: Visit) -> Iterable[Visit]:
        """Innermost first."""
        while visit.caller is not None:
            visit = self.visits[visit.caller]
            yield visit

    def yardstick(self, trial: Trial) -> Yardstick:
        if trial not in self._yardsticks:
            reference = self.reference
            own = self._on_pytorch(reference.single, trial)

            def nudged(sign: int) -> Bundle:
                return self._on_pytorch(
                    reference.double, trial, sign * _NUDGE_ULPS * reference.epsilon
                ).values

            is_local = isinstance(trial, Pinned) or bool(trial.visit.path and not self.calls_of(trial.visit))
            ulps = (
                _FLOOR_ULPS
                * (_FOR_GRADIENTS if trial.differentiate else 1)
                * (1 if is_local else _FOR_MANY_MODULES)
            )
            self._yardsticks[trial] = Yardstick(nudged(0), own.values, ulps * reference.epsilon, nudged)
        return self._yardsticks[trial]

    def _on_pytorch(self, side: ModelSide, trial: Trial, nudge: float = 0.0) -> ModelAnswer:
        answer = side.run(trial, self, nudge)
        doing = (
            " in float64" * (side is self.reference.double)
            + " when it is differentiated" * trial.differentiate
        )
        self.reference.require(answer.reply, doing)
        return answer

    def held(self, name: str) -> Values:
        return next(bundle[name] for bundle in reversed(self.weights) if name in bundle)

    def reseeded(self, seed: int) -> Scene:
        """The same recording, for a trial that draws other random numbers."""
        other = replace(self, seed=seed)
        vars(other)["recording"] = self.recording
        return other

    def next(self, label: str, *changes: Bundle) -> Scene:
        """The scene after a step of training. The first bundle stays, for what no step changes."""
        after = replace(self, weights=(self.weights[0], *changes), label=label)
        # Recording every step would be slow, so the visits inside the model are recorded only if they are asked for.
        vars(after).update(model=self.model, whole=self.whole, seeds=self.seeds)
        return after
