"""PyTorch with operands of 10 bits of mantissa, as a card has them while TF32 or HF32 is on."""

import os

from difftest_backends.torch.adapter import Torch

_ROUNDING = """\
from planted_torch.rounding import to_ten_bits
{op} = lambda a, b, real={op}: real(to_ten_bits(a, {nearest}), to_ten_bits(b, {nearest}))
"""


def to_ten_bits(x, nearest=True):
    import torch

    return ((x.view(torch.int32) + 0x1000 * nearest) & ~0x1FFF).view(torch.float32)


class RoundedProducts(Torch):
    """It rounds to the nearest number, or cuts the bits off if PLANTED_CUTTING is set."""

    role = ""
    default = False
    op = "Tensor.__matmul__"

    def preamble(self, device, mode, check):
        nearest = not os.environ.get("PLANTED_CUTTING")
        return super().preamble(device, mode, check) + _ROUNDING.format(op=self.op, nearest=nearest)


class RoundedConvolutions(RoundedProducts):
    op = "torch.nn.functional.conv2d"


class OnNpu(Torch):
    """The adapter as it is, for the torch_npu of `with_npu`, whose tensors cannot say that they are on a card."""

    role = ""
    default = False

    def configure(self, device, index, tuned):
        super().configure(device, index, tuned)
        self.device = device

    def describe(self, value):
        return (found := super().describe(value)) and (found[0], self.device)
