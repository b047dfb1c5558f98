"""Hooks around each module's code, inside a worker. They record inputs and outputs, or override them with PyTorch's.

A hook replaces the method that the module's author wrote, since the framework's own forward hooks miss keyword
inputs on mindtorch.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from difftest._data.arrays import Values, is_inexact
from difftest._data.model_kit import ModelKit
from difftest._models.worker.lines import line_above
from difftest._models.worker.matching import matched, matched_arguments
from difftest._models.worker.records import (
    MAX_CALLS,
    Dropout,
    Leaf,
    ModuleCall,
    Opaque,
    OverriddenPass,
    PassLog,
    Reply,
    Returned,
    call_key,
    gradient_of,
)
from difftest._models.worker.signatures import positional
from difftest._models.worker.trees import is_number, parts_of, template, tensors_in, with_fields, with_tensors


class Framework(Protocol):
    def dtype_of(self, value: Any) -> str: ...  # empty for anything but a tensor

    def read(self, tensor: Any) -> Values: ...

    def make(self, values: Values, dtype: str) -> Any: ...

    def dropouts(self) -> list[Dropout]: ...  # those applied since it was last asked

    def failure(self, error: Exception) -> Reply: ...


class Invocation(NamedTuple):
    """A call that a hook has caught."""

    key: str
    path: str
    function: Callable[..., Any]
    names: tuple[str, ...]  # of the function's positional parameters

    def run(self, arguments: Any) -> Any:
        return self.function(*arguments[0], **arguments[1])


class ModuleHook:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.counts: Counter[str] = Counter()
        self.values: dict[str, Values] = {}  # the tensors that it has read, for a bundle
        self._entered: set[str] = set()  # the paths of the modules that were entered for their own gradient

    @contextlib.contextmanager
    def around(self, modules: Mapping[str, Any], kit: ModelKit) -> Iterator[None]:
        replaced = []
        for path, module in modules.items():
            # A gradient that is written by hand runs the author's method with autograd off, so it is hooked outside.
            for entry in filter(None, (kit.backward_entry(module), kit.entry)):
                replaced.append((vars(module), entry, vars(module).get(entry)))
                hooked = self.wrapped(
                    path, getattr(module, entry), getattr(module, kit.entry), entry != kit.entry
                )
                vars(module)[entry] = hooked
        try:
            yield
        finally:
            for attributes, entry, own in replaced:
                attributes.pop(entry, None)
                attributes.update({entry: own} if own else {})

    def wrapped(
        self, path: str, function: Callable[..., Any], written: Any = None, is_outer: bool = False
    ) -> Callable[..., Any]:
        """`written` is the method that names the parameters, if that is not `function`."""
        names = tuple(parameter.name for parameter in positional(written or function))

        @functools.wraps(function, updated=())
        def hooked(*args: Any, **kwargs: Any) -> Any:
            if path in self._entered:
                return function(*args, **kwargs)
            self.counts[path] += 1
            self._entered.update([path] * is_outer)
            try:
                return self.on_call(
                    Invocation(call_key(path, self.counts[path]), path, function, names), (args, kwargs)
                )
            finally:
                self._entered.discard(path)

        return hooked

    def on_call(self, invocation: Invocation, arguments: Any) -> Any:
        return invocation.run(arguments)

    def tensors(self, value: Any) -> dict[str, Any]:
        return tensors_in(value, self.framework.dtype_of)

    def dtype_of(self, value: Any) -> str:
        """The dtype of a tensor or of a Python number. It is empty for anything else."""
        if is_number(value):
            # An integer too large for any dtype is an object to NumPy.
            return name if (name := np.asarray(value).dtype.name) != "object" else ""
        return self.framework.dtype_of(value)

    def read(self, value: Any) -> Values:
        return np.array(value) if is_number(value) else self.framework.read(value)

    def returned(self, result: Any, call: ModuleCall) -> tuple[Returned, dict[str, Any]]:
        """Also gives the result's tensors and numbers by place."""
        own, matches = tensors_in(result, self.dtype_of), matched(result, call.result, self.dtype_of)
        places = {
            place: replace(leaf, dtype=self.dtype_of(own[place]), is_number=is_number(own[place]))
            for place, leaf in matches.items()
            if leaf
        }
        return Returned(places, tuple(place for place in matches if place not in places), len(own)), own


class RecordingHook(ModuleHook):
    """Records each module call on the reference, with its values."""

    def __init__(self, framework: Framework, bundle: str, batch: int) -> None:
        super().__init__(framework)
        self.bundle, self.batch = bundle, batch
        self.calls: dict[str, ModuleCall] = {}  # in the order in which they began
        self._running: list[tuple[str, dict[str, None], list[Dropout]]] = []
        self._is_reading = False

    def note_op(self, name: str) -> None:
        if self._running and not self._is_reading:
            self._running[-1][1][name] = None

    def leaves(self, prefix: str, value: Any, found: Mapping[str, Any]) -> tuple[dict[str, Leaf], Any]:
        """A leaf for each place in `found`, and the value's template.

        A tensor that is passed twice is one leaf, since a layer may test whether its arguments are the same.
        """
        self._is_reading = True
        distinct: dict[object, Leaf] = {}
        leaves = {}
        for place, item in found.items():
            if (identity := place if is_number(item) else id(item)) not in distinct:
                name = f"{prefix} {len(distinct)}"
                self.values[name] = values = self.read(item)
                requires_grad = getattr(item, "requires_grad", False)
                distinct[identity] = Leaf(
                    name, values.shape, self.dtype_of(item), requires_grad, is_number(item)
                )
            leaves[place] = distinct[identity]
        self._is_reading = False
        return leaves, template(value, leaves)

    def on_call(self, invocation: Invocation, arguments: Any) -> Any:
        if len(self.calls) == MAX_CALLS:
            raise RuntimeError(
                f"difftest follows at most {MAX_CALLS:,} calls of modules; make the inputs shorter"
            )
        key, given = invocation.key, self.tensors(arguments)
        inputs, (args, kwargs) = self.leaves(f"in {key}", arguments, given)
        caller = self._running[-1][0] if self._running else None
        self.calls[key] = ModuleCall(
            key, invocation.path, caller, self.bundle, args, kwargs, inputs, batch=self.batch
        )
        # A tensor's `_version` counts the writes to it.
        versions = [tensor._version for tensor in given.values()]
        self._note_dropouts()
        self._running.append((key, {}, []))
        result = invocation.run(arguments)
        self._note_dropouts()
        _, ops, dropouts = self._running.pop()
        outputs, plain = self.leaves(f"out {key}", result, tensors_in(result, self.dtype_of))
        self.calls[key] = replace(
            self.calls[key],
            result=plain,
            outputs=outputs,
            names=invocation.names,
            ops=tuple(ops),
            dropouts=tuple(dropouts),
            writes_input=versions != [tensor._version for tensor in given.values()],
        )
        return result

    def _note_dropouts(self) -> None:
        if self._running:
            self._running[-1][2].extend(self.framework.dropouts())


class CotangentHook(ModuleHook):
    """Adds a zero to each input and output on the reference. The gradient of that zero is the cotangent there."""

    def __init__(
        self, framework: Framework, calls: Mapping[str, ModuleCall], zeros: Mapping[str, Any]
    ) -> None:
        super().__init__(framework)
        self.calls, self.zeros = calls, zeros

    def on_call(self, invocation: Invocation, arguments: Any) -> Any:
        call = self.calls[invocation.key]
        return self._added(invocation.run(self._added(arguments, call.inputs)), call.outputs)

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
        request: OverriddenPass,
        note_running: Callable[[str], None],
        variables: Mapping[str, Any] | None = None,
        cotangents: Mapping[str, Values] | None = None,
    ) -> None:
        super().__init__(framework)
        self.calls, self.overrides, self.request, self.note_running = calls, overrides, request, note_running
        self.variables, self.cotangents = variables or {}, cotangents
        self.log = PassLog(self.counts)
        self.terms: list[Any] = []
        self.used: set[str] = set()  # the variables that were handed to some module's code
        self._running = [""]

    def on_call(self, invocation: Invocation, arguments: Any) -> Any:
        if (key := invocation.key) not in self.calls:
            return invocation.run(arguments)
        call, given = self.calls[key], self.tensors(arguments)
        if line := line_above(sys._getframe(1)):
            self.log.called_at[key] = line
        pairs = matched_arguments(arguments, invocation.names, call, self.framework.dtype_of)
        # A port may need its indices or masks in another dtype, so an override has the dtype of what it replaces.
        inputs = {place: replace(leaf, dtype=self.dtype_of(given[place])) for place, leaf in pairs.items()}
        args, kwargs = template(arguments, inputs)
        self.log.calls[key] = replace(call, args=args, kwargs=kwargs, inputs=inputs)
        arguments = self._overridden(arguments, given, inputs)
        if key not in self.request.skipped:
            self._switch_to([*self._running, key])
            try:
                result = invocation.run(arguments)
                self.log.returned[key], own = self.returned(result, call)
                return self._overridden(result, own, self.log.returned[key].places)
            except Exception as error:
                self.log.raised[key] = self.framework.failure(error)
            finally:
                self._switch_to(self._running[:-1])
        return self._substitute(call.result)

    def _switch_to(self, running: list[str]) -> None:
        if dropouts := self.framework.dropouts():
            self.log.dropouts.setdefault(self._running[-1], []).extend(dropouts)
        self._running = running
        self.note_running(running[-1])

    def _overridden(self, value: Any, own: Mapping[str, Any], leaves: Mapping[str, Leaf]) -> Any:
        """Observes the value's own tensors, and returns it with PyTorch's in their places."""
        overrides = {}
        for place, leaf in leaves.items():
            if leaf.name not in overrides:
                self._observe(own[place], leaf)
                is_kept = leaf.name in self.request.kept
                overrides[leaf.name] = None if is_kept else self._override(leaf, own[place])
        replacements = {place: overrides[leaf.name] for place, leaf in leaves.items()}
        return with_tensors(value, {place: item for place, item in replacements.items() if item is not None})

    def _observe(self, own: Any, leaf: Leaf) -> None:
        if self.cotangents is None:
            self.values[leaf.name] = self.read(own)
        elif self._has_gradient(leaf) and tuple(own.shape) == leaf.shape:
            cotangent = self.framework.make(self.cotangents[gradient_of(leaf.name)], leaf.dtype)
            self.terms.append((own * cotangent).sum())

    def _has_gradient(self, leaf: Leaf) -> bool:
        is_floating = is_inexact(leaf.dtype) and not leaf.is_number
        return is_floating and leaf.name in self.variables and leaf.name not in self.request.kept

    def _override(self, leaf: Leaf, own: Any = None) -> Any:
        if not self._has_gradient(leaf):
            values = np.asarray(self.overrides[leaf.name])
            if leaf.is_number:
                return values if isinstance(own, np.ndarray) else values.tolist()
            return self.framework.make(values, leaf.dtype)
        self.used.add(leaf.name)
        copied = self.variables[leaf.name] * 1  # The user's code may change it in place.
        return copied if own is None or own.dtype == copied.dtype else copied.to(own.dtype)

    def _substitute(self, result: Any) -> Any:
        """PyTorch's result, for a call that raised or was skipped."""
        if isinstance(result, Leaf):
            return self._override(result)
        parts = {key: self._substitute(part) for key, part in parts_of(result).items()}
        if isinstance(result, (tuple, list, dict)):
            return parts if isinstance(result, dict) else type(result)(parts.values())
        return (with_fields(parts) or None) if isinstance(result, Opaque) else result
