"""The settings of MindSpore's layers and optimizers, under PyTorch's names and in its sense."""

from __future__ import annotations

from typing import Any

_RENAMED = {"epsilon": "eps", "group": "groups", "learning_rate": "lr", "use_nesterov": "nesterov"}


def attributes(holder: Any) -> dict[str, Any]:
    groups = getattr(holder, "param_groups", None)
    is_optimizer = hasattr(holder, "parameters") and not callable(holder.parameters)
    given = groups[0] if groups else {**vars(holder), **(holder._params if is_optimizer else {})}
    return {name: _number(value) if is_optimizer else value for name, value in given.items()}


def as_in_pytorch(holder: Any) -> dict[str, Any]:
    given = attributes(holder)
    if not type(holder).__module__.startswith("mindspore."):
        return given
    settings = {_RENAMED.get(name, name): value for name, value in given.items()}
    if type(holder).__name__ == "LeakyReLU":
        settings["negative_slope"] = settings.get("alpha")
    if "keep_prob" in settings and settings.get("p") is None:
        settings["p"] = 1 - settings["keep_prob"]
    if "beta1" in settings:
        settings["betas"] = (settings["beta1"], settings.get("beta2"))
    if (mode := str(settings.get("pad_mode", "pad")).lower()) != "pad":
        settings["padding"] = 0 if mode == "valid" else mode
    return settings


def remarks(module: Any) -> dict[str, str]:
    if hasattr(module, "moving_mean") and type(module).__name__.startswith("BatchNorm"):
        return {"momentum": "MindSpore's argument is 1 minus PyTorch's"}
    if hasattr(module, "keep_prob") and getattr(module, "p", 0) is None:
        return {"p": "MindSpore's first argument is keep_prob, so write p="}
    return {}


def _number(value: Any) -> Any:
    """An optimizer keeps its settings in tensors."""
    if hasattr(value, "asnumpy") and value.size == 1:
        return float(f"{value.asnumpy().item():.6g}")
    return value
