"""Functions that read or write elements by index or by mask."""

from __future__ import annotations

from typing import Any

import numpy as np

from difftest import Spelling, array
from difftest.families import Call
from difftest_cases._opinfo import FINITE, MOVED, MULTIPLIED, drawn, given, moving, op

_X = drawn(3, 4)
_ROWS = array([2, 0], "int64")
_PLACES = array([[3, 0], [1, 2], [0, 1]], "int64")
_REPEATED = array([[3, 3], [1, 2], [0, 0]], "int64")
_MASK = array([[1, 0, 1, 0], [0, 0, 1, 1], [1, 0, 0, 0]], "bool")
_SPARSE = array([[0, 1.5, 0], [2, -1, 0]])


def _scatters_once(call: Call) -> bool:
    """False if the call writes to an element twice without `reduce`. Of several writes to one element, any may win."""
    if call.edge == "invalid" or "reduce" in call.kwargs or not call.args[2].shape:
        return True
    return bool(np.diff(np.sort(call.args[2].values, call.args[1]), axis=call.args[1]).all())


def _puts_once(call: Call) -> bool:
    indices = [index.values for index in call.args[1] if index.dtype != "bool"]
    return call.kwargs.get("accumulate", False) or all(
        np.unique(index).size == index.size for index in indices
    )


def _only_looks_up(input: Any, weight: Any, *options: Any, **named: Any) -> bool:
    passed = {**dict(zip(("padding_idx", "max_norm"), options, strict=False)), **named}
    return len(weight.shape) == 2 and passed.get("padding_idx") is None and passed.get("max_norm") is None


reading = [
    # `ops.gather` is PyTorch's `index_select`.
    moving(
        "gather",
        given(_X, 1, _REPEATED),
        params="input, dim, index, *, sparse_grad=False",
        ms="ops.gather_elements(input, dim, index)",
    ),
    moving("take", given(_X, _PLACES), ms=["ops.take", "Tensor.take"]),
    moving(
        "take_along_dim",
        given(_X, _PLACES, 1),
        params="input, indices, dim=None",
        ms=Spelling(
            "ms.numpy.take_along_axis(input, indices, dim)", lambda input, indices, dim: dim is not None
        ),
    ),
    moving("masked_select", given(_X, _MASK)),
    op("nonzero", MOVED, given(_SPARSE)),
    op("argwhere", MOVED, given(_SPARSE)),
    moving(
        "nn.functional.embedding",
        given(_REPEATED, drawn(4, 3)) + given(_REPEATED, drawn(4, 3), 1),
        params="input, weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, "
        "sparse=False",
        # The function has no CPU kernel, so the plain look-up comes first.
        ms=[Spelling("ops.gather(weight, input, 0)", _only_looks_up), "ops.embedding"],
        conventional_grad=True,
    ),
    op(
        "nn.functional.one_hot",
        None,
        given(_ROWS, 4),
        params="tensor, num_classes=-1",
        ms="ops.one_hot(tensor, num_classes)",
    ),
]

writing = [
    moving("masked_fill", given(_X, _MASK, 1.0)),
    moving("masked_scatter", given(_X, _MASK, drawn(6)), ms="Tensor.masked_scatter"),
    # MindSpore takes only int32 indices for this and for `index_add`, and PyTorch here only int64.
    moving(
        "index_fill",
        given(_X, 0, _ROWS, 1.0),
        params="input, dim, index, value",
        ms="ops.index_fill(input, dim, index.int(), value)",
    ),
    moving("index_copy", given(_X, 0, _ROWS, drawn(2, 4))),
    op("index_put", MOVED, given(_X, (_ROWS,), drawn(2, 4)), keep=_puts_once, ms="Tensor.index_put"),
    op("scatter", MOVED, given(_X, 1, _PLACES, drawn(3, 2)), keep=_scatters_once),
    moving("select_scatter", given(_X, drawn(4), 0, 1)),
    moving("slice_scatter", given(_X, drawn(3, 2), 1, 1, 3) + given(_X, drawn(2, 4), 0, 0, 3, 2)),
    moving("diagonal_scatter", given(drawn(3, 3), drawn(3))),
]

accumulating = [
    # `ops.index_add` and `ops.scatter_add` update a Parameter in place.
    op(
        "index_add",
        MULTIPLIED,
        given(_X, 0, _ROWS, drawn(2, 4)),
        params="input, dim, index, source, *, alpha=1",
        ms="input.index_add(dim, index.int(), source, alpha=alpha)",
        mint="mint.index_add(input, dim, index.int(), source, alpha=alpha)",
    ),
    op(
        "scatter_add",
        MULTIPLIED,
        given(_X, 1, _REPEATED, drawn(3, 2)),
        params="input, dim, index, src",
        ms="ops.tensor_scatter_elements(input, index, src, dim, 'add')",
    ),
    op("index_reduce", FINITE, opinfo=".prod .mean .amax .amin", ties=True),
    op("scatter_reduce", FINITE, opinfo=".sum .prod .mean .amax .amin", ties=True),
]
