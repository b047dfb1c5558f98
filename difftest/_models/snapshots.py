"""The model on PyTorch at one set of weights: its module calls, and what a backend must give there."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from difftest._data.arrays import COMPLEXES, FLOATS, Values
from difftest._data.errors import IncompleteError, UsageError
from difftest._models.errors import Expectation, Precision, disturbance_step, largest
from difftest._models.pairing import training_modes
from difftest._models.precisions import Precisions
from difftest._models.scaling import Size, scaled_tensors
from difftest._models.sides import Bundle, GenerationPass, IsolatedPass, ModelAnswer, ModelPass, ModelSide
from difftest._models.worker.records import (
    LOSS,
    Disturbance,
    Leaf,
    ModelState,
    ModuleCall,
    OverriddenPass,
    Reply,
    call_key,
    described,
    enclosing_paths,
    gradient_of,
)
from difftest._models.worker.trees import leaves_of

COTANGENTS = np.array([-14, -11, -9, -6, -3, 2, 3, 5, 7, 10, 13, 15]) / 8


class Crossing(NamedTuple):
    """A tensor that passes into or out of a module's call. The model's own have nobody at their other end."""

    leaf: Leaf
    call: ModuleCall
    caller: ModuleCall | None
    is_output: bool

    @property
    def maker(self) -> ModuleCall | None:
        return self.call if self.is_output else self.caller

    @property
    def user(self) -> ModuleCall | None:
        return self.caller if self.is_output else self.call

    @property
    def description(self) -> str:
        """What it is to its maker."""
        return described(self.leaf.name) if self.is_output else f"what it passes to {self.call.path}"


@dataclass(frozen=True)
class ReferenceModel:
    """The model on PyTorch twice: `single` in the dtype that the user wrote, and `double` in float64."""

    name: str
    single: ModelSide
    double: ModelSide
    batches: Sequence[ModuleCall]  # the call that each batch of `make_inputs()` makes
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
    # What `make_model()` gave, and then the weights that were perturbed. A later bundle overrides an earlier one.
    weights: tuple[Bundle, ...]
    training: Mapping[str, bool]  # each module's `training` flag, by path
    forced_to_eval: frozenset[str]  # modules that are random in training mode, so never run in it
    seed: int
    label: str = "step-1"
    masks_by_axis: bool = False
    mixed_dtype: str = ""  # the dtype of a port that asks for mixed precision
    size: Size | None = None  # what its recorded activations were scaled to, if they were
    step: int = 1  # of training, which takes the batches in turn
    trained: tuple[Bundle, ...] = ()  # what the earlier steps have made of the weights and buffers
    # For each batch, the calls `model` and `whole`. All steps share it, since recording each would be slow.
    _outermost: dict[int, tuple[ModuleCall, ModuleCall]] = field(default_factory=dict, init=False)
    _expectations: dict[ModelPass, Expectation] = field(default_factory=dict, init=False)
    _scaled: dict[Size, Snapshot] = field(default_factory=dict, init=False)

    def state(self, side: ModelSide, disturbance: Disturbance | None = None) -> ModelState:
        modes = training_modes(self.training, self.forced_to_eval, side.binding)
        paths = (
            () if side.keeps_its_weights else tuple(bundle.path for bundle in (*self.weights, *self.trained))
        )
        return ModelState(paths, modes, self.seed, self.masks_by_axis, disturbance)

    @property
    def batch(self) -> ModuleCall:
        return self.reference.batches[(self.step - 1) % len(self.reference.batches)]

    @property
    def batch_in_words(self) -> str:
        """It is empty if there is only one."""
        return f"batch {self.batch.batch + 1}" * (len(self.reference.batches) > 1)

    @property
    def when(self) -> str:
        """How the message of a fault begins."""
        parts = ["in eval mode"] * (self.label == "eval") + [f"at step {self.step}"] * bool(self.trained)
        parts += [f"on {self.batch_in_words}"] * bool(self.batch_in_words)
        return "".join(f"{part}, " for part in parts)

    def run(self, side: ModelSide, request: ModelPass) -> ModelAnswer:
        return side.remembered((request, self), lambda: self._run(side, request))

    def _run(
        self, side: ModelSide, request: ModelPass, disturbance: Disturbance | None = None
    ) -> ModelAnswer:
        state = self.state(side, disturbance)
        if isinstance(request, OverriddenPass):
            (progress_file := side.folder / "running").write_text("")
            cotangents = self.cotangents.path if request.differentiate else ""
            what = self.batch, list(self.calls.values()), request, cotangents
            answer = side.ask("overridden", state, *what, str(progress_file))
            return replace(answer, running=progress_file.read_text("utf-8", "replace").partition("\n")[0])
        if isinstance(request, GenerationPass):
            return side.ask("generate", state, self.batch)
        call = side.own(request.call)
        if not request.differentiate:
            return side.ask("isolated", state, call, None, "")
        # Only the forward call tells where in its result this backend has each output.
        if not (forward := self.run(side, IsolatedPass(request.call))).outcome.ok:
            return forward
        cotangents = self.cotangents_of(request.call).path
        return side.ask("isolated", state, call, forward.outcome.value.places, cotangents)

    @cached_property
    def recording(self) -> tuple[dict[str, ModuleCall], Bundle]:
        """PyTorch's module calls by key, in the order in which they began, and their inputs and outputs."""
        single = self.reference.single
        answer = single.ask("record", self.state(single), self.batch)
        self.reference.require(answer.reply, f" on {self.batch_in_words}" * bool(self.batch_in_words))
        return {call.key: call for call in answer.outcome.value}, answer.values

    @property
    def calls(self) -> dict[str, ModuleCall]:
        return self.recording[0]

    @property
    def model(self) -> ModuleCall:
        """The call of the model itself, with the arguments as `make_inputs()` gives them."""
        return self._outermost_calls()[0]

    @property
    def whole(self) -> ModuleCall:
        """The model together with its loss, if it has one."""
        return self._outermost_calls()[1]

    def _outermost_calls(self) -> tuple[ModuleCall, ModuleCall]:
        batch = self.batch
        if batch.batch not in self._outermost:
            root, loss = self.calls[call_key("", 1)], self.calls.get(call_key(LOSS, 1))

            def among(*parts: object) -> dict[str, Leaf]:
                own = leaves_of(parts)
                return {place: leaf for place, leaf in batch.inputs.items() if leaf in own}

            facts = {name: getattr(root, name) for name in ("key", "result", "outputs", "ops", "dropouts")}
            whole = model = replace(batch, inputs=among(batch.args, batch.kwargs), labels=(), **facts)
            if loss:
                inputs = among(batch.args, batch.kwargs, batch.labels)
                whole = replace(
                    model,
                    inputs=inputs,
                    labels=batch.labels,
                    outputs=loss.outputs,
                    result=loss.result,
                    then_loss=True,
                )
            self._outermost[batch.batch] = model, whole
        return self._outermost[batch.batch]

    @cached_property
    def root_cotangents(self) -> Bundle:
        """The cotangents that a backward pass starts from: 1 for a loss, else numbers that are exact in every dtype."""
        rng = np.random.default_rng(self.reference.seed)
        make: Any = np.ones if self.whole.then_loss else partial(rng.choice, COTANGENTS)
        values = {gradient_of(leaf.name): make(leaf.shape) for leaf in self.whole.outputs.values()}
        return Bundle(self.reference.single.folder, values.items())

    @cached_property
    def cotangents(self) -> Bundle:
        """PyTorch's gradient at each input and output of each module call."""
        single, calls = self.reference.single, list(self.calls.values())
        what = self.batch, calls, self.root_cotangents.path
        answer = single.ask("cotangents", self.state(single), *what)
        self.reference.require(answer.reply, " when it is differentiated")
        if not any(leaf.dtype == "float16" for call in calls for leaf in call.leaves):
            return answer.values
        # Like a loss scale, one factor lifts the gradients out of float16's subnormal numbers.
        inner = [gradient_of(leaf.name) for call in calls if call.path != LOSS for leaf in call.leaves]
        most = max((largest(answer.values[name]) for name in inner if name in answer.values), default=1)
        factor = 2.0 ** min(max(-math.frexp(most)[1], 0), 12)
        return Bundle(single.folder, ((name, values * factor) for name, values in answer.values.items()))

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

    def owner_of(self, name: str, paths: Collection[str]) -> ModuleCall:
        """The innermost module that holds the tensor and runs. Attention uses `out_proj.weight`, yet never calls `out_proj`."""
        keys = (call_key(path, 1) for path in enclosing_paths(name) if path in paths)
        return next(self.calls[key] for key in keys if key in self.calls)

    def crossings(self, paths: Collection[str]) -> list[Crossing]:
        """Those of the modules at `paths`, in the order in which they happen."""

        def of(call: ModuleCall, is_output: bool) -> list[Crossing]:
            leaves = (
                dict.fromkeys((call.outputs if is_output else call.inputs).values())
                if call.path in paths
                else ()
            )
            return [Crossing(leaf, call, self.caller_among(paths, call), is_output) for leaf in leaves]

        found: list[Crossing] = []
        running: list[ModuleCall] = []
        for call in self.calls.values():
            while running and running[-1].key != call.caller:
                found += of(running.pop(), True)
            running.append(call)
            found += of(call, False)
        return found + [crossing for call in reversed(running) for crossing in of(call, True)]

    def in_order_of_return(self) -> Iterator[ModuleCall]:
        """A call comes after the calls that it makes, so this is the order in which errors appear."""
        running: list[ModuleCall] = []
        for call in self.calls.values():
            while running and running[-1].key != call.caller:
                yield running.pop()
            running.append(call)
        yield from reversed(running)

    def expectation(self, request: ModelPass) -> Expectation:
        single = self.reference.single
        if isinstance(request, OverriddenPass) and request.kept:
            # Keeping a mask or an index changes nothing on PyTorch, so such passes share their measurements.
            moving = {leaf.name for call in self.calls.values() for leaf in call.leaves if leaf.requires_grad}
            request = replace(request, kept=request.kept & moving)

        def disturbed(draw: int) -> Bundle | None:
            answer = self._run(single, request, self.disturbance(draw))
            return answer.values if answer.outcome.ok else None

        if request not in self._expectations:
            own, truth = (self._on_pytorch(side, request) for side in (single, self.reference.double))
            precision, by_module = (
                self._precisions_in(request).__getitem__,
                isinstance(request, OverriddenPass),
            )
            self._expectations[request] = Expectation(truth, own, precision, disturbed, by_module)
        return self._expectations[request]

    def disturbance(self, draw: int) -> Disturbance:
        return Disturbance(
            draw, {dtype: disturbance_step(self.precisions.dtype(dtype)) for dtype in (*FLOATS, *COMPLEXES)}
        )

    @property
    def precisions(self) -> Precisions:
        return Precisions(self.reference.single.binding, self.mixed_dtype)

    def _precisions_in(self, request: ModelPass) -> dict[str, Precision]:
        if isinstance(request, GenerationPass):
            return self.precisions.of_generation(self.model)
        if isinstance(request, IsolatedPass):
            return self.precisions.of_calls([request.call], by_module=False)
        return self.precisions.of_calls(list(self.calls.values()), by_module=True)

    def _on_pytorch(self, side: ModelSide, request: ModelPass) -> Bundle:
        answer = self.run(side, request)
        doing = " in float64" if side is self.reference.double else ""
        self.reference.require(answer.reply, doing + " when it is differentiated" * request.differentiate)
        return answer.values

    def scaled(self, size: Size) -> Snapshot:
        """A copy in which each activation that passes between modules has that size."""
        if size not in self._scaled:
            calls, recorded = self.recording
            values = scaled_tensors(calls.values(), recorded, self.reference.single.layout, size)
            bundle = Bundle(recorded.folder, values)
            self._scaled[size] = other = replace(self, size=size, label=f"{size} inputs")
            vars(other)["recording"] = (
                {key: replace(call, bundle=bundle.path) for key, call in calls.items()},
                bundle,
            )
        return self._scaled[size]

    def tensor(self, key: str) -> Values:
        return next(bundle[key] for bundle in reversed((*self.weights, *self.trained)) if key in bundle)

    def reseeded(self, seed: int) -> Snapshot:
        """A copy that keeps the recording, but whose passes draw other random numbers."""
        other = replace(self, seed=seed)
        vars(other)["recording"] = self.recording
        return other

    def at_step(self, step: int, *trained: Bundle) -> Snapshot:
        """A copy that has that step's batch. Without the tensors that were `trained`, it has the first weights."""
        if step == self.step and not trained:
            return self
        other = replace(self, step=step, trained=trained, label=f"{'step' if trained else 'batch'}-{step}")
        vars(other)["_outermost"] = self._outermost
        return other

    def forget(self) -> None:
        """Frees the files of PyTorch's passes. They are run again if they are asked for."""
        self._expectations.clear()
        for side in (self.reference.single, self.reference.double):
            side.forget(self)
