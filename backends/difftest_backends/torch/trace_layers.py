"""A `torch.nn` layer's call, and an optimizer's steps, in the form that a backend's own layer or optimizer replays."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from difftest.plugins import op_names
from difftest_backends.torch.trace_calls import copied

MAX_STEPS = 3
_MAX_PARAMETERS = 4  # of a group. An update works element by element, so a few show it.
_MAX_ELEMENTS = 4096  # of each parameter that is kept
_NO_OPTIONS = ("self", "mode", "device", "dtype", "inplace", "size_average", "reduce")
_PER_AXIS = ("kernel_size", "stride", "padding", "output_padding", "dilation", "output_size")
# These say how PyTorch computes an update, and not which.
_NO_SETTINGS = ("params", "foreach", "fused", "capturable", "differentiable")
# A layer keeps most of its arguments under their own names. These read the others.
_READERS: dict[str, Callable[[Any], Any]] = {
    "bias": lambda layer: (
        any("bias" in name for name, _ in layer.named_parameters()) or not list(layer.parameters())
    ),
    "add_bias_kv": lambda layer: layer.bias_k is not None,
    "kdim": lambda layer: None if layer.kdim == layer.embed_dim else layer.kdim,
    "vdim": lambda layer: None if layer.vdim == layer.embed_dim else layer.vdim,
    "d_model": lambda layer: layer.self_attn.embed_dim,
    "nhead": lambda layer: layer.self_attn.num_heads,
    "dim_feedforward": lambda layer: layer.linear1.out_features,
    "layer_norm_eps": lambda layer: layer.norm1.eps,
    "batch_first": lambda layer: getattr(layer, "self_attn", layer).batch_first,
    "dropout": lambda layer: getattr(layer.dropout, "p", layer.dropout),
    "activation": lambda layer: {torch.nn.functional.relu: "relu", torch.nn.functional.gelu: "gelu"}[
        layer.activation
    ],
}


def layer_op(layer: Any) -> str:
    """The layer's op, or "" for the user's own classes, subclasses of PyTorch's included."""
    name = type(layer).__name__
    return f"nn.{name}" if f"nn.{name}" in op_names() and getattr(torch.nn, name, None) is type(layer) else ""


def construction(layer: Any, explicit: Collection[str]) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """The arguments that make the layer again, if plain data can. Defaults are left out unless they are `explicit`."""
    kind = type(layer)
    is_recurrent = isinstance(layer, torch.nn.RNNBase)
    parameters = inspect.signature((torch.nn.RNNBase if is_recurrent else kind).__init__).parameters
    init, options = [], {"nonlinearity": "relu"} if getattr(layer, "nonlinearity", "") == "relu" else {}
    try:
        for name, parameter in parameters.items():
            if (
                name in _NO_OPTIONS
                or name.startswith("_")
                or (
                    parameter.kind is not parameter.POSITIONAL_OR_KEYWORD
                    and parameter.default is parameter.empty
                )
            ):
                continue
            value = _READERS[name](layer) if name in _READERS else getattr(layer, name, parameter.default)
            if name in _PER_AXIS and isinstance(value, tuple) and len(set(value)) == 1:
                value = value[0]
            if isinstance(value, torch.Tensor):
                return None
            if parameter.default is parameter.empty:
                init.append(copied(value))
            elif value != parameter.default or name in explicit:
                options[name] = copied(value)
        # The meta device draws no random numbers, so the script's own stay as they are.
        with torch.device("meta"):
            rebuilt = kind(*init, **options)
    except Exception:  # Whatever the reason is, the script goes on.
        return None
    return (tuple(init), options) if _structure(rebuilt) == _structure(layer) else None


def _structure(layer: Any) -> tuple[object, ...]:
    """The layer's modules, hooks and state shapes, which show whether the script has changed it since it was made."""
    modules = [
        (type(module), bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)))
        for module in layer.modules()
    ]
    return modules, {name: tuple(tensor.shape) for name, tensor in layer.state_dict().items()}


def positional(layer: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The inputs by position, since a layer's call in a call file has no keyword inputs."""
    bound = inspect.signature(layer.forward).bind(*args, **kwargs)
    bound.apply_defaults()
    values, parameters = list(bound.args), list(bound.signature.parameters.values())
    while (
        len(values) > 1
        and len(values) <= len(parameters)
        and values[-1] is parameters[len(values) - 1].default
    ):
        values.pop()
    return tuple(values)


def state_of(layer: Any) -> dict[str, Any]:
    named = {**dict(layer.named_parameters()), **dict(layer.named_buffers())}
    return {name: tensor for name, tensor in named.items() if not name.endswith("num_batches_tracked")}


@dataclass
class GroupHistory:
    """A few of a group's parameters as they were before the first step, and their gradients since."""

    chosen: list[Any]
    start: list[Any]
    gradients: list[list[Any]] = field(default_factory=list)
    meta: dict[str, Any] | None = None  # of the last call that was kept

    @classmethod
    def of(cls, group: dict[str, Any]) -> GroupHistory:
        learning = [parameter for parameter in group["params"] if parameter.grad is not None]
        chosen = learning[:: max(1, len(learning) // _MAX_PARAMETERS)][:_MAX_PARAMETERS]
        return cls(chosen, list(map(_part, chosen)))

    def add_step(self) -> None:
        self.gradients.append(
            [
                _part(torch.zeros_like(parameter) if parameter.grad is None else parameter.grad)
                for parameter in self.chosen
            ]
        )


def _part(tensor: Any) -> Any:
    return copied(
        tensor.detach()
        if tensor.numel() <= _MAX_ELEMENTS or tensor.is_sparse
        else tensor.detach().flatten()[:_MAX_ELEMENTS]
    )


def settings_of(optimizer: Any, group: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(type(optimizer).__init__).parameters
    given = {
        name: value.item() if isinstance(value, torch.Tensor) else value
        for name, value in group.items()
        if name in parameters and name not in _NO_SETTINGS
    }
    return {
        name: copied(value)
        for name, value in given.items()
        if name == "lr" or value != parameters[name].default
    }
