"""Poses as torch_npu on the CPU, with the switches and defaults of its source. Only a test that adds this folder gets it."""

import os
import sys
import types

import torch
from planted_torch.rounding import to_ten_bits
from torch.overrides import TorchFunctionMode

if os.environ.get("PLANTED_NO_CANN"):
    try:
        raise ImportError("libhccl.so: cannot open shared object file")
    except ImportError:
        sys.exit()

torch.npu = npu = types.SimpleNamespace(
    is_available=lambda: True,
    device_count=lambda: 2,
    set_device=lambda index: None,
    matmul=types.SimpleNamespace(allow_hf32=False),
    conv=types.SimpleNamespace(allow_hf32=True),
)


class Card(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = func.__name__
        if name == "sin" and os.environ.get("TORCH_NPU_FALLBACK_CPU_DISABLE") == "1":
            raise RuntimeError(
                "'aten::sin', but CPU fallback is disabled by TORCH_NPU_FALLBACK_CPU_DISABLE=1."
            )
        if name == "cos":
            refused = "DT_DOUBLE" if args[0].dtype == torch.float64 else "DT_BOOL"
            raise RuntimeError(
                f"self not implemented for {refused}, should be in dtype support list [DT_FLOAT]."
            )
        if name == "to" and args[1:] == (torch.float64,) and getattr(args[0], "is_on_card", False):
            return args[0].float()
        if ("matmul" in name and npu.matmul.allow_hf32) or (name == "conv2d" and npu.conv.allow_hf32):
            args = map(to_ten_bits, args)
        result = func(*args, **kwargs or {})
        if name == "tensor":
            result.is_on_card = "device" not in (kwargs or {})
        return result


torch.Tensor.npu = lambda self: self
torch.set_default_device = lambda device: {"npu": Card()}[device].__enter__()
