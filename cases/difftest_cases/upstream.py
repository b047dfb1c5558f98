"""The op tests that MindSpore's developers kept by hand: lerp, the determinants and truncating division."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from difftest import Case, Raises, array
from difftest.families import (
    Call,
    Context,
    Dynamic,
    Vmap,
    broadcasting,
    draw,
    matrix,
    sample,
    square_matrices,
    tensors,
    with_arguments,
    with_scalar,
)
from difftest_cases._promises import rows_by_key


def _lerp_shapes(context: Context) -> Iterator[Call]:
    for shape in ((4,), (3, 4), (4, 5, 7)):
        for dtype in ("float32", "float16"):
            label = "x".join(map(str, shape))
            start, end = (draw(context.rng(label, dtype, index), shape, dtype) for index in range(2))
            yield Call(f"{label}-number", context.op, (start, end, 0.5))
            yield Call(f"{label}-0-d-weight", context.op, (start, end, array(0.25, dtype)))


def _lerp_mapped(context: Context) -> Iterator[Call]:
    for in_axes in ((0, None, None), (0, 1, None), (1, 1, 0), (None, 1, 0)):
        label = "vmap-" + "-".join(map(str, in_axes)).lower()
        shapes = [{None: (4,), 0: (3, 4), 1: (4, 3)}[axis] for axis in in_axes]
        args = tuple(draw(context.rng(label, index), shape) for index, shape in enumerate(shapes))
        yield Call(label, context.op, args, vmap=Vmap(in_axes))


lerp = Case(
    "lerp",
    [*broadcasting(3), *with_scalar(weight=0.5), _lerp_shapes, _lerp_mapped],
    params="input, end, weight",
    dynamic=True,
    ms=["ops.lerp", "ops.Lerp()"],
    numpy="input + weight * (end - input)",
)


def _lerp_of_unique_rows(torch: Any, start: Any, end: Any, indices: Any) -> Any:
    rows = torch.unique(indices)
    return rows, torch.lerp(torch.index_select(start, 0, rows), torch.index_select(end, 0, rows), 0.5)


def _rows_to_gather(context: Context) -> Iterator[Call]:
    start, end = (draw(context.rng("rows", index), (5, 3)) for index in range(2))
    first, *later = (array(rows, "int64") for rows in ([3, 1, 3, 0], [2, 2, 2, 2], [4, 0, 1, 2, 3, 0]))
    yield Call("rows", context.op, (start, end, first))
    dynamic = Dynamic(((5, 3), (5, 3), (None,)), tuple((start, end, rows) for rows in later))
    yield Call("any-rows", context.op, (start, end, array([0, 1, 1, 3], "int64")), dynamic=dynamic)


_ROWS = "ops.Unique()(indices)[0]"
# The shape depends on the data. MindSpore's Unique does not sort, so rows are matched by their index.
lerp_unique = Case(
    "lerp:unique",
    _rows_to_gather,
    function=_lerp_of_unique_rows,
    promise=rows_by_key,
    grad="y[1].sum(0)",
    ms=f"({_ROWS}, ops.Lerp()(ops.gather(start, {_ROWS}, 0), ops.gather(end, {_ROWS}, 0), 0.5))",
)


def _four_rows(context: Context) -> Iterator[Call]:
    first, second = (matrix(context.rng("4xN", index), (4, 4)) for index in range(2))
    yield Call("dynamic-4xN", context.op, (first,), dynamic=Dynamic(((4, None),), ((second,),)))


_PAIR = [[[-4.5, -1.5], [7, 6]], [[2.5, 0.5], [3, 9]]]
_DETERMINANTS = [
    *square_matrices(),
    _four_rows,
    *sample(array(_PAIR), id="pair"),
    *sample(array([_PAIR, _PAIR]), id="vmap-2x2x2x2", vmap=Vmap((0,))),
]
det = Case("linalg.det", _DETERMINANTS, params="A", ms="ops.MatrixDeterminant()", numpy="scipy.linalg.det")
slogdet = Case(
    "linalg.slogdet", _DETERMINANTS, params="A", ms="ops.LogMatrixDeterminant()", numpy="np.linalg.slogdet"
)


def _quotients(context: Context) -> Iterator[Call]:
    for dividend, divisor in (("int32", "float32"), ("int32", "int32")):
        label = f"by-{divisor}"
        args = draw(context.rng(label), (2, 4), dividend), draw(context.rng(label, 1), (2, 4), divisor)
        yield Call(label, context.op, args, edge="" if dividend == divisor else "mixed")


def _both_bool(input: Any, other: Any, **_: Any) -> bool:
    return all(getattr(operand, "dtype", "") == "bool" for operand in (input, other))


_WHOLE, _TRUE = array([1, 4, -7], "int32"), array([True] * 3, "bool")
_PRIMITIVE = "ops.TruncateDiv()(input, other)"
truncate_div = Case(
    "truncate_div",
    with_arguments(
        [
            *tensors((2, 4), (2, 4), id="by-float32"),
            _quotients,
            # A third is 0 once truncated, so a division of floats that does not truncate shows.
            *sample(array([1, 4, -7]), array([3, 3, 3]), id="thirds"),
            *sample(_WHOLE, _TRUE, id="by-bool", edge="mixed"),
            *sample(_WHOLE, array([3], "int32"), id="by-one-element"),
            *sample(_WHOLE, 3, id="by-number", edge="scalar"),
            *sample(array([True, False, True], "bool"), _TRUE, id="by-bool", edge="invalid"),
        ],
        rounding_mode="trunc",
    ),
    op="div",
    params="input, other, *, rounding_mode='trunc'",
    compare="equal",
    vmap=True,
    dynamic=True,
    raises=[Raises("ms", "TypeError", "...Kernel select failed:...", spelling=_PRIMITIVE, when=_both_bool)],
    ms=[_PRIMITIVE, "ops.div"],
    numpy="(input - np.fmod(input, other)) // other",
)
