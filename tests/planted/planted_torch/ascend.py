"""MindSpore on the CPU, posing as an Ascend machine with the habits that its docs and source describe."""

import os
import types

from difftest_backends.ms.adapter import MindSpore

_POSE = "from planted_torch.ascend import pose; card = pose()\n"
REFUSAL = (
    "EZ1001: Tensor self not implemented for {}, should be in dtype support list [DT_FLOAT,DT_FLOAT16,]."
)


class Ascend(MindSpore):
    default = False
    modes = ("eager",)

    def devices(self):
        return {"ascend": 1}

    def preamble(self, device, mode, check):
        return _POSE + super().preamble(device, mode, check)

    def names(self, op):
        return [f"card.{op}"]

    def describe(self, value):
        return (found := super().describe(value)) and (found[0], "ascend")


def pose():
    import mindspore as ms

    state, set_context = {"hf32": True, "spoilt": False}, ms.set_context
    ms.set_context = lambda **given: set_context(**given | {"device_target": "CPU"})
    precision = ms.device_context.ascend.op_precision
    precision.conv_allow_hf32 = lambda allowed: state.update(hf32=allowed)
    precision.matmul_allow_hf32 = lambda allowed: None

    def sin(x):
        """It has no kernel on the card."""
        if os.environ.get("MS_DISABLE_KERNEL_BACKOFF") == "1":
            raise RuntimeError("Can not find any available kernel info for: Sin.")
        return ms.ops.sin(x)

    def cos(x):
        """It takes no float64, and a float32 dies of a dtype that the framework made on the way."""
        raise RuntimeError(REFUSAL.format("DT_DOUBLE" if x.dtype == ms.float64 else "DT_BOOL"))

    def conv1d(x, weight):
        return ms.ops.conv1d(x.half().float() if state["hf32"] else x, weight)

    def full_like(x, message):
        state["spoilt"] = True
        raise RuntimeError(message)

    def neg(x):
        return x * 0 if state["spoilt"] else -x

    return types.SimpleNamespace(sin=sin, cos=cos, conv1d=conv1d, full_like=full_like, neg=neg)
