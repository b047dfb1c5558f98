"""A mismatch as source: the last lines of a script, which fail for as long as the mismatch lasts.

They use the worker's names, such as `result`, `grads`, `x0` and `to_numpy`, which the script's writer replaces.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from difftest._checks.promise_source import applied_promise, outputs_within
from difftest._compare.closeness import Closeness, separating, significant, usual
from difftest._compare.numbers import Discrepancy, coarsest, rounding, same, widen
from difftest._compare.outputs import Mismatch, as_array, comparable
from difftest._data.arrays import Array, DType, Values, is_inexact
from difftest._data.calls import is_layer, is_optimizer
from difftest._data.outcomes import Outcome
from difftest._data.tasks import Task
from difftest._data.trees import Path, arrays_in, leaves, subscript
from difftest._source.array_source import list_source, values_source
from difftest._source.formatting import remark
from difftest._source.rewriting import substituted
from difftest.adapter import Adapter

_SHOWN = 12  # elements; of a larger array, one is asserted
_MOST_OUTPUTS = 3


class Observed(NamedTuple):
    """The values that an assertion looks at."""

    source: str
    wrong: Values
    right: Values


@dataclass
class Script:
    """A script that is being written for a task."""

    adapter: Adapter
    task: Task
    outcome: Outcome  # what the target did with the task
    expected: Outcome = field(default_factory=lambda: Outcome("skipped"))
    reference: str = "the reference"  # its name
    large_arrays: dict[str, Any] = field(default_factory=dict)  # what belongs in the data file
    gives: str = ""  # a remark on the call: what it does wrong
    observed: Observed | None = None

    def values(self, values: Values) -> str:
        """Source for these values, apart from their dtype."""
        if source := values_source(values):
            return source
        name = f"a{len(self.large_arrays)}"
        self.large_arrays[name] = values
        return f"data[{name!r}]"

    def array(self, values: Values) -> str:
        """Source for a NumPy array."""
        return f"np.array({self.values(values)}, {values.dtype.name!r})"

    def due(self, assertion: str, found: Discrepancy | None = None) -> list[str]:
        """The assertion, with a remark on who says so."""
        is_refereed = found and found.side in ("reference", "both")
        return [
            remark(
                f"the truth, by {found.referee}" if found and is_refereed else f"as {self.reference} does"
            ),
            assertion,
        ]


def assertion_of(mismatch: Mismatch, script: Script) -> list[str]:
    expected, actual = mismatch.expected, f"{mismatch.subject}{subscript(mismatch.path)}"
    if mismatch.subject == "input":
        return _of_an_input(mismatch.path[0], expected, script)
    if mismatch.subject == "promised":
        return _of_a_promise(mismatch, script)
    if mismatch.kind == "structure":
        script.gives = f"returns {mismatch.detail['found']}"
        return script.due(f"assert {_structure_test('result', script.outcome.value, expected)}")
    given: Any = dict(leaves(script.outcome.value)).get(mismatch.path)
    if given is None and mismatch.subject == "grads":
        script.gives = "gives None"
        return script.due(f"assert {actual} is not None")
    if mismatch.kind == "aliasing":
        shared, right = expected
        script.gives = "shares its memory" if shared else "makes a copy"
        first, second = (
            substituted(script.adapter.storage(), {"t": name}) for name in (actual, right or shared)
        )
        return script.due(f"assert {first} {'==' if right else '!='} {second}")
    if mismatch.kind == "strides":
        axes, strides = expected
        script.gives = f"has the strides {mismatch.detail['found']}"
        return [
            remark("as in eager mode"),
            f"assert [{actual}.stride()[axis] for axis in {axes}] == {strides}",
        ]
    if mismatch.kind == "shape":
        script.gives = (
            f"{actual} has the shape {given.shape}"
            if _is_a_part(mismatch)
            else f"gives the shape {given.shape}"
        )
        return script.due(f"assert {actual}.shape == {expected.shape}, {actual}.shape")
    if mismatch.kind == "dtype":
        script.gives = f"{actual} is {given.dtype}" if _is_a_part(mismatch) else f"gives {given.dtype}"
        due = script.adapter.dtype_source(expected.dtype)
        return script.due(f"assert {actual}.dtype == {due}, {actual}.dtype")
    wrong = as_array(given)
    if wrong is None or (
        mismatch.discrepancy is None and not isinstance(expected, (Array, np.ndarray, np.generic))
    ):
        script.gives = f"gives {mismatch.detail.get('found', 'another value')}"
        due = script.adapter.dtype_source(expected.name) if isinstance(expected, DType) else repr(expected)
        return script.due(f"assert {actual} == {due}, {actual}")
    found = mismatch.discrepancy or _discrepancy(mismatch, wrong, getattr(expected, "values", expected))
    return _of_values(
        f"to_numpy({actual})" if isinstance(given, Array) else actual, wrong.values, found, script
    )


def _is_a_part(mismatch: Mismatch) -> bool:
    return mismatch.subject == "result" and bool(mismatch.path)


def _discrepancy(mismatch: Mismatch, wrong: Array, expected: Any) -> Discrepancy:
    """For arrays that were compared by another rule than the one for numbers."""
    right = np.asarray(expected)
    if mismatch.kind == "zero-sign":
        return Discrepancy("zero-sign", np.signbit(wrong.values.real) != np.signbit(right.real), right, 0.0)
    with np.errstate(all="ignore"):
        # The step of an in-place op may be smaller than any usual tolerance.
        error = np.nan_to_num(np.abs(widen(wrong.values) - widen(right)), nan=np.inf, posinf=np.inf)
        allowed = np.fmin(rounding(right, wrong.dtype), error.max() / 4) if is_inexact(wrong.dtype) else 0.0
        return Discrepancy(mismatch.kind, ~same(wrong.values, right) & (error >= allowed), right, allowed)


def _of_values(source: str, wrong: Values, found: Discrepancy, script: Script) -> list[str]:
    """A small array is asserted whole, unless an element that was not reported would fail too."""
    shape = found.wrong.shape
    if wrong.shape != shape:
        source, wrong = f"{source}.reshape({shape})", wrong.reshape(shape)
    right, allowed = (np.broadcast_to(part, shape) for part in (found.expected, found.allowed))
    with np.errstate(all="ignore"):
        excess = np.nan_to_num(np.abs(widen(wrong) - widen(right)) / (allowed + 1e-300), nan=np.inf)
    worst = np.unravel_index(np.argmax(np.where(found.wrong, excess, -1)), shape)
    dtypes = (given.dtype for given in arrays_in(script.outcome.value) or script.task.call.arrays)
    dtype = coarsest(*dtypes) or "float64"
    for index in [(), worst] if wrong.size <= _SHOWN else [worst]:
        own, due, is_reported = (np.asarray(part[index]) for part in (wrong, right, found.wrong))
        # A NaN that should be there, or should not, is a part of the same fault.
        is_reported = is_reported | (np.isfinite(own) != np.isfinite(due))
        picked = source + (f"[{', '.join(map(str, index))}]" if index else "")
        output = re.search(r"result(\[\d+\])+", source)
        at = picked.removeprefix(source) and f" at {picked.removeprefix(source)}"
        at += (
            f" in {output[0]}"
            if output and not is_layer(script.task.call.op) and not is_optimizer(script.task.call.op)
            else ""
        )
        script.observed, script.gives = Observed(picked, own, due), f"gives {list_source(own)}{at}"
        if found.kind == "zero-sign":
            if (np.signbit(own.real) == np.signbit(due.real))[~is_reported].all():
                signs = f"np.signbit({picked}{'.real' * (own.dtype.kind == 'c')})"
                return script.due(
                    f"np.testing.assert_array_equal({signs}, {list_source(np.signbit(due.real))})"
                )
        elif due.dtype.kind not in "fc":
            return script.due(f"np.testing.assert_array_equal({picked}, {list_source(due)})", found)
        elif (close := separating(own, due, np.asarray(allowed[index]), dtype)) and close.holds(own)[
            ~is_reported
        ].all():
            if own.dtype.kind in "fc" and close.digits < np.finfo(own.dtype).precision:
                script.gives = f"gives {list_source(significant(own, close.digits))}{at}"
            return script.due(_close(picked, close), found)
    return script.due(f"np.testing.assert_array_equal({picked}, {script.array(due)})", found)


def _close(source: str, close: Closeness) -> str:
    tolerances = {"rtol": close.rtol} | ({"atol": close.atol} if close.atol else {})
    numbers = (f"{name}={_tolerance(size)}" for name, size in tolerances.items())
    options = list(numbers) if np.isfinite(close.expected).any() else []
    return f"np.testing.assert_allclose({', '.join([source, list_source(close.expected), *options])})"


def _tolerance(size: float) -> str:
    return (
        f"{size:g}" if size >= 0.01 or not size else np.format_float_scientific(size, trim="-", exp_digits=1)
    )


def _of_an_input(index: int, expected: Array, script: Script) -> list[str]:
    before, source = script.task.call.arrays[index], f"to_numpy(x{index})"
    left = dict(script.outcome.changed).get(index, before)
    if left.shape != expected.shape:
        return script.due(f"assert x{index}.shape == {expected.shape}, x{index}.shape")
    if same(left.values, expected.values).all():
        return script.due(
            f"assert x{index}.dtype == {script.adapter.dtype_source(expected.dtype)}, x{index}.dtype"
        )
    if script.task.case.compare == "random" and expected != before:
        script.gives = "leaves the tensor as it was"
        return script.due(f"assert not np.array_equal({source}, {script.array(before.values)})")
    lines = _of_values(
        source, left.values, _discrepancy(Mismatch("value", ""), left, expected.values), script
    )
    script.gives = (
        "leaves the tensor as it was" if left == before else script.gives.replace("gives", "writes")
    )
    return [remark(f"{script.reference} leaves it as it was"), lines[1]] if expected == before else lines


def _of_a_promise(mismatch: Mismatch, script: Script) -> list[str]:
    task, found, place = script.task, mismatch.discrepancy, mismatch.path[0]
    if found is None:
        lines, source = applied_promise(task, script.outcome, script.expected, place, script.array)
        # If there is no shape to expect, it is the promise itself that raises.
        return (
            [*lines, *script.due(f"assert np.shape({source}) == {mismatch.expected}")]
            if mismatch.expected is not None
            else lines
        )
    wrong = np.asarray(comparable(task.case, task.call, script.outcome.value)[place])
    for path, index in outputs_within(task, script.outcome, script.expected, place):
        wrong_there, due, allowed = (
            np.asarray(np.broadcast_to(whole, found.wrong.shape)[index])
            for whole in (found.wrong, found.expected, found.allowed)
        )
        if wrong_there.any():
            there = replace(found, wrong=wrong_there, expected=due, allowed=allowed)
            return _of_values(f"to_numpy(result{subscript(path)})", np.asarray(wrong[index]), there, script)
    lines, source = applied_promise(task, script.outcome, script.expected, place, script.array)
    asserted = _of_values(source, wrong, found, script)
    *definitions, applying = lines
    gives, script.gives = script.gives, ""
    return [*definitions, remark(re.sub("^gives", f"{source} is", gives)), applying, *asserted]


def _structure_test(source: str, actual: Any, expected: Any) -> str:
    """An expression that is false at the first place where the two differ in form. It is empty if they do nowhere."""
    if isinstance(expected, (tuple, dict)):
        keys = list(expected) if isinstance(expected, dict) else range(len(expected))
        if type(actual) is not type(expected):
            return f"isinstance({source}, {'dict' if isinstance(expected, dict) else '(tuple, list)'}), type({source})"
        if isinstance(actual, dict) and list(actual) != keys:
            return f"set({source}) == set({keys!r}), list({source})"
        if len(actual) != len(expected):
            return f"len({source}) == {len(expected)}, len({source})"
        tests = (_structure_test(f"{source}[{key!r}]", actual[key], expected[key]) for key in keys)
        return next(filter(None, tests), "")
    if type(actual) is type(expected):
        return ""
    if isinstance(expected, Array) and isinstance(actual, tuple):
        return f"not isinstance({source}, (tuple, list)), type({source})"
    if isinstance(expected, Array):
        return f"hasattr({source}, 'shape'), type({source})"
    if expected is None:
        return f"{source} is None, type({source})"
    if isinstance(expected, (int, float, complex, str)):
        return f"type({source}) is {type(expected).__name__}, type({source})"
    return f"not hasattr({source}, '__len__'), type({source})"


def due_answer(script: Script) -> list[str]:
    """For a call that raises, crashes or hangs: what it should give. Reading that also brings out a late error."""
    subject, case = "result" if script.task.form == "output" else "grads", script.task.case
    outputs: list[tuple[Path, Array]] = [
        (path, leaf) for path, leaf in leaves(script.expected.value) if isinstance(leaf, Array)
    ]
    lines = []
    for path, right in outputs[:_MOST_OUTPUTS]:
        source = f"to_numpy({subject}{subscript(path)})"
        is_fixed = case.compare != "random" and not case.promise and np.isfinite(right.values).all()
        if not (is_fixed and 0 < right.size <= _SHOWN):
            lines.append(f"assert {source}.shape == {right.shape}")
        elif is_inexact(right.dtype):
            lines.append(_close(source, usual(right.values, right.dtype)))
        else:
            lines.append(f"np.testing.assert_array_equal({source}, {list_source(right.values)})")
    return [*script.due(lines[0]), *lines[1:]] if lines else [f"print({subject})"]
