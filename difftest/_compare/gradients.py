"""Cotangents, and the comparison of gradients."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from difftest._compare.audit import ordinary_rounding
from difftest._compare.floats import FloatRule
from difftest._compare.numbers import Discrepancy, coarsest, is_half, relative_rounding, widen, with_ruling
from difftest._compare.outputs import (
    REFERENCE_FLOOR,
    Mismatch,
    autocast_dtype,
    compare_types,
    contrast,
    from_discrepancy,
    takes_one_number,
)
from difftest._compare.referee import DIFFERENCES_ERROR, Referee
from difftest._data.arrays import COMPLEXES, Array, Values, array, is_inexact
from difftest._data.calls import Call, statistics
from difftest._data.case import Case
from difftest._data.results import Detail
from difftest._data.steps import Cotangents, Form
from difftest._data.trees import arrays_in, leaves, map_arrays

_LEAST_JUMP = 1e-4  # relative to the gradients on either side
_KINK_DRAWS = (2, 16)  # a few draws show whether the gradient jumps at all, and more show how far


def differentiated(case: Case, call: Call, output: Any, read: Callable[[Array], Any]) -> Any:
    """What the cotangents weigh: the outputs as `read` gives them, or what the case makes of those."""
    if statistics(call):
        output = output[0]  # The other outputs are running statistics.
    values = map_arrays(read, output)
    return eval(case.through, {"y": values}) if case.through else values


def cotangents(case: Case, call: Call, output: Any, seed: int) -> Cotangents:
    """A cotangent for each floating output. It depends only on the position and shape, so every backend gets the same."""
    if case.through:
        try:
            shapes = differentiated(
                case, call, output, lambda tensor: np.ones(tensor.shape, tensor.values.dtype)
            )
        except (ValueError, IndexError, TypeError):
            return ()
        precision = coarsest(*(tensor.dtype for tensor in arrays_in(output)))
        floats = [
            (path, leaf.shape, precision if precision == "bfloat16" else leaf.dtype.name)
            for path, leaf in leaves(shapes)
        ]
    else:
        found = leaves(differentiated(case, call, output, lambda tensor: tensor))
        floats = [(path, leaf.shape, leaf.dtype) for path, leaf in found if isinstance(leaf, Array)]
    return tuple(
        (path, _laid_out(_cotangent(seed, index, shape, dtype), call.cotangent_layout))
        for index, (path, shape, dtype) in enumerate(floats)
        if is_inexact(dtype)
    )


def _laid_out(cotangent: Array, layout: str) -> Array:
    return cotangent.in_layout(layout) if layout and cotangent.shape and cotangent.size else cotangent


def tangents(call: Call, seed: int) -> tuple[Array, ...]:
    """A tangent for each differentiable input. They are drawn like cotangents, but are not the same."""
    inputs = (given for given in call.arrays if given.differentiable)
    return tuple(_cotangent(seed + 1, index, given.shape, given.dtype) for index, given in enumerate(inputs))


@lru_cache(maxsize=256)
def _cotangent(seed: int, index: int, shape: tuple[int, ...], dtype: str) -> Array:
    # Eighths are exact in every dtype. No cotangent is 0 or 1, either of which would hide a wrong gradient.
    eighths = np.array([-14, -11, -9, -6, -3, 2, 3, 5, 7, 10, 13, 15]) / 8
    rng = np.random.default_rng([seed, index])
    values = rng.choice(eighths, shape)
    return array(values + 1j * rng.choice(eighths, shape) if dtype in COMPLEXES else values, dtype)


def rule_for_gradients(case: Case, call: Call, referee: Referee | None) -> FloatRule:
    by_element, dtype = case.works_by_element, coarsest(*(given.dtype for given in call.arrays)) or "float64"
    # A derivative's formula may cancel where the function does not. The reference's own error shows that, unless
    # it computes in more bits than it returns.
    shows_cancellation = not is_half(dtype)
    return FloatRule(
        referee,
        by_element,
        of_one_number=case.compare == "elementwise" and takes_one_number(call) and shows_cancellation,
        only_moves=case.must_be_exact,
        normwise=case.normwise,
        reference_floor=ordinary_rounding(dtype) if by_element else REFERENCE_FLOOR,
        autocast=autocast_dtype(case, call),
    )


def compare_gradients(
    case: Case,
    derivative_labels: Sequence[tuple[str, Array]],
    gradients: Any,
    references: Any,
    rule: FloatRule,
    form: Form,
    defined: Values | None,
) -> list[Mismatch]:
    """`derivative_labels` names each gradient, beside an array of its shape and dtype.

    `defined` masks the elements of an elementwise op at which there is a gradient to speak of.
    """
    found = []
    for place, ((where, given), actual, expected) in enumerate(
        zip(derivative_labels, gradients, references, strict=True)
    ):
        path = (place,)
        if not isinstance(actual, Array) and form == "backward" and expected is not None:
            facts = Detail(where=where, found="None", wanted="a tensor")
            found.append(contrast("missing", "grads", path, expected, facts))
            continue
        # An input that the output does not depend on gets None from one framework and zeros from another.
        zeros = given.holding(np.zeros(given.shape))
        actual, expected = (
            gradient if isinstance(gradient, Array) else zeros for gradient in (actual, expected)
        )
        # A tangent has its output's dtype. Where PyTorch gives it another, a target is right to keep to that.
        is_consistent = form == "jvp" and actual.dtype == given.dtype
        typed = expected.holding(expected.values, given.dtype) if is_consistent else expected
        found += compare_types(actual, typed, where, "grads", path)
        if actual.shape != expected.shape:
            continue
        values, dtype = actual.values, coarsest(actual.dtype, expected.dtype) or "float64"
        compared = True if defined is None else all_over_broadcast(defined, given.shape)
        discrepancies = rule.compare(values, expected.values, dtype, place, compared)
        may_permute = case.ties and form != "jvp"
        if discrepancies and may_permute and _alike_among_ties(given, values, expected.values, dtype, rule):
            continue
        if referee := rule.referee:
            with referee.lock:
                discrepancies = [
                    part
                    for whole in discrepancies
                    for part in _regraded(whole, case, values, expected.values, dtype, referee, place)
                ]
        found += (
            from_discrepancy(part, values, expected.values, where, "grads", path) for part in discrepancies
        )
    return found


def _regraded(
    found: Discrepancy, case: Case, actual: Values, expected: Values, dtype: str, referee: Referee, place: int
) -> list[Discrepancy]:
    """Where several gradients are valid, as at a kink, this takes the blame off a target that chose another."""
    is_refereed = referee.estimate(place, actual.shape) is not None
    if found.kind not in ("value", "precision") or found.side == "reference" or not is_refereed:
        return [found]
    blameless = replace(found, expected=widen(expected), side="", ulps=None)
    if case.conventional_grad and _is_the_derivative(found, actual, referee, place):
        return [replace(blameless, kind="triangle") if _is_triangular(actual) else blameless]
    if actual.dtype.kind == "c":
        return [found]
    at_kink = _at_kink(found, actual, expected, dtype, referee, place)
    rest = replace(found, kind="precision", wrong=found.wrong & ~at_kink)
    # Beside a kink, slight errors stay slight. Beside a gross error, what looks like a kink is no excuse.
    is_slight = np.abs(actual - found.expected) <= _LEAST_JUMP * np.abs(found.expected)
    if not (at_kink.any() and is_slight[rest.wrong].all()):
        return [found]
    rest = with_ruling(rest, rest.side, actual, dtype, rest.referee) if rest.side else rest
    return [
        part for part in (rest, replace(blameless, kind="subgradient", wrong=at_kink)) if part.wrong.any()
    ]


def _is_the_derivative(found: Discrepancy, actual: Values, referee: Referee, place: int) -> bool:
    """Whether finite differences give the target's gradient. They have no answer where a slope is small or bends."""
    if (slopes := referee.slopes(place, found.wrong)) is None:
        return False
    answered = found.wrong & ~np.isnan(slopes)
    allowed = np.maximum(found.allowed, DIFFERENCES_ERROR * np.abs(actual))
    is_most = 2 * answered.sum() > found.wrong.sum()
    return bool(is_most and (np.abs(actual - slopes) <= allowed)[answered].all())


def _is_triangular(gradient: Values) -> bool:
    is_square = gradient.ndim >= 2 and gradient.shape[-1] == gradient.shape[-2]
    return is_square and not (np.triu(gradient, 1).any() and np.tril(gradient, -1).any())


def _alike_among_ties(given: Array, actual: Values, expected: Values, dtype: str, rule: FloatRule) -> bool:
    """Whether the gradients differ only in which of several equal input elements gets which."""
    if given.shape != expected.shape:
        return False
    first, second = (
        gradient.ravel()[np.lexsort((gradient.ravel(), given.values.ravel()))]
        for gradient in (actual, expected)
    )
    return not replace(rule, referee=None).compare(first, second, dtype, 0)


def _at_kink(
    found: Discrepancy, actual: Values, expected: Values, dtype: str, referee: Referee, place: int
) -> Values:
    """A mask of the differing elements that are where the gradient jumps, and between the values on either side."""
    for draws in _KINK_DRAWS:
        least, greatest = referee.one_sided(place, draws)
        low, high = np.fmin(least, expected), np.fmax(greatest, expected)
        margin = max(_LEAST_JUMP, relative_rounding(dtype)) * np.maximum(np.abs(low), np.abs(high))
        # The jump must lie between the two sides themselves. A reference that is off is no kink, nor is a slight error.
        jumps = (greatest - least > margin) & (np.abs(actual - expected) > margin)
        if not jumps[found.wrong].any():
            break
    return np.asarray(found.wrong & jumps & (low - margin <= actual) & (actual <= high + margin))


def where_defined(call: Call, output: Any) -> Values | None:
    """Where the gradient is defined: None for everywhere, a mask like the only output, or else a single False.

    PyTorch documents its gradient as arbitrary where an input is NaN or the function is not defined.
    """
    if any(leaf != leaf for _, leaf in leaves((call.args, call.kwargs)) if isinstance(leaf, float)):
        return np.zeros((), bool)
    outputs = [tensor.values for tensor in arrays_in(output)]
    holes = [np.isnan(given.values) for given in call.arrays] + [~np.isfinite(values) for values in outputs]
    if not any(hole.any() for hole in holes):
        return None
    try:
        [only] = outputs
        return np.asarray(~np.any([np.broadcast_to(hole, only.shape) for hole in holes], axis=0))
    except ValueError:
        return np.zeros((), bool)


def all_over_broadcast(mask: Values, shape: tuple[int, ...]) -> Values:
    mask = np.asarray(mask.all(axis=tuple(range(max(mask.ndim - len(shape), 0)))))
    stretched = tuple(axis for axis in range(mask.ndim) if shape[axis - mask.ndim] == 1)
    return np.asarray(mask.all(axis=stretched, keepdims=True))
