"""PyTorch with its sums done in another order. This module runs in a worker."""

import math

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
# PyTorch's own decompositions write these ops in terms of the sums below.
_DECOMPOSED = {
    *(aten._softmax, aten._log_softmax, aten._softmax_backward_data, aten._log_softmax_backward_data),
    *(aten.addmm, aten.baddbmm, aten.addmv, aten.mv, aten.dot, aten.trace),
    *(aten.logsumexp, aten.nansum, aten.linalg_vector_norm),
    *(aten.native_layer_norm_backward, aten.native_group_norm_backward),
    *(aten.mse_loss, aten.smooth_l1_loss, aten.huber_loss, aten.soft_margin_loss, aten.nll_loss_forward),
}


class OtherSums(TorchDispatchMode):
    """Adds terms one by one, in float32 or in the dtype if that is wider. With `backward`, it starts from the last."""

    def __init__(self, backward):
        super().__init__()
        self._backward = backward

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        right = func(*args, **kwargs)
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        is_plain = "out" not in kwargs and all(
            tensor.numel() and not tensor._is_zerotensor() for tensor in tensors
        )
        if not (is_plain and tensors and (tensors[0].is_floating_point() or tensors[0].is_complex())):
            return right
        if func.overloadpacket in _DECOMPOSED and func in decomposition_table:
            # A fused kernel keeps its intermediate values in float32.
            wider = [_accumulator(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
            with OtherSums(self._backward):
                other = decomposition_table[func](*wider, **kwargs)
        elif own := getattr(self, func.overloadpacket.__name__, None):
            other = own(_accumulator(args[0]), *args[1:], **kwargs)
        else:
            return right
        if isinstance(right, torch.Tensor):
            return _like(right, other)
        return tuple(
            model if model is None else _like(model, part) for model, part in zip(right, other, strict=True)
        )

    def _total(self, terms):
        ordered = terms.flip(-1) if self._backward else terms
        return self.cumsum(ordered, -1)[..., -1]

    def cumsum(self, x, dim, dtype=None):
        values = np.atleast_1d(x.to(torch.promote_types(x.dtype, dtype or x.dtype)).numpy(force=True))
        return torch.from_numpy(np.add.accumulate(values, dim))

    def sum(self, x, dim=None, keepdim=False, dtype=None):
        axes = list(dim or range(x.ndim)) if x.ndim else []
        moved = x.to(torch.promote_types(x.dtype, dtype or x.dtype)).movedim(axes, list(range(-len(axes), 0)))
        return self._total(moved.reshape(*moved.shape[: x.ndim - len(axes)], -1))

    def mean(self, x, dim=None, keepdim=False, dtype=None):
        total = self.sum(x, dim, keepdim, dtype)
        return total / (x.numel() // math.prod(total.shape))

    def mm(self, x, y):
        return self._total(x.unsqueeze(-2) * _accumulator(y).mT.unsqueeze(-3))

    bmm = mm

    def convolution(self, x, weight, bias, stride, padding, dilation, transposed, output_padding, groups):
        """Each input channel of a group is convolved alone."""
        settings = stride, padding, dilation, transposed, output_padding, groups
        width, weight = x.size(1) // groups, _accumulator(weight)
        parts = [
            aten.convolution(
                x[:, c::width], weight[c::width] if transposed else weight[:, c : c + 1], None, *settings
            )
            for c in range(width)
        ]
        total = self._total(torch.stack(parts, -1))
        return total if bias is None else total + bias.reshape(-1, *[1] * (x.ndim - 2))


def _accumulator(tensor):
    # Below autograd, ops no longer look at the bit that marks a tensor as conjugated.
    tensor = tensor.conj().conj_physical() if tensor.is_conj() else tensor
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _like(model, values):
    return torch.empty_like(model).copy_(values.reshape(model.shape))
