"""Autocast: regions inside a function, alone and within a region that is open where the function is called."""

from __future__ import annotations

from collections.abc import Iterator

from difftest import Case, DType
from difftest.families import Call, Context, draw

_FUNCTION = """
def op(torch, a, b, dtype, enabled):
    with torch.autocast(a.device.type, dtype=dtype, enabled=enabled):
        return {expression}
"""
# The dtype of the function's own region, whether that is enabled, and the dtype of the region around the call.
_REGIONS = {
    "inside": ("bfloat16", True, ""),
    "off-within": ("bfloat16", False, "bfloat16"),
    "other-within": ("float16", True, "bfloat16"),
    "inside-float16": ("float16", True, ""),
    "same-within": ("bfloat16", True, "bfloat16"),
    "off-within-float16": ("float16", False, "float16"),
}
_F = "torch.nn.functional"


def _case(name: str, expression: str, *shapes: tuple[int, ...]) -> Case:
    def make(context: Context) -> Iterator[Call]:
        for label, (dtype, enabled, around) in _REGIONS.items():
            tensors = [draw(context.rng(place), shape, "float32") for place, shape in enumerate(shapes)]
            yield Call(label, context.op, (*tensors, DType(dtype), enabled), autocast=around)

    function = _FUNCTION.format(expression=expression)
    return Case(f"autocast:{name}", make, function=function, quick=False, deep=False)


# Autocast lowers the first three ops, raises the fourth to float32, promotes the fifth and leaves the last alone.
regions = [
    _case("matmul", "torch.matmul(a, b)", (2, 3), (3, 4)),
    _case("linear", f"{_F}.linear(a, b)", (2, 3), (4, 3)),
    _case("conv2d", f"{_F}.conv2d(a, b)", (1, 2, 3, 3), (2, 2, 2, 2)),
    _case("mse_loss", f"{_F}.mse_loss(torch.matmul(a, b), a)", (3, 3), (3, 3)),
    _case("cat", "torch.cat([torch.matmul(a, b), a])", (3, 3), (3, 3)),
    _case("mul", "a * b", (2, 3), (2, 3)),
]
