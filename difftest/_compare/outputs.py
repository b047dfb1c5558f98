"""Compares what two targets returned: structure, shapes, dtypes and values."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from difftest._compare.describe import describe, differing_elements
from difftest._compare.floats import FloatRule
from difftest._compare.numbers import (
    Discrepancy,
    coarsest,
    compare_exactly,
    is_half,
    relative_rounding,
    widen,
)
from difftest._compare.referee import EXACT, Referee
from difftest._data.arrays import Array, DType, Values, array, epsilon, is_inexact
from difftest._data.calls import Call
from difftest._data.case import Case
from difftest._data.outcomes import Unreadable
from difftest._data.results import Detail, Kind
from difftest._data.trees import Path, arrays_in, leaves, map_arrays, subscript

# A mismatch is in one of these. All but "input" are also the names of variables in a script.
Subject = Literal["result", "promised", "grads", "input"]
# The least relative error that is held against the reference, outside elementwise ops. There, the size of the terms
# that cancel is not known.
REFERENCE_FLOOR = 0.01
_SCALAR_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


@dataclass(frozen=True)
class Mismatch:
    """One way in which an outcome differs, with what a script needs to assert it."""

    kind: Kind
    message: str
    subject: Subject = "result"
    path: Path = ()
    expected: Any = None
    discrepancy: Discrepancy | None = None
    detail: Detail = field(default_factory=Detail)
    explained_as: Kind | None = None  # a milder kind, such as `default`, that a second try has shown it to be
    errors: tuple[float, float] | None = None  # the largest absolute and the largest relative error

    @property
    def reported_kind(self) -> Kind:
        return self.explained_as or self.kind


def contrast(kind: Kind, subject: Subject, path: Path, expected: Any, facts: Detail) -> Mismatch:
    """A mismatch between one thing that was `found` and one that was `wanted`, and not between elements."""
    return Mismatch(kind, symptom_text(kind, facts), subject, path, expected, detail=facts)


def symptom_text(kind: Kind, facts: Detail) -> str:
    """The `symptom` of a rule is matched against these words, so they must not change."""
    where, found, wanted = facts.get("where"), facts["found"], facts["wanted"]
    match kind:
        case "structure":
            return f"returns {found}, not {wanted}"
        case "shape":
            return f"{where} has shape {found}, not {wanted}"
        case "missing":
            return f"{where} is None"
        case "mutation":
            return f"{where} is {facts['change']}: {found}, not {wanted}"
        case "strides":
            return f"{where} has the strides {found}, and {wanted} in eager mode"
        case "aliasing":
            ours, theirs = (
                f"shares memory with {name}" if name else "has memory of its own" for name in (found, wanted)
            )
            return f"{where} {ours}, where the reference's {theirs}"
    return f"{where} is {found}, not {wanted}"


def as_array(leaf: Any) -> Array | None:
    if type(leaf) is int and leaf.bit_length() > 63:
        return None
    if type(leaf) in _SCALAR_DTYPES:
        return array(leaf, _SCALAR_DTYPES[type(leaf)])
    return leaf if isinstance(leaf, Array) else None


class Incomparable(Exception):
    """The two answers cannot be compared, through no fault of the target's."""


def promise_input(given: Array) -> Values:
    return widen(given.values) if is_inexact(given.dtype) else given.values.copy()


def comparable(case: Case, call: Call, value: Any) -> list[Values | None]:
    """The arrays whose values count: the outputs, or what the case promises of them."""
    if case.promise is None:
        return [None if (output := as_array(leaf)) is None else output.values for _, leaf in leaves(value)]
    if not call.is_plain:
        parts = call.parts()
        values = (
            [_member(value, call.vmap.out_axes, index) for index in range(len(parts))] if call.vmap else value
        )
        return [kept for part, own in zip(parts, values, strict=True) for kept in comparable(case, part, own)]
    out, args, kwargs = map_arrays(promise_input, (value, *call.arguments))
    promised = case.promise(out, *args, **kwargs)
    return [np.asarray(part) for part in (promised if isinstance(promised, (tuple, list)) else [promised])]


def _member(batch: Any, out_axes: int | tuple[int, ...], index: int) -> Any:
    axes = itertools.repeat(out_axes) if isinstance(out_axes, int) else iter(out_axes)
    return map_arrays(lambda batched: batched.holding(batched.values.take(index, next(axes))), batch)


def rule_for_outputs(case: Case, call: Call, referee: Referee | None) -> FloatRule:
    by_element = case.compare == "elementwise"
    return FloatRule(
        referee,
        by_element,
        of_one_number=by_element and takes_one_number(call),
        normwise=case.normwise,
        reference_floor=0 if by_element else REFERENCE_FLOOR,
        autocast=autocast_dtype(case, call),
    )


def autocast_dtype(case: Case, call: Call) -> str:
    """The coarsest dtype of the call's autocast regions. A function may open one with a dtype that it is given."""
    given = [
        leaf.name for _, leaf in leaves((call.args, call.kwargs)) if isinstance(leaf, DType) and case.function
    ]
    return coarsest(*filter(is_half, [call.autocast, *given])) or ""


def takes_one_number(call: Call) -> bool:
    return len(call.arrays) == 1 and not any(type(argument) is float for argument in call.args)


def note_equal(rule: FloatRule, value: Any, exact: bool = False) -> None:
    """Records the resolution of a comparison that found every bit equal, and so did not go through the rule."""
    for _, leaf in leaves(value):
        if (given := as_array(leaf)) and given.size and is_inexact(given.dtype):
            rule.note(
                epsilon(given.dtype) if exact else relative_rounding(given.dtype, rule.only_moves),
                given.dtype,
            )


def compare_outputs(case: Case, call: Call, actual: Any, expected: Any, rule: FloatRule) -> list[Mismatch]:
    actual = _unreadable_alike(actual, expected)
    if case.compare != "random":
        note_equal(rule, expected, exact=case.must_be_exact)
        if actual == expected and _outline(actual) == _outline(expected):
            return []
    actual_leaves, expected_leaves = list(leaves(actual)), list(leaves(expected))
    found = []
    if _outline(actual) != _outline(expected):
        facts = Detail(found=_outline(actual), wanted=_outline(expected))
        found.append(contrast("structure", "result", (), expected, facts))
        if len(actual_leaves) != len(expected_leaves):
            return found
    aligned = True
    for index, ((path, given), (_, right)) in enumerate(zip(actual_leaves, expected_leaves, strict=True)):
        where = f"output{subscript(path)}"
        output, reference = as_array(given), as_array(right)
        if output is None or reference is None:
            if given != right and type(given) is type(right):
                facts = Detail(where=where, found=describe(given), wanted=describe(right))
                found.append(contrast("value", "result", path, right, facts))
            continue
        if isinstance(given, Array) and isinstance(right, Array):
            found += compare_types(output, reference, where, "result", path)
        aligned &= output.shape == reference.shape
        if case.promise is None and case.compare != "random" and _squeezed(output) == _squeezed(reference):
            exact = case.must_be_exact and output.dtype == reference.dtype
            dtype = None if exact else coarsest(output.dtype, reference.dtype)
            values = output.values.reshape(reference.shape)
            for discrepancy in _compare_values(case, values, reference.values, dtype, rule, index):
                found.append(from_discrepancy(discrepancy, values, reference.values, where, "result", path))
    if case.promise and aligned and _outline(actual) == _outline(expected):
        found += _compare_promises(case, call, actual, expected, rule)
    return found


def unreadable_in(value: Any) -> str:
    """Says which part of the value could not be read, if any."""
    hidden = ((path, leaf) for path, leaf in leaves(value) if isinstance(leaf, Unreadable))
    return next(
        (f"output{subscript(path)} is a {leaf.what}, which difftest cannot read" for path, leaf in hidden), ""
    )


def _unreadable_alike(actual: Any, expected: Any) -> Any:
    """The target's outputs, without those whose counterparts cannot be read: nothing can be held against them."""
    if isinstance(expected, Unreadable):
        return expected
    if isinstance(actual, tuple) and isinstance(expected, tuple) and len(actual) == len(expected):
        return tuple(map(_unreadable_alike, actual, expected))
    if isinstance(actual, dict) and isinstance(expected, dict) and actual.keys() == expected.keys():
        return {key: _unreadable_alike(actual[key], expected[key]) for key in expected}
    return actual


def alike(case: Case | None, call: Call, actual: Any, expected: Any) -> bool:
    """Whether the outputs are the same but for a few roundings. It uses the case's rule if there is one, and no referee."""
    case = case or _PLAIN
    with np.errstate(all="ignore"):
        return not compare_outputs(case, call, actual, expected, rule_for_outputs(case, call, None))


def compare_types(actual: Array, expected: Array, where: str, subject: Subject, path: Path) -> list[Mismatch]:
    found = []
    if actual.shape != expected.shape:
        facts = Detail(where=where, found=str(list(actual.shape)), wanted=str(list(expected.shape)))
        found.append(contrast("shape", subject, path, expected, facts))
    if actual.dtype != expected.dtype:
        facts = Detail(where=where, found=actual.dtype, wanted=expected.dtype)
        found.append(contrast("dtype", subject, path, expected, facts))
    return found


def _compare_values(
    case: Case, actual: Values, expected: Values, dtype: str | None, rule: FloatRule, index: int
) -> list[Discrepancy]:
    """`dtype` is the precision to compare in, and None asks for equal values."""
    if dtype is not None:
        return rule.compare(actual, expected, dtype, index)
    found = compare_exactly(actual, expected, signed_zero=case.compare == "exact")
    if rule.referee is None or expected.dtype.kind not in "fc":
        return found
    return [_ruled_exactly(discrepancy, actual, rule.referee, index) for discrepancy in found]


def _ruled_exactly(found: Discrepancy, actual: Values, referee: Referee, index: int) -> Discrepancy:
    """Blames the side that misses the exact truth. Float64 cannot judge here: `nextafter` takes other steps in it."""
    if not referee.exact or not referee.has_finite_inputs or found.kind == "zero-sign":
        return found
    if (exact := referee.exact(referee.task, index, found.wrong)) is None:
        return found
    truth = exact.astype(found.expected.dtype)
    if (truth == found.expected)[found.wrong].all():
        return replace(found, side="target", referee=EXACT)
    if (truth == actual)[found.wrong].all():
        return replace(found, side="reference", referee=EXACT, expected=truth)
    return found


def _compare_promises(case: Case, call: Call, actual: Any, expected: Any, rule: FloatRule) -> list[Mismatch]:
    try:
        promised = comparable(case, call, expected)
    except IndexError as error:
        # Unless an input is empty, a promise that also fails on the target has a bug, which this call raises.
        if all(given.size for given in call.arrays):
            comparable(case, call, actual)
        raise Incomparable(f"the reference's own outputs break the op's promise: {error}") from None
    try:
        kept = comparable(case, call, actual)
    except (IndexError, ValueError, TypeError) as error:
        message, facts = f"the outputs break the op's promise: {error}", Detail(error_text=str(error))
        return [Mismatch("value", message, "promised", (0,), detail=facts)]
    if not promised:
        raise Incomparable("its values are left to chance, and the case knows no test of them")
    if len(kept) != len(promised):
        return [
            Mismatch("value", "the outputs keep another number of promises", "promised", (len(promised) - 1,))
        ]
    dtype = coarsest(*(output.dtype for output in arrays_in((actual, expected)))) or "float64"
    found = []
    for index, (values, reference) in enumerate(zip(kept, promised, strict=True)):
        assert values is not None and reference is not None
        where, path = f"promise[{index}]", (index,)
        if values.shape != reference.shape:
            found.append(Mismatch("value", f"{where} has another shape", "promised", path, reference.shape))
            continue
        inexact = reference.dtype.kind in "fc" and not case.must_be_exact
        for discrepancy in _compare_values(case, values, reference, dtype if inexact else None, rule, index):
            found.append(from_discrepancy(discrepancy, values, reference, where, "promised", path))
    return found


def from_discrepancy(
    found: Discrepancy, actual: Values, reference: Values, where: str, subject: Subject, path: Path
) -> Mismatch:
    # Where the referee blames the reference or both, the wrong side is reported against the truth.
    if found.side in ("reference", "both"):
        actual, reference = reference if found.side == "reference" else actual, found.expected
    # Integers are subtracted exactly, since float64 would round a difference between two large ones to nothing.
    if actual.dtype.kind in "iub" and reference.dtype.kind in "iub" and found.wrong.sum() < 1000:
        error = np.zeros(actual.shape)
        error[found.wrong] = np.abs(
            actual[found.wrong].astype(object) - reference[found.wrong].astype(object)
        )
    else:
        error = np.nan_to_num(np.abs(widen(actual) - widen(reference)), nan=np.inf, posinf=np.inf)
    index = np.unravel_index(np.argmax(np.where(found.wrong, error, -1)), actual.shape)
    count, worst = int(found.wrong.sum()), float(error[index])
    detail: Detail = {
        "where": where,
        "path": list(path),
        "differing": count,
        "total": actual.size,
        "worst": worst if np.isfinite(worst) else "inf",
        "index": [int(coordinate) for coordinate in index],
        "elements": differing_elements(actual, reference, found.wrong, index),
        "tolerance": _tolerance(found, index),
    }
    worst_element = f"the worst, at {detail['index']}, is {actual[index]!s}, not {reference[index]!s}"
    message = f"{count} of {actual.size} elements of {where} differ; {worst_element}"
    detail["scale"] = float(
        np.abs(widen(reference)).max(where=np.isfinite(reference), initial=0).clip(max=1e308)
    )
    if found.side:
        detail |= {"wrong": found.side, "referee": found.referee, "truth": str(found.expected[index])}
    if found.ulps is not None:
        detail["ulps"] = float(f"{found.ulps:.3g}")
    relative = np.nan_to_num(error / np.abs(widen(reference)), nan=np.inf, posinf=np.inf)[found.wrong].max()
    return Mismatch(found.kind, message, subject, path, None, found, detail, errors=(worst, float(relative)))


def _tolerance(found: Discrepancy, index: tuple[Any, ...]) -> str:
    if found.kind == "nonfinite":
        return "by position"
    allowed = np.broadcast_to(found.allowed, found.wrong.shape)[index]
    return f"{allowed:.2g} there" if allowed else "exact"


def _outline(value: Any) -> str:
    if isinstance(value, tuple):
        parts = [_outline(item) for item in value]
        many_alike = len(parts) >= 5 and len(set(parts)) == 1
        return f"({len(parts)} of {parts[0]})" if many_alike else f"({', '.join(parts)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_outline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Unreadable):
        return value.what
    return "tensor" if isinstance(value, Array) else "None" if value is None else type(value).__name__


def _squeezed(value: Array) -> Sequence[int]:
    return [size for size in value.shape if size != 1]


_PLAIN = Case("input")
