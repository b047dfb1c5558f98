"""Holds a user's model inside a worker. Each public method answers a request, and none judges."""

from __future__ import annotations

import gc
import os
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from difftest._data.arrays import DTYPES, FLOATS, Values, carrier
from difftest._data.errors import Unsupported, UsageError
from difftest._data.outcomes import Mode, Outcome
from difftest._data.trees import map_leaves
from difftest._models.worker import program as model_program
from difftest._models.worker.layout import LayoutReader, is_ours, line_of_error, noting_births, plain_settings
from difftest._models.worker.records import (
    LOSS,
    Binding,
    Layout,
    Leaf,
    Line,
    Loading,
    ModelState,
    Module,
    Reply,
    Visit,
    Walk,
    gradient_of,
    held,
    matched,
)
from difftest._models.worker.taps import Adder, Pinner, RecordingTap, Tap
from difftest._models.worker.trees import tensors_in
from difftest.adapter import Adapter, Gradient

_MAX_MESSAGE = 2000
# Given source and the names that it may use, this runs it as a file and returns all its names.
Execute = Callable[[str, Mapping[str, Any]], "dict[str, Any]"]


class ModelServer:
    def __init__(self, adapter: Adapter, device: str, mode: Mode, execute: Execute) -> None:
        assert adapter.models
        self.adapter, self.kit, self.device, self.mode, self.execute = (
            adapter,
            adapter.models,
            device,
            mode,
            execute,
        )
        self.scope: dict[str, Any] = {}
        self._programs: dict[str, dict[str, Any]] = {}  # the names of each one, by its definitions
        self._holding: dict[str, tuple[str, float]] = {}  # the bundle and the nudge that each tensor has
        self._trainer: dict[str, Any] = {}
        self._float64 = False

    def answer(self, method: str, *arguments: Any) -> Reply:
        try:
            value = getattr(self, method)(*arguments)
            return Reply(value if isinstance(value, Outcome) else Outcome("ok", value))
        except Unsupported as cause:
            return Reply(Outcome("unsupported", message=str(cause), lacks=cause.lacks))
        except (Exception, SystemExit) as error:
            if is_ours(error) and not isinstance(error, UsageError):
                return Reply(Outcome("error", message=f"difftest failed: {error!r}"))
            return self.failure(error)
        finally:
            # Workers run without the collector, and a graph of gradients is full of cycles.
            gc.collect()

    def load(self, loading: Loading, inputs_bundle: str) -> tuple[Layout, Visit | None]:
        """The model's layout, and the call that `make_inputs()` makes of it, whose tensors go into the bundle."""
        scratch, births = os.getcwd(), dict[int, "Line | None"]()
        sys.dont_write_bytecode = True
        self.scope = self.execute(
            f"Module = {self.kit.module_class}\n{self.kit.assign}\n{self.kit.update}", {}
        )
        try:
            with noting_births(self.scope["Module"], births):
                self.scope = self.execute(model_program.loading_source(self.kit, loading), self.scope)
                for name in ("make_model", "make_inputs")[: 1 + loading.makes_inputs]:
                    if not callable(getattr(self.scope["user"], name, None)):
                        raise UsageError(f"it defines no function {name}()")
                self.scope = self.execute(model_program.MAKE_MODEL, self.scope)
            model, user = self.scope["model"], self.scope["user"]
            if not isinstance(model, self.scope["Module"]):
                raise UsageError(
                    f"make_model() returns a {type(model).__name__}, not a {self.kit.module_class}"
                )
            inputs = self._inputs(user.make_inputs(), inputs_bundle) if loading.makes_inputs else None
        finally:
            os.chdir(scratch)
        self.layout = LayoutReader(self.adapter, self.scope["Module"], births).layout(model, user)
        if loading.float64:
            self.kit.use_float64(model)
            self._float64 = True
        return self.layout, inputs

    def _inputs(self, given: Any, bundle: str) -> Visit:
        arguments = (
            ((), dict(given))
            if isinstance(given, Mapping)
            else (tuple(given) if isinstance(given, (tuple, list)) else (given,), {})
        )
        recorder = RecordingTap(self, bundle)
        inputs, (args, kwargs) = recorder.leaves("given", arguments)
        self._save(bundle, recorder.values)
        return Visit("", "", None, bundle, args, kwargs, inputs)

    def bind(self, binding: Binding) -> None:
        self.binding = binding

    def dump(self, names: Sequence[str], bundle: str) -> None:
        """These are own names."""
        self._save(bundle, {held(name): self.read(self.scope["find"](name)) for name in names})

    def record(self, state: ModelState, start: Visit, bundle: str) -> list[Visit]:
        recorder = RecordingTap(self, bundle)
        self._enter(state)
        with self.kit.watching(recorder.note_op):
            self._run_tapped(recorder, start, list(self.binding.modules))
        self._save(bundle, {**recorder.values, **self._buffers()})
        return list(recorder.visits.values())

    def cotangents(
        self, state: ModelState, start: Visit, visits: Sequence[Visit], seeds: str, bundle: str
    ) -> None:
        """The gradient at each input and output of each visit. `seeds` has those of the last one's outputs."""
        self._enter(state)
        last = [each for each in visits if each.caller is None][-1]
        learning = _learning(visits)

        def objective(zeros: Mapping[str, Any]) -> list[Any]:
            adder = Adder(self, {each.key: each for each in visits}, zeros)
            outputs = adder.tensors(self._run_tapped(adder, start, list(self.binding.modules)))
            with np.load(seeds) as given:
                weighed = {leaf: place for place, leaf in last.outputs.items() if leaf.learns}
                return [
                    (outputs[place] * self.make(given[gradient_of(leaf.name)], leaf.dtype)).sum()
                    for leaf, place in weighed.items()
                ]

        zeros = {leaf.name: self.make(np.zeros(leaf.shape), leaf.dtype) for leaf in learning}
        self._save(bundle, self._differentiate(objective, zeros, ()))

    def pinned(
        self,
        state: ModelState,
        start: Visit,
        visits: Sequence[Visit],
        paths: Sequence[str],
        skipped: Sequence[str],
        cotangents: str,
        whereabouts: str,
        bundle: str,
    ) -> Walk:
        """It differentiates if it has a bundle of `cotangents`. The file `whereabouts` names the running visit."""
        self._enter(state)
        by_key = {each.key: each for each in visits if each.path in paths}

        def announce(key: str) -> None:
            Path(whereabouts).write_text(key, encoding="utf-8")

        with np.load(visits[0].bundle) as pins:
            if not cotangents:
                pinner = Pinner(self, by_key, pins, skipped, announce)
                self._run_tapped(pinner, start, paths)
                self._save(bundle, {**pinner.values, **self._buffers()})
                return pinner.walk
            pinners = []

            def objective(variables: Mapping[str, Any]) -> list[Any]:
                with np.load(cotangents) as flowing:
                    pinners.append(Pinner(self, by_key, pins, skipped, announce, variables, flowing))
                    self._run_tapped(pinners[-1], start, paths)
                return pinners[-1].terms

            variables = {
                leaf.name: self.make(pins[leaf.name], leaf.dtype) for leaf in _learning(list(by_key.values()))
            }
            gradients = self._differentiate(objective, variables, self.binding.trained)
        unused = set(map(gradient_of, variables.keys() - pinners[-1].used))
        self._save(bundle, {name: values for name, values in gradients.items() if name not in unused})
        return pinners[-1].walk

    def alone(
        self,
        state: ModelState,
        visit: Visit,
        outputs: Mapping[str, Leaf] | None,
        cotangents: str,
        bundle: str,
    ) -> Outcome:
        """Its value has PyTorch's leaf for each place in the output. Given those `outputs`, it differentiates."""
        self._enter(state)
        program = model_program.alone(visit, self.binding, self.adapter, self.mode, outputs)
        # A compiler takes the modes of the layers for constants.
        key = f"{state.training}{program.definitions}"
        if key not in self._programs:
            if self.mode != "eager":
                self.adapter.reset(self.mode)
            self._programs[key] = self.execute(program.definitions, self.scope)
        scope = self._programs[key]
        with np.load(visit.bundle) as given:
            for name, leaf in program.inputs.items():
                scope[name] = self.make(given[leaf.name] if leaf.name else np.zeros(()), leaf.dtype)
        for name, leaf in program.cotangents.items():
            with np.load(cotangents) as given:
                scope[name] = self.make(given[gradient_of(leaf.name)], leaf.dtype)
        exec(program.call, scope)
        places: dict[str, Leaf] = {}
        if outputs is None:
            returned = tensors_in(scope["result"], self.dtype_of)
            places = matched(list(returned), visit.outputs)
            values = {leaf.name: self.read(returned[place]) for place, leaf in places.items()}
            self._save(bundle, {**values, **self._buffers()})
        else:
            self._save(bundle, self._gradients(program.graded, scope["grads"]))
        for name in ("result", "grads", "y", "pairs"):
            scope.pop(name, None)
        capture = self.adapter.capture(scope["run"], self.mode) if self.mode != "eager" else None
        return Outcome("ok", places, capture=capture)

    def update(self, state: ModelState, gradients: str, afresh: bool, bundle: str) -> Module:
        """One step of the user's optimizer, which keeps its own state from the step before unless it starts `afresh`."""
        self._enter(state)
        if afresh:
            self._trainer = self.execute(model_program.optimizer_source(self.binding), self.scope)
        optimizer, parameters = self._trainer["optimizer"], self._trainer["parameters"]
        with np.load(gradients) as given:
            named = zip(self.binding.trained, parameters)
            grads = [
                self.make(given[gradient_of(held(name))].reshape(each.shape), self.dtype_of(each))
                for name, each in named
            ]
        self._holding.clear()
        self.scope["update"](optimizer, parameters, grads)
        del grads
        self._save(bundle, {held(name): self._read_held(name) for name in self.binding.trained})
        return Module(type(optimizer).__name__, settings=plain_settings(self.kit, optimizer))

    def drop_optimizer(self) -> None:
        """Its state, and the gradients that it was given, are several times the model's size."""
        getattr(self._trainer.get("optimizer"), "zero_grad", lambda: None)()
        self._trainer.clear()

    def _enter(self, state: ModelState) -> None:
        """A weight that still holds what is asked for is left alone. Buffers change with every pass."""
        trained, pending = set(self.binding.trained), dict(self.binding.tensors)
        for file in reversed(state.bundles):
            with np.load(file) as bundle:
                present = set(bundle.files)
                for name in [each for each in pending if held(self.binding.firsts[each]) in present]:
                    own, first = pending.pop(name), self.binding.firsts[name]
                    if first not in trained or self._holding.get(own) != (file, state.nudge):
                        values = self._nudged(first, bundle[held(first)], state.nudge)
                        self.scope["assign"](self.scope["find"](own), values)
                        self._holding[own] = (file, state.nudge)
        exec(model_program.training_source(self.kit, state.training), self.scope)
        exec(model_program.seeding(self.kit, state.seed), self.scope)

    def _nudged(self, name: str, values: Values, share: float) -> Values:
        if not share or name not in self.binding.trained:
            return values
        return values * (
            1 + share * np.random.default_rng(zlib.crc32(name.encode())).standard_normal(values.shape)
        )

    def _run_tapped(self, tap: Tap, start: Visit, paths: Sequence[str]) -> Any:
        """The model, and then its loss if it has one."""
        with np.load(start.bundle) as given:
            tensors = {leaf: self.make(given[leaf.name], leaf.dtype) for leaf in start.inputs.values()}
        args, kwargs = map_leaves(
            lambda leaf: tensors[leaf] if isinstance(leaf, Leaf) else leaf, (start.args, start.kwargs)
        )
        modules = {path: self.scope["find"](self.binding.modules[path]) for path in paths if path != LOSS}
        with tap.around(modules, self.kit.entry):
            output = self.scope["model"](*args, **kwargs)
            return (
                tap.wrapped(LOSS, self.scope["user"].loss)(output) if LOSS in self.layout.modules else output
            )

    def _differentiate(
        self,
        terms: Callable[[Mapping[str, Any]], list[Any]],
        variables: Mapping[str, Any],
        weights: Sequence[str],
    ) -> dict[str, Values]:
        """The gradients of the sum of the terms, in eager mode."""

        def objective(*tensors: Any) -> tuple[Any]:
            # The first tensor is a zero, which keeps the sum differentiable whatever the terms are.
            return (sum(terms(dict(zip(variables, tensors[1:]))), tensors[0] * 1),)

        names = [f"x{index}" for index in range(1 + len(variables))]
        own = [f"find({self.binding.tensors[name]!r})" for name in weights]
        source = self.adapter.grad(Gradient(names, names, own, ["w0"], False), "eager")
        zero, one = (self.make(np.array(number), "float32") for number in (0, 1))
        given = {"f": objective, "w0": one, **dict(zip(names, [zero, *variables.values()]))}
        scope = self.execute(source, {**self.scope, **given})
        graded = [Leaf(name, tuple(each.shape), "") for name, each in variables.items()]
        gradients = self._gradients([*graded, *weights], scope["grads"][1:])
        scope.clear()
        return gradients

    def _gradients(self, graded: Sequence[Leaf | str], grads: Sequence[Any]) -> dict[str, Values]:
        found = {}
        for subject, gradient in zip(graded, grads):
            is_input = isinstance(subject, Leaf)
            name = subject.name if isinstance(subject, Leaf) else held(subject)
            shape = subject.shape if isinstance(subject, Leaf) else self.binding.shapes[subject]
            # What the output does not depend on gets None from one framework and zeros from another.
            values = self.read(gradient) if self.dtype_of(gradient) else np.zeros(shape, "float32")
            found[gradient_of(name)] = values if is_input else values.reshape(shape)
        return found

    def _buffers(self) -> dict[str, Values]:
        return {held(name): self._read_held(name) for name in self.binding.buffers}

    def _read_held(self, name: str) -> Values:
        values, shape = self.read(self.scope["find"](self.binding.tensors[name])), self.binding.shapes[name]
        return values.reshape(shape) if values.size == np.prod(shape) else values

    def _save(self, bundle: str, values: Mapping[str, Any]) -> None:
        np.savez(bundle, **values)

    # What taps need of the framework

    def dtype_of(self, value: Any) -> str:
        described = self.adapter.describe(value)
        return described[0] if described and described[0] in DTYPES else ""

    def read(self, tensor: Any) -> Values:
        dtype, device = self.adapter.describe(tensor) or ("", self.device)
        if device != self.device:
            raise Unsupported(f"it ran on {device}, not on {self.device}", lacks="kernel")
        values = self.scope["to_numpy"](tensor)
        if self._float64 and dtype == "float64" and not self.binding.in_float64:
            # Rounding the truth to float32 halves the files, and is far below any allowance. The limits of
            # float64, which masks use, become those of float32.
            with np.errstate(over="ignore"):
                narrow = np.asarray(values, "float32")
            if np.isinf(narrow).any():
                narrow = np.where(np.isinf(values), narrow, np.nan_to_num(narrow, nan=np.nan))
            return narrow
        return np.array(values)

    def make(self, values: Values, dtype: str) -> Any:
        dtype = "float64" if self._float64 and dtype in FLOATS else dtype
        return self.scope["tensor"](np.array(values, carrier(dtype)), dtype)

    def failure(self, error: BaseException) -> Reply:
        message = self.adapter.explain(error) if isinstance(error, Exception) else str(error)
        outcome = Outcome("raised", message=message[:_MAX_MESSAGE], error_type=type(error).__name__)
        return Reply(replace(outcome, value=getattr(error, "name", None)), line_of_error(error))


def _learning(visits: Sequence[Visit]) -> list[Leaf]:
    leaves = (leaf for visit in visits for leaf in (*visit.inputs.values(), *visit.outputs.values()))
    return [leaf for leaf in dict.fromkeys(leaves) if leaf.learns]
