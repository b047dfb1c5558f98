"""Runs programs, inside a worker."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import resource
import sys
import traceback
import types
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from difftest._data.arrays import DTYPES, Array, DType, array
from difftest._data.encoding import MAX_DEPTH
from difftest._data.errors import Unsupported
from difftest._data.outcomes import Outcome, Placement, Unreadable
from difftest._data.steps import Step
from difftest._data.trees import leaves, subscript
from difftest._source.literals import tensor_lines
from difftest._source.own_modules import import_lines
from difftest._source.program import Program, build, filling
from difftest._source.spelling import express, input_names, look_up
from difftest.adapter import Adapter

MAX_MESSAGE = 2000
_REUSED_PROGRAMS = 256
_SCALARS: tuple[Any, ...] = (bool, int, float, complex, str)


class _InputError(Exception):
    """The framework raised while it made an input, so the op never ran."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class ProgramRunner:
    """Turns steps into programs, runs each as a module of its own, and reads what it leaves."""

    def __init__(self, adapter: Adapter, role: dict[str, Any]) -> None:
        self.adapter, self.role = adapter, role
        self.device, self.mode = role["device"], role["mode"]
        adapter.settings = {**adapter.settings, "mode": self.mode, "check": role["check"]}
        self.serial = itertools.count()
        self.scratch = os.getcwd()  # kept, since loading a model changes to the user's folder
        self.namespace: dict[str, Any] = {}
        self._code_of = functools.lru_cache(_REUSED_PROGRAMS)(self._compile)
        self._storage = eval(f"lambda t: {adapter.storage()}") if adapter.storage() else None

    def names_after_step(self, step: Step) -> tuple[str, dict[str, Any]]:
        """Runs the step. Returns its program's source, and the names that the program has left."""
        [(_, expression)] = self.spell([step])
        program = build([step], [expression], self.adapter, self.mode)
        if self.mode != "eager":
            self.adapter.reset(self.mode)
        return program.source, self.names_after(program.source, self._tensors(program.inputs))

    def names_after(self, source: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the source as a file that may use the given names, and returns all its names."""
        module = self._module()
        vars(module).update({name: value for name, value in given.items() if not name.startswith("__")})
        self._exec(source, module, as_file=True)
        return vars(module)

    def run(self, steps: Sequence[Step]) -> list[Outcome]:
        spelled: list[tuple[str, str]] = []
        try:
            self.prepare()
            if self.role["log"]:
                # The log is emptied, so that a crash is reported with its own output only.
                os.ftruncate(2, 0)
            spelled = self.spell(steps)
            program = build(steps, [expression for _, expression in spelled], self.adapter, self.mode)
            outcomes = (
                [self._measure(steps[0], program)] if steps[0].measured else self._execute(steps, program)
            )
            if outcomes[0].status == "raised" and self._is_documented(spelled[0][0]):
                outcomes[0] = replace(outcomes[0], documented=True)
        except _InputError as failure:
            outcomes = [failure.outcome] * len(steps)
        except Unsupported as cause:
            outcomes = [Outcome("unsupported", message=str(cause), lacks=cause.lacks)] * len(steps)
        except Exception:
            outcomes = [Outcome("error", message=traceback.format_exc(limit=-3))] * len(steps)
        if steps[0].fill:
            with contextlib.suppress(AttributeError):  # Only glibc has this setting.
                exec(filling(0), {})
        return [
            replace(outcome, spelling=spelling, expression=expression)
            for outcome, (spelling, expression) in zip(outcomes, spelled or [("", "")] * len(steps))
        ]

    def spell(self, steps: Sequence[Step]) -> list[tuple[str, str]]:
        # The inputs of a program's steps are numbered in one series.
        starts = itertools.accumulate((len(step.call.arrays) for step in steps), initial=0)
        return [
            express(step, self.adapter, self._names_for(step), start) for step, start in zip(steps, starts)
        ]

    def _names_for(self, step: Step) -> dict[str, Any]:
        """The preamble's names, and the user's modules that the step's spelling names."""
        source = "\n".join(filter(None, (import_lines(part, self.adapter) for part in (step, *step.inner))))
        if not source:
            return self.namespace
        sys.dont_write_bytecode = True
        try:
            exec(source, names := dict(self.namespace))
        except ModuleNotFoundError as error:
            # A module that the spelling names and that is absent is a missing op. One that fails to import is an error.
            if f"import {error.name}" not in source.splitlines():
                raise
            raise Unsupported(
                f"there is no {step.spelling}: no module {error.name} lies in {step.folder} or is installed"
            ) from None
        return names

    def _is_documented(self, spelling: str) -> bool:
        function = look_up(spelling, self.namespace)
        return function is not None and self.device in self.adapter.documented_devices(function)

    def prepare(self) -> None:
        if self.namespace:
            return
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file of a framework takes seconds to write
        self.adapter.configure(self.device, self.role["index"], self.role["tuned"])
        if self.role["threads"]:
            self.adapter.use_threads(self.role["threads"])
        module = self._module()
        vars(module)["np"] = np
        self._exec(self.adapter.preamble(self.device, self.mode, self.role["check"]), module, as_file=True)
        self.namespace = {name: value for name, value in vars(module).items() if not name.startswith("__")}

    def _module(self) -> types.ModuleType:
        # PI-JIT caches by code object and name, and gives another program's results unless each is unique.
        module = types.ModuleType(f"program_{os.getpid()}_{next(self.serial)}")
        module.__file__ = os.path.join(self.scratch, f"{module.__name__}.py")
        vars(module).update(self.namespace)
        return module

    def _exec(self, source: str, module: types.ModuleType, as_file: bool) -> None:
        path = str(module.__file__)
        if as_file:
            # MindSpore's graph parser reads the file at compile time, and finds globals through sys.modules.
            Path(path).write_text(source, encoding="utf-8")
            sys.modules[module.__name__] = module
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))

    def _compile(self, source: str) -> types.CodeType:
        return compile(source, os.path.join(self.scratch, "program_reused.py"), "exec", dont_inherit=True)

    def _measure(self, step: Step, program: Program) -> Outcome:
        with self.adapter.tensor_sizes() as sizes:
            self._execute([step], program)
        return Outcome("ok", max(sizes, default=0))

    def _execute(self, steps: Sequence[Step], program: Program) -> list[Outcome]:
        module, form = self._module(), steps[0].form
        scope = vars(module)
        scope.update(self._tensors(program.inputs))
        tensors = [scope[f"x{index}"] for index in range(sum(len(step.call.arrays) for step in steps))]
        compiled = self.mode != "eager"
        # The referee has one program run on dozens of inputs, and compiling it takes longer than most ops do.
        is_reusable = not (compiled or self.role["under_test"] or self.adapter.parses or steps[0].function)
        # MindSpore parses a function to differentiate or vectorise it, even in eager mode.
        transformed = form != "output" or not steps[0].call.is_plain or bool(steps[0].function)
        if compiled:
            self.adapter.reset(self.mode)
        try:
            if is_reusable:
                code = self._code_of(program.source)
                module.__file__ = code.co_filename
                exec(code, scope)
            else:
                self._exec(program.source, module, as_file=compiled or transformed)
            watched = form == "output" or steps[0].with_output
            # Errors can surface late, so everything is read inside the try.
            result, grads = self._read(scope.get("result")), self._read(scope.get("grads"))
            after = [self._read(tensor) for tensor in tensors] if watched else []
        except Unsupported:
            raise
        except Exception as error:
            self.adapter.recover()
            frames = traceback.StackSummary.extract(
                traceback.walk_tb(error.__traceback__), lookup_lines=False
            )
            if frames[-1].filename == module.__file__:
                # The spelling's own line failed, before any framework code ran.
                if isinstance(error, NameError):
                    raise
                if isinstance(error, AttributeError) and str(error).startswith("module "):
                    raise Unsupported(str(error)) from None
            raised = Outcome("raised", message=self.message(error), error_type=type(error).__name__)
            return [replace(raised, site=self._site(frames))] * len(steps)
        capture = self.adapter.capture(scope["run"], self.mode) if compiled else None
        shared = Outcome("ok", capture=capture, returns_input=_is_among(scope.get("result"), tensors))
        outcomes = []
        remaining_grads, remaining_inputs, remaining_tensors = iter(grads or ()), iter(after), iter(tensors)
        for index, step in enumerate(steps):
            states = enumerate(zip(step.call.arrays, remaining_inputs))
            changed = tuple(
                (position, now)
                for position, (before, now) in states
                if isinstance(now, Array) and not _same(before, now)
            )
            if form != "output":
                inputs = sum(given.differentiable for given in step.call.arrays)
                count = len(step.cotangents) if form == "jvp" else inputs
                value: Any = tuple(itertools.islice(remaining_grads, count))
            else:
                value = result[index] if len(steps) > 1 else result
            output = result[index] if step.with_output else None
            own = list(itertools.islice(remaining_tensors, len(step.call.arrays)))
            memory: tuple[Placement, ...] = ()
            if watched and step.call.is_plain:
                returned = scope["result"][index] if len(steps) > 1 or step.with_output else scope["result"]
                memory = self._placements(own, returned)
            outcomes.append(replace(shared, value=value, changed=changed, output=output, memory=memory))
        if is_reusable:
            scope.clear()  # No garbage is collected here, and the scope's functions refer to it.
        return outcomes

    def _site(self, frames: Sequence[traceback.FrameSummary]) -> str:
        shared = self.adapter.shared_files
        for frame in reversed(frames):
            path = Path(frame.filename)
            if path.name.startswith("program_") or frame.filename == __file__:
                break
            if not (shared and re.search(shared, f"{frame.filename}:{frame.name}")):
                return f"{frame.name} in {path.parent.name}/{path.name}"
        return ""

    def message(self, error: Exception) -> str:
        return self.adapter.explain(error)[:MAX_MESSAGE]

    def _tensors(self, inputs: dict[str, Array]) -> dict[str, Any]:
        # The values are copied, since a framework may share memory with the array that it is given.
        values, made = {name: given.values.copy() for name, given in inputs.items()}, {}
        for name, given in inputs.items():
            lacking = f"cannot make a {given.dtype} tensor"
            if given.dtype in self.adapter.missing_dtypes:
                raise Unsupported(f"{lacking}: the backend lacks the dtype", lacks="dtype")
            try:
                made[name] = self.namespace["tensor"](values[name], given.dtype)
            except Exception as error:
                if self._has_dtype(given):
                    raise self._input_failure(error, "input tensor") from None
                raise Unsupported(f"{lacking}: {self.message(error)}", lacks="dtype") from None
        if layouts := " and ".join(dict.fromkeys(given.layout for given in inputs.values() if given.layout)):
            source = "\n".join(tensor_lines(inputs, lambda name: f"values[{name!r}]", self.adapter.broadcast))
            try:
                exec(source, {**self.namespace, "values": values}, made)
            except Exception as error:
                raise self._input_failure(error, f"{layouts} layout") from None
        return made

    def _has_dtype(self, given: Array) -> bool:
        with contextlib.suppress(Exception):
            self.namespace["tensor"](np.ones(2, given.values.dtype), given.dtype)
            return True
        return False

    def _input_failure(self, error: Exception, what: str) -> Exception:
        self.adapter.recover()
        text = self.message(error)
        message = f"cannot make the {what}: {Outcome('raised', message=text).error}"
        # A missing name in the generated source means that the backend lacks the method that makes this layout.
        innermost = traceback.extract_tb(error.__traceback__)[-1]
        is_absent = isinstance(error, (NameError, AttributeError)) and innermost.filename == "<string>"
        # When the reference cannot make an input, the call is unsupported: the op itself has not rejected it.
        if is_absent or not self.role["under_test"]:
            return Unsupported(message, lacks="argument")
        # Limitations search the whole text. The site is the same for all ops, and so joins them into one cause.
        message += f"\n{text}" * ("\n" in text)
        return _InputError(
            Outcome("raised", message=message, error_type=type(error).__name__, site=what, in_inputs=True)
        )

    def _placements(self, inputs: list[Any], result: Any) -> tuple[Placement, ...]:
        """Each output's strides, and whose memory it shares. It is empty if the backend cannot tell of one tensor."""
        if self._storage is None:
            return ()
        outputs = [
            (f"result{subscript(path)}", leaf) for path, leaf in leaves(result) if self.adapter.describe(leaf)
        ]
        owners: dict[Any, str] = {}
        found = []
        try:
            for name, tensor in [*zip(input_names(), inputs), *outputs]:
                owner = owners.setdefault(("object", id(tensor)), name)
                address = owner == name and 0 not in tensor.shape and self._storage(tensor)
                # Outputs that are slices of one new tensor count as sharing memory only if they start at the same offset.
                if address:
                    is_whole = address in owners or name.startswith("x")
                    start = address if is_whole else (address, tensor.storage_offset())
                    owner = owners.setdefault(start, name)
                elif owner == name and 0 not in tensor.shape and not name.startswith("x"):
                    return ()  # A tensor that is not on the device yet has the null address, whatever it shares.
                found.append(Placement("" if owner == name else owner, tuple(map(int, tensor.stride()))))
        except (AttributeError, RuntimeError, TypeError, ValueError):
            return ()
        return tuple(found[len(inputs) :])

    def _read(self, value: Any, depth: int = 0) -> Any:
        if described := self.adapter.describe(value):
            dtype, device = described
            if device != self.device:
                raise Unsupported(f"it ran on {device}, not on {self.device}", lacks="kernel")
            if dtype not in DTYPES:
                return Unreadable(f"{dtype} tensor")
            return array(self.namespace["to_numpy"](value), dtype)
        if depth > MAX_DEPTH:
            return Unreadable(f"value nested more than {MAX_DEPTH} deep")
        if isinstance(value, (tuple, list)):
            return tuple(self._read(item, depth + 1) for item in value)
        if isinstance(value, Mapping) and all(type(key) in (str, int) for key in value):
            # The keys are sorted, so that a leaf has the same place on every backend.
            return {key: self._read(value[key], depth + 1) for key in sorted(value, key=repr)}
        if isinstance(value, (np.generic, np.ndarray)) and value.dtype.kind in "biufcU":
            return value.item() if value.ndim == 0 else self._read(value.tolist(), depth)
        for plain in _SCALARS:
            if isinstance(value, plain):
                return plain(value)
        name = str(value).rpartition(".")[2].lower()
        return None if value is None else DType(name) if name in DTYPES else Unreadable(type(value).__name__)


def _is_among(result: Any, tensors: list[Any]) -> bool:
    if isinstance(result, (tuple, list)):
        return any(_is_among(part, tensors) for part in result)
    return any(result is tensor for tensor in tensors)


def _same(before: Array, now: Array) -> bool:
    if (before.dtype, before.shape) != (now.dtype, now.shape):
        return False
    # A NaN may come back from a tensor with other bits.
    return before.data == now.data or np.array_equal(before.values, now.values, equal_nan=True)
