"""A user's model inside a worker: how it is made, given a state, run and differentiated, and how its tensors are read."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from difftest._data.arrays import DTYPES, FLOATS, Values, array, carrier, epsilon
from difftest._data.errors import Unsupported, UsageError
from difftest._data.outcomes import Mode, Outcome
from difftest._data.trees import map_leaves
from difftest._models.worker import program as model_program
from difftest._models.worker.bundles import StoredArrays
from difftest._models.worker.hooks import ModuleHook
from difftest._models.worker.layout import LayoutReader
from difftest._models.worker.lines import Line, line_of_error, recording_creation_lines, set_framework
from difftest._models.worker.records import (
    FUNCTIONS,
    LOSS,
    Binding,
    Dropout,
    Layout,
    Leaf,
    Loading,
    ModelState,
    ModuleCall,
    Reply,
    gradient_of,
    state_key,
)
from difftest._workers.execute import ProgramRunner
from difftest.adapter import Adapter, Gradient

_MAX_MESSAGE = 2000
_LARGE = 2**24  # weights


class LoadedModel:
    """It is also the `Framework` that hooks use."""

    def __init__(self, adapter: Adapter, device: str, mode: Mode, runner: ProgramRunner) -> None:
        assert adapter.models
        set_framework(adapter.models.packages)
        self.adapter, self.kit, self.execute = adapter, adapter.models, runner.names_after
        self.device, self.mode = device, mode
        self.scope: dict[str, Any] = {}
        self.loaded: dict[str, str] = {}  # the bundle last copied into each tensor
        self.is_truth, self.is_large, self._widened = False, False, ""

    def load(self, loading: Loading) -> Layout:
        self.loading, creation_lines = loading, dict[int, "Line | None"]()
        sys.dont_write_bytecode = True
        self.scope = self.execute(f"Module = {self.kit.module_class}\n{self.kit.assign}", {})
        with self.in_users_folder():
            with recording_creation_lines(self.scope["Module"], creation_lines):
                self.scope = self.execute(model_program.loading_source(self.kit, loading), self.scope)
                for name in ("make_model", "make_inputs")[: 1 + loading.makes_inputs]:
                    if not callable(getattr(self.scope["user"], name, None)):
                        raise UsageError(f"it defines no function {name}()")
                self.scope = self.execute(model_program.making_source(self.kit), self.scope)
            model, user = self.scope["model"], self.scope["user"]
            if not isinstance(model, self.scope["Module"]):
                raise UsageError(
                    f"make_model() returns a {type(model).__name__}, not a {self.kit.module_class}"
                )
            self.inputs = user.make_inputs() if loading.makes_inputs else None
        reader = LayoutReader(self.adapter, self.scope["Module"], creation_lines)
        layout = reader.layout(model, user, loading.forward_only)
        self.layout = replace(layout, selected_mode=next(iter(self.scope.get("selected_modes", ())), ""))
        self.is_large = sum(math.prod(tensor.shape) for tensor in layout.tensors.values()) > _LARGE
        if loading.float64:
            self.kit.use_float64(model)
        elif loading.widened:
            self.kit.widen(model, loading.widened)
        self.is_truth, self._widened = loading.float64, "float64" if loading.float64 else loading.widened
        # What the model has imported stays, so no later collection need look at it.
        gc.collect()
        gc.freeze()
        return self.layout

    def bind(self, binding: Binding) -> None:
        self.binding = binding

    @contextlib.contextmanager
    def in_users_folder(self) -> Iterator[None]:
        scratch = os.getcwd()
        os.chdir(self.loading.folder)
        try:
            yield
        finally:
            os.chdir(scratch)

    @contextlib.contextmanager
    def in_state(self, state: ModelState) -> Iterator[None]:
        """Loads the state. A weight that is up to date is skipped, but buffers never are, since every pass changes them."""
        trainable, pending = set(self.binding.trainable), dict(self.binding.tensors)
        for file in reversed(state.bundles):
            bundle = StoredArrays(file)
            for name in [name for name in pending if state_key(self.binding.firsts[name]) in bundle]:
                own, first = pending.pop(name), self.binding.firsts[name]
                if first not in trainable or self.loaded.get(own) != file:
                    self.assign(self.scope["find"](own), self.rounded(bundle[state_key(first)], name))
                    self.loaded[own] = file
        exec(model_program.training_source(self.kit, state) + model_program.masking_source(state), self.scope)
        exec(model_program.seeding(self.kit, state.seed), self.scope)
        with self.kit.disturbing(*state.disturbance) if state.disturbance else contextlib.nullcontext():
            yield

    def assign(self, slot: Any, values: Values) -> None:
        with self.kit.as_stored():
            self.scope["assign"](slot, values)

    def modules(self) -> list[Any]:
        """Outer ones come first."""
        return [self.scope["find"](path) for path in self.layout.modules if path not in FUNCTIONS]

    def rounded(self, values: Values, name: str) -> Values:
        """The values as PyTorch's tensor of that name holds them, so that a wider side starts from the same numbers."""
        dtype = self.binding.dtypes[name]
        return array(values, dtype).values if dtype in ("float16", "bfloat16") else values

    def run_hooked(self, hook: ModuleHook, batch: ModuleCall, modules: Mapping[str, str]) -> Any:
        """Runs the model, and then its loss if it has one. `modules` has the own path of each that gets the hook."""
        given = StoredArrays(batch.bundle)
        tensors = {leaf: self.make(given[leaf.name], leaf.dtype) for leaf in batch.inputs.values()}
        args, kwargs, labels = map_leaves(
            lambda leaf: tensors[leaf] if isinstance(leaf, Leaf) else leaf,
            (batch.args, batch.kwargs, batch.labels),
        )
        hooked = {path: self.scope["find"](own) for path, own in modules.items() if path != LOSS}
        with self.kit.as_plain_python(self.modules()), hook.around(hooked, self.kit):
            output = self.scope["model"](*args, **kwargs)
            has_loss = LOSS in self.layout.modules
            return hook.wrapped(LOSS, self.scope["user"].loss)(output, *labels) if has_loss else output

    def differentiate(
        self,
        terms: Callable[[Mapping[str, Any]], list[Any]],
        variables: Mapping[str, Any],
        weights: Sequence[str],
    ) -> Iterator[tuple[str, Values]]:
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
        sources = [Leaf(name, tuple(variable.shape), "") for name, variable in variables.items()]
        grads = list(scope["grads"][1:])
        scope.clear()
        return self.read_gradients([*sources, *weights], grads)

    def read_gradients(self, sources: Iterable[Leaf | str], grads: list[Any]) -> Iterator[tuple[str, Values]]:
        """Each source is an input, or the name of a weight. `grads` is emptied on the way, which frees its memory."""
        for subject in sources:
            gradient = grads.pop(0)
            name = subject.name if isinstance(subject, Leaf) else state_key(subject)
            shape = subject.shape if isinstance(subject, Leaf) else self.binding.shapes[subject]
            # A tensor that the output does not depend on gets None from one framework and zeros from another.
            values = self.read(gradient) if self.dtype_of(gradient) else np.zeros(shape, "float32")
            yield gradient_of(name), values if isinstance(subject, Leaf) else values.reshape(shape)

    def read_state(self, names: Iterable[str]) -> Iterator[tuple[str, Values]]:
        """The partners of these tensors of PyTorch's, in PyTorch's shapes."""
        for name in names:
            values, shape = (
                self.read(self.scope["find"](self.binding.tensors[name])),
                self.binding.shapes[name],
            )
            yield state_key(name), values.reshape(shape) if values.size == np.prod(shape) else values

    def dtype_of(self, value: Any) -> str:
        described = self.adapter.describe(value)
        return described[0] if described and described[0] in DTYPES else ""

    def read(self, tensor: Any) -> Values:
        with self.kit.as_stored():
            dtype, device = self.adapter.describe(tensor) or ("", self.device)
            if device != self.device:
                raise Unsupported(f"it ran on {device}, not on {self.device}", lacks="kernel")
            values = self.scope["to_numpy"](tensor)
        if self.is_truth and dtype == "float64" and not self.binding.in_float64:
            # Rounding the truth to float32 halves the files, and is far below any tolerance. The limits of
            # float64, which masks use, become those of float32.
            with np.errstate(over="ignore"):
                narrow = np.asarray(values, "float32")
            if np.isinf(narrow).any():
                narrow = np.where(np.isinf(values), narrow, np.nan_to_num(narrow, nan=np.nan))
            return narrow
        return np.array(values)

    def make(self, values: Values, dtype: str) -> Any:
        if self._widened and dtype in FLOATS:
            dtype = min(dtype, self._widened, key=epsilon)
        # A mask's least float32 is an infinity in a port that keeps its mask in float16.
        with np.errstate(over="ignore"):
            return self.scope["tensor"](np.array(values, carrier(dtype)), dtype)

    def make_like(self, weight: Any, values: Values) -> Any:
        """A tensor with the weight's own shape and dtype, as its gradient must be."""
        with self.kit.as_stored(), np.errstate(over="ignore"):
            dtype = self.dtype_of(weight)
            return self.scope["tensor"](np.array(values.reshape(weight.shape), carrier(dtype)), dtype)

    def dropouts(self) -> list[Dropout]:
        used = self.scope["dropout"]["used"]
        found = [Dropout(round(float(rate), 6), by_channel) for rate, by_channel in used if rate]
        used.clear()
        return found

    def failure(self, error: BaseException) -> Reply:
        message = self.adapter.explain(error) if isinstance(error, Exception) else str(error)
        outcome = Outcome("raised", message=message[:_MAX_MESSAGE], error_type=type(error).__name__)
        return Reply(replace(outcome, value=getattr(error, "name", None)), line_of_error(error))
