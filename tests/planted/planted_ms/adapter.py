import re

from difftest.adapter import Limitation
from difftest_backends.ms.mint import Mint


def identifier(stand_in):
    return re.sub(r"\W", "_", stand_in)


class StandIns(Mint):
    """`mint` and the methods of tensors, with every stand-in in use. A case must spell its op."""

    modes = ("eager",)
    checks = ("output", "grad")
    limitations = (
        Limitation("argument", "the stand-in does not handle it", "^Unhandled: "),
        Limitation("argument", "the call is not for the stand-in", "^NotTaken: "),
        Limitation(
            "argument", "MindSpore's op lacks it", "unexpected keyword argument|only support decimals"
        ),
    )

    def preamble(self, device, mode, check):
        return super().preamble(device, mode, check) + "from planted_ms import held\n"

    def names(self, op):
        return []
