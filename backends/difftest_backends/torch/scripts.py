"""How PyTorch's users make tensors and take derivatives, for scripts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

from difftest.adapter import Derivative, Mode, ScriptKit
from difftest_backends.torch_like import TENSOR, by_backward


class TorchScripts(ScriptKit):
    mode_names: ClassVar[Mapping[Mode, str]] = {
        "graph": "torch.compile with fullgraph=True",
        "pijit": "torch.compile",
    }
    tensor = TENSOR
    to_numpy = "{}.numpy(force=True)"

    def derivative(self, derivative: Derivative) -> str:
        if derivative.form in ("grad", "backward"):
            return by_backward(derivative, f"{derivative.variable} =")
        if derivative.wrt != derivative.inputs:
            return ""
        function, inputs = derivative.function, ", ".join(derivative.inputs)
        if derivative.form == "jvp":
            tangents = ", ".join(derivative.tangents)
            return f"_, {derivative.variable} = torch.func.jvp({function}, ({inputs},), ({tangents},))"
        if derivative.cotangents or derivative.outputs > 1 or len(derivative.inputs) > 1:
            return ""
        return (
            f"{inputs}.requires_grad = True\n"
            f"[first] = torch.autograd.grad({function}({inputs}).sum(), {inputs}, create_graph=True)\n"
            f"[{derivative.variable}] = torch.autograd.grad(first.sum(), {inputs})"
        )

    def step(self, parameters: Sequence[str], gradients: Sequence[str]) -> str:
        assignments = (f"{name}.grad = {gradient}" for name, gradient in zip(parameters, gradients))
        return "\n".join([*assignments, "optimizer.step()"])
