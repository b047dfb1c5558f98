"""Gradient clipping. A call takes the gradients of two parameters, and gives them back clipped."""

from __future__ import annotations

from math import inf
from typing import Any

from difftest import Case, array
from difftest.families import Samples, edges
from difftest_cases._opinfo import drawn, given
from difftest_cases._shared import all_but


def _by_norm(torch: Any, first: Any, second: Any, max_norm: Any, norm_type: Any = 2.0) -> Any:
    weight, bias = torch.nn.Parameter(first * 0), torch.nn.Parameter(second * 0)
    weight.grad, bias.grad = first * 1, second * 1
    torch.nn.utils.clip_grad_norm_([weight, bias], max_norm, norm_type)
    return weight.grad, bias.grad


def _by_value(torch: Any, first: Any, second: Any, clip_value: Any) -> Any:
    weight, bias = torch.nn.Parameter(first * 0), torch.nn.Parameter(second * 0)
    weight.grad, bias.grad = first * 1, second * 1
    torch.nn.utils.clip_grad_value_([weight, bias], clip_value)
    return weight.grad, bias.grad


def _samples(*options: tuple[float, ...]) -> list[Samples]:
    ordinary = [family for own in options for family in given(drawn(2, 3), drawn(5), *own)]
    varied = edges(
        ordinary, dtypes=("float64", "float16"), without=all_but("nan", "inf", "zero", "noncontiguous")
    )
    # A scaled loss gives gradients whose squares float16 cannot hold.
    scaled = array([[300.0, -200.0]], "float16"), array([100.0], "float16")
    return [*varied, *given(*scaled, *options[0], id="scaled")]


_OPTIONS: dict[str, Any] = {
    "grad": False,
    "compiled": False,
    "quick": False,
    "sharing": "unspecified",
    "mint": None,
}

by_norm = Case(
    "nn.utils.clip_grad_norm_",
    _samples((1.0,), (100.0,), (0.5, 1.0), (0.5, 3.0), (0.5, inf)),
    function=_by_norm,
    ms=[
        "tuple(ops.clip_by_norm([first, second], max_norm, norm_type))",
        "ops.clip_by_global_norm((first, second), max_norm)",
    ],
    **_OPTIONS,
)
by_value = Case(
    "nn.utils.clip_grad_value_",
    _samples((0.5,), (100.0,), (0.0,)),
    function=_by_value,
    ms="ops.clip_by_value((first, second), -clip_value, clip_value)",
    **_OPTIONS,
)
