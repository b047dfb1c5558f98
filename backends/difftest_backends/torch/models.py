"""PyTorch's modules, for `difftest model`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from difftest.adapter import Members, ModelKit

_UPDATE = """\
def update(optimizer, parameters, grads):
    for parameter, gradient in zip(parameters, grads): parameter.grad = gradient
    optimizer.step()
"""
_RESEEDING = """\
torch.manual_seed = torch.random.manual_seed = lambda seed, original=torch.manual_seed: original(seed + 1)
class Generator(torch.Generator):
    def manual_seed(self, seed): return super().manual_seed(seed + 1)
torch.Generator = Generator
"""


class TorchModels(ModelKit):
    seed = "torch.manual_seed({})"
    reseeding = _RESEEDING
    module_class = "torch.nn.Module"
    parameter = "torch.nn.Parameter({value})"
    assign = "def assign(slot, values): slot.data = torch.tensor(values, device=slot.device).to(slot.dtype)\n"
    update = _UPDATE

    def members(self, module: Any) -> Members:
        return Members(module._modules, module._parameters, module._buffers)

    def settings(self, holder: Any) -> dict[str, Any]:
        return dict(getattr(holder, "param_groups", [vars(holder)])[0])

    def use_float64(self, model: Any) -> None:
        import torch

        from difftest_backends.torch.model_modes import InFloat64

        model.double()
        torch.set_default_dtype(torch.float64)
        InFloat64().__enter__()

    def watching(self, notify: Callable[[str], None]) -> AbstractContextManager[Any]:
        from difftest_backends.torch.model_modes import Watching

        return Watching(notify)
