"""What a difference looks like and how far it reaches, in the terms that a rule for known differences can state."""

from typing import Any

import numpy as np

from difftest._checks.judgement import Judgement
from difftest._compare.outputs import Mismatch, as_array, symptom_text
from difftest._data.arrays import Values
from difftest._data.calls import Call
from difftest._data.results import ERROR_KINDS, Detail
from difftest._data.trees import leaves

_SAME_SIZE = 1e-3  # how far two magnitudes may differ, relatively, for only the sign or the phase to be wrong
_NUMBER = "a number"


def extents(judgement: Judgement, call: Call, value: Any) -> Detail:
    """`value` is what the side at fault returned. A crash or a hang has no kind, and goes by its verdict."""
    symptoms: dict[str, list[str]] = {}
    shares: dict[str, float] = {}
    inputs: dict[str, list[float]] = {} if judgement.kind else {judgement.verdict: _input_range(call, None)}
    for mismatch in judgement.mismatches:
        kind, found = mismatch.reported_kind, mismatch.discrepancy
        if mismatch.kind not in ERROR_KINDS:
            symptoms[kind] = sorted({*symptoms.get(kind, ()), *_symptoms(mismatch, value)})
        if found:
            shares[kind] = max(shares.get(kind, 0.0), float(found.wrong.mean()))
        inputs[kind] = _ends([*inputs.get(kind, ()), *_input_range(call, found.wrong if found else None)])
    return Detail(symptoms=symptoms, shares=shares, input_ranges=inputs)


def _symptoms(mismatch: Mismatch, value: Any) -> set[str]:
    found = mismatch.discrepancy
    if found is None:
        has_facts = "found" in mismatch.detail
        return {symptom_text(mismatch.kind, mismatch.detail) if has_facts else mismatch.message}
    where = mismatch.detail.get("where", mismatch.subject)
    is_returned = mismatch.subject in ("result", "grads")
    given = as_array(dict(leaves(value)).get(mismatch.path)) if is_returned else None
    if given is None and mismatch.subject == "grads":
        actual = np.zeros(found.wrong.shape)  # A gradient that is None was compared as zeros.
    elif given is None or given.size != found.wrong.size:
        return {f"{where} is off"}
    else:
        actual = given.values.reshape(found.wrong.shape)
    right = np.broadcast_to(found.expected, found.wrong.shape)
    return {f"{where} {text}" for text in _of_elements(actual[found.wrong], right[found.wrong])}


def _of_elements(actual: Values, right: Values) -> set[str]:
    actual, right = actual.astype(complex), right.astype(complex)
    classes = _classes(actual), _classes(right)
    numbers = (classes[0] == _NUMBER) & (classes[1] == _NUMBER)
    pairs = set(zip(classes[0][~numbers], classes[1][~numbers], strict=True))
    texts = {f"is {given}, not {due}" if given != due else f"is another {due}" for given, due in pairs}
    with np.errstate(all="ignore"):
        ratio = actual[numbers] / right[numbers]
    turned = (np.abs(np.abs(ratio) - 1) <= _SAME_SIZE) & (np.abs(ratio - 1) > 2 * _SAME_SIZE)
    is_complex = bool(actual.imag.any() or right.imag.any())
    if turned.any():
        texts.add("has another phase" if is_complex else "has the other sign")
    return texts if turned.all() else {*texts, "is off"}


def _classes(values: Values) -> Values:
    tests = [np.isnan(values), values.real == -np.inf, np.isinf(values), values == 0]
    return np.select(tests, ["nan", "-inf", "inf", "0"], _NUMBER)


def _input_range(call: Call, wrong: Values | None) -> list[float]:
    """The least and the greatest finite input, at the elements in `wrong` where the shapes tell which those are."""
    ends = []
    for given in call.arrays:
        values = given.values
        if wrong is not None and call.is_plain and _broadcasts(values.shape, wrong.shape):
            values = np.broadcast_to(values, wrong.shape)[wrong]
        parts = np.concatenate(
            [values.real, values.imag] if values.dtype.kind == "c" else [values], axis=None
        )
        if (finite := parts[np.isfinite(parts)]).size:
            ends += [float(finite.min()), float(finite.max())]
    return _ends(ends)


def _ends(numbers: list[float]) -> list[float]:
    return [min(numbers), max(numbers)] if numbers else []


def _broadcasts(shape: tuple[int, ...], onto: tuple[int, ...]) -> bool:
    aligned = zip(reversed(shape), reversed(onto), strict=False)
    return len(shape) <= len(onto) and all(size in (1, other) for size, other in aligned)
