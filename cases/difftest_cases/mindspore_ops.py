"""MindSpore's own ops, which PyTorch has under no such name. Each is held to a formula in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from difftest import Case, DType, array
from difftest.families import Samples, edges
from difftest_cases._opinfo import FINITE, FLOATING, MOVED, MULTIPLIED, Extra, drawn, given
from difftest_cases._shared import all_but

_REAL = Extra("nan noncontiguous", ("float64", "float16", "int64", "int32"))
_ORDINARY = Extra("noncontiguous", ("float64", "float16"))


def _case(
    name: str, formula: Callable[..., Any] | str, extra: Extra, samples: Sequence[Samples], **options: Any
) -> Case:
    """`formula` is a function, or an expression in the case's `params`."""
    spelled = {"torch": formula} if isinstance(formula, str) else {"function": formula, "torch": "op"}
    varied = edges(samples, dtypes=extra.dtypes, without=all_but(*extra.edges.split()))
    # On longer axes, a formula that sums in 16 bits stalls, and PyTorch would be blamed for an op that it lacks.
    options = {"ms": f"ops.{name}", "sharing": "unspecified", "longest": 512, **spelled, **options}
    return Case(name, varied, quick=False, reference="torch", **options)


def _indices(values: list[Any]) -> Any:
    return array(values, "int32")


# What an integer dtype makes of a NaN, or of a number that it cannot hold, is undefined.
cast = _case(
    "cast",
    "input.to(dtype)",
    Extra(
        "zero noncontiguous empty 0-d", ("float64", "float16", "bfloat16", "int64", "int32", "uint8", "bool")
    ),
    [
        *(
            own
            for to in ("float16", "float64", "bfloat16", "int64", "int8", "bool")
            for own in given(drawn(3, 4), DType(to))
        ),
        *given(drawn(3, 4, dtype="int32"), DType("float32")),
    ],
    params="input, dtype",
    compare="equal",
)


def _sliced(torch: Any, x: Any, begin: Any, end: Any, strides: Any) -> Any:
    for axis, bounds in enumerate(zip(begin, end, strides, strict=True)):
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[slice(*bounds)], dtype=torch.int64))
    return x


strided_slice = _case(
    "strided_slice",
    _sliced,
    MOVED,
    [
        *given(drawn(4, 5), (1, 0), (4, 5), (1, 2)),
        *given(drawn(4, 5), (3, -1), (0, -5), (-1, -2)),
        *given(drawn(3, 4, 5), (0, -3), (2, 9), (1, 1)),
        *given(drawn(6), (4,), (2,), (1,)),
    ],
    compare="exact",
    compiled=False,
)

_ROWS, _ELEMENTS = _indices([[2], [0], [2], [1], [2]]), _indices([[0, 1], [2, 3], [0, 1], [1, 0], [2, 2]])
_NESTED = _indices([[[0], [2]], [[2], [1]]])
_PLACES = "tuple(indices.long().unbind(-1))"
gather_nd = _case(
    "gather_nd",
    f"x[{_PLACES}]",
    MOVED,
    [own for places in (_ROWS, _ELEMENTS, _NESTED) for own in given(drawn(3, 4), places)],
    params="x, indices",
)
_UPDATES = ((_ROWS, drawn(5, 4)), (_ELEMENTS, drawn(5)), (_NESTED, drawn(2, 2, 4)))
scatter_nd = _case(
    "scatter_nd",
    # Like the op, this takes no indices of one axis.
    "updates.new_zeros(shape).index_put(indices.long().flatten(0, -2).unbind(-1), updates.flatten(0, indices.dim() - 2), True)",
    _REAL,
    [own for places, updates in _UPDATES for own in given(places, updates, (3, 4))],
    params="indices, updates, shape",
)
_INTO = [own for places, updates in _UPDATES for own in given(drawn(3, 4), places, updates)]
_FLAT = (
    "x.flatten(0, indices.shape[-1] - 1).index_reduce(0, torch.arange(x.shape[:indices.shape[-1]].numel())"
    f".view(x.shape[:indices.shape[-1]])[{_PLACES}].flatten(), {{}}.flatten(0, indices.dim() - 2), {{!r}}).view(x.shape)"
)
# A product of thousands of updates overflows, so those two get no long axes.
tensor_scatter = [
    _case(
        f"tensor_scatter_{name}",
        formula,
        extra,
        _INTO,
        params="x, indices, updates",
        deep=name not in ("mul", "div"),
    )
    for name, formula, extra in (
        ("add", f"x.index_put({_PLACES}, updates, accumulate=True)", _REAL),
        ("sub", f"x.index_put({_PLACES}, -updates, accumulate=True)", _REAL),
        ("mul", _FLAT.format("updates", "prod"), _REAL),
        ("div", _FLAT.format("updates.reciprocal()", "prod"), _ORDINARY),
        ("max", _FLAT.format("updates", "amax"), _ORDINARY),
        ("min", _FLAT.format("updates", "amin"), _ORDINARY),
    )
]
# Of two updates of one place, either may stay.
tensor_scatter_update = _case(
    "tensor_scatter_update",
    f"x.index_put({_PLACES}, updates)",
    MOVED,
    [
        *given(drawn(3, 4), _indices([[2], [0]]), drawn(2, 4)),
        *given(drawn(3, 4), _indices([[0, 1], [2, 3]]), drawn(2)),
    ],
    params="x, indices, updates",
    compare="exact",
)

# No segment is empty, since what one then holds is the op's own choice.
_SEGMENTS = _indices([2, 0, 2, 1, 0])
_SEGMENTED = [*given(drawn(5, 4), _SEGMENTS, 3), *given(drawn(5), _SEGMENTS, 3)]
_ZEROS = "x.new_zeros(num_segments, *x.shape[1:])"
unsorted_segment = [
    _case(
        f"unsorted_segment_{name}",
        formula,
        extra,
        _SEGMENTED,
        params="x, segment_ids, num_segments",
        deep=name != "prod",
    )
    for name, formula, extra in (
        ("sum", f"{_ZEROS}.index_add(0, segment_ids, x)", _REAL),
        *(
            (
                name,
                f"{_ZEROS}.index_reduce(0, segment_ids.long(), x, {reduction!r}, include_self=False)",
                _ORDINARY,
            )
            for name, reduction in (("prod", "prod"), ("max", "amax"), ("min", "amin"))
        ),
    )
]

clip_by_value = _case(
    "clip_by_value",
    "torch.clamp(x, clip_value_min, clip_value_max)",
    FLOATING,
    [
        *given(drawn(3, 4), -1.0, 2.0),
        *given(drawn(3, 4), clip_value_min=0.5),
        *given(drawn(3, 4), clip_value_max=-0.5),
        *given(drawn(3, 4), array(-1.25, constant=True), array(0.75, constant=True)),
    ],
    params="x, clip_value_min=None, clip_value_max=None",
    compare="equal",
)
bias_add = _case(
    "bias_add",
    "x + bias.reshape(x.shape[1], *[1] * (x.dim() - 2))",
    MULTIPLIED,
    [
        own
        for shape in ((2, 3, 4), (2, 3), (2, 3, 4, 5), (1, 3, 2, 2, 2))
        for own in given(drawn(*shape), drawn(3))
    ],
    params="x, bias",
)
addn = _case(
    "addn",
    "torch.stack(x).sum(0, dtype=x[0].dtype)",
    MULTIPLIED,
    [*given([drawn(3, 4)] * 3), *given([drawn(5)] * 2), *given([drawn(2, 3)])],
    params="x",
)
assign_add = _case(
    "assign_add",
    "variable.add_(value)",
    _REAL,
    [*given(drawn(3, 4), drawn(3, 4)), *given(drawn(1), 2.0)],
    op="assign_add_",
    params="variable, value",
    grad=False,
)
_VOLUME, _FILTERS = drawn(2, 3, 4, 5, 6), drawn(3, 7, 2, 3, 2)
conv3d_transpose = _case(
    "conv3d_transpose",
    "torch.nn.functional.conv_transpose3d(x, weight, None, stride, padding, output_padding, 1, dilation)",
    FINITE,
    [
        own
        for options in (
            {},
            {"stride": 2},
            {"padding": 1},
            {"dilation": (1, 2, 2)},
            {"stride": 2, "output_padding": 1},
        )
        for own in given(_VOLUME, _FILTERS, **options)
    ],
    params="x, weight, stride=1, padding=0, output_padding=0, dilation=1",
    ms="ops.conv3d_transpose(x, weight, 'pad', padding, stride, dilation, 1, output_padding)",
    deep=False,  # The formula takes other ranks and larger filters than MindSpore documents.
)
