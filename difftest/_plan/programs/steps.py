"""The steps that random programs are made of. Each function adds one kind of step, or raises `Refused`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from difftest._data.arrays import DType, Values, array
from difftest._data.calls import ALIAS
from difftest._plan.programs.builder import ProgramBuilder, Refused, Value

_CONSTANTS = (0.5, 1.5, 2.0, -1.0, 1, 3)
_SMOOTH: dict[str, Callable[[Values], Values]] = {
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "exp": np.exp,
    "square": np.square,
    "Tensor.__neg__": np.negative,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_KINKED: dict[str, Callable[[Values], Values]] = {
    "abs": np.abs,
    "nn.functional.relu": lambda x: np.maximum(x, 0),
}
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_COMPARISONS = {"gt": np.greater, "lt": np.less, "ge": np.greater_equal}


def data(operand: Any) -> Any:
    return operand.data if isinstance(operand, Value) else operand


def partner(builder: ProgramBuilder, x: Value) -> Any:
    """A second operand: a number, an earlier value that fits, or a new input."""
    shapes = (x.shape, x.shape[-1:], (*x.shape[:-1], 1), ())
    fitting = [value for value in builder.floats if value.shape in shapes]
    if builder.chance(0.4):
        return builder.pick(*_CONSTANTS)
    if fitting and builder.chance(0.6):
        return builder.pick(*fitting)
    return builder.fresh(builder.pick(x.shape, x.shape[-1:]))


def axis_of(builder: ProgramBuilder, x: Value) -> int:
    if not x.rank:
        raise Refused
    return int(builder.rng.integers(-1, x.rank))


def arithmetic(builder: ProgramBuilder, x: Value, other: Any = None) -> Value:
    name, other = builder.pick(*_ARITHMETIC), partner(builder, x) if other is None else other
    return builder.add(f"Tensor.__{name}__", _ARITHMETIC[name](x.data, data(other)), x, other)


def compute(builder: ProgramBuilder, x: Value) -> Value:
    """An elementwise op, whose result has memory of its own."""
    if builder.chance(0.65):
        return arithmetic(builder, x)
    name = builder.pick(*_SMOOTH, *_KINKED)
    if name in _KINKED:
        builder.keep_clear(x.data)
    return builder.add(name, {**_SMOOTH, **_KINKED}[name](x.data), x)


def view(builder: ProgramBuilder, x: Value) -> Value:
    kind = builder.pick(
        "name", "T", "swap", "permute", "row", "slice", "slice", "reshape", "unsqueeze", "broadcast"
    )
    if kind == "name":
        return builder.add(ALIAS, x.data, x)
    if kind == "T" and x.rank == 2:
        return builder.add("Tensor.T", x.data.T, x, dense=False)
    if kind == "swap" and x.rank > 1:
        return builder.add("Tensor.swapaxes", x.data.swapaxes(0, -1), x, 0, -1, dense=False)
    if kind == "permute" and x.rank > 1:
        order = tuple(builder.rng.permutation(x.rank).tolist())
        return builder.add("permute", x.data.transpose(order), x, order, dense=False)
    if kind == "reshape" and x.dense and x.rank:
        shape = builder.pick((-1,), (1, -1), x.shape[::-1])
        if np.shares_memory(reshaped := x.data.reshape(shape), x.data):
            return builder.add("Tensor.reshape", reshaped, x, shape)
    if kind == "unsqueeze" and 0 < x.rank < 4:
        return builder.add("unsqueeze", x.data[None], x, 0)
    if kind == "broadcast" and 0 < x.rank < 4:
        return builder.add(
            "broadcast_to", np.broadcast_to(x.data, (2, *x.shape)), x, (2, *x.shape), dense=False
        )
    index = _basic_index(builder, x, may_drop_axis=kind == "row" and x.rank > 1)
    return builder.add("Tensor.__getitem__", x.data[index], x, index, dense=False)


def _basic_index(builder: ProgramBuilder, x: Value, may_drop_axis: bool) -> Any:
    if not x.rank:
        raise Refused
    parts = (0, -1) if may_drop_axis else (slice(1, None), slice(None, 2), slice(None, None, 2))
    part = builder.pick(*parts)
    return part if x.rank == 1 or builder.chance(0.6) else (slice(None), part)


def _rows(builder: ProgramBuilder, x: Value) -> Value:
    """Indices without repeats, since of several writes to one element any may win."""
    if not x.rank:
        raise Refused
    count = builder.pick(x.shape[0], max(x.shape[0] - 1, 1))
    return builder.given(array(builder.rng.permutation(x.shape[0])[:count], "int64"))


def put(builder: ProgramBuilder, x: Value, by_tensor: bool = False) -> None:
    """An indexed write."""
    kind = "rows" if by_tensor else builder.pick("element", "element", "slice", "rows", "mask")
    if kind in ("rows", "mask"):
        index = _rows(builder, x) if kind == "rows" else compare(builder, x)
    else:
        index = _basic_index(builder, x, may_drop_axis=kind == "element")
    after = x.data.copy()
    shape = np.shape(after[data(index)])
    is_number = kind == "mask" or not shape or builder.chance(0.5)
    source = builder.pick(9.0, -4.0) if is_number else builder.fresh(shape)
    if isinstance(source, Value) and shape == x.shape and builder.chance(0.5):
        source = compute(builder, x)
    after[data(index)] = data(source)
    builder.write("Tensor.__setitem__", x, after, index, source)


def update(builder: ProgramBuilder, x: Value, other: Any = None) -> None:
    """An update in place, by a method or by an augmented assignment."""
    name, other = builder.pick(*_ARITHMETIC, "copy"), partner(builder, x) if other is None else other
    if name == "copy":
        other = other if isinstance(other, Value) else builder.fresh(x.shape)
        builder.write("Tensor.copy_", x, np.broadcast_to(other.data, x.shape), other)
    else:
        op = builder.pick(f"Tensor.{name}_", f"Tensor.{name}_", f"Tensor.__i{name}__")
        builder.write(op, x, _ARITHMETIC[name](x.data, data(other)), other)


def rearrange(builder: ProgramBuilder, x: Value) -> Value:
    """A copy with the elements in other places."""
    kind, axis = builder.pick("flip", "flip", "roll", "rows"), builder.pick(0, axis_of(builder, x))
    if kind == "flip":
        return builder.add("flip", np.flip(x.data, axis).copy(), x, (axis,), dense=False)
    if kind == "roll":
        return builder.add("roll", np.roll(x.data, 1, axis), x, 1, axis, dense=False)
    rows = builder.given(array(builder.rng.permutation(x.shape[0]), "int64"))
    return builder.add("Tensor.__getitem__", x.data[rows.data], x, rows, dense=False)


def reduce(builder: ProgramBuilder, x: Value, keep: bool = False) -> Value:
    name, axis = builder.pick("sum", "sum", "mean", "amax"), axis_of(builder, x)
    if name == "amax":
        gaps = np.diff(np.sort(x.data, axis), axis=axis)
        builder.keep_clear(gaps.take(range(x.shape[axis] - 1)[-1:], axis))
    return builder.add(name, getattr(np, name)(x.data, axis, keepdims=keep), x, axis, keep)


def scan(builder: ProgramBuilder, x: Value) -> Value:
    axis = axis_of(builder, x)
    if builder.chance(0.5):
        return builder.add("cumsum", np.cumsum(x.data, axis), x, axis, dense=False)
    weights = np.exp(x.data - x.data.max(axis, keepdims=True))
    return builder.add("softmax", weights / weights.sum(axis, keepdims=True), x, axis, dense=False)


def product(builder: ProgramBuilder, x: Value) -> Value:
    if not 0 < x.rank < 4:
        raise Refused
    weight = builder.fresh((x.shape[-1], 3), builder.pick("", "transposed"))
    return builder.add("Tensor.__matmul__", x.data @ weight.data, x, weight, dense=False)


def extreme(builder: ProgramBuilder, x: Value) -> Value:
    """The index of the greatest or least element, along an axis or of all."""
    name, axes = builder.pick("argmax", "argmin"), builder.pick((), (), (axis_of(builder, x),))
    axis, ordered = (axes[0], x.data) if axes else (0, x.data.ravel())
    gaps = np.diff(np.sort(ordered if name == "argmin" else -ordered, axis), axis=axis)
    builder.keep_clear(gaps.take(range(ordered.shape[axis] - 1)[:1], axis))
    return builder.add(name, getattr(np, name)(x.data, *axes), x, *axes)


def outside_its_domain(builder: ProgramBuilder, x: Value) -> Value:
    """An op that is NaN where its input is negative. Only a comparison may read it."""
    builder.keep_clear(x.data)
    name = builder.pick("sqrt", "log", "Tensor.__pow__")
    exponent = [0.5] * (name == "Tensor.__pow__")
    return builder.add(name, np.log(x.data) if name == "log" else np.sqrt(x.data), x, *exponent, partial=True)


def compare(builder: ProgramBuilder, x: Value) -> Value:
    name, other = builder.pick(*_COMPARISONS), builder.pick(0, 1, 0.25, partner(builder, x))
    builder.keep_clear(x.data - data(other))
    return builder.add(f"Tensor.__{name}__", _COMPARISONS[name](x.data, data(other)), x, other)


def truncate(builder: ProgramBuilder, x: Value) -> Value:
    builder.keep_clear(x.data - np.round(x.data))
    dtype = builder.pick("int32", "int64")
    return builder.add("Tensor.to", x.data.astype(dtype), x, DType(dtype))


def gate(builder: ProgramBuilder, x: Value, discrete: Value) -> Value:
    """Combines a value with a mask or an integer, through which no gradient flows."""
    if discrete.data.dtype == bool and builder.chance(0.4):
        other = compute(builder, x)
        return builder.add("where", np.where(discrete.data, x.data, other.data), discrete, x, other)
    if builder.chance(0.7):
        discrete = builder.add("Tensor.to", discrete.data.astype("float32"), discrete, DType("float32"))
    return builder.add("Tensor.__mul__", (x.data * discrete.data).astype("float32"), x, discrete)


def with_option(builder: ProgramBuilder, x: Value, number: Any) -> Value:
    """An op that takes a Python number as an option, which a compiler may bake into its kernel."""
    k, kind = data(number), builder.pick("rms_norm", "layer_norm", "leaky_relu", "clamp", "lerp")
    if kind == "leaky_relu":
        return builder.add("nn.functional.leaky_relu", np.where(x.data > 0, x.data, k * x.data), x, number)
    if kind == "clamp":
        return builder.add("clamp", np.maximum(x.data, k), x, number)
    if kind == "lerp":
        end = builder.fresh(x.shape)
        return builder.add("lerp", x.data + k * (end.data - x.data), x, end, number)
    if not x.rank or x.shape[-1] < 2:
        raise Refused
    centred = x.data - x.data.mean(-1, keepdims=True) * (kind == "layer_norm")
    normalised = centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + k)
    return builder.add(f"nn.functional.{kind}", normalised, x, x.shape[-1:], eps=number, dense=False)
