"""Calls and values as short text."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from difftest._data.arrays import Array, DType, Values
from difftest._data.calls import Call, Ref, is_layer, is_optimizer
from difftest._data.outcomes import Unreadable
from difftest._source.literals import elements
from difftest._source.rewriting import substituted, with_one_call
from difftest._source.spelling import statements

_SHOWN = 8
_LONGEST = 400
_ELEMENTS = 4


def describe(value: Any) -> str:
    if isinstance(value, Array):
        name = " ".join(filter(None, (value.dtype, value.layout)))
        if 0 < value.size <= _SHOWN:
            return f"{name}({elements(value.values)})"
        start = f": {elements(value.values.reshape(-1)[:4])[1:-1]}, ..." if value.size else ""
        return f"{name}(shape {list(value.shape)}{start})"
    if isinstance(value, (tuple, list)):
        items = _clipped(", ".join(map(describe, value[:20])) + (", ..." if len(value) > 20 else ""))
        return f"({items}{',' * (len(value) == 1)})" if isinstance(value, tuple) else f"[{items}]"
    if isinstance(value, dict):
        return "{" + _clipped(", ".join(f"{key!r}: {describe(item)}" for key, item in value.items())) + "}"
    if isinstance(value, Ref):
        return value.name
    if isinstance(value, Unreadable):
        return f"<{value.what}>"
    return value.name if isinstance(value, DType) else _clipped(repr(value))


def describe_call(call: Call, source: str = "") -> str:
    """A program is shown as `source`, which is how a backend spells its steps."""
    keywords = [f"{name}={describe(value)}" for name, value in call.kwargs.items()]
    arguments = [*map(describe, call.args), *keywords]
    text = f"{call.op}({', '.join(arguments)})"
    if call.steps:
        inputs = [f"x{index} = {describe(argument)}" for index, argument in enumerate(call.args)]
        text = "; ".join([*inputs, source or f"a program of {', '.join(step.op for step in call.steps)}"])
    if call.again:
        return f"{text} called again with {' and '.join(map(repr, call.again.then))} for {call.again.value!r}"
    if call.overlaps_later:
        return f"{text} called on inputs that lie apart, and again on ones that overlap"
    if call.autocast:
        return f"{text} under autocast to {call.autocast}"
    if call.vmap:
        return f"{text} with in_axes {call.vmap.in_axes}, out_axes {call.vmap.out_axes}"
    return f"{text} compiled for shapes {call.dynamic.shapes}" if call.dynamic else text


def describe_spelled(call: Call, expression: str) -> str:
    """The call as a backend spells it, with each tensor in short."""
    if layout := call.cotangent_layout:
        return (
            f"{describe_spelled(replace(call, cotangent_layout=''), expression)}, with its cotangent {layout}"
        )
    if dtype := call.autocast:
        return f"{describe_spelled(replace(call, autocast=''), expression)}, under autocast to {dtype}"
    tensors = {f"x{index}": describe(given) for index, given in enumerate(call.arrays)}
    if is_optimizer(call.op):
        return f"{expression} on {describe(call.args[0])}, with the gradients {describe(call.args[1])}"
    if is_layer(call.op):
        mode = "" if call.kwargs.get("training", True) else " in eval mode"
        return f"{expression}({', '.join(map(describe, call.args))}){mode}"
    *before, value = statements(with_one_call(re.sub(r"^op\(", f"{call.op}(", expression)))
    if before:
        inputs = (f"{name} = {text}" for name, text in tensors.items())
        return "; ".join([*inputs, *before, *[value] * (value not in tensors)])
    return substituted(value, tensors)


def differing_elements(actual: Values, expected: Values, wrong: Values, first: Any = None) -> list[list[Any]]:
    """The index and both values of a few elements where `wrong` is set, beginning with the index `first`."""
    places = [tuple(position) for position in np.argwhere(wrong)[:_ELEMENTS]]
    chosen = list(dict.fromkeys(places if first is None else [tuple(first), *places]))[:_ELEMENTS]
    return [[list(map(int, place)), str(actual[place]), str(expected[place])] for place in chosen]


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "..."
