"""What a wrong result is, where that can be said in a word, and which gradient it is."""

from collections.abc import Callable, Sequence

import numpy as np

from difftest._checks.comparison import Comparison
from difftest._compare.describe import describe
from difftest._compare.numbers import widen
from difftest._compare.outputs import as_array
from difftest._data.arrays import Values, dtype_class
from difftest._data.calls import is_layer
from difftest._data.details import Detail, Manner
from difftest._data.trees import arrays_in, leaves

_FROM_THE_RIGHT: dict[Manner, Callable[[Values], Values]] = {
    "zero": np.zeros_like,
    "negated": np.negative,
    "doubled": lambda right: 2 * right,
    "halved": lambda right: right / 2,
    "conjugated": np.conj,
}


def _count_nans(tree: object) -> int:
    return sum(int(np.isnan(given.values).sum()) for given in arrays_in(tree))


def manner_of(shown: Comparison) -> Manner | None:
    """It must hold for every element that differs."""
    first = shown.judgement.mismatches[0] if shown.judgement and shown.judgement.mismatches else None
    if first and first.kind == "nonfinite" and first.subject == "result":
        stays = _count_nans(shown.target.outcome.value) >= _count_nans(shown.task.call.arrays) > 0
        return "nan stays" if stays else None
    if not (first and (found := first.discrepancy) and first.kind == "value") or first.subject == "promised":
        return None
    given = as_array(dict(leaves(shown.target.outcome.value)).get(first.path))
    if given is None:
        return "zero" if first.subject == "grads" else None
    if given.size != found.wrong.size or given.dtype == "bool":
        return None
    if dtype_class(given.dtype) == "integer" and (first.path or "arg" in shown.task.call.op):
        return "indices"
    wrong = widen(given.values).reshape(found.wrong.shape)[found.wrong]
    right = widen(np.broadcast_to(found.expected, found.wrong.shape))[found.wrong]
    if given.values.dtype.kind in "iu" and (right.real % 1).all() and (np.abs(wrong - right) < 1).all():
        return "rounded"
    due = np.broadcast_to(found.expected, found.wrong.shape)
    are_integers = given.values.dtype.kind in "iu" and due.dtype.kind in "iu"
    if are_integers and np.array_equal(due.astype(given.values.dtype).ravel(), given.values.ravel()):
        return "wrapped"
    # Small integers are too often the half or the double of each other by chance.
    manners = list(_FROM_THE_RIGHT)[: 2 if given.values.dtype.kind in "iu" else None]
    manner = next(
        (name for name in manners if np.allclose(wrong, _FROM_THE_RIGHT[name](right), 1e-3, 0)), None
    )
    # A result whose zeros are only in the wrong places is not a zero.
    return None if manner == "zero" and given.values.any() else manner


def weighting(shown: Comparison) -> Detail:
    """What a derivative depends on besides its call. Cotangents and tangents of ones go without saying."""
    task = shown.target.task
    cotangents = [given for _, given in task.cotangents if task.form != "jvp"]
    rows = [["Taken of", f"{task.case.through}, where y is the result"]] * bool(
        task.case.through and task.cotangents
    )
    for name, arrays in (("Cotangent", cotangents), ("Tangent", task.tangents)):
        if any((given.values != 1).any() for given in arrays):
            rows.append([name, ", ".join(map(describe, arrays))])
    return Detail(weighting=rows) if rows else Detail()


def differing_gradient(shown: Comparison, names: Sequence[str]) -> Detail:
    """Which gradient differs, and its values. `names` are those of the op's positional parameters."""
    first = shown.judgement.mismatches[0] if shown.judgement and shown.judgement.mismatches else None
    if not (first and first.subject == "grads" and first.path):
        return Detail()
    call, sides = shown.task.call, (shown.target, shown.expected)
    detail = Detail(gradients=[describe(dict(leaves(side.outcome.value)).get(first.path)) for side in sides])
    if shown.check.form == "jvp" or call.steps or call.refs:
        return detail
    named = {
        **dict(zip(() if is_layer(call.op) else names, call.args, strict=False)),
        **call.kwargs.get("state", call.kwargs),
    }
    differentiated = [given for given in call.arrays if given.differentiable]
    if len(differentiated) > 1:
        for name, value in named.items():
            if value is differentiated[first.path[0]]:
                detail["with_respect_to"] = name
    return detail
