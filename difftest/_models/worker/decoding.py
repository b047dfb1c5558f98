"""Finds the logits of each step, and the tokens, in what a user's `generate` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from difftest._data.arrays import is_inexact
from difftest._models.worker.records import TOKENS, logits_key
from difftest._models.worker.trees import items_of, tensors_in

DTypeOf = Callable[[Any], str]


def decoded(result: Any, outputs: Sequence[Any], rows: int, dtype_of: DTypeOf) -> dict[str, str]:
    """By name, source that gives each array. It uses `result`, and `outputs`, which the model gave at each step.

    Each row of the batch has arrays of its own, since after a near tie only that row may go another way.
    """
    steps = list(_returned_logits(result, rows, dtype_of)) or list(_computed_logits(outputs, dtype_of))
    sources = {
        logits_key(step, row): f"{source}[{row}]"
        for step, (source, count) in enumerate(steps, 1)
        for row in range(count)
    }
    tensors = tensors_in(result, dtype_of, "result")
    tokens = [f"to_numpy({place})" for place, item in tensors.items() if not is_inexact(dtype_of(item))]
    if not tensors and isinstance(result, (list, tuple)) and _is_table(result):
        tokens = ["np.asarray(result)"]
    return {**sources, TOKENS: tokens[0]} if tokens else sources


def _is_table(items: Sequence[Any]) -> bool:
    return all(isinstance(item, int) for item in np.array(items, object).flat)


def _floats(value: Any, place: str, dtype_of: DTypeOf) -> dict[str, Any]:
    """Where the value has a field for its logits, its other tensors, such as a cache's, are left out."""
    fields = {key: (place + pick, item) for pick, key, item in items_of(value) if item is not None}
    place, value = fields.get("logits") or fields.get("scores") or (place, value)
    found = tensors_in(value, dtype_of, place)
    return {place: item for place, item in found.items() if is_inexact(dtype_of(item)) and item.ndim}


def _last_position(place: str, tensor: Any) -> tuple[str, int]:
    """Source that gives a row of logits for each row of the batch, and their number."""
    if tensor.ndim == 1:
        return f"to_numpy({place})[None]", 1
    return f"to_numpy({place})" + "[:, -1]" * (tensor.ndim == 3), tensor.shape[0]


def _returned_logits(result: Any, rows: int, dtype_of: DTypeOf) -> Iterator[tuple[str, int]]:
    floats = _floats(result, "result", dtype_of)
    for place, tensor in floats.items():
        if len(floats) > 1 or tensor.ndim != 3:
            yield _last_position(place, tensor)
        else:
            # The steps are stacked, on the axis that is not the batch's.
            axis = int(tensor.shape[0] == rows)
            for step in range(tensor.shape[axis]):
                yield f"to_numpy({place}).take({step}, {axis})", tensor.shape[1 - axis]


def _computed_logits(outputs: Sequence[Any], dtype_of: DTypeOf) -> Iterator[tuple[str, int]]:
    for step, output in enumerate(outputs):
        for place, tensor in list(_floats(output, f"outputs[{step}]", dtype_of).items())[:1]:
            yield _last_position(place, tensor)
