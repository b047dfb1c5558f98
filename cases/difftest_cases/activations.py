"""The elementwise activations of `nn.functional`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from difftest import Case
from difftest.families import FLOAT_DTYPES, elementwise, tensors, unary, with_arguments


def _activation(
    name: str, params: str = "", *given: Any, kinks: Sequence[float] = (), **options: Any
) -> Case:
    """An activation's case. `given` are values for `params` other than the defaults."""
    return unary(
        f"nn.functional.{name}",
        poles=kinks,
        dtypes=(*FLOAT_DTYPES, "int64", "int32"),
        extra=with_arguments(tensors((16,)), *given, id="given") if given else (),
        params=f"input, {params}",
        quick=False,
        **options,
    )


relu = unary("nn.functional.relu", compare="equal", numpy="np.maximum(input, 0)")
relu_in_place = unary("nn.functional.relu_", compare="equal", quick=False)

_SCALE, _ALPHA = 1.0507009873554805, 1.6732632423543772
_SOFTPLUS = "np.where(input * beta > threshold, input, np.logaddexp(0, input * beta) / beta)"
# Formulas that subtract nearly equal numbers have no small relative error in any framework.
_CANCELS: dict[str, Any] = {"compare": "close"}

activations = [
    _activation(
        "celu", "alpha=1.0", 2.0, numpy="np.where(input > 0, input, alpha * np.expm1(input / alpha))"
    ),
    _activation("elu", "alpha=1.0", 2.0, numpy="np.where(input > 0, input, alpha * np.expm1(input))"),
    unary(
        "nn.functional.gelu",
        dtypes=FLOAT_DTYPES,
        extra=with_arguments(tensors((16,), dtypes=FLOAT_DTYPES), approximate="tanh", id="tanh"),
        params="input, approximate='none'",
        formula="input * special.ndtr(input)",
        quick=False,
        **_CANCELS,
    ),
    _activation(
        "hardshrink",
        "lambd=0.5",
        1.25,
        kinks=[-0.5, 0.5],
        compare="equal",
        formula="np.where(abs(input) > lambd, input, 0)",
    ),
    _activation("hardsigmoid", kinks=[-3, 3], numpy="np.clip(input + 3, 0, 6) / 6", **_CANCELS),
    _activation("hardswish", kinks=[-3, 3], numpy="input * np.clip(input + 3, 0, 6) / 6", **_CANCELS),
    _activation(
        "hardtanh",
        "min_val=-1.0, max_val=1.0",
        -2.0,
        0.5,
        kinks=[-1, 1],
        compare="equal",
        formula="np.clip(input, min_val, max_val)",
    ),
    _activation(
        "leaky_relu",
        "negative_slope=0.01",
        0.3,
        defaults={"negative_slope": 0.01},
        ms="ops.leaky_relu(input, alpha=negative_slope)",
        numpy="np.where(input > 0, input, input * negative_slope)",
    ),
    _activation("logsigmoid", numpy="special.log_expit"),
    _activation("mish", numpy="input * np.tanh(np.logaddexp(0, input))"),
    _activation("relu6", kinks=[6], compare="equal", numpy="np.clip(input, 0, 6)"),
    _activation("selu", numpy=f"{_SCALE} * np.where(input > 0, input, {_ALPHA} * np.expm1(input))"),
    _activation("sigmoid", numpy="special.expit"),
    _activation("silu", numpy="input * special.expit(input)"),
    _activation("softplus", "beta=1, threshold=20", 2, 3, numpy=_SOFTPLUS),
    _activation(
        "softshrink", "lambd=0.5", 1.25, kinks=[-0.5, 0.5], formula="input - np.clip(input, -lambd, lambd)"
    ),
    _activation("softsign", numpy="input / (1 + abs(input))"),
    _activation("tanh", numpy="tanh"),
    _activation("tanhshrink", numpy="input - np.tanh(input)", **_CANCELS),
    Case(
        "nn.functional.threshold",
        with_arguments(elementwise(poles=[0.5], dtypes=FLOAT_DTYPES), 0.5, -2.0),
        params="input, threshold, value",
        compare="equal",
        quick=False,
        ms="ops.threshold(input, threshold, value)",
        numpy="np.where(input <= threshold, value, input)",
    ),
]
