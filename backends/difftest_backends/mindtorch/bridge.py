"""What mindtorch 0.4.0 needs in order to import on MindSpore's 2.5 nightly."""

from __future__ import annotations

import sys

# Scripts carry this text.
SOURCE = """\
from mindspore.ops.composite.multitype_ops.pow_impl import pow_
# mindtorch 0.4.0 does not import without four overloads of `**`, which this MindSpore lacks.
def sequence_pow(x, y):
    return ms.ops.pow(ms.Tensor(x), y) if isinstance(x, (tuple, list)) else ms.ops.pow(x, ms.Tensor(y))
for sequence in ("Tuple", "List"):
    pow_.register(sequence, "Tensor")(sequence_pow)
    pow_.register("Tensor", sequence)(sequence_pow)
"""
_applied = False


def apply() -> None:
    """Registers the overloads of `SOURCE` in this process. Call it before importing mindtorch."""
    global _applied
    if _applied or "mindtorch.torch" in sys.modules:
        return
    import mindspore as ms
    from mindspore.ops.composite.multitype_ops.pow_impl import pow_

    def sequence_pow(x, y):  # type: ignore[no-untyped-def]  # the graph parser reads this function
        if isinstance(x, (tuple, list)):
            return ms.ops.pow(ms.Tensor(x), y)
        return ms.ops.pow(x, ms.Tensor(y))

    for pair in (("Tuple", "Tensor"), ("Tensor", "Tuple"), ("List", "Tensor"), ("Tensor", "List")):
        pow_.register(*pair)(sequence_pow)
    _applied = True
