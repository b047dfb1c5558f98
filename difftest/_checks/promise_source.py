"""A case's promise, as a script applies it."""

import ast
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from difftest._compare.numbers import is_half
from difftest._compare.outputs import comparable, promise_input
from difftest._data import syntax
from difftest._data.arrays import Array, Values
from difftest._data.calls import Ref
from difftest._data.outcomes import Outcome
from difftest._data.tasks import Task
from difftest._data.trees import Path, arrays_in, leaves, map_arrays, map_leaves, subscript
from difftest._source.literals import literal

_MOST_STACKED = 2


def outputs_within(
    task: Task, actual: Outcome, expected: Outcome, place: int
) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """The outputs that the promise only hands on at that place, each with its index there if they are stacked."""
    sides = [
        (dict(leaves(outcome.value)), np.asarray(comparable(task.case, task.call, outcome.value)[place]))
        for outcome in (actual, expected)
    ]

    def is_handed_on(output: Any, promised: Values) -> bool:
        is_alike = isinstance(output, Array) and output.values.dtype.kind == promised.dtype.kind
        return is_alike and np.array_equal(output.values, promised, equal_nan=True)

    outputs, promised = sides[0]
    indices = [(), *np.ndindex(promised.shape[:1])][: 1 + _MOST_STACKED]
    for path, index in itertools.product(outputs, indices):
        if all(is_handed_on(outputs.get(path), promised[index]) for outputs, promised in sides):
            yield path, index


def applied_promise(
    task: Task, actual: Outcome, expected: Outcome, place: int, array: Callable[[Values], str]
) -> tuple[list[str], str]:
    """Lines that end with the promise's call, and the source of what that returns at the place."""
    case, parts = task.case, task.call.parts()
    assert case.promise
    definitions = [
        node for node in syntax.parse(case.promise_source).body if isinstance(node, ast.FunctionDef)
    ]
    for definition in definitions:
        definition.returns = None
        for argument in (node for node in ast.walk(definition) if isinstance(node, ast.arg)):
            argument.annotation = None
    count = len(comparable(case, task.call, expected.value)) // len(parts)
    index, place = divmod(place, count)
    call = parts[index]
    # The script's own tensors serve as the promise's inputs, unless the call may have changed them.
    has_own = task.call.is_plain and call.written is None and not actual.changed
    inputs = [
        _widened(f"to_numpy(x{number})" if has_own else array(given.values), given)
        for number, given in enumerate(call.arrays)
    ]
    supply = iter(inputs)
    args, kwargs = map_leaves(
        lambda leaf: (
            Ref(next(supply) if isinstance(leaf, Array) else inputs[leaf.number])
            if isinstance(leaf, (Array, Ref))
            else leaf
        ),
        (call.args, call.kwargs),
    )
    arguments = [_outputs(task, actual.value, index), *(literal(value, supply, repr) for value in args)]
    arguments += [f"{name}={literal(value, supply, repr)}" for name, value in kwargs.items()]
    is_bare = count == 1 and task.call.is_plain
    if is_bare:
        out, given, named = map_arrays(promise_input, (expected.value, *call.arguments))
        is_bare = not isinstance(case.promise(out, *given, **named), (tuple, list))
    definitions[0].name = "promise"
    lines = [*map(ast.unparse, reversed(definitions)), f"promised = promise({', '.join(arguments)})"]
    return lines, "promised" if is_bare else f"promised[{place}]"


def _outputs(task: Task, value: Any, index: int) -> str:
    """Source for the outputs of one part of the call, in NumPy."""
    vmap, is_a_round = task.call.vmap, bool(task.call.dynamic or task.call.again or task.call.overlaps_later)
    root, value = (f"result[{index}]", value[index]) if is_a_round else ("result", value)
    sources = [
        _widened(f"to_numpy({root}{subscript(path)})", leaf)
        for path, leaf in leaves(value)
        if isinstance(leaf, Array)
    ]
    if vmap:
        axes = (
            itertools.repeat(vmap.out_axes, len(arrays_in(value)))
            if isinstance(vmap.out_axes, int)
            else vmap.out_axes
        )
        sources = [f"{source}.take({index}, {axis})" for source, axis in zip(sources, axes, strict=True)]
    return literal(value, iter(sources), repr)


def _widened(source: str, given: Array) -> str:
    """The promise's own arithmetic must not round as coarsely as 16 bits do."""
    return f"{source}.astype(float)" if is_half(given.dtype) else source
