"""The model on PyTorch at one set of weights: its module calls, and what a backend must give there."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from difftest._data.arrays import Values
from difftest._data.errors import IncompleteError, UsageError
from difftest._models.errors import Expectation
from difftest._models.pairing import training_modes
from difftest._models.sides import Bundle, IsolatedPass, ModelAnswer, ModelPass, ModelSide, OverriddenPass
from difftest._models.worker.records import LOSS, ModelState, ModuleCall, Reply, call_key, gradient_of

# The least tolerance, in units in the last place of the largest element. One module's code rounds a few times.
# A gradient sums over the batch in an order of the backend's own, and a whole model adds up its layers' errors.
_FLOOR_ULPS, _FOR_GRADIENTS, _FOR_MANY_MODULES = 8, 10, 10
# This scales the tolerance of a module with children down to that of its own code.
LOCAL_SHARE = 1 / _FOR_MANY_MODULES
_PERTURBATION_ULPS = 100
_COTANGENTS = np.array([-14, -11, -9, -6, -3, 2, 3, 5, 7, 10, 13, 15]) / 8


@dataclass(frozen=True)
class ReferenceModel:
    """The model on PyTorch twice: `single` in the dtype that the user wrote, and `double` in float64."""

    name: str
    single: ModelSide
    double: ModelSide
    root_call: ModuleCall  # the call that `make_inputs()` makes
    epsilon: float  # of the model's dtype
    seed: int

    def require(self, reply: Reply, doing: str = "") -> None:
        """Raises unless the reply is ok: without PyTorch's answer there is nothing to compare with."""
        outcome, file = reply.outcome, self.single.client.loading.file
        where = reply.line or file
        if outcome.status == "raised":
            raise UsageError(f"{where}: the model raises on {self.name}{doing}: {outcome.error}")
        if not outcome.ok:
            raise IncompleteError(f"{where}: the model did not finish on {self.name}{doing}: {outcome.error}")


@dataclass(frozen=True, eq=False)
class Snapshot:
    reference: ReferenceModel
    weights: tuple[Bundle, ...]  # a later one overrides an earlier one
    training: Mapping[str, bool]  # each module's `training` flag, by path
    forced_to_eval: frozenset[str]  # modules that are random in training mode, so never run in it
    seed: int
    label: str = "step-1"
    _expectations: dict[ModelPass, Expectation] = field(default_factory=dict, init=False)

    def state(self, side: ModelSide, perturbation: float = 0.0) -> ModelState:
        modes = training_modes(self.training, self.forced_to_eval, side.binding)
        return ModelState(tuple(bundle.path for bundle in self.weights), modes, perturbation, self.seed)

    def run(self, side: ModelSide, request: ModelPass) -> ModelAnswer:
        return side.remembered((request, self), lambda: self._run(side, request, 0.0))

    def _run(self, side: ModelSide, request: ModelPass, perturbation: float) -> ModelAnswer:
        state = self.state(side, perturbation)
        if isinstance(request, OverriddenPass):
            (progress_file := side.folder / "running").write_text("")
            calls = list(self.calls.values())
            cotangents = self.cotangents.path if request.differentiate else ""
            what = self.reference.root_call, calls, sorted(request.paths), sorted(request.skipped), cotangents
            answer = side.ask("overridden", state, *what, str(progress_file))
            return replace(answer, running=progress_file.read_text(encoding="utf-8"))
        if not request.differentiate:
            return side.ask("isolated", state, request.call, None, "")
        # Only the forward call tells where in its result this backend has each output.
        if not (forward := self.run(side, IsolatedPass(request.call))).outcome.ok:
            return forward
        cotangents = self.cotangents_of(request.call).path
        return side.ask("isolated", state, request.call, forward.outcome.value, cotangents)

    @cached_property
    def recording(self) -> tuple[dict[str, ModuleCall], Bundle]:
        """PyTorch's module calls by key, in the order in which they began, and their inputs and outputs."""
        single = self.reference.single
        answer = single.ask("record", self.state(single), self.reference.root_call)
        self.reference.require(answer.reply)
        return {call.key: call for call in answer.outcome.value}, answer.values

    @property
    def calls(self) -> dict[str, ModuleCall]:
        return self.recording[0]

    @cached_property
    def model(self) -> ModuleCall:
        """The call of the model itself, with the arguments as `make_inputs()` gives them."""
        given, root = self.reference.root_call, self.calls[call_key("", 1)]
        return replace(given, key=root.key, result=root.result, outputs=root.outputs, ops=root.ops)

    @cached_property
    def whole(self) -> ModuleCall:
        """The model together with its loss, if it has one."""
        if loss := self.calls.get(call_key(LOSS, 1)):
            return replace(self.model, outputs=loss.outputs, result=loss.result, then_loss=True)
        return self.model

    @cached_property
    def root_cotangents(self) -> Bundle:
        """The cotangents that a backward pass starts from: 1 for a loss, else numbers that are exact in every dtype."""
        rng = np.random.default_rng(self.reference.seed)
        make: Any = np.ones if self.whole.then_loss else partial(rng.choice, _COTANGENTS)
        values = {gradient_of(leaf.name): make(leaf.shape) for leaf in self.whole.outputs.values()}
        return Bundle(self.reference.single.folder, values)

    @cached_property
    def cotangents(self) -> Bundle:
        """PyTorch's gradient at each input and output of each module call."""
        single, calls = self.reference.single, list(self.calls.values())
        what = self.reference.root_call, calls, self.root_cotangents.path
        answer = single.ask("cotangents", self.state(single), *what)
        self.reference.require(answer.reply, " when it is differentiated")
        return answer.values

    def cotangents_of(self, call: ModuleCall) -> Bundle:
        return self.root_cotangents if call is self.whole else self.cotangents

    def children_of(self, call: ModuleCall) -> list[ModuleCall]:
        if call.then_loss:
            return [self.model, self.calls[call_key(LOSS, 1)]]
        return [inner for inner in self.calls.values() if inner.caller == call.key]

    def callers_of(self, call: ModuleCall) -> Iterator[ModuleCall]:
        """Innermost first."""
        while call.caller is not None:
            call = self.calls[call.caller]
            yield call

    def caller_among(self, paths: Collection[str], call: ModuleCall) -> ModuleCall | None:
        """The innermost caller whose module is in `paths`. The code around `call` counts as that module's own."""
        return next((caller for caller in self.callers_of(call) if caller.path in paths), None)

    def first_calls(self, paths: Collection[str]) -> dict[str, ModuleCall]:
        return {call.path: call for call in reversed(self.calls.values()) if call.path in paths}

    def in_order_of_return(self) -> Iterator[ModuleCall]:
        """A call comes after the calls that it makes, so this is the order in which errors appear."""
        running: list[ModuleCall] = []
        for call in self.calls.values():
            while running and running[-1].key != call.caller:
                yield running.pop()
            running.append(call)
        yield from reversed(running)

    def expectation(self, request: ModelPass) -> Expectation:
        reference = self.reference

        def truth(sign: int) -> Bundle:
            return self._on_pytorch(reference.double, request, sign * _PERTURBATION_ULPS * reference.epsilon)

        if request not in self._expectations:
            own = self._on_pytorch(reference.single, request, 0.0)
            ulps = _FLOOR_ULPS * (_FOR_GRADIENTS if request.differentiate else 1)
            if isinstance(request, IsolatedPass) and (
                not request.call.path or self.children_of(request.call)
            ):
                ulps *= _FOR_MANY_MODULES
            self._expectations[request] = Expectation(truth(0), own, ulps * reference.epsilon, truth)
        return self._expectations[request]

    def _on_pytorch(self, side: ModelSide, request: ModelPass, perturbation: float) -> Bundle:
        answer = self._run(side, request, perturbation) if perturbation else self.run(side, request)
        doing = " in float64" if side is self.reference.double else ""
        self.reference.require(answer.reply, doing + " when it is differentiated" * request.differentiate)
        return answer.values

    def tensor(self, key: str) -> Values:
        return next(bundle[key] for bundle in reversed(self.weights) if key in bundle)

    def reseeded(self, seed: int) -> Snapshot:
        """A copy that keeps the recording, but whose passes draw other random numbers."""
        other = replace(self, seed=seed)
        vars(other)["recording"] = self.recording
        return other

    def next(self, label: str, *changes: Bundle) -> Snapshot:
        """The snapshot after a step of training. The first bundle is kept for the tensors that no step changes."""
        after = replace(self, weights=(self.weights[0], *changes), label=label)
        # Recording every step would be slow, so the calls inside the model are recorded only if they are asked for.
        vars(after).update(model=self.model, whole=self.whole, root_cotangents=self.root_cotangents)
        return after
