"""Samples in which arguments share memory, or the result is to go into a given tensor."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest._data.arrays import array
from difftest._data.calls import Call, Ref, is_layer
from difftest._data.op_names import ops_with_out
from difftest._plan.depth.survey import Survey, interchangeable


def same_tensor_twice(survey: Survey) -> Iterator[Call]:
    """Both uses add to one gradient, and a kernel that writes must still read what it started with."""
    if not survey.edges & {"ties", "nan"} or is_layer(survey.case.op):
        return
    # Where a gradient is a convention, the one for equal operands is anybody's choice.
    if survey.case.conventional_grad:
        return
    fitting = (
        call
        for call in survey.bases
        if survey.operands(call)[:2] == [0, 1] and interchangeable(*call.arrays[:2])
    )
    if (base := next(fitting, None)) and base.arrays[0] is not base.arrays[1]:
        twice = base.mapped(lambda leaf: Ref("x0") if leaf is base.arrays[1] else leaf)
        yield replace(twice, id="same-tensor", edge="shared")


def given_out(survey: Survey) -> Iterator[Call]:
    if (
        survey.case.op not in ops_with_out()
        or survey.case.promise
        or survey.case.function
        or not survey.bases
        or survey.main != "float32"
    ):
        return
    base = survey.pointwise or survey.bases[0]
    # PyTorch gives an empty tensor the shape of the result. Only an elementwise op's shape is known here.
    outs = {"out-empty": array([], survey.main, constant=True)}
    if survey.pointwise:
        filled = array(np.full(base.arrays[0].shape, 7), survey.main, constant=True)
        outs |= {"out": filled, "out-transposed": replace(filled, layout="transposed")}
        yield replace(base, id="out-is-input", kwargs={**base.kwargs, "out": Ref("x0")}, edge="shared")
    for label, out in outs.items():
        yield replace(base, id=label, kwargs={**base.kwargs, "out": out}, edge="out")
