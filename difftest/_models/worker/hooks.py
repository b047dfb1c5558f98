"""Hooks around each module's code, inside a worker. They record inputs and outputs, or override them with PyTorch's.

A hook replaces the method that the module's author wrote, since the framework's own forward hooks miss keyword
inputs on mindtorch.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from difftest._data.arrays import Values
from difftest._data.trees import map_leaves
from difftest._models.worker.lines import line_above
from difftest._models.worker.records import (
    MAX_CALLS,
    Leaf,
    ModuleCall,
    Opaque,
    PassLog,
    Reply,
    call_key,
    gradient_of,
    matched,
)
from difftest._models.worker.trees import template, tensors_in, with_tensors


class Framework(Protocol):
    def dtype_of(self, value: Any) -> str: ...  # empty for anything but a tensor

    def read(self, tensor: Any) -> Values: ...

    def make(self, values: Values, dtype: str) -> Any: ...

    def failure(self, error: Exception) -> Reply: ...


class ModuleHook:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.counts: Counter[str] = Counter()
        self.values: dict[str, Values] = {}  # the tensors that it has read, for a bundle

    @contextlib.contextmanager
    def around(self, modules: Mapping[str, Any], entry: str) -> Iterator[None]:
        own = {path: vars(module).get(entry) for path, module in modules.items()}
        for path, module in modules.items():
            vars(module)[entry] = self.wrapped(path, getattr(module, entry))
        try:
            yield
        finally:
            for path, module in modules.items():
                vars(module).pop(entry, None)
                vars(module).update({entry: own[path]} if own[path] else {})

    def wrapped(self, path: str, function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function)

        def hooked(*args: Any, **kwargs: Any) -> Any:
            self.counts[path] += 1
            # Binding makes arguments positional where it can, so a port may pass by keyword what PyTorch does not.
            bound = signature.bind(*args, **kwargs)
            return self.on_call(call_key(path, self.counts[path]), path, function, (bound.args, bound.kwargs))

        return hooked

    def on_call(self, key: str, path: str, function: Callable[..., Any], arguments: Any) -> Any:
        raise NotImplementedError

    def tensors(self, value: Any) -> dict[str, Any]:
        return tensors_in(value, self.framework.dtype_of)


def _call(function: Callable[..., Any], arguments: Any) -> Any:
    return function(*arguments[0], **arguments[1])


class RecordingHook(ModuleHook):
    """Records each module call on the reference, with its values."""

    def __init__(self, framework: Framework, bundle: str) -> None:
        super().__init__(framework)
        self.bundle = bundle
        self.calls: dict[str, ModuleCall] = {}  # in the order in which they began
        self._running: list[tuple[str, dict[str, None]]] = []
        self._is_reading = False

    def note_op(self, name: str) -> None:
        if self._running and not self._is_reading:
            self._running[-1][1][name] = None

    def leaves(self, prefix: str, value: Any) -> tuple[dict[str, Leaf], Any]:
        """A tensor that is passed twice is one leaf, since a layer may test whether its arguments are the same."""
        self._is_reading, tensors = True, self.tensors(value)
        by_id: dict[int, Leaf] = {}
        for tensor in tensors.values():
            if id(tensor) not in by_id:
                name = f"{prefix} {len(by_id)}"
                self.values[name] = self.framework.read(tensor)
                by_id[id(tensor)] = Leaf(
                    name, tuple(tensor.shape), self.framework.dtype_of(tensor), tensor.requires_grad
                )
        self._is_reading = False
        return {place: by_id[id(tensor)] for place, tensor in tensors.items()}, template(value, by_id)

    def on_call(self, key: str, path: str, function: Callable[..., Any], arguments: Any) -> Any:
        if len(self.calls) == MAX_CALLS:
            raise RuntimeError(
                f"difftest follows at most {MAX_CALLS:,} calls of modules; make the inputs shorter"
            )
        inputs, (args, kwargs) = self.leaves(f"in {key}", arguments)
        caller = self._running[-1][0] if self._running else None
        self.calls[key] = begun = ModuleCall(key, path, caller, self.bundle, args, kwargs, inputs)
        given = list(self.tensors(arguments).values())
        versions = [tensor._version for tensor in given]
        self._running.append((key, {}))
        result = _call(function, arguments)
        ops = tuple(self._running.pop()[1])
        outputs, plain = self.leaves(f"out {key}", result)
        # A tensor's `_version` counts the writes to it.
        writes_input = versions != [tensor._version for tensor in given]
        self.calls[key] = replace(begun, result=plain, outputs=outputs, ops=ops, writes_input=writes_input)
        return result


class CotangentHook(ModuleHook):
    """Adds a zero to each input and output on the reference. The gradient of that zero is the cotangent there."""

    def __init__(
        self, framework: Framework, calls: Mapping[str, ModuleCall], zeros: Mapping[str, Any]
    ) -> None:
        super().__init__(framework)
        self.calls, self.zeros = calls, zeros

    def on_call(self, key: str, path: str, function: Callable[..., Any], arguments: Any) -> Any:
        call = self.calls[key]
        return self._added(_call(function, self._added(arguments, call.inputs)), call.outputs)

    def _added(self, value: Any, leaves: Mapping[str, Leaf]) -> Any:
        own = self.tensors(value)
        sums = {
            leaf: own[place] + self.zeros[leaf.name] for place, leaf in leaves.items() if leaf.requires_grad
        }
        return with_tensors(
            value, {place: sums[leaf] for place, leaf in leaves.items() if leaf.requires_grad}
        )


class OverridingHook(ModuleHook):
    """Gives each module PyTorch's inputs, and its caller PyTorch's outputs, so that no error is handed on.

    To differentiate, give it `variables` for the overriding tensors and PyTorch's `cotangents` for them. Each tensor
    that is overridden is then multiplied by its cotangent and summed. The gradient of the sum of those `terms`
    reaches a variable or a weight through the code of one module only.
    """

    def __init__(
        self,
        framework: Framework,
        calls: Mapping[str, ModuleCall],
        overrides: Mapping[str, Values],
        skipped: Sequence[str],
        note_running: Callable[[str], None],
        variables: Mapping[str, Any] | None = None,
        cotangents: Mapping[str, Values] | None = None,
    ) -> None:
        super().__init__(framework)
        self.calls, self.overrides, self.skipped, self.note_running = calls, overrides, skipped, note_running
        self.variables, self.cotangents = variables or {}, cotangents
        self.log = PassLog(self.counts)
        self.terms: list[Any] = []
        self.used: set[str] = set()  # the variables that were handed to some module's code
        self._running = [""]

    def on_call(self, key: str, path: str, function: Callable[..., Any], arguments: Any) -> Any:
        if key not in self.calls:
            return _call(function, arguments)
        call, given = self.calls[key], self.tensors(arguments)
        if line := line_above(sys._getframe(1)):
            self.log.called_at[key] = line
        # If a port's module takes another number of tensors than PyTorch's, they cannot be paired, and are left alone.
        pairs = matched(list(given), call.inputs) if len(given) == len(call.inputs) else {}
        self._observe(given, pairs)
        if key not in self.skipped:
            self._running.append(key)
            self.note_running(key)
            try:
                result = _call(function, with_tensors(arguments, self._overrides_for(given, pairs)))
                returned = self.tensors(result)
                pairs = matched(list(returned), call.outputs)
                self._observe(returned, pairs)
                return with_tensors(result, self._overrides_for(returned, pairs))
            except Exception as error:
                self.log.raised[key] = self.framework.failure(error)
            finally:
                self._running.pop()
                self.note_running(self._running[-1])
        return map_leaves(self._stand_in, call.result)

    def _observe(self, own: Mapping[str, Any], pairs: Mapping[str, Leaf]) -> None:
        for leaf, place in {leaf: place for place, leaf in pairs.items()}.items():
            if self.cotangents is None:
                self.values[leaf.name] = self.framework.read(own[place])
            elif leaf.requires_grad and tuple(own[place].shape) == leaf.shape:
                cotangent = self.framework.make(self.cotangents[gradient_of(leaf.name)], leaf.dtype)
                self.terms.append((own[place] * cotangent).sum())

    def _overrides_for(self, own: Mapping[str, Any], pairs: Mapping[str, Leaf]) -> dict[str, Any]:
        # A port may need its indices or masks in another dtype, so an override has the dtype of what it replaces.
        overrides = {
            leaf: self._override(leaf, self.framework.dtype_of(own[place])) for place, leaf in pairs.items()
        }
        return {place: overrides[leaf] for place, leaf in pairs.items()}

    def _override(self, leaf: Leaf, dtype: str) -> Any:
        if leaf.name not in self.variables:
            return self.framework.make(np.asarray(self.overrides[leaf.name]), dtype)
        self.used.add(leaf.name)
        return self.variables[leaf.name] * 1  # A copy, since the user's code may change it in place.

    def _stand_in(self, leaf: Any) -> Any:
        """A part of PyTorch's result, for a call that raised or was skipped."""
        if isinstance(leaf, Leaf):
            return self._override(leaf, leaf.dtype)
        return None if isinstance(leaf, Opaque) else leaf
