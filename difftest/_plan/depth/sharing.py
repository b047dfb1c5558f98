"""Samples in which arguments share memory, or the result is to go into a given tensor."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest._data.arrays import array
from difftest._data.calls import Call, Ref, is_layer
from difftest._data.op_names import ops_with_out
from difftest._plan.depth.profile import CaseProfile, interchangeable


def same_tensor_twice(profile: CaseProfile) -> Iterator[Call]:
    """One tensor as two operands: both uses add to its gradient, and a kernel that writes must read the old values."""
    if not profile.edges & {"ties", "nan"} or is_layer(profile.case.op):
        return
    # An op whose gradient is a convention may split it in any way between equal operands.
    if profile.case.conventional_grad:
        return
    fitting = (
        call
        for call in profile.bases
        if profile.operands(call)[:2] == [0, 1] and interchangeable(*call.arrays[:2])
    )
    if (base := next(fitting, None)) and base.arrays[0] is not base.arrays[1]:
        twice = base.mapped(lambda leaf: Ref("x0") if leaf is base.arrays[1] else leaf)
        yield replace(twice, id="same-tensor", edge="shared")


def given_out(profile: CaseProfile) -> Iterator[Call]:
    case = profile.case
    if case.op not in ops_with_out() or case.promise or case.function:
        return
    if not profile.bases or profile.main != "float32":
        return
    base = profile.pointwise or profile.bases[0]
    # PyTorch gives an empty tensor the shape of the result. Only an elementwise op's shape is known here.
    outs = {"out-empty": array([], profile.main, constant=True)}
    if profile.pointwise:
        filled = array(np.full(base.arrays[0].shape, 7), profile.main, constant=True)
        outs |= {"out": filled, "out-transposed": replace(filled, layout="transposed")}
        yield replace(base, id="out-is-input", kwargs={**base.kwargs, "out": Ref("x0")}, edge="shared")
    for label, out in outs.items():
        yield replace(base, id=label, kwargs={**base.kwargs, "out": out}, edge="out")
