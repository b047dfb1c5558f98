"""`mindspore.mint`, which follows PyTorch's names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from difftest.plugins import synonyms
from difftest_backends.ms.adapter import MindSpore


class Mint(MindSpore):
    default = False
    imports = "from mindspore import Tensor, mint\n"
    torch_module = "from mindspore import mint as torch"

    def plans(self, op: str) -> bool:
        # Tensor methods belong to the backend `ms`.
        return not op.startswith("Tensor.")

    def names(self, op: str) -> Sequence[str]:
        return [f"mint.{name}" for name in (op, *synonyms(op))] if self.plans(op) else []

    def layer_attribute(self, constructor: str, name: str) -> str:
        return f"layer.{name}"

    def keywords(self, function: Any, kwargs: dict[str, str]) -> dict[str, str]:
        return kwargs
