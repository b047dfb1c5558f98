"""A function for each stand-in, which calls its op as a port would, unless the stand-in would not take the call."""

import numpy as np
from mindspore import Tensor, bfloat16, ops

from difftest_backends.ms import stand_ins
from difftest_backends.ms.stand_ins.dispatch import STAND_INS, find
from planted_ms.adapter import identifier


class NotTaken(Exception):
    pass


def rms_norm(op, input, normalized_shape, weight=None, eps=None):
    if weight is None:
        raise NotTaken("ops.rms_norm needs a weight")
    return op(input, weight, eps or float(np.finfo("float64" if input.itemsize == 8 else "float32").eps))[0]


def bias_add(op, input, other, **rest):
    if rest or not isinstance(other, Tensor) or input.shape != other.shape or not input.size:
        raise NotTaken("BiasAdd needs one bias for each column")
    return op(ops.BiasAdd(), input.reshape(1, -1), other.reshape(-1)).reshape(input.shape)


def written(op, input):
    """What the op leaves in a copy of its input."""
    copy = input.clone()
    op(copy, inplace=True)
    return copy


# For the ops that do not take the arguments of their case.
ADAPTED = {
    "ops.gather": lambda op, input, dim, index: op(input, index, dim),
    "ops.Gather.__call__": lambda op, input, dim, index: op(ops.Gather(), input, index, dim),
    "ops.MatMul.__call__": lambda op, input, mat2: op(ops.MatMul(), input, mat2),
    "ops.BiasAdd.__call__": bias_add,
    "ops.full(bfloat16)": lambda op, size, value: op(size, value, dtype=bfloat16).float(),
    "ops.rms_norm": rms_norm,
    "Tensor.std": lambda op, input, dim=None, *, keepdim=False: op(input, dim, ddof=1, keepdims=keepdim),
    "Tensor.var(bfloat16)": lambda op, input, dim=None, *, keepdim=False: op(input, dim, 1, keepdim),
    # The kernels of these two give int32 indices.
    "Tensor.argmin": lambda op, *args, **kwargs: op(*args, **kwargs).long(),
    "Tensor.topk": lambda op, *args, **kwargs: tuple(
        x.long() if i else x for i, x in enumerate(op(*args, **kwargs))
    ),
    "mint.sort": lambda op, input, dim=-1, descending=False, **rest: op(
        input, dim=dim, descending=descending, **rest
    ),
    "Tensor.var": lambda op, input, dim=None, *, correction=1, keepdim=False: op(
        input, dim=dim, correction=correction, keepdim=keepdim
    ),
}


def through(stand_in):
    def call(*args, **kwargs):
        if stand_in.applies and not stand_in.applies(*args, **kwargs):
            raise NotTaken(stand_in.name)
        # Of an op's stand-ins, the first that fits takes the call.
        rivals = {name for name, other in STAND_INS.items() if find(other.op) is find(stand_in.op)}
        stand_ins.use(STAND_INS.keys() - rivals | {stand_in.name})
        result = find(stand_in.op)(*args, **kwargs)
        if not stand_ins.called().get(stand_in.name):
            raise NotTaken(stand_in.name)
        return result

    if stand_in.name.endswith("(inplace)"):
        return lambda input: written(call, input)
    adapted = ADAPTED.get(stand_in.name) or ADAPTED.get(stand_in.op)
    return (lambda *args, **kwargs: adapted(call, *args, **kwargs)) if adapted else call


stand_ins.use(STAND_INS)
globals().update({identifier(name): through(stand_in) for name, stand_in in STAND_INS.items()})
