"""Cotangents, and the comparison of gradients."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from difftest._compare.numbers import TOLERANCES, Discrepancy, coarsest, compare_floats, widen
from difftest._compare.outputs import Mismatch, compare_types, from_discrepancy
from difftest._compare.referee import Referee
from difftest._data.arrays import COMPLEXES, Array, Values, array, is_inexact
from difftest._data.calls import Call, is_layer
from difftest._data.case import Case
from difftest._data.tasks import Cotangents, Form
from difftest._data.trees import arrays_in, leaves, map_arrays


def cotangents(case: Case, call: Call, output: Any, seed: int) -> Cotangents:
    """One for each floating output. They depend only on its place and shape, so every backend gets the same."""
    if is_layer(call.op) and any(each.constant for each in arrays_in(call.kwargs.get("state"))):
        output = output[0]  # The other outputs are running statistics.
    if case.through:
        try:
            shapes = eval(
                case.through, {"y": map_arrays(lambda each: np.ones(each.shape, each.values.dtype), output)}
            )
        except (ValueError, IndexError, TypeError):
            return ()
        precision = coarsest(*(each.dtype for each in arrays_in(output)))
        floats = [
            (path, leaf.shape, precision if precision == "bfloat16" else leaf.dtype.name)
            for path, leaf in leaves(shapes)
        ]
    else:
        floats = [(path, leaf.shape, leaf.dtype) for path, leaf in leaves(output) if isinstance(leaf, Array)]
    return tuple(
        (path, _cotangent(seed, index, shape, dtype))
        for index, (path, shape, dtype) in enumerate(floats)
        if is_inexact(dtype)
    )


@lru_cache(maxsize=256)
def _cotangent(seed: int, index: int, shape: tuple[int, ...], dtype: str) -> Array:
    # Eighths are exact in every dtype. No cotangent is 0 or 1, either of which would hide a wrong gradient.
    eighths = np.array([-14, -11, -9, -6, -3, 2, 3, 5, 7, 10, 13, 15]) / 8
    rng = np.random.default_rng([seed, index])
    values = rng.choice(eighths, shape)
    return array(values + 1j * rng.choice(eighths, shape) if dtype in COMPLEXES else values, dtype)


def compare_gradients(
    case: Case,
    call: Call,
    gradients: Any,
    references: Any,
    referee: Referee | None,
    form: Form,
    defined: Values | None,
) -> list[Mismatch]:
    """`defined` masks the elements of an elementwise op at which there is a gradient to speak of."""
    inputs = [(index, each) for index, each in enumerate(call.arrays) if each.differentiable]
    found = []
    for place, ((index, given), actual, expected) in enumerate(
        zip(inputs, gradients, references, strict=True)
    ):
        where, path = f"the gradient of input {index}", (place,)
        if not isinstance(actual, Array) and form == "backward" and expected is not None:
            found.append(Mismatch("missing", f"{where} is None", "grads", path, expected))
            continue
        # An input that the output does not depend on gets None from one framework and zeros from another.
        actual, expected = (
            each if isinstance(each, Array) else given.holding(np.zeros(given.shape))
            for each in (actual, expected)
        )
        found += compare_types(actual, expected, where, "grads", path)
        if actual.shape != expected.shape:
            continue
        values = actual.values
        if defined is not None:
            values = np.where(_all_over_broadcast(defined, given.shape), values, expected.values)
        for each in _discrepancies(
            case, given, values, expected, coarsest(actual.dtype, expected.dtype), referee, place
        ):
            found.append(from_discrepancy(each, values, expected.values, where, "grads", path))
    return found


def _discrepancies(
    case: Case,
    given: Array,
    values: Values,
    expected: Array,
    dtype: str | None,
    referee: Referee | None,
    place: int,
) -> list[Discrepancy]:
    precision = dtype or "float64"
    found = compare_floats(
        values, expected.values, precision, lambda: referee.opinion(place, precision) if referee else None
    )
    if found and case.ties and given.shape == expected.shape:
        by_input = (
            each.reshape(-1)[np.lexsort((each.reshape(-1), given.values.reshape(-1)))]
            for each in (values, expected.values)
        )
        if not compare_floats(next(by_input), next(by_input), precision, lambda: None):
            return []
    return [
        replace(each, kind="subgradient", expected=widen(expected.values), side="", ulps=None)
        if each.kind in ("value", "precision")
        and each.side != "reference"
        and referee
        and _at_kink(each, values, expected.values, precision, referee, place)
        else each
        for each in found
    ]


def _at_kink(
    found: Discrepancy, actual: Values, expected: Values, dtype: str, referee: Referee, place: int
) -> bool:
    """Whether each differing element is where the gradient jumps, and between the values on either side."""
    if (
        actual.dtype.kind == "c"
        or (sides := referee.one_sided(place)) is None
        or sides[0].shape != actual.shape
    ):
        return False
    low, high = np.fmin(sides[0], expected), np.fmax(sides[1], expected)
    margin = TOLERANCES[dtype].atol + TOLERANCES[dtype].small * np.maximum(np.abs(low), np.abs(high))
    between = (high - low > margin) & (low - margin <= actual) & (actual <= high + margin)
    return bool(between[found.wrong].all())


def where_defined(call: Call, output: Any) -> Values | None:
    """A mask like the output where that is one array, a lone False otherwise, or None if all is defined.

    PyTorch documents its gradient as arbitrary where an input is NaN or the function is not defined.
    """
    outputs = [each.values for each in arrays_in(output)]
    holes = [np.isnan(each.values) for each in call.arrays] + [~np.isfinite(each) for each in outputs]
    if not any(each.any() for each in holes):
        return None
    try:
        [only] = outputs
        return np.asarray(~np.any([np.broadcast_to(each, only.shape) for each in holes], axis=0))
    except ValueError:
        return np.zeros((), bool)


def _all_over_broadcast(mask: Values, shape: tuple[int, ...]) -> Values:
    mask = np.asarray(mask.all(axis=tuple(range(max(mask.ndim - len(shape), 0)))))
    return np.asarray(
        mask.all(axis=tuple(axis for axis in range(mask.ndim) if shape[axis - mask.ndim] == 1), keepdims=True)
    )
