"""Compares what two targets returned: structure, shapes, dtypes and values."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from difftest._compare.describe import describe
from difftest._compare.numbers import Discrepancy, coarsest, compare_exactly, compare_floats, widen
from difftest._compare.referee import Referee
from difftest._data.arrays import Array, Values, array, is_inexact
from difftest._data.calls import Call, is_in_place
from difftest._data.case import Case
from difftest._data.outcomes import Outcome
from difftest._data.trees import Path, arrays_in, leaves, map_arrays, subscript

_SCALAR_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


@dataclass(frozen=True)
class Mismatch:
    """One way in which an outcome differs, with what a reproducer needs to assert it."""

    kind: str
    message: str
    subject: str = ""  # "result", "promise", "grads" or "input"
    path: Path = ()
    expected: Any = None
    discrepancy: Discrepancy | None = None
    detail: dict[str, Any] = field(default_factory=dict)
    about_default: bool = False  # it vanishes when PyTorch's default is spelled out

    @property
    def reported_kind(self) -> str:
        return "default" if self.about_default else self.kind


def as_array(leaf: Any) -> Array | None:
    if type(leaf) is int and leaf.bit_length() > 63:
        return None
    if type(leaf) in _SCALAR_DTYPES:
        return array(leaf, _SCALAR_DTYPES[type(leaf)])
    return leaf if isinstance(leaf, Array) else None


class BrokenReference(Exception):
    """The reference's answer is no yardstick."""


def promise_input(each: Array) -> Values:
    return widen(each.values) if is_inexact(each.dtype) else each.values.copy()


def comparable(case: Case, call: Call, value: Any) -> list[Values | None]:
    """The arrays whose values count: the outputs, or what the case promises of them."""
    if case.promise is None:
        return [None if (each := as_array(leaf)) is None else each.values for _, leaf in leaves(value)]
    if call.vmap or call.dynamic:
        parts = call.parts()
        values = (
            [_member(value, call.vmap.out_axes, index) for index in range(len(parts))] if call.vmap else value
        )
        return [each for part, own in zip(parts, values, strict=True) for each in comparable(case, part, own)]
    out, args, kwargs = map_arrays(promise_input, (value, call.args, call.kwargs))
    promised = case.promise(out, *args, **kwargs)
    return [np.asarray(each) for each in (promised if isinstance(promised, (tuple, list)) else [promised])]


def _member(batch: Any, out_axes: int | tuple[int, ...], index: int) -> Any:
    axes = itertools.repeat(out_axes) if isinstance(out_axes, int) else iter(out_axes)
    return map_arrays(lambda each: each.holding(each.values.take(index, next(axes))), batch)


def compare_outputs(
    case: Case, call: Call, actual: Any, expected: Any, referee: Referee | None
) -> list[Mismatch]:
    if actual == expected and _outline(actual) == _outline(expected):
        return []
    got, wanted = list(leaves(actual)), list(leaves(expected))
    found = []
    if _outline(actual) != _outline(expected):
        message = f"returns {_outline(actual)}, not {_outline(expected)}"
        found.append(Mismatch("structure", message, "result", expected=expected))
        if len(got) != len(wanted):
            return found
    aligned = True
    for index, ((path, ours), (_, theirs)) in enumerate(zip(got, wanted, strict=True)):
        where = f"output{subscript(path)}"
        left, right = as_array(ours), as_array(theirs)
        if left is None or right is None:
            if ours != theirs and type(ours) is type(theirs):
                message = f"{where} is {describe(ours)}, not {describe(theirs)}"
                found.append(Mismatch("value", message, "result", path, theirs))
            continue
        if isinstance(ours, Array) and isinstance(theirs, Array):
            found += compare_types(left, right, where, "result", path)
        aligned &= left.shape == right.shape
        if case.promise is None and case.compare != "random" and _squeezed(left) == _squeezed(right):
            dtype = coarsest(left.dtype, right.dtype)
            exact = case.compare in ("equal", "exact") and left.dtype == right.dtype
            values = left.values.reshape(right.shape)
            for each in _compare_values(case, call, values, right.values, dtype, exact, referee, index):
                found.append(from_discrepancy(each, values, right.values, where, "result", path))
    if case.promise and aligned and _outline(actual) == _outline(expected):
        found += _compare_promises(case, call, actual, expected, referee)
    return found


def alike(case: Case | None, call: Call, actual: Any, expected: Any) -> bool:
    """The same within the tolerance, by the case's rule if there is one, and with no referee."""
    with np.errstate(all="ignore"):
        return not compare_outputs(case or _PLAIN, call, actual, expected, None)


def compare_types(ours: Array, theirs: Array, where: str, subject: str, path: Path) -> list[Mismatch]:
    found = []
    if ours.shape != theirs.shape:
        message = f"{where} has shape {list(ours.shape)}, not {list(theirs.shape)}"
        found.append(Mismatch("shape", message, subject, path, theirs))
    if ours.dtype != theirs.dtype:
        found.append(Mismatch("dtype", f"{where} is {ours.dtype}, not {theirs.dtype}", subject, path, theirs))
    return found


def _compare_values(
    case: Case,
    call: Call,
    actual: Values,
    expected: Values,
    dtype: str | None,
    exact: bool,
    referee: Referee | None,
    index: int,
) -> list[Discrepancy]:
    if dtype is None or exact:
        return compare_exactly(actual, expected, signed_zero=case.compare == "exact")
    elementwise = case.compare == "elementwise"
    return compare_floats(
        actual,
        expected,
        dtype,
        lambda: referee.opinion(index, dtype) if referee else None,
        elementwise=elementwise,
        unary=elementwise and len(call.arrays) == 1 and not any(type(each) is float for each in call.args),
    )


def _compare_promises(
    case: Case, call: Call, actual: Any, expected: Any, referee: Referee | None
) -> list[Mismatch]:
    try:
        wanted = comparable(case, call, expected)
    except IndexError as error:
        # No index fits an empty input. Otherwise a promise that fails on both sides is itself at fault.
        if all(each.size for each in call.arrays):
            comparable(case, call, actual)
        raise BrokenReference(f"the reference's own outputs break the op's promise: {error}") from None
    try:
        got = comparable(case, call, actual)
    except (IndexError, ValueError, TypeError) as error:
        return [Mismatch("value", f"the outputs break the op's promise: {error}", "promise", (0,))]
    dtype = coarsest(*(each.dtype for each in arrays_in((actual, expected)))) or "float64"
    found = []
    for index, (ours, theirs) in enumerate(zip(got, wanted, strict=False)):
        assert ours is not None and theirs is not None
        where = f"promise[{index}]"
        if ours.shape != theirs.shape:
            found.append(Mismatch("value", f"{where} has another shape", "promise", (index,), theirs.shape))
            continue
        inexact = dtype if theirs.dtype.kind in "fc" else None
        for each in _compare_values(
            case, call, ours, theirs, inexact, case.compare in ("equal", "exact"), referee, index
        ):
            found.append(from_discrepancy(each, ours, theirs, where, "promise", (index,)))
    return found


def compare_inputs(case: Case, call: Call, actual: Outcome, expected: Outcome) -> list[Mismatch]:
    """Whether both left their inputs in the same state."""
    ours, theirs = dict(actual.changed), dict(expected.changed)
    found = []
    for index in sorted(ours.keys() | theirs.keys()):
        before = call.arrays[index]
        left, right = ours.get(index, before), theirs.get(index, before)
        returned_by_both = left.data in _bytes_of(actual.value) and right.data in _bytes_of(expected.value)
        if index == 0 and is_in_place(call.op) and (returned_by_both or case.compare == "random"):
            continue  # the output check has judged these values
        if index in theirs and alike(None, call, left, right):
            continue
        how = (
            "is changed"
            if index not in theirs
            else "is not changed"
            if index not in ours
            else "is changed otherwise"
        )
        message = f"input {index} {how}: {describe(left)}, not {describe(right)}"
        found.append(Mismatch("mutation", message, "input", (index,), right))
    return found


def from_discrepancy(
    found: Discrepancy, actual: Values, reference: Values, where: str, subject: str, path: Path
) -> Mismatch:
    exact = found.tolerance == "exact" and actual.dtype.kind in "iub" and reference.dtype.kind in "iub"
    if exact and found.wrong.sum() < 1000:
        error = np.zeros(actual.shape)
        error[found.wrong] = np.abs(
            actual[found.wrong].astype(object) - reference[found.wrong].astype(object)
        )
    else:
        error = np.nan_to_num(np.abs(widen(actual) - widen(reference)), nan=np.inf, posinf=np.inf)
    index = np.unravel_index(np.argmax(np.where(found.wrong, error, -1)), actual.shape)
    count, worst = int(found.wrong.sum()), float(error[index])
    detail = {
        "where": where,
        "path": list(path),
        "differing": count,
        "total": actual.size,
        "worst": worst if np.isfinite(worst) else "inf",
        "index": [int(each) for each in index],
        "tolerance": found.tolerance,
    }
    message = (
        f"{count} of {actual.size} elements of {where} differ; the worst, at {detail['index']}, "
        f"is {actual[index]!s}, not {reference[index]!s}"
    )
    if found.side:
        detail |= {"wrong": found.side, "referee": found.referee, "truth": str(found.expected[index])}
    if found.ulps is not None:
        detail["ulps"] = float(f"{found.ulps:.3g}")
    return Mismatch(found.kind, message, subject, path, None, found, detail)


def _outline(value: Any) -> str:
    if isinstance(value, tuple):
        parts = [_outline(item) for item in value]
        return (
            f"({', '.join(parts)})"
            if len(parts) < 5 or len(set(parts)) > 1
            else f"({len(parts)} of {parts[0]})"
        )
    return "tensor" if isinstance(value, Array) else "None" if value is None else type(value).__name__


def _squeezed(value: Array) -> Sequence[int]:
    return [size for size in value.shape if size != 1]


def _bytes_of(value: Any) -> list[bytes]:
    return [each.data for each in arrays_in(value)]


_PLAIN = Case("input")
