"""PyTorch's modules, for `difftest model`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from difftest.adapter import Members, ModelKit
from difftest_backends.param_groups import over_groups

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
_SCALE_RATE = """\
def scale_rate(optimizer, factor):
    for group in optimizer.param_groups: group["lr"] = group["lr"] * factor
"""
# A checkpoint only saves memory. Its reentrant form refuses `autograd.grad`, and either would run each hook twice.
_NO_CHECKPOINTS = """\
import torch.utils.checkpoint
def checkpoint(function, *args, use_reentrant=None, context_fn=None, determinism_check=None, debug=None, early_stop=None, preserve_rng_state=None, **kwargs):
    return function(*args, **kwargs)
torch.utils.checkpoint.checkpoint = checkpoint
"""  # noqa: E501
# Dynamo must not trace the making of a mask. The attribute is what `torch.compiler.assume_constant_result` sets, without
# its import of Dynamo. Such a function may return only one tensor in a graph, so this one returns a name.
# Attention to an identity matrix gives the weights, so that they can be masked like any other tensor.
_DROPOUT = """\
class masks: pass
def mask_name(shape, p, shared_axes, dtype, device):
    dropout["used"].append((p, shared_axes > 0))
    name = f"mask_{abs(hash((shape, p, shared_axes, str(dtype), str(device))))}"
    setattr(masks, name, torch.tensor(dropout_factors(shape, p, shared_axes)).to(dtype).to(device))
    return name
mask_name._dynamo_marked_constant = True
def masking(most_shared):
    def masked(input, p=0.5, training=True, inplace=False):
        if not training or not p:
            return input
        shared = min(most_shared, input.ndim - (2 if most_shared == 2 else 1)) if most_shared else 0
        factors = getattr(masks, mask_name(tuple(input.shape), p, shared, input.dtype, input.device))
        return input.mul_(factors) if inplace else input * factors
    return masked
functional = torch.nn.functional
functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d = map(masking, range(4))
torch.dropout = lambda input, p, train: functional.dropout(input, p, train)
def attention(query, key, value, attn_mask=None, dropout_p=0.0, *more, fused=functional.scaled_dot_product_attention, **options):
    if not dropout_p:
        return fused(query, key, value, attn_mask, dropout_p, *more, **options)
    identity = torch.eye(key.shape[-2], dtype=value.dtype, device=value.device).expand(*value.shape[:-1], -1)
    weights = fused(query, key, identity, attn_mask, 0.0, *more, **options)
    if options.get("enable_gqa"):
        value = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
    return functional.dropout(weights, dropout_p) @ value
functional.scaled_dot_product_attention = attention
"""


class TorchLikeModels(ModelKit):
    """What holds for every backend whose modules are written as PyTorch's are."""

    packages: ClassVar[tuple[str, ...]] = ("torch",)
    overrides = _NO_CHECKPOINTS
    dropout = _DROPOUT
    scale_rate = _SCALE_RATE
    seed = "torch.manual_seed({})"
    reseeding = _RESEEDING
    module_class = "torch.nn.Module"
    parameter = "torch.nn.Parameter({value})"
    assign = "def assign(slot, values): slot.data = torch.tensor(values, device=slot.device).to(slot.dtype)\n"
    plain_assign = "{slot}.data.copy_(torch.tensor({values}))"
    update = _UPDATE

    def members(self, module: Any) -> Members:
        return Members(module._modules, module._parameters, module._buffers)

    def settings(self, holder: Any) -> dict[str, Any]:
        return over_groups(holder.param_groups) if hasattr(holder, "param_groups") else dict(vars(holder))

    def widen(self, model: Any, dtype: str) -> None:
        model.double() if dtype == "float64" else model.float()


class TorchModels(TorchLikeModels):
    """With what only the reference does."""

    def use_float64(self, model: Any) -> None:
        from difftest_backends.torch.float64 import use_float64

        use_float64(model)

    def as_stored(self) -> AbstractContextManager[Any]:
        import torch

        return torch._C.DisableTorchFunction()  # type: ignore[no-any-return]

    def take_step(
        self,
        update: Callable[..., Any],
        optimizer: Any,
        parameters: list[Any],
        gradient_at: Callable[[int], Any],
        in_float64: bool,
    ) -> None:
        from difftest_backends.torch.large_steps import take_step

        take_step(update, optimizer, parameters, gradient_at, in_float64)

    def watching(self, notify: Callable[[str], None]) -> AbstractContextManager[Any]:
        from difftest_backends.torch.model_modes import Watching

        return Watching(notify)

    def disturbing(self, seed: int, steps: Mapping[str, float]) -> AbstractContextManager[Any]:
        from difftest_backends.torch.model_modes import Disturbing

        return Disturbing(seed, steps)
