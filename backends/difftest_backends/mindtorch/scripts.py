"""How mindtorch's users make tensors and take derivatives, for scripts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

from difftest.adapter import Derivative, Mode
from difftest_backends.ms.scripts import MindSporeScripts
from difftest_backends.torch_like import TENSOR, by_backward

_NET = "class Net(torch.nn.Module):\n    def forward(self, {parameters}):\n{body}"


class MindTorchScripts(MindSporeScripts):
    tensor = TENSOR
    nets: ClassVar[Mapping[Mode, str]] = {"graph": _NET, "lax": _NET}
    set_training = "train"

    def derivative(self, derivative: Derivative) -> str:
        if derivative.form != "backward":
            return super().derivative(derivative)
        # PI-JIT, which records the gradient, sees only the code of functions.
        body = by_backward(derivative, "return").replace("\n", "\n    ")
        inputs = ", ".join(derivative.inputs)
        return f"def differentiate({inputs}):\n    {body}\n{derivative.variable} = differentiate({inputs})"

    def step(self, parameters: Sequence[str], gradients: Sequence[str]) -> str:
        return f"optimizer.step([{', '.join(gradients)}])"
