"""Answers the requests for a user's model inside a worker. Each public method is one, and none judges."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from difftest._data.arrays import Values
from difftest._data.errors import Unsupported, UsageError
from difftest._data.outcomes import Mode, Outcome
from difftest._models.worker import program as model_program
from difftest._models.worker.batches import batches_in, split
from difftest._models.worker.bundles import StoredArrays, save
from difftest._models.worker.decoding import decoded
from difftest._models.worker.hooks import CotangentHook, ModuleHook, OverridingHook, RecordingHook
from difftest._models.worker.lines import is_ours
from difftest._models.worker.loaded import LoadedModel
from difftest._models.worker.records import (
    FUNCTIONS,
    Leaf,
    ModelState,
    ModuleCall,
    OverriddenPass,
    PassLog,
    Reply,
    gradient_of,
    state_key,
)
from difftest._models.worker.signatures import required
from difftest._models.worker.training import Trainer
from difftest._workers.execute import ProgramRunner
from difftest.adapter import Adapter

_YOUNG_COLLECTIONS = 256


class ModelServer(LoadedModel):
    def __init__(self, adapter: Adapter, device: str, mode: Mode, runner: ProgramRunner) -> None:
        super().__init__(adapter, device, mode, runner)
        self.trainer = Trainer(self)
        self._requests = itertools.count(1)
        self._programs: dict[object, dict[str, Any]] = {}  # each program's globals

    def answer(self, method: str, *arguments: Any) -> Reply:
        try:
            value = attrgetter(method)(self)(*arguments)
            return Reply(value if isinstance(value, Outcome) else Outcome("ok", value))
        except Unsupported as cause:
            return Reply(Outcome("unsupported", message=str(cause), lacks=cause.lacks))
        except (Exception, SystemExit) as error:
            if is_ours(error) and not isinstance(error, UsageError):
                return Reply(Outcome("error", message=f"difftest failed: {error!r}"))
            return self.failure(error)
        finally:
            # Workers have garbage collection off, and an autograd graph is full of cycles. Once an optimizer has imported
            # PyTorch's compiler, looking at all objects takes longer than a small model's step, so that is rare.
            gc.collect(0 if next(self._requests) % _YOUNG_COLLECTIONS else 2)
            if self.is_large:
                # glibc keeps what a pass has freed, several times the model's size, while other workers need it.
                getattr(ctypes.CDLL(None), "malloc_trim", int)(0)

    def lacking_kernels(self) -> list[str]:
        return list(self.execute(f"ops = __import__({model_program.STAND_INS!r}).lacking()", {})["ops"])

    def called_stand_ins(self) -> dict[str, bool]:
        return dict(self.scope[model_program.STAND_INS].called())

    def batches(self, count: int, bundle: str) -> tuple[list[ModuleCall], bool]:
        """The calls that the first batches make, whose tensors go into the bundle, and whether there are more."""
        forward, loss = (
            getattr(self.scope["model"], self.kit.entry),
            getattr(self.scope["user"], "loss", None),
        )
        loss = getattr(loss, self.kit.entry) if isinstance(loss, self.scope["Module"]) else loss
        labels, calls = required(loss)[1:] if callable(loss) else [], list[ModuleCall]()

        def tensors(batches: Iterable[Any]) -> Iterator[tuple[str, Values]]:
            for number, batch in enumerate(batches):
                recorder, parts = RecordingHook(self, bundle, number), tuple(split(batch, forward, labels))
                inputs, (args, kwargs, own, whole) = recorder.leaves(
                    f"batch {number}", parts, recorder.tensors(parts)
                )
                calls.append(
                    ModuleCall("", "", None, bundle, args, kwargs, inputs, whole, labels=own, batch=number)
                )
                yield from recorder.values.items()

        with self.in_users_folder():
            batches = batches_in(self.inputs, forward, self.dtype_of)
            save(bundle, tensors(itertools.islice(batches, count)))
            has_more = any(True for _ in itertools.islice(batches, 1))
        if not calls:
            raise UsageError("make_inputs() gives no batch")
        return calls, has_more

    def dump(self, names: Sequence[str], bundle: str) -> None:
        """Saves the tensors that the backend has under these names."""
        save(bundle, ((state_key(name), self.read(self.scope["find"](name))) for name in names))

    def order_of_calls(self, batch: ModuleCall) -> list[str]:
        """The own paths of the modules, in the order of their first calls, as far as the model gets."""
        hook = ModuleHook(self)
        with contextlib.suppress(Exception):
            self.run_hooked(
                hook, batch, {path: path for path in self.layout.modules if path not in FUNCTIONS}
            )
        return list(hook.counts)

    def save_checkpoint(self, state: ModelState, path: str) -> None:
        with self.in_state(state):
            self.kit.save_checkpoint(self.scope["model"], path)

    def load_checkpoint(self, path: str) -> list[str]:
        return list(self.kit.load_checkpoint(self.scope["model"], path))

    def record(self, state: ModelState, batch: ModuleCall, bundle: str) -> list[ModuleCall]:
        recorder = RecordingHook(self, bundle, batch.batch)
        with self.in_state(state), self.kit.watching(recorder.note_op):
            self.run_hooked(recorder, batch, self.binding.modules)
        self._save_with_buffers(bundle, recorder.values)
        return list(recorder.calls.values())

    def cotangents(
        self, state: ModelState, batch: ModuleCall, calls: Sequence[ModuleCall], initial: str, bundle: str
    ) -> None:
        """Saves the gradient at each input and output of each call. The bundle `initial` has those of the final outputs."""
        last = [call for call in calls if call.caller is None][-1]
        differentiable = _differentiable(calls)

        def objective(zeros: Mapping[str, Any]) -> list[Any]:
            hook = CotangentHook(self, {call.key: call for call in calls}, zeros)
            outputs = hook.tensors(self.run_hooked(hook, batch, self.binding.modules))
            given = StoredArrays(initial)
            places = {leaf: place for place, leaf in last.outputs.items() if leaf.requires_grad}
            return [
                (outputs[place] * self.make(given[gradient_of(leaf.name)], leaf.dtype)).sum()
                for leaf, place in places.items()
            ]

        zeros = {leaf.name: self.make(np.zeros(leaf.shape), leaf.dtype) for leaf in differentiable}
        with self.in_state(state):
            save(bundle, self.differentiate(objective, zeros, ()))

    def overridden(
        self,
        state: ModelState,
        batch: ModuleCall,
        calls: Sequence[ModuleCall],
        request: OverriddenPass,
        cotangents: str,
        progress_file: str,
        bundle: str,
    ) -> PassLog:
        """Runs an overridden pass. `cotangents` names a bundle if the pass is differentiated.

        The key of the running call is the first line of `progress_file`, so that the host can tell where a crash happened.
        """
        by_key = {call.key: call for call in calls if call.path in request.paths}
        paths = {path: self.binding.modules[path] for path in sorted(request.paths)}
        overrides = StoredArrays(calls[0].bundle)

        def note_running(key: str) -> None:
            # Truncating the file would flush it to the disk each time.
            os.pwrite(progress.fileno(), f"{key}\n".encode(), 0)

        with self.in_state(state), open(progress_file, "r+b") as progress:
            new_hook = partial(OverridingHook, self, by_key, overrides, request, note_running)
            if not request.differentiate:
                hook = new_hook()
                self.run_hooked(hook, batch, paths)
                self._save_with_buffers(bundle, hook.values)
                return hook.log
            hooks = []

            def objective(variables: Mapping[str, Any]) -> list[Any]:
                given = StoredArrays(cotangents)
                hooks.append(new_hook(variables, given))
                self.run_hooked(hooks[-1], batch, paths)
                return hooks[-1].terms

            variables = {
                leaf.name: self.make(overrides[leaf.name], leaf.dtype)
                for leaf in _differentiable(by_key.values())
            }
            gradients = self.differentiate(objective, variables, self.binding.trainable)
        unused = set(map(gradient_of, variables.keys() - hooks[-1].used))
        save(bundle, ((name, values) for name, values in gradients if name not in unused))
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
        # Dynamo stops compiling a function that has met a few shapes, so each batch's shapes get their own too.
        shapes = [leaf.shape for leaf in program.inputs.values()] * (self.mode != "eager")
        key = state.training, program.definitions, *shapes
        with self.in_state(state):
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
            self._save_with_buffers(bundle, values)
        else:
            save(bundle, self.read_gradients(program.sources, list(scope.pop("grads"))))
        for name in ("result", "grads", "y", "pairs"):
            scope.pop(name, None)
        capture = self.adapter.capture(scope["run"], self.mode) if self.mode != "eager" else None
        return Outcome("ok", returned, capture=capture)

    def generate(self, state: ModelState, batch: ModuleCall, bundle: str) -> dict[str, str]:
        """Runs the user's `generate`, and gives the source of each array that it saves."""
        program = model_program.generating(batch, self.adapter)
        with self.in_state(state):
            given = StoredArrays(batch.bundle)
            inputs = {name: self.make(given[leaf.name], leaf.dtype) for name, leaf in program.inputs.items()}
            scope = self.execute(program.call, {**self.scope, **inputs})
        rows = next((leaf.shape[0] for leaf in program.inputs.values() if leaf.shape), 1)
        sources = decoded(scope["result"], scope["outputs"], rows, self.dtype_of)
        scope["to_numpy"] = self.read
        save(bundle, ((name, eval(source, scope)) for name, source in sources.items()))
        scope.clear()
        return sources

    def _tell_each_its_mode(self) -> None:
        """A method under `ms.jit` keeps the graph of the other mode, unless its own module is told of the change."""
        for module, flag in [(module, module.training) for module in self.modules()]:
            getattr(module, self.kit.set_training)(flag)

    def _save_with_buffers(self, bundle: str, values: Mapping[str, Values]) -> None:
        save(bundle, itertools.chain(values.items(), self.read_state(self.binding.buffers)))


def _differentiable(calls: Iterable[ModuleCall]) -> list[Leaf]:
    return [leaf for call in calls for leaf in call.leaves if leaf.requires_grad]
