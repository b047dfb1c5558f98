"""Optimizers. A call has the parameters, then their gradients at each step, and returns the parameters after the last."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from difftest import Case
from difftest.families import FLOAT_DTYPES, Call, Context, draw, function, tensors

_SHAPES = ((2, 3), (5,))
_STEPS = 4
_FUSED = ("SGD", "Adam", "AdamW", "Adagrad")
_DECAY, _ASCENT = {"weight_decay": 0.1}, {"maximize": True}
_ADAM: list[dict[str, Any]] = [{"betas": (0.8, 0.9)}, {"eps": 0.01}, _DECAY]
_OPTIONS: dict[str, list[dict[str, Any]]] = {
    "SGD": [
        {"momentum": 0.9},
        {"momentum": 0.9, "dampening": 0.5},
        {"momentum": 0.9, "nesterov": True},
        _DECAY,
        _ASCENT,
    ],
    "Adam": [*_ADAM, {"amsgrad": True}, _ASCENT],
    "AdamW": [*_ADAM, {"amsgrad": True}, _ASCENT],
    "Adamax": _ADAM,
    "NAdam": [*_ADAM, {"momentum_decay": 0.1}],
    "RAdam": _ADAM,
    "RMSprop": [{"alpha": 0.9}, {"eps": 0.01}, {"momentum": 0.9}, {"centered": True}, _DECAY],
    "Adagrad": [{"lr_decay": 0.1}, {"initial_accumulator_value": 0.5}, {"eps": 0.01}, _DECAY],
    "Adadelta": [{"rho": 0.5}, {"eps": 0.01}, _DECAY],
    "ASGD": [{"lambd": 0.1}, {"alpha": 0.5}, _DECAY],
    "Rprop": [{"etas": (0.4, 1.5)}, {"step_sizes": (0.01, 0.11)}],
}


def _moved(out: Any, parameters: Any, gradients: Any, lr: float = 1.0, **_: Any) -> tuple[Any, ...]:
    """The tolerance would pass an optimizer that skipped small steps, so whether each parameter moved counts too."""
    return (
        *out,
        *(np.float64(np.any(after != before)) for after, before in zip(out, parameters, strict=False)),
    )


def _optimizer(name: str) -> Case:
    def make(context: Context) -> Iterator[Call]:
        return (_call(context, options) for options in ({}, *_OPTIONS[name]))

    def deep(context: Context) -> Iterator[Call]:
        """Each of PyTorch's implementations with each option, and in each dtype on a parameter of several vectors."""
        for form in ({}, {"foreach": True}, *[{"fused": True}] * (name in _FUSED)):
            yield from (_call(context, {**options, **form}) for options in _OPTIONS[name] if form)
            for dtype in FLOAT_DTYPES:
                yield _call(context, {"lr": 0.5, **form}, ((67,),), dtype)

    spelling = f"ms.experimental.optim.{name}"
    return Case(
        f"optim.{name}",
        make,
        promise=_moved,
        grad=False,
        compiled=False,
        quick=False,
        deep=[deep],
        ms=spelling,
    )


def _call(
    context: Context,
    options: dict[str, Any],
    shapes: tuple[tuple[int, ...], ...] = _SHAPES,
    dtype: str = "float32",
) -> Call:
    label = "-".join(options) or "defaults"
    start, *gradients = (
        [draw(context.rng(label, step, shape), shape, dtype) for shape in shapes]
        for step in range(1 + _STEPS)
    )
    return Call(label, context.op, (start, gradients), {"lr": 0.1, **options})


optimizers = list(map(_optimizer, _OPTIONS))


@function(tensors((3,), dtypes=("float32",)), grad=False, compiled=False, quick=False, ms=None, mint=None)
def plain_backward(torch: Any, x: Any) -> Any:
    """`backward()` as a script calls it. The check `backward` first sets a private switch that a script does not."""
    from os import environ
    from unittest.mock import patch

    weight = torch.nn.Parameter(x * 1)
    # mindtorch's error asks for this variable, so its users set it.
    with patch.dict(environ, ENABLE_BACKWARD="1"):
        torch.sin(weight).sum().backward()
    return x * 0 if weight.grad is None else weight.grad
