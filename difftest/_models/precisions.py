"""The dtype whose rounding each tensor of a model is held to. No tensor is judged by the dtype of one that it does not meet."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from difftest._compare.numbers import coarsest
from difftest._data.arrays import is_inexact
from difftest._models.errors import Precision
from difftest._models.worker.records import (
    TOKENS,
    Binding,
    ModuleCall,
    enclosing_paths,
    gradient_of,
    state_key,
)


@dataclass(frozen=True)
class Precisions:
    binding: Binding  # PyTorch's
    mixed_dtype: str  # no tensor is held to a finer dtype than this, in which the port has asked to compute

    def dtype(self, own: str, *others: str) -> str:
        """That of a tensor of the dtype `own`, if it is computed from tensors of the `others`."""
        return coarsest(own, self.mixed_dtype, *others) or own if is_inexact(own) else own

    def of_generation(self, model: ModuleCall) -> dict[str, Precision]:
        # Logits are often cast to float32 once they are computed, so the weights say how precise they are.
        dtypes = [self.binding.dtypes[name] for name in self.binding.trainable]
        dtypes += [leaf.dtype for leaf in model.outputs.values() if is_inexact(leaf.dtype)]
        logits = Precision(self.dtype("float64", *dtypes))
        return defaultdict(lambda: logits, {TOKENS: Precision("int64")})

    def of_calls(self, calls: Sequence[ModuleCall], by_module: bool) -> dict[str, Precision]:
        """Those of the calls' tensors, of the weights and buffers, and of all their gradients.

        `by_module` says that each tensor comes from the code of one module.
        """
        found = {}
        sizes = {call.path: max((math.prod(leaf.shape) for leaf in call.leaves), default=1) for call in calls}
        for call in calls:
            outputs = [leaf.dtype for leaf in call.outputs.values() if leaf.requires_grad]
            tensors = [leaf.dtype for leaf in call.leaves if not leaf.is_number]
            for leaf in call.leaves:
                # A module rounds its inputs to the dtype that it computes in. Python's floats come out of tensors.
                met = outputs if leaf in call.inputs.values() else []
                dtype = self.dtype(leaf.dtype, *(["float32", *tensors] if leaf.is_number else met))
                found[leaf.name] = Precision(dtype, sizes[call.path] / max(math.prod(leaf.shape), 1))
        for name, dtype in self.binding.dtypes.items():
            # A weight's gradient, and a running statistic, are sums over the batch.
            size = next((sizes[path] for path in enclosing_paths(name) if by_module and path in sizes), None)
            terms = (size or max(sizes.values())) / max([1, *self.binding.shapes[name][:1]])
            found[state_key(name)] = Precision(self.dtype(dtype), max(terms, 1))
        return found | {gradient_of(name): precision for name, precision in found.items()}
