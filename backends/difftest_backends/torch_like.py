"""What every backend with PyTorch's API shares."""

from __future__ import annotations

from collections.abc import Sequence

from difftest.adapter import Adapter, Derivative, Gradient

__all__ = ["TorchLike"]

TENSOR = "torch.tensor({values}, dtype={dtype})"


def by_backward(derivative: Derivative, ending: str) -> str:
    """A script's call of `backward()`. Its last line is `ending`, and then the gradients."""
    lines = [f"{name}.requires_grad = True" for name in derivative.wrt]
    lines.append(f"y = {derivative.function}({', '.join(derivative.inputs)})")
    if derivative.outputs == 1:
        lines.append(f"y.backward({(derivative.cotangents or ['torch.ones_like(y)'])[0]})")
    else:
        weighted = [f"(y[{index}] * {name})" for index, name in enumerate(derivative.cotangents)]
        terms = weighted or [f"y[{index}]" for index in range(derivative.outputs)]
        lines.append(f"({' + '.join(f'{term}.sum()' for term in terms)}).backward()")
    return "\n".join([*lines, f"{ending} {', '.join(f'{name}.grad' for name in derivative.wanted)}"])


class TorchLike(Adapter):
    """An adapter for PyTorch's API. Its preamble must bind the framework to `torch`, and its tensor class to `Tensor`."""

    def names(self, op: str) -> Sequence[str]:
        """PyTorch's own name. No synonym stands in for a missing one, since code that uses the name would fail."""
        return [op if op.startswith("Tensor.") else f"torch.{op}"]

    def seed(self) -> str:
        return "torch.manual_seed(7)"

    def dtype_source(self, dtype: str) -> str:
        return f"torch.{dtype}"

    def prepare_layer(self, state: dict[str, str], training: bool, dtype: str) -> str:
        # `load_state_dict` refuses a state with a part missing, which each framework would draw at random.
        copies = ", ".join(f"{slot.removeprefix('layer.')!r}: {name}.clone()" for slot, name in state.items())
        return f"layer.load_state_dict({{{copies}}}, assign=True)\nlayer.train({training})"

    def backward(self, gradient: Gradient) -> str:
        """`Tensor.backward()` as PyTorch's users write it."""
        cotangents = gradient.cotangents
        terms = " + ".join(f"(y[{index}] * {name}).sum()" for index, name in enumerate(cotangents))
        flags = "".join(f"{name}.requires_grad = " for name in gradient.wrt)
        body = [
            *([f"{flags}True"] if flags else []),
            f"y = f({', '.join(gradient.inputs)})",
            f"y[0].backward({cotangents[0]})" if len(cotangents) == 1 else f"({terms}).backward()",
            f"return [{', '.join(f'{name}.grad' for name in [*gradient.wrt, *gradient.weights])}]",
        ]
        return "\n    ".join(["def differentiate():", *body]) + "\ngrads = differentiate()"
