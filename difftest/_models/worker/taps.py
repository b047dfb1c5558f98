"""Taps sit around each module's code, inside a worker. They record what passes, or put PyTorch's values in its place.

A tap replaces the method that the module's author wrote, since hooks miss keyword inputs on mindtorch.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from difftest._data.arrays import Values
from difftest._data.trees import map_leaves
from difftest._models.worker.layout import line_above
from difftest._models.worker.records import (
    MAX_VISITS,
    Leaf,
    Opaque,
    Reply,
    Visit,
    Walk,
    gradient_of,
    matched,
    visit_key,
)
from difftest._models.worker.trees import template, tensors_in, with_tensors


class Framework(Protocol):
    def dtype_of(self, value: Any) -> str: ...  # it is empty for what is no tensor

    def read(self, tensor: Any) -> Values: ...

    def make(self, values: Values, dtype: str) -> Any: ...

    def failure(self, error: Exception) -> Reply: ...


class Tap:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.counts: Counter[str] = Counter()
        self.values: dict[str, Values] = {}  # what it saw, for a bundle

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

        def tapped(*args: Any, **kwargs: Any) -> Any:
            self.counts[path] += 1
            # Arguments are put in the order of the signature, so that it is no matter which came as keywords.
            bound = signature.bind(*args, **kwargs)
            return self.visit(visit_key(path, self.counts[path]), path, function, (bound.args, bound.kwargs))

        return tapped

    def visit(self, key: str, path: str, function: Callable[..., Any], arguments: Any) -> Any:
        raise NotImplementedError

    def tensors(self, value: Any) -> dict[str, Any]:
        return tensors_in(value, self.framework.dtype_of)


def _call(function: Callable[..., Any], arguments: Any) -> Any:
    return function(*arguments[0], **arguments[1])


class RecordingTap(Tap):
    """Notes each visit on the reference, with its values."""

    def __init__(self, framework: Framework, bundle: str) -> None:
        super().__init__(framework)
        self.bundle = bundle
        self.visits: dict[str, Visit] = {}  # in the order in which they began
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

    def visit(self, key: str, path: str, function: Callable[..., Any], arguments: Any) -> Any:
        if len(self.visits) == MAX_VISITS:
            raise RuntimeError(
                f"difftest follows at most {MAX_VISITS:,} calls of modules; make the inputs shorter"
            )
        inputs, (args, kwargs) = self.leaves(f"in {key}", arguments)
        caller = self._running[-1][0] if self._running else None
        self.visits[key] = begun = Visit(key, path, caller, self.bundle, args, kwargs, inputs)
        given = list(self.tensors(arguments).values())
        versions = [each._version for each in given]
        self._running.append((key, {}))
        result = _call(function, arguments)
        ops = tuple(self._running.pop()[1])
        outputs, plain = self.leaves(f"out {key}", result)
        # PyTorch counts the writes to each tensor.
        writes_input = versions != [each._version for each in given]
        self.visits[key] = replace(begun, result=plain, outputs=outputs, ops=ops, writes_input=writes_input)
        return result


class Adder(Tap):
    """Adds a zero to each input and output on the reference. The gradient of that zero is the one that flows there."""

    def __init__(self, framework: Framework, visits: Mapping[str, Visit], zeros: Mapping[str, Any]) -> None:
        super().__init__(framework)
        self.visits, self.zeros = visits, zeros

    def visit(self, key: str, path: str, function: Callable[..., Any], arguments: Any) -> Any:
        visit = self.visits[key]
        return self._added(_call(function, self._added(arguments, visit.inputs)), visit.outputs)

    def _added(self, value: Any, leaves: Mapping[str, Leaf]) -> Any:
        own = self.tensors(value)
        sums = {leaf: own[place] + self.zeros[leaf.name] for place, leaf in leaves.items() if leaf.learns}
        return with_tensors(value, {place: sums[leaf] for place, leaf in leaves.items() if leaf.learns})


class Pinner(Tap):
    """Gives each module PyTorch's inputs, and its caller PyTorch's outputs, so that no error is handed on.

    To differentiate, give it `variables` for the pinned tensors and the `cotangents` that flow there on PyTorch.
    Each tensor that a pin displaces is then weighed by its cotangent. The gradient of the sum of those `terms`
    reaches a variable or a weight through the code of one module alone.
    """

    def __init__(
        self,
        framework: Framework,
        visits: Mapping[str, Visit],
        pins: Mapping[str, Values],
        skipped: Sequence[str],
        announce: Callable[[str], None],
        variables: Mapping[str, Any] | None = None,
        cotangents: Mapping[str, Values] | None = None,
    ) -> None:
        super().__init__(framework)
        self.visits, self.pins, self.skipped, self.announce = visits, pins, skipped, announce
        self.variables, self.cotangents = variables or {}, cotangents
        self.walk = Walk(self.counts)
        self.terms: list[Any] = []
        self.used: set[str] = set()  # the variables that were handed to some module's code
        self._running = [""]

    def visit(self, key: str, path: str, function: Callable[..., Any], arguments: Any) -> Any:
        if key not in self.visits:
            return _call(function, arguments)
        visit, given = self.visits[key], self.tensors(arguments)
        if line := line_above(sys._getframe(1)):
            self.walk.called_at[key] = line
        # Where a port's module takes other tensors than PyTorch's does, none can be told for another.
        pairs = matched(list(given), visit.inputs) if len(given) == len(visit.inputs) else {}
        self._displace(given, pairs)
        if key not in self.skipped:
            self._running.append(key)
            self.announce(key)
            try:
                result = _call(function, with_tensors(arguments, self._pinned(given, pairs)))
                returned = self.tensors(result)
                pairs = matched(list(returned), visit.outputs)
                self._displace(returned, pairs)
                return with_tensors(result, self._pinned(returned, pairs))
            except Exception as error:
                self.walk.raised[key] = self.framework.failure(error)
            finally:
                self._running.pop()
                self.announce(self._running[-1])
        return map_leaves(partial(self._stand_in, visit), visit.result)

    def _displace(self, own: Mapping[str, Any], pairs: Mapping[str, Leaf]) -> None:
        for leaf, place in {leaf: place for place, leaf in pairs.items()}.items():
            if self.cotangents is None:
                self.values[leaf.name] = self.framework.read(own[place])
            elif leaf.learns and tuple(own[place].shape) == leaf.shape:
                cotangent = self.framework.make(self.cotangents[gradient_of(leaf.name)], leaf.dtype)
                self.terms.append((own[place] * cotangent).sum())

    def _pinned(self, own: Mapping[str, Any], pairs: Mapping[str, Leaf]) -> dict[str, Any]:
        # A port may need its indices or masks in another dtype, which it keeps.
        pins = {leaf: self._pin(leaf, self.framework.dtype_of(own[place])) for place, leaf in pairs.items()}
        return {place: pins[leaf] for place, leaf in pairs.items()}

    def _pin(self, leaf: Leaf, dtype: str) -> Any:
        if leaf.name not in self.variables:
            return self.framework.make(np.asarray(self.pins[leaf.name]), dtype)
        self.used.add(leaf.name)
        return self.variables[leaf.name] * 1  # The user's code may change it in place.

    def _stand_in(self, visit: Visit, leaf: Any) -> Any:
        return (
            self._pin(leaf, leaf.dtype)
            if isinstance(leaf, Leaf)
            else None
            if isinstance(leaf, Opaque)
            else leaf
        )
