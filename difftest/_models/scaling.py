"""Scales the activations that pass between a model's modules to a small or a large size."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal

import numpy as np

from difftest._data.arrays import FLOATS, Values, array
from difftest._models.errors import largest
from difftest._models.worker.records import Layout, Leaf, ModuleCall

Size = Literal["small", "large"]
# About the size of the usual element of a scaled activation. Its square is near an epsilon, or it reaches a clamp at 6.
SIZES: dict[Size, float] = {"small": 2.0**-9, "large": 2.0}


def scaled_tensors(
    calls: Collection[ModuleCall], recorded: Mapping[str, Values], layout: Layout, size: Size
) -> Iterator[tuple[str, Values]]:
    """Each input and output of the calls, by name. Masks and tables stay as they were recorded."""
    # The first layer's input has no gradient, nor has any activation of a model that is frozen.
    callers = {call.caller for call in calls}
    layers = [call for call in calls if call.key not in callers and len(call.inputs) == 1]
    moving = {leaf for call in layers if layout.modules[call.path].settings for leaf in call.inputs.values()}
    for name, leaf in {leaf.name: leaf for call in calls for leaf in call.leaves}.items():
        is_activation = leaf.requires_grad or leaf in moving
        yield name, _scaled(recorded[name], leaf, size) if is_activation else recorded[name]


def _scaled(values: Values, leaf: Leaf, size: Size) -> Values:
    """Whole numbers stay as they are, since they may be masks, labels or positions."""
    is_data = (
        np.isfinite(values) & (values != np.round(values)) if leaf.dtype in FLOATS else np.zeros((), bool)
    )
    if not is_data.any():
        return values
    factor = SIZES[size] / float(np.median(np.abs(values[is_data])))
    # An outlier must neither overflow, nor leave the range in which softmax and `exp` are of any use.
    factor = min(factor, 16 * SIZES["large"] / largest(values[is_data]))
    factor = min(factor, 1) if size == "small" else max(factor, 1)
    # A mask may share a tensor with data, and its least number must not overflow.
    return array(values * np.where(is_data, factor, 1).astype(values.dtype), leaf.dtype).values
