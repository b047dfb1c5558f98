"""A mismatch as source: lines for a reproducer, which fail for as long as the mismatch lasts."""

import ast
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from difftest._compare.numbers import widen
from difftest._compare.outputs import Mismatch, as_array
from difftest._data.arrays import Array, DType, Values
from difftest._data.outcomes import Outcome, Unreadable
from difftest._data.tasks import Task
from difftest._data.trees import arrays_in, leaves, subscript
from difftest._source.literals import elements, literal, numpy_source
from difftest._source.scripts import DATA_FILE
from difftest.adapter import Adapter

MAX_INLINE = 4096  # elements; larger arrays go in a file beside the script
_UNEQUAL = "f'got {actual.tolist()}, expected {expected.tolist()}'"


@dataclass
class Script:
    """A reproducer that is being written for a task."""

    adapter: Adapter
    task: Task
    outcome: Outcome  # what the target did with the task
    large_arrays: dict[str, Any] = field(default_factory=dict)  # what belongs in the data file

    def array(self, values: Values) -> str:
        """Source for a NumPy array."""
        if values.size <= MAX_INLINE:
            return numpy_source(Array(values.dtype.name, values.shape, values.tobytes()))
        name = f"a{len(self.large_arrays)}"
        self.large_arrays[name] = values
        return f"np.load(__import__('pathlib').Path(__file__).with_name({DATA_FILE!r}))[{name!r}]"


def assertion_of(mismatch: Mismatch, script: Script) -> list[str]:
    expected = mismatch.expected
    if mismatch.kind == "structure":
        outline = (
            "lambda v: [outline(i) for i in v] if isinstance(v, (tuple, list)) "
            "else {k: outline(i) for k, i in v.items()} if isinstance(v, dict) "
            "else 'tensor' if hasattr(v, 'shape') else type(v).__name__"
        )
        return [f"outline = {outline}", *_equal("outline(result)", _outline(expected), "the structure")]
    if mismatch.subject == "input":
        return _input_assertion(mismatch.path[0], expected, script)
    lines = _promise(script) if mismatch.subject == "promised" else []
    actual = f"{mismatch.subject}{subscript(mismatch.path)}"
    if mismatch.kind == "missing":
        return [f"assert {actual} is not None, 'the gradient is None'"]
    if mismatch.kind == "aliasing":
        shared, right = expected
        other, fault = (right, "does not share") if right else (shared, "shares")
        test = f"storage({actual}) {'==' if right else '!='} storage({other})"
        return [
            f"storage = lambda t: {script.adapter.storage()}",
            f"assert {test}, {f'{actual} {fault} memory with {other}'!r}",
        ]
    if mismatch.kind == "strides":
        axes, strides = expected
        return _equal(f"[{actual}.stride()[axis] for axis in {axes}]", strides, "the list of strides")
    if mismatch.kind == "shape":
        return _equal(f"tuple({actual}.shape)", expected.shape, "the shape")
    if mismatch.kind == "dtype":
        return _equal(f"str({actual}.dtype).rpartition('.')[2].lower()", expected.dtype, "the dtype")
    found = mismatch.discrepancy
    if found is None and mismatch.subject == "promised":
        # If there is no shape to expect, it is the promise itself that raises.
        return lines if expected is None else [*lines, *_equal(f"np.shape({actual})", expected, "the shape")]
    if found is None and isinstance(expected, DType):
        return _equal(f"str({actual}).rpartition('.')[2].lower()", expected.name, "the dtype")
    if found is None and isinstance(expected, (Array, np.ndarray, np.generic)):
        values = expected.values if isinstance(expected, Array) else np.asarray(expected)
        if mismatch.kind == "zero-sign":
            return [
                _close(f"np.signbit(to_numpy({actual}).real), {script.array(np.signbit(values.real))}", 0)
            ]
        wrong = as_array(dict(leaves(script.outcome.value)).get(mismatch.path))
        return [_close(f"to_numpy({actual}), {script.array(values)}", _tolerance(wrong, values, 1e-5))]
    if found is None:
        return _equal(actual, expected, "the value")
    if mismatch.subject != "promised":
        absent = "0" if mismatch.subject == "grads" else actual
        actual = f"to_numpy({actual}) if hasattr({actual}, 'dtype') else {absent}"
    # Only the elements that differ are asserted: the rest may be free, or another finding's.
    where = np.flatnonzero(found.wrong)[:8]
    picks = "" if len(where) == found.wrong.size else f"[{where.tolist()}]"
    expected_values = found.expected.reshape(-1)[where]
    lines += [f"actual = np.ravel({actual}){picks}", f"expected = {script.array(expected_values)}"]
    if mismatch.kind == "zero-sign":
        return [*lines, f"assert (np.signbit(actual.real) == np.signbit(expected.real)).all(), {_UNEQUAL}"]
    allowed = np.broadcast_to(found.allowed, found.wrong.shape).reshape(-1)[where]
    if not allowed.any():
        return [*lines, f"assert np.array_equal(actual, expected, equal_nan=True), {_UNEQUAL}"]
    atol = elements(np.array([_rounded_down(bound) for bound in allowed.tolist()]))
    # Element by element, since NumPy 1 cannot take an array of tolerances where a value is not finite.
    close = f"np.isclose(a, e, 0, atol, equal_nan=True) for a, e, atol in zip(actual, expected, {atol})"
    return [*lines, f"assert len(actual) == len(expected) and all({close}), {_UNEQUAL}"]


def _equal(source: str, expected: Any, what: str) -> list[str]:
    return [
        f"actual, expected = {source}, {expected!r}",
        f"assert actual == expected, f'{what} is {{actual}}, not {{expected}}'",
    ]


def _input_assertion(index: int, expected: Array, script: Script) -> list[str]:
    before, now = script.task.call.arrays[index], f"to_numpy(x{index})"
    unchanged = f"np.array_equal({now}, {script.array(before.values)}, equal_nan=True)"
    if expected == before:
        return [f"assert {unchanged}, f'input {index} is changed: {{x{index}}}'"]
    # A step may be smaller than any tolerance, so the first line asks only that there is one.
    lines = [f"assert not {unchanged}, 'input {index} is not changed'"]
    if script.task.case.compare != "random":
        rtol = _tolerance(dict(script.outcome.changed).get(index), expected.values, 1e-4)
        lines.append(_close(f"{now}, {script.array(expected.values)}, strict=True", rtol))
    return lines


def _tolerance(wrong: Array | None, right: Values, most: float) -> float:
    """A relative tolerance of at most `most`, which the values that were reported as wrong do not meet."""
    if right.dtype.kind not in "fc":
        return 0.0
    if wrong is None or wrong.shape != right.shape:
        return most
    with np.errstate(all="ignore"):
        errors = np.abs(widen(wrong.values) - widen(right)) / np.abs(widen(right))
    # A NaN among the errors comes from two equal zeros, or from a value that no tolerance excuses.
    worst = float(np.max(errors, where=errors > 0, initial=0))
    return most if not worst or worst >= 2 * most else _rounded_down(worst / 2)


def _close(arguments: str, rtol: float) -> str:
    # `assert_allclose` computes in floats, which cannot tell two large integers apart.
    if not rtol:
        return f"np.testing.assert_array_equal({arguments})"
    return f"np.testing.assert_allclose({arguments}, rtol={rtol:g})"


def _promise(script: Script) -> list[str]:
    """Lines that apply the case's promise to `result`, and leave what it returns in `promised`."""
    task = script.task
    definitions = [
        node for node in ast.parse(task.case.promise_source).body if isinstance(node, ast.FunctionDef)
    ]
    for definition in definitions:
        for node in ast.walk(definition):
            if isinstance(node, ast.arg):
                node.annotation = None
        definition.returns = None
        definition.body = definition.body[1:] if ast.get_docstring(definition) else definition.body
    definitions[0].name = "promise"
    invocations = []
    for index, call in enumerate(task.call.parts()):
        args, kwargs = call.arguments
        arrays = iter([f"wide({script.array(given.values)})" for given in arrays_in((args, kwargs))])
        arguments = [literal(argument, arrays, repr) for argument in args]
        arguments += [f"{name}={literal(argument, arrays, repr)}" for name, argument in kwargs.items()]
        out = f"read(result[{index}])" if task.call.dynamic or task.call.again else "read(result)"
        if task.call.vmap:
            axes = task.call.vmap.out_axes
            axis = axes if isinstance(axes, int) else f"{axes}[i]"
            several = f"[each.take({index}, {axis}) for i, each in enumerate(y)]"
            out = f"(lambda y: {several} if isinstance(y, list) else y.take({index}, {axes}))({out})"
        invocations.append(f"promise({out}, {', '.join(arguments)})")
    return [
        *map(ast.unparse, definitions),
        "wide = lambda a: a.astype({'f': float, 'c': complex}.get(a.dtype.kind, a.dtype))",
        "read = lambda y: [read(each) for each in y] if isinstance(y, (tuple, list)) "
        "else {k: read(each) for k, each in y.items()} if isinstance(y, dict) "
        "else wide(to_numpy(y)) if hasattr(y, 'dtype') else y",
        f"promised = [each for p in [{', '.join(invocations)}] for each in (p if isinstance(p, (tuple, list)) else [p])]",
    ]


def _outline(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_outline(item) for item in value]
    if isinstance(value, dict):
        return {key: _outline(item) for key, item in value.items()}
    if isinstance(value, Unreadable):
        return value.what
    return "tensor" if isinstance(value, Array) else type(value).__name__


def _rounded_down(value: float) -> float:
    if not 0 < value < math.inf:
        return 0.0
    rounded = float(f"{value:.2g}")
    return rounded if rounded <= value else float(f"{value * 0.95:.2g}")
