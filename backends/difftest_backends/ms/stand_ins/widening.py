"""Ops whose kernels take float32, but not bfloat16 or integers. They are computed in float32."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import Tensor

from .arguments import any_tensor
from .dispatch import Op, Trial, real, stand_in
from .indexing import first_row

_WHOLE = (ms.bool_, ms.uint8, ms.int8, ms.int16, ms.int32, ms.int64)

# The ops by the arguments that try them. A name without a dot stands for those in `mint` and `Tensor`,
# and `F` for `mint.nn.functional`.
_BFLOAT16: dict[str, Trial] = {
    "exp expm1 log log1p sin cos tanh sigmoid erf sqrt rsqrt square abs sign floor ceil round reciprocal isinf isnan "
    "isfinite triu max min sum mean F.relu F.silu F.glu F.hardswish F.hardsigmoid ops.relu ops.silu ops.gelu "
    "Tensor.tril": lambda op, x: op(x),
    "amax amin softmax F.softmax ops.log_softmax Tensor.cumsum Tensor.argmax Tensor.argmin Tensor.topk "
    "Tensor.repeat_interleave Tensor.var Tensor.std Tensor.logsumexp": lambda op, x: op(x, 1),
    "matmul maximum minimum pow F.linear ops.dense Tensor.mm Tensor.__matmul__ Tensor.__pow__ Tensor.__rpow__ "
    "Tensor.__eq__ Tensor.__ne__ Tensor.__gt__ Tensor.__ge__ Tensor.__lt__ Tensor.__le__ eq ne gt ge lt le": (
        lambda op, x: op(x, x)
    ),
    "clamp Tensor.__rsub__ Tensor.__mod__": lambda op, x: op(x, 0.5),
    "ops.full": lambda op, x: op((2,), 1.0, dtype=x.dtype),
    "bmm": lambda op, x: op(x[None], x[None]),
    "tile flip": lambda op, x: op(x, (1,)),
    "mint.where ops.where": lambda op, x: op(x.float() > 0, x, x),
    "Tensor.masked_fill ops.masked_fill": lambda op, x: op(x, x.float() > 0, 1.0),
    "mint.gather Tensor.gather": lambda op, x: op(x, 0, x.long()),
    "mint.scatter Tensor.scatter": lambda op, x: op(x, 0, x.long(), x),
    "ops.gather": lambda op, x: op(x, first_row(), 0),
    "Tensor.index_select": lambda op, x: op(x, 0, first_row()),
    # The layers of `nn` call primitives.
    "ops.MatMul.__call__": lambda op, x: op(ms.ops.MatMul(), x, x),
    "ops.BiasAdd.__call__": lambda op, x: op(ms.ops.BiasAdd(), x, x[0]),
    "ops.Gather.__call__": lambda op, x: op(ms.ops.Gather(), x, first_row(), 0),
    "F.group_norm": lambda op, x: op(x[None], 1),
    "F.interpolate": lambda op, x: op(x[None], (3,)),
}
_INTEGERS = "exp expm1 log log1p sin cos tanh sigmoid erf rsqrt"


def _ops(names: str, owners: tuple[str, ...]) -> list[str]:
    full = [name.replace("F.", "mint.nn.functional.") for name in names.split()]
    return [
        op for name in full for op in ([name] if "." in name else [f"{owner}.{name}" for owner in owners])
    ]


def _cast(value: Any, old: Any, new: Any) -> Any:
    if isinstance(value, Tensor):
        return value.astype(new) if value.dtype == old else value
    if type(value) in (tuple, list):
        return type(value)(_cast(item, old, new) for item in value)
    return new if value is old else value


def _through_float32(function: Op) -> Op:
    def widened(*args: Any, **kwargs: Any) -> Any:
        keywords = {name: _cast(value, ms.bfloat16, ms.float32) for name, value in kwargs.items()}
        result = function(*_cast(args, ms.bfloat16, ms.float32), **keywords)
        given = (*args, *kwargs.values())
        wider = any(value is ms.float32 for value in given) or any_tensor(
            args, kwargs, [ms.float32, ms.float16]
        )
        return result if wider else _cast(result, ms.float32, ms.bfloat16)

    return widened


def _has_bfloat16(*args: Any, **kwargs: Any) -> bool:
    return any_tensor(args, kwargs, [ms.bfloat16]) or kwargs.get("dtype") is ms.bfloat16


def _gathers_bfloat16(x: Tensor, index: Any) -> bool:
    """Whether an index makes a copy. Any other makes a view, which needs no kernel."""
    parts = index if isinstance(index, tuple) else (index,)
    return bool(x.dtype == ms.bfloat16) and any(isinstance(p, list) or getattr(p, "ndim", 0) for p in parts)


def _in_bfloat16(trial: Trial) -> Trial:
    return lambda op, x: trial(op, x.astype(ms.bfloat16))


def _has_integers(*args: Any, **kwargs: Any) -> bool:
    return any_tensor(args, kwargs, _WHOLE)


def _from_integers(function: Op) -> Op:
    return lambda input: function(input.astype(ms.float64)).astype(ms.float32)


for _names, _trial in _BFLOAT16.items():
    for _op in _ops(_names, ("mint", "Tensor")):
        stand_in(_op, trial=_in_bfloat16(_trial), only=("bfloat16", _has_bfloat16))(
            _through_float32(real(_op))
        )

stand_in(
    "Tensor.__getitem__",
    trial=_in_bfloat16(lambda op, x: op(x, first_row())),
    only=("bfloat16", _gathers_bfloat16),
)(_through_float32(real("Tensor.__getitem__")))

for _op in _ops(_INTEGERS, ("mint", "Tensor")):
    stand_in(_op, trial=lambda op, x: op(x.long()), only=("integers", _has_integers))(
        _from_integers(real(_op))
    )
