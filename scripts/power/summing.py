"""PyTorch with its sums done in another order, and its fused ops taken apart. This module runs in a worker."""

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
_FORMULAS = {
    aten.lerp: lambda start, end, weight: start + weight * (end - start),
    aten.addcmul: lambda x, first, second, value=1: x + value * first * second,
    aten.addcdiv: lambda x, first, second, value=1: x + value * (first / second),
}


class OtherSums(TorchDispatchMode):
    """Adds terms one by one, in float32 or in the dtype if that is wider.

    With `last_first` it starts from the last term. With `unfused` it rounds each term, and each other intermediate
    value, to the dtype, as a formula that is composed of several ops does.
    """

    def __init__(self, last_first=False, unfused=False):
        super().__init__()
        self._last_first, self._unfused = last_first, unfused

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        # In a mode, ops would ignore the bit that marks a tensor as conjugated.
        with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False):
            return self._dispatch(func, args, kwargs or {})

    def _dispatch(self, func, args, kwargs):
        right = func(*args, **kwargs)
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        is_plain = "out" not in kwargs and all(
            tensor.numel() and not tensor._is_zerotensor() for tensor in tensors
        )
        if not (is_plain and tensors and (tensors[0].is_floating_point() or tensors[0].is_complex())):
            return right
        operands = [
            _accumulator(arg) if isinstance(arg, torch.Tensor) and not self._unfused else arg for arg in args
        ]
        if func.overloadpacket in _DECOMPOSED and func in decomposition_table:
            with OtherSums(self._last_first, self._unfused):
                other = decomposition_table[func](*operands, **kwargs)
        elif self._unfused and func.overloadpacket in _FORMULAS:
            other = _FORMULAS[func.overloadpacket](*operands, **kwargs)
        elif own := getattr(self, func.overloadpacket.__name__, None):
            other = own(*operands, **kwargs)
        else:
            return right
        if isinstance(right, torch.Tensor):
            return _like(right, other)
        return tuple(
            model if model is None else _like(model, part) for model, part in zip(right, other, strict=True)
        )

    def _total(self, terms):
        ordered = terms.flip(-1) if self._last_first else terms
        return self.cumsum(ordered, -1)[..., -1]

    def cumsum(self, x, dim, dtype=None):
        values = np.atleast_1d(
            _accumulator(x.to(torch.promote_types(x.dtype, dtype or x.dtype))).numpy(force=True)
        )
        return torch.from_numpy(np.add.accumulate(values, dim))

    def sum(self, x, dim=None, keepdim=False, dtype=None):
        axes = list(dim or range(x.ndim)) if x.ndim else []
        moved = x.to(torch.promote_types(x.dtype, dtype or x.dtype)).movedim(axes, list(range(-len(axes), 0)))
        return self._total(moved.reshape(*moved.shape[: x.ndim - len(axes)], -1))

    def mean(self, x, dim=None, keepdim=False, dtype=None):
        total = self.sum(x, dim, keepdim, dtype)
        return total / (x.numel() // math.prod(total.shape))

    def mm(self, x, y):
        return self._total(x.unsqueeze(-2) * y.mT.unsqueeze(-3))

    bmm = mm

    def linalg_inv_ex(self, x, check_errors=False):
        """The unknowns are eliminated in another order."""
        axes = (-2, -1) if self._last_first else ()
        inverse, info = aten.linalg_inv_ex(x.mT.flip(axes))
        return inverse.flip(axes).mT, info

    def _fft_c2c(self, x, dim, normalization, forward):
        """Each frequency is a plain sum, one axis after another."""
        for axis in dim:
            size = x.size(axis)
            turns = torch.outer(*[torch.arange(size, dtype=torch.float64)] * 2) % size / size
            waves = torch.exp((-2j if forward else 2j) * math.pi * turns).to(x.dtype)
            total = self._total(x.movedim(axis, -1).unsqueeze(-2) * waves)
            x = (total / size ** (normalization / 2)).movedim(-1, axis)
        return x

    def convolution(self, x, weight, bias, stride, padding, dilation, transposed, output_padding, groups):
        """Each input channel of a group is convolved alone."""
        settings = stride, padding, dilation, transposed, output_padding, groups
        width = x.size(1) // groups
        parts = [
            aten.convolution(
                x[:, c::width], weight[c::width] if transposed else weight[:, c : c + 1], None, *settings
            )
            for c in range(width)
        ]
        total = self._total(torch.stack(parts, -1))
        return total if bias is None else total + bias.reshape(-1, *[1] * (x.ndim - 2))


def _accumulator(tensor):
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _like(model, values):
    return torch.empty_like(model).copy_(values.reshape(model.shape))
