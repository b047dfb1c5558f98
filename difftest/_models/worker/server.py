"""Holds a user's model inside a worker. Each public method answers a request, and none judges."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from difftest._data.arrays import DTYPES, FLOATS, Values, array, carrier, epsilon
from difftest._data.errors import Unsupported, UsageError
from difftest._data.outcomes import Mode, Outcome
from difftest._data.trees import map_leaves
from difftest._models.worker import program as model_program
from difftest._models.worker.bundles import StoredArrays, save
from difftest._models.worker.decoding import decoded
from difftest._models.worker.hooks import CotangentHook, ModuleHook, OverridingHook, RecordingHook
from difftest._models.worker.layout import LayoutReader, plain_settings
from difftest._models.worker.lines import (
    Line,
    is_ours,
    line_of_error,
    recording_creation_lines,
    set_framework,
)
from difftest._models.worker.records import (
    FUNCTIONS,
    LOSS,
    Binding,
    Dropout,
    Layout,
    Leaf,
    Loading,
    ModelState,
    Module,
    ModuleCall,
    OverriddenPass,
    PassLog,
    Reply,
    gradient_of,
    state_key,
)
from difftest._workers.execute import ProgramRunner
from difftest.adapter import Adapter, Gradient

_MAX_MESSAGE = 2000


class ModelServer:
    def __init__(self, adapter: Adapter, device: str, mode: Mode, runner: ProgramRunner) -> None:
        assert adapter.models
        set_framework(adapter.models.packages)
        self.adapter, self.kit, self.execute = adapter, adapter.models, runner.names_after
        self.device, self.mode = device, mode
        self.scope: dict[str, Any] = {}
        self._programs: dict[str, dict[str, Any]] = {}  # each program's globals, by its definitions
        self._loaded: dict[str, str] = {}  # the bundle last copied into each tensor
        self._trainer: dict[str, Any] = {}
        self._is_truth, self._widened = False, ""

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
            # Workers have garbage collection off, and an autograd graph is full of cycles.
            gc.collect()

    def load(self, loading: Loading, inputs_bundle: str) -> tuple[Layout, ModuleCall | None]:
        """The model's layout, and the call that `make_inputs()` makes of it, whose tensors go into the bundle."""
        scratch, creation_lines = os.getcwd(), dict[int, "Line | None"]()
        sys.dont_write_bytecode = True
        self.scope = self.execute(
            f"Module = {self.kit.module_class}\n{self.kit.assign}\n{self.kit.update}", {}
        )
        try:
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
            inputs = self._inputs(user.make_inputs(), inputs_bundle) if loading.makes_inputs else None
        finally:
            os.chdir(scratch)
        layout = LayoutReader(self.adapter, self.scope["Module"], creation_lines).layout(model, user)
        self.layout = replace(layout, selected_mode=next(iter(self.scope.get("selected_modes", ())), ""))
        if loading.float64:
            self.kit.use_float64(model)
        elif loading.widened:
            self.kit.widen(model, loading.widened)
        self._is_truth, self._widened = loading.float64, "float64" if loading.float64 else loading.widened
        # What the model has imported stays, so no later collection need look at it.
        gc.collect()
        gc.freeze()
        return self.layout, inputs

    def lacking_kernels(self) -> list[str]:
        return list(self.execute(f"ops = __import__({model_program.STAND_INS!r}).lacking()", {})["ops"])

    def called_stand_ins(self) -> dict[str, bool]:
        return dict(self.scope[model_program.STAND_INS].called())

    def _inputs(self, given: Any, bundle: str) -> ModuleCall:
        positional = tuple(given) if isinstance(given, (tuple, list)) else (given,)
        arguments = ((), dict(given)) if isinstance(given, Mapping) else (positional, {})
        recorder = RecordingHook(self, bundle)
        inputs, (args, kwargs) = recorder.leaves("given", arguments, recorder.tensors(arguments))
        save(bundle, recorder.values)
        as_given = (
            kwargs if isinstance(given, Mapping) else args if isinstance(given, (tuple, list)) else args[0]
        )
        return ModuleCall("", "", None, bundle, args, kwargs, inputs, result=as_given)

    def bind(self, binding: Binding) -> None:
        self.binding = binding

    def dump(self, names: Sequence[str], bundle: str) -> None:
        """Saves the tensors that the backend has under these names."""
        save(bundle, {state_key(name): self.read(self.scope["find"](name)) for name in names})

    def record(self, state: ModelState, root_call: ModuleCall, bundle: str) -> list[ModuleCall]:
        recorder = RecordingHook(self, bundle)
        with self._in_state(state), self.kit.watching(recorder.note_op):
            self._run_hooked(recorder, root_call, list(self.binding.modules))
        save(bundle, {**recorder.values, **self._buffers()})
        return list(recorder.calls.values())

    def cotangents(
        self, state: ModelState, root_call: ModuleCall, calls: Sequence[ModuleCall], initial: str, bundle: str
    ) -> None:
        """Saves the gradient at each input and output of each call. The bundle `initial` has those of the final outputs."""
        last = [call for call in calls if call.caller is None][-1]
        differentiable = _differentiable(calls)

        def objective(zeros: Mapping[str, Any]) -> list[Any]:
            hook = CotangentHook(self, {call.key: call for call in calls}, zeros)
            outputs = hook.tensors(self._run_hooked(hook, root_call, list(self.binding.modules)))
            given = StoredArrays(initial)
            places = {leaf: place for place, leaf in last.outputs.items() if leaf.requires_grad}
            return [
                (outputs[place] * self.make(given[gradient_of(leaf.name)], leaf.dtype)).sum()
                for leaf, place in places.items()
            ]

        zeros = {leaf.name: self.make(np.zeros(leaf.shape), leaf.dtype) for leaf in differentiable}
        with self._in_state(state):
            save(bundle, self._differentiate(objective, zeros, ()))

    def overridden(
        self,
        state: ModelState,
        root_call: ModuleCall,
        calls: Sequence[ModuleCall],
        request: OverriddenPass,
        cotangents: str,
        progress_file: str,
        bundle: str,
    ) -> PassLog:
        """Runs an overridden pass. `cotangents` names a bundle if the pass is differentiated.

        The key of the running call is the first line of `progress_file`, so that the host can tell where a crash happened.
        """
        by_key, paths = (
            {call.key: call for call in calls if call.path in request.paths},
            sorted(request.paths),
        )

        overrides = StoredArrays(calls[0].bundle)

        def note_running(key: str) -> None:
            # Truncating the file would flush it to the disk each time.
            os.pwrite(progress.fileno(), f"{key}\n".encode(), 0)

        with self._in_state(state), open(progress_file, "r+b") as progress:
            new_hook = partial(OverridingHook, self, by_key, overrides, request, note_running)
            if not request.differentiate:
                hook = new_hook()
                self._run_hooked(hook, root_call, paths)
                save(bundle, {**hook.values, **self._buffers()})
                return hook.log
            hooks = []

            def objective(variables: Mapping[str, Any]) -> list[Any]:
                given = StoredArrays(cotangents)
                hooks.append(new_hook(variables, given))
                self._run_hooked(hooks[-1], root_call, paths)
                return hooks[-1].terms

            variables = {
                leaf.name: self.make(overrides[leaf.name], leaf.dtype)
                for leaf in _differentiable(by_key.values())
            }
            gradients = self._differentiate(objective, variables, self.binding.trainable)
        unused = set(map(gradient_of, variables.keys() - hooks[-1].used))
        save(bundle, {name: values for name, values in gradients.items() if name not in unused})
        return hooks[-1].log

    def isolated(
        self,
        state: ModelState,
        call: ModuleCall,
        outputs: Mapping[str, Leaf] | None,
        cotangents: str,
        bundle: str,
    ) -> Outcome:
        """Runs one call, and gives what it `Returned`. Given the places of that as `outputs`, it differentiates them."""
        program = model_program.isolated(call, self.binding, self.adapter, self.mode, outputs)
        # A compiler treats the layers' training flags as constants, so each setting of them needs its own program.
        key = f"{state.training}{program.definitions}"
        with self._in_state(state):
            self._tell_each_its_mode()
            if key not in self._programs:
                if self.mode != "eager":
                    self.adapter.reset(self.mode)
                self._programs[key] = self.execute(program.definitions, self.scope)
            scope = self._programs[key]
            given = StoredArrays(call.bundle)
            for name, leaf in program.inputs.items():
                scope[name] = self.make(given[leaf.name] if leaf.name else np.zeros(()), leaf.dtype)
            given = StoredArrays(cotangents)
            for name, leaf in program.cotangents.items():
                scope[name] = self.make(given[gradient_of(leaf.name)], leaf.dtype)
            exec(program.call, scope)
        returned = None
        if outputs is None:
            reader = ModuleHook(self)
            returned, own = reader.returned(scope["result"], call)
            values = {leaf.name: reader.read(own[place]) for place, leaf in returned.places.items()}
            save(bundle, {**values, **self._buffers()})
        else:
            save(bundle, self._gradients(program.sources, scope["grads"]))
        for name in ("result", "grads", "y", "pairs"):
            scope.pop(name, None)
        capture = self.adapter.capture(scope["run"], self.mode) if self.mode != "eager" else None
        return Outcome("ok", returned, capture=capture)

    def generate(self, state: ModelState, root_call: ModuleCall, bundle: str) -> dict[str, str]:
        """Runs the user's `generate`, and gives the source of each array that it saves."""
        program = model_program.generating(root_call, self.adapter)
        with self._in_state(state):
            given = StoredArrays(root_call.bundle)
            inputs = {name: self.make(given[leaf.name], leaf.dtype) for name, leaf in program.inputs.items()}
            scope = self.execute(program.call, {**self.scope, **inputs})
        rows = next((leaf.shape[0] for leaf in program.inputs.values() if leaf.shape), 1)
        sources = decoded(scope["result"], scope["outputs"], rows, self.dtype_of)
        scope["to_numpy"] = self.read
        save(bundle, {name: eval(source, scope) for name, source in sources.items()})
        scope.clear()
        return sources

    def update(self, state: ModelState, gradients: str, rate_factor: float | None, bundle: str) -> Module:
        """One step of the user's optimizer, which keeps its own state from the step before.

        Given a factor for its learning rate, the optimizer is made afresh.
        """
        with self._in_state(state):
            given = StoredArrays(gradients)
            if rate_factor:
                source = model_program.optimizer_source(self.kit, self.binding, rate_factor)
                self._trainer = self.execute(source, self.scope)
            optimizer, parameters = self._trainer["optimizer"], self._trainer["parameters"]
            values = (
                self._rounded(given[gradient_of(state_key(name))], name) for name in self.binding.trainable
            )
            grads = [
                self.make(gradient.reshape(weight.shape), self.dtype_of(weight))
                for gradient, weight in zip(values, parameters)
            ]
        self._loaded.clear()
        self.scope["update"](optimizer, parameters, grads)
        del grads
        save(bundle, {state_key(name): self._read_state(name) for name in self.binding.trainable})
        return Module(
            type(optimizer).__name__,
            settings=plain_settings(self.kit, optimizer),
            remarks=self.kit.remarks(optimizer),
        )

    def drop_optimizer(self) -> None:
        """Frees the optimizer's state and gradients, which are several times the model's size."""
        getattr(self._trainer.get("optimizer"), "zero_grad", lambda: None)()
        self._trainer.clear()

    @contextlib.contextmanager
    def _in_state(self, state: ModelState) -> Iterator[None]:
        """Loads the state. A weight that is up to date is skipped, but buffers never are, since every pass changes them."""
        trainable, pending = set(self.binding.trainable), dict(self.binding.tensors)
        for file in reversed(state.bundles):
            bundle = StoredArrays(file)
            for name in [name for name in pending if state_key(self.binding.firsts[name]) in bundle]:
                own, first = pending.pop(name), self.binding.firsts[name]
                if first not in trainable or self._loaded.get(own) != file:
                    self.scope["assign"](
                        self.scope["find"](own), self._rounded(bundle[state_key(first)], name)
                    )
                    self._loaded[own] = file
        exec(model_program.training_source(self.kit, state) + model_program.masking_source(state), self.scope)
        exec(model_program.seeding(self.kit, state.seed), self.scope)
        with self.kit.disturbing(*state.disturbance) if state.disturbance else contextlib.nullcontext():
            yield

    def _modules(self) -> list[Any]:
        """Outer ones come first."""
        return [self.scope["find"](path) for path in self.layout.modules if path not in FUNCTIONS]

    def _tell_each_its_mode(self) -> None:
        """A method under `ms.jit` keeps the graph of the other mode, unless its own module is told of the change."""
        for module, flag in [(module, module.training) for module in self._modules()]:
            getattr(module, self.kit.set_training)(flag)

    def _rounded(self, values: Values, name: str) -> Values:
        """The values as PyTorch's tensor of that name holds them, so that a wider side starts from the same numbers."""
        dtype = self.binding.dtypes[name]
        return array(values, dtype).values if dtype in ("float16", "bfloat16") else values

    def _run_hooked(self, hook: ModuleHook, root_call: ModuleCall, paths: Sequence[str]) -> Any:
        """Runs the model, and then its loss if it has one, with the hook on the modules at `paths`."""
        given = StoredArrays(root_call.bundle)
        tensors = {leaf: self.make(given[leaf.name], leaf.dtype) for leaf in root_call.inputs.values()}
        args, kwargs = map_leaves(
            lambda leaf: tensors[leaf] if isinstance(leaf, Leaf) else leaf, (root_call.args, root_call.kwargs)
        )
        modules = {path: self.scope["find"](self.binding.modules[path]) for path in paths if path != LOSS}
        with self.kit.as_plain_python(self._modules()), hook.around(modules, self.kit):
            output = self.scope["model"](*args, **kwargs)
            has_loss = LOSS in self.layout.modules
            return hook.wrapped(LOSS, self.scope["user"].loss)(output) if has_loss else output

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
        sources = [Leaf(name, tuple(variable.shape), "") for name, variable in variables.items()]
        gradients = self._gradients([*sources, *weights], scope["grads"][1:])
        scope.clear()
        return gradients

    def _gradients(self, sources: Sequence[Leaf | str], grads: Sequence[Any]) -> dict[str, Values]:
        found = {}
        for subject, gradient in zip(sources, grads):
            is_input = isinstance(subject, Leaf)
            name = subject.name if isinstance(subject, Leaf) else state_key(subject)
            shape = subject.shape if isinstance(subject, Leaf) else self.binding.shapes[subject]
            # A tensor that the output does not depend on gets None from one framework and zeros from another.
            values = self.read(gradient) if self.dtype_of(gradient) else np.zeros(shape, "float32")
            found[gradient_of(name)] = values if is_input else values.reshape(shape)
        return found

    def _buffers(self) -> dict[str, Values]:
        return {state_key(name): self._read_state(name) for name in self.binding.buffers}

    def _read_state(self, name: str) -> Values:
        values, shape = self.read(self.scope["find"](self.binding.tensors[name])), self.binding.shapes[name]
        return values.reshape(shape) if values.size == np.prod(shape) else values

    # The `Framework` that hooks use

    def dtype_of(self, value: Any) -> str:
        described = self.adapter.describe(value)
        return described[0] if described and described[0] in DTYPES else ""

    def read(self, tensor: Any) -> Values:
        dtype, device = self.adapter.describe(tensor) or ("", self.device)
        if device != self.device:
            raise Unsupported(f"it ran on {device}, not on {self.device}", lacks="kernel")
        values = self.scope["to_numpy"](tensor)
        if self._is_truth and dtype == "float64" and not self.binding.in_float64:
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

    def dropouts(self) -> list[Dropout]:
        used = self.scope["dropout"]["used"]
        found = [Dropout(round(float(rate), 6), by_channel) for rate, by_channel in used if rate]
        used.clear()
        return found

    def failure(self, error: BaseException) -> Reply:
        message = self.adapter.explain(error) if isinstance(error, Exception) else str(error)
        outcome = Outcome("raised", message=message[:_MAX_MESSAGE], error_type=type(error).__name__)
        return Reply(replace(outcome, value=getattr(error, "name", None)), line_of_error(error))


def _differentiable(calls: Iterable[ModuleCall]) -> list[Leaf]:
    return [leaf for call in calls for leaf in call.leaves if leaf.requires_grad]
