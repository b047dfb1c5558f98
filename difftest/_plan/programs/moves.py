"""The steps that generated programs are made of. Each function adds one of its sort to a draft, or is refused."""

from collections.abc import Callable
from typing import Any

import numpy as np

from difftest._data.arrays import DType, Values, array
from difftest._data.calls import ALIAS
from difftest._plan.programs.draft import Draft, Refused, Value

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
_BENT: dict[str, Callable[[Values], Values]] = {
    "abs": np.abs,
    "nn.functional.relu": lambda x: np.maximum(x, 0),
}
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_COMPARISONS = {"gt": np.greater, "lt": np.less, "ge": np.greater_equal}


def data(operand: Any) -> Any:
    return operand.data if isinstance(operand, Value) else operand


def partner(draft: Draft, x: Value) -> Any:
    """A second operand: a number, an earlier value that fits, or a new input."""
    fitting = [
        value for value in draft.floats if value.shape in (x.shape, x.shape[-1:], (*x.shape[:-1], 1), ())
    ]
    if draft.chance(0.4):
        return draft.pick(*_CONSTANTS)
    return (
        draft.pick(*fitting)
        if fitting and draft.chance(0.6)
        else draft.fresh(draft.pick(x.shape, x.shape[-1:]))
    )


def axis_of(draft: Draft, x: Value) -> int:
    if not x.rank:
        raise Refused
    return int(draft.rng.integers(-1, x.rank))


def arithmetic(draft: Draft, x: Value, other: Any = None) -> Value:
    name, other = draft.pick(*_ARITHMETIC), partner(draft, x) if other is None else other
    return draft.add(f"Tensor.__{name}__", _ARITHMETIC[name](x.data, data(other)), x, other)


def compute(draft: Draft, x: Value) -> Value:
    """An elementwise op, whose result has memory of its own."""
    if draft.chance(0.65):
        return arithmetic(draft, x)
    name = draft.pick(*_SMOOTH, *_BENT)
    if name in _BENT:
        draft.keep_clear(x.data)
    return draft.add(name, {**_SMOOTH, **_BENT}[name](x.data), x)


def view(draft: Draft, x: Value) -> Value:
    sort = draft.pick(
        "name", "T", "swap", "permute", "row", "slice", "slice", "reshape", "unsqueeze", "broadcast"
    )
    if sort == "name":
        return draft.add(ALIAS, x.data, x)
    if sort == "T" and x.rank == 2:
        return draft.add("Tensor.T", x.data.T, x, dense=False)
    if sort == "swap" and x.rank > 1:
        return draft.add("Tensor.swapaxes", x.data.swapaxes(0, -1), x, 0, -1, dense=False)
    if sort == "permute" and x.rank > 1:
        order = tuple(draft.rng.permutation(x.rank).tolist())
        return draft.add("permute", x.data.transpose(order), x, order, dense=False)
    if sort == "reshape" and x.dense and x.rank:
        shape = draft.pick((-1,), (1, -1), x.shape[::-1])
        if np.shares_memory(reshaped := x.data.reshape(shape), x.data):
            return draft.add("Tensor.reshape", reshaped, x, shape)
    if sort == "unsqueeze" and 0 < x.rank < 4:
        return draft.add("unsqueeze", x.data[None], x, 0)
    if sort == "broadcast" and 0 < x.rank < 4:
        return draft.add(
            "broadcast_to", np.broadcast_to(x.data, (2, *x.shape)), x, (2, *x.shape), dense=False
        )
    index = _basic_index(draft, x, may_drop_axis=sort == "row" and x.rank > 1)
    return draft.add("Tensor.__getitem__", x.data[index], x, index, dense=False)


def _basic_index(draft: Draft, x: Value, may_drop_axis: bool) -> Any:
    if not x.rank:
        raise Refused
    part = (
        draft.pick(0, -1)
        if may_drop_axis
        else draft.pick(slice(1, None), slice(None, 2), slice(None, None, 2))
    )
    return part if x.rank == 1 or draft.chance(0.6) else (slice(None), part)


def _rows(draft: Draft, x: Value) -> Value:
    """Indices without repeats, since of several writes to one element any may win."""
    if not x.rank:
        raise Refused
    count = draft.pick(x.shape[0], max(x.shape[0] - 1, 1))
    return draft.given(array(draft.rng.permutation(x.shape[0])[:count], "int64"))


def put(draft: Draft, x: Value, by_tensor: bool = False) -> None:
    """An indexed write."""
    sort = "rows" if by_tensor else draft.pick("element", "element", "slice", "rows", "mask")
    if sort in ("rows", "mask"):
        index = _rows(draft, x) if sort == "rows" else compare(draft, x)
    else:
        index = _basic_index(draft, x, may_drop_axis=sort == "element")
    after = x.data.copy()
    shape = np.shape(after[data(index)])
    source = draft.pick(9.0, -4.0) if sort == "mask" or not shape or draft.chance(0.5) else draft.fresh(shape)
    if isinstance(source, Value) and shape == x.shape and draft.chance(0.5):
        source = compute(draft, x)
    after[data(index)] = data(source)
    draft.write("Tensor.__setitem__", x, after, index, source)


def update(draft: Draft, x: Value, other: Any = None) -> None:
    """An update in place, by a method or by an augmented assignment."""
    name, other = draft.pick(*_ARITHMETIC, "copy"), partner(draft, x) if other is None else other
    if name == "copy":
        other = other if isinstance(other, Value) else draft.fresh(x.shape)
        draft.write("Tensor.copy_", x, np.broadcast_to(other.data, x.shape), other)
    else:
        op = draft.pick(f"Tensor.{name}_", f"Tensor.{name}_", f"Tensor.__i{name}__")
        draft.write(op, x, _ARITHMETIC[name](x.data, data(other)), other)


def rearrange(draft: Draft, x: Value) -> Value:
    """A copy with the elements in other places."""
    sort, axis = draft.pick("flip", "flip", "roll", "rows"), draft.pick(0, axis_of(draft, x))
    if sort == "flip":
        return draft.add("flip", np.flip(x.data, axis).copy(), x, (axis,), dense=False)
    if sort == "roll":
        return draft.add("roll", np.roll(x.data, 1, axis), x, 1, axis, dense=False)
    rows = draft.given(array(draft.rng.permutation(x.shape[0]), "int64"))
    return draft.add("Tensor.__getitem__", x.data[rows.data], x, rows, dense=False)


def reduce(draft: Draft, x: Value, keep: bool = False) -> Value:
    name, axis = draft.pick("sum", "sum", "mean", "amax"), axis_of(draft, x)
    if name == "amax":
        draft.keep_clear(np.diff(np.sort(x.data, axis), axis=axis).take(range(x.shape[axis] - 1)[-1:], axis))
    return draft.add(name, getattr(np, name)(x.data, axis, keepdims=keep), x, axis, keep)


def scan(draft: Draft, x: Value) -> Value:
    axis = axis_of(draft, x)
    if draft.chance(0.5):
        return draft.add("cumsum", np.cumsum(x.data, axis), x, axis, dense=False)
    weights = np.exp(x.data - x.data.max(axis, keepdims=True))
    return draft.add("softmax", weights / weights.sum(axis, keepdims=True), x, axis, dense=False)


def product(draft: Draft, x: Value) -> Value:
    if not 0 < x.rank < 4:
        raise Refused
    weight = draft.fresh((x.shape[-1], 3), draft.pick("", "transposed"))
    return draft.add("Tensor.__matmul__", x.data @ weight.data, x, weight, dense=False)


def extreme(draft: Draft, x: Value) -> Value:
    """The index of the greatest or least element, along an axis or of all."""
    name, axes = draft.pick("argmax", "argmin"), draft.pick((), (), (axis_of(draft, x),))
    axis, ordered = (axes[0], x.data) if axes else (0, x.data.ravel())
    gaps = np.diff(np.sort(ordered if name == "argmin" else -ordered, axis), axis=axis)
    draft.keep_clear(gaps.take(range(ordered.shape[axis] - 1)[:1], axis))
    return draft.add(name, getattr(np, name)(x.data, *axes), x, *axes)


def outside_its_domain(draft: Draft, x: Value) -> Value:
    """An op that is NaN where its input is negative. Only a comparison may read it."""
    draft.keep_clear(x.data)
    name = draft.pick("sqrt", "log", "Tensor.__pow__")
    exponent = [0.5] * (name == "Tensor.__pow__")
    return draft.add(name, np.log(x.data) if name == "log" else np.sqrt(x.data), x, *exponent, partial=True)


def compare(draft: Draft, x: Value) -> Value:
    name, other = draft.pick(*_COMPARISONS), draft.pick(0, 1, 0.25, partner(draft, x))
    draft.keep_clear(x.data - data(other))
    return draft.add(f"Tensor.__{name}__", _COMPARISONS[name](x.data, data(other)), x, other)


def truncate(draft: Draft, x: Value) -> Value:
    draft.keep_clear(x.data - np.round(x.data))
    dtype = draft.pick("int32", "int64")
    return draft.add("Tensor.to", x.data.astype(dtype), x, DType(dtype))


def gate(draft: Draft, x: Value, discrete: Value) -> Value:
    """Lets a mask or an integer decide on the value, and on its gradient."""
    if discrete.data.dtype == bool and draft.chance(0.4):
        other = compute(draft, x)
        return draft.add("where", np.where(discrete.data, x.data, other.data), discrete, x, other)
    if draft.chance(0.7):
        discrete = draft.add("Tensor.to", discrete.data.astype("float32"), discrete, DType("float32"))
    return draft.add("Tensor.__mul__", (x.data * discrete.data).astype("float32"), x, discrete)


def with_option(draft: Draft, x: Value, number: Any) -> Value:
    """An op that takes a Python number as an option, which a compiler may bake into its kernel."""
    k, sort = data(number), draft.pick("rms_norm", "layer_norm", "leaky_relu", "clamp", "lerp")
    if sort == "leaky_relu":
        return draft.add("nn.functional.leaky_relu", np.where(x.data > 0, x.data, k * x.data), x, number)
    if sort == "clamp":
        return draft.add("clamp", np.maximum(x.data, k), x, number)
    if sort == "lerp":
        end = draft.fresh(x.shape)
        return draft.add("lerp", x.data + k * (end.data - x.data), x, end, number)
    if not x.rank or x.shape[-1] < 2:
        raise Refused
    centred = x.data - x.data.mean(-1, keepdims=True) * (sort == "layer_norm")
    normalised = centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + k)
    return draft.add(f"nn.functional.{sort}", normalised, x, x.shape[-1:], eps=number, dense=False)
