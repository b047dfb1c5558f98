"""Tells the rounding of a backend's kernels from a slip of the port: only the slip is still there in a wider dtype."""

from dataclasses import replace

from difftest._models.errors import Expectation, TensorError
from difftest._models.sides import ModelPass, ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.records import OverriddenPass

_WIDER = {"float16": "float32", "bfloat16": "float32", "float32": "float64"}
MOST_ROUNDING = (
    0.01  # a larger error is the port's, even if it comes from a formula that a wider dtype would cure
)


def without_kernel_rounding(
    side: ModelSide,
    snapshot: Snapshot,
    request: ModelPass,
    expectation: Expectation,
    errors: dict[str, TensorError],
) -> dict[str, TensorError]:
    """The errors, with each small one that vanishes in a wider dtype allowed. The resolution then shows its size."""
    small = [name for name, error in errors.items() if error.exceeds and error.relative_size <= MOST_ROUNDING]
    excused = {
        name: errors[name]
        for name, error in in_a_wider_dtype(side, snapshot, request, expectation, small).items()
        if not error.exceeds
    }
    if isinstance(request, OverriddenPass):
        side.excess = max([side.excess, *(error.size / error.allowed for error in excused.values())])
    return errors | {
        name: replace(
            error, allowed=error.size, wrong=0, resolution=max(error.resolution or 0, error.relative_size)
        )
        for name, error in excused.items()
    }


def in_a_wider_dtype(
    side: ModelSide, snapshot: Snapshot, request: ModelPass, expectation: Expectation, names: list[str]
) -> dict[str, TensorError]:
    """The errors of these tensors there. One that the backend has no such kernel for is left out."""
    found: dict[str, TensorError] = {}
    for dtype, wider in _WIDER.items():
        own = [name for name in names if expectation.precision(name).dtype == dtype]
        if own and (widened := side.widened(wider)) and (answer := snapshot.run(widened, request)).outcome.ok:
            found |= expectation.errors(answer.values, own)
    return found
