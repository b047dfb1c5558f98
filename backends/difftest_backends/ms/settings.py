"""The settings of MindSpore's layers and optimizers, under PyTorch's names and in its sense."""

from __future__ import annotations

import re
from typing import Any

from difftest_backends.ms.layers import SAME_LAYERS
from difftest_backends.param_groups import over_groups

_RENAMED = {
    "axis": "dim",
    "decay": "alpha",
    "epsilon": "eps",
    "group": "groups",
    "learning_rate": "lr",
    "pad": "padding",
    "pad_list": "padding",
    "pads": "padding",
    "prob": "p",
    "use_amsgrad": "amsgrad",
    "use_nesterov": "nesterov",
}
_CLASSES = {
    **{own: name for name, own in SAME_LAYERS.items()},
    **{f"Conv{rank}dTranspose": f"ConvTranspose{rank}d" for rank in (1, 2, 3)},
    "AdaMax": "Adamax",
    "AdamWeightDecay": "AdamW",
    "Dense": "Linear",
    "FusedAdamW": "AdamW",
    "LazyAdam": "Adam",
    "Momentum": "SGD",
    "MultilabelMarginLoss": "MultiLabelMarginLoss",
    "RMSProp": "RMSprop",
}
# Some layers hand their arguments to the primitive in one of these attributes, and do not keep them.
_PRIMITIVES = """adaptive_avg_pool3d adaptive_avgpool2d avg_pool bce_with_logits celu elu hshrink log_softmax max_pool
    multi_margin_loss multilabel_margin_loss softmax softshrink""".split()  # noqa: SIM905
_WRAPPED = {"BatchNorm3d": "bn2d", "BCELoss": "bce_loss"}  # the cell to which a layer hands all its work
# Where an optimizer of mindspore.nn computes something else than PyTorch's does with the same settings.
_DEVIATIONS = {
    "Adam": "adds its epsilon before the bias correction",
    "AdamWeightDecay": "has no bias correction",
    "LazyAdam": "adds its epsilon before the bias correction",
    "RMSProp": "starts its mean square at 1 and adds its epsilon under the root",
}


def attributes(holder: Any) -> dict[str, Any]:
    """What a cell or an optimizer keeps, under its own names."""
    if groups := getattr(holder, "param_groups", None):
        return over_groups([{name: _number(value) for name, value in group.items()} for group in groups])
    return dict(vars(holder))


def as_in_pytorch(holder: Any) -> dict[str, Any]:
    if (stock := _stock_class(holder)) is None:
        return attributes(holder)
    kind = stock.__name__
    try:
        if hasattr(holder, "param_groups"):
            settings = attributes(holder)
        elif stock.__module__.startswith("mindspore.nn.optim"):
            settings = _of_optimizer(holder, kind)
        else:
            settings = _of_layer(getattr(holder, _WRAPPED.get(kind, ""), holder), kind)
    except (AttributeError, TypeError):
        return {}  # A subclass may keep other things under MindSpore's names, or skip its constructor.
    # A subclass with a `construct` of its own may compute anything.
    is_unchanged = getattr(type(holder), "construct", None) is getattr(stock, "construct", None)
    return {**settings, "class": _CLASSES.get(kind, kind)} if is_unchanged else settings


def remarks(holder: Any) -> dict[str, str]:
    if (stock := _stock_class(holder)) is None:
        return {}
    kind = stock.__name__
    if stock.__module__.startswith("mindspore.nn.optim"):
        return {"class": "; ".join(deviations)} if (deviations := _deviations(holder, kind)) else {}
    if kind.startswith("BatchNorm") and stock.__module__.startswith("mindspore.nn."):
        return {"momentum": "MindSpore's argument is 1 minus PyTorch's"}
    if kind == "Dropout" and getattr(holder, "p", 0) is None:
        return {"p": "MindSpore's first argument is keep_prob, so write p="}
    if hasattr(holder, "begin_norm_axis"):
        return {"normalized_shape": "MindSpore normalizes from begin_norm_axis on"}
    if hasattr(holder, "activation1"):
        return {"activation_relu_or_gelu": "1 is ReLU, and 2 is GELU"}
    return {}


def _stock_class(holder: Any) -> Any:
    """The layer or optimizer of MindSpore's that `holder` is or derives from. None for a cell that is all its author's."""
    bases = (base for base in type(holder).__mro__ if base.__module__.startswith("mindspore."))
    stock = next(bases, None)
    return None if stock is None or stock.__name__ in ("Cell", "LossBase", "Optimizer") else stock


def _renamed(given: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED.get(name, name): _number(value) for name, value in given.items()}


def _of_layer(layer: Any, kind: str) -> dict[str, Any]:
    given = dict(vars(layer))
    if isinstance(given.get("average"), bool):
        given.setdefault("reduction", "none" if not layer.reduce else "mean" if layer.average else "sum")
    for name in _PRIMITIVES:
        given.update(getattr(getattr(layer, name, None), "init_attrs", {}))
    settings = _renamed(given)
    if "pad_mode" in settings and (rank := re.search(r"(\d)d", kind)):
        settings.update(_window(settings, kind, int(rank[1])))
    if kind == "LeakyReLU":
        settings["negative_slope"] = settings.pop("alpha", None)
    if isinstance(settings.get("approximate"), bool):
        settings["approximate"] = "tanh" if settings["approximate"] else "none"
    if "keep_prob" in settings and settings.get("p") is None:
        settings["p"] = 1 - settings["keep_prob"]
    if "use_batch_statistics" in settings:
        settings["track_running_stats"] = not settings["use_batch_statistics"]
    if settings.get("begin_norm_axis", 0) < 0:
        # An axis that is normalized beyond the weight's shape has no size to show.
        settings["normalized_shape"] = (*[None] * 8, *layer.normalized_shape)[layer.begin_norm_axis :]
    if kind == "RNN":
        settings["nonlinearity"] = "relu" if "Relu" in type(layer.rnn).__name__ else "tanh"
    if settings.get("activation1") in ("relu", "gelu"):
        settings["activation_relu_or_gelu"] = 1 + (settings["activation1"] == "gelu")
    if kind.startswith("ReflectionPad") and isinstance(layer.padding, list):
        settings["padding"] = tuple(side for axis in reversed(layer.padding) for side in axis)
    return settings


def _window(settings: dict[str, Any], kind: str, rank: int) -> dict[str, Any]:
    """The settings of a convolution or a pool, which MindSpore may run with leading axes that have no effect."""
    window: dict[str, Any] = {"dilation": 1, "ceil_mode": False}
    window |= {"padding_mode": "zeros", "output_padding": 0} if kind.startswith("Conv") else {}
    window |= {"count_include_pad": False} if kind.startswith("Avg") else {}
    for name in ("kernel_size", "stride", *window):
        value = settings.get(name, window.get(name))
        window[name] = tuple(value[-rank:]) if isinstance(value, (tuple, list)) else value
    mode, padding = settings["pad_mode"].lower(), settings.get("padding", 0)
    if isinstance(padding, (tuple, list)):
        # A max pool has a number for each axis, and other layers have one for each side.
        count = rank if kind.startswith("Max") and len(padding) <= 3 else 2 * rank
        padding = tuple(padding[-count:])
        padding = padding[::2] if count > rank and padding[::2] == padding[1::2] else padding
    return {
        **window,
        "ceil_mode": bool(window["ceil_mode"]),
        "divisor_override": settings.get("divisor_override") or None,
        "padding": {"pad": padding, "valid": 0}.get(mode, mode),
    }


def _of_optimizer(optimizer: Any, kind: str) -> dict[str, Any]:
    # An optimizer also holds the model's weights, whose names may be those of settings.
    weights = set(map(id, optimizer.parameters))
    kept = {name: value for name, value in optimizer._params.items() if id(value) not in weights}
    settings = {"maximize": False, "dampening": 0.0, "lr_decay": 0.0, **_renamed({**vars(optimizer), **kept})}
    if optimizer.is_group:
        settings |= over_groups([{"weight_decay": _number(decay)} for decay in optimizer.weight_decay])
    if optimizer.is_group_lr:
        settings |= over_groups([{"lr": _number(rate)} for rate in optimizer.learning_rate])
    if "beta1" in settings:
        settings["betas"] = (settings["beta1"], settings.get("beta2"))
    if kind == "Adagrad":
        settings["initial_accumulator_value"] = optimizer.init_args.get("accum", 0.1)
    if kind == "Rprop":
        settings["etas"] = (optimizer.etaminus, optimizer.etaplus)
        settings["step_sizes"] = (optimizer.step_size_min, optimizer.step_size_max)
    return settings


def _deviations(optimizer: Any, kind: str) -> list[str]:
    found = []
    if kind in _DEVIATIONS:
        alike = f"mindspore.experimental.optim.{_CLASSES.get(kind, kind)}"
        found.append(f"nn.{kind} {_DEVIATIONS[kind]}, unlike PyTorch's and {alike}")
    if kind.endswith("Adam") and getattr(optimizer, "use_nesterov", False):
        found.append("use_nesterov has no counterpart in PyTorch's Adam")
    if not optimizer.is_group and optimizer.exec_weight_decay and not all(optimizer.decay_flags):
        found.append(f"nn.{kind} does not decay a weight whose name has gamma or beta in it")
    if optimizer.loss_scale != 1:
        found.append(f"it divides the gradients by its loss_scale, {optimizer.loss_scale:g}")
    return found


def _number(value: Any) -> Any:
    """Optimizers and some layers keep their settings in tensors."""
    if hasattr(value, "asnumpy") and value.size == 1 and str(value.dtype).lower().startswith("float"):
        return float(f"{value.asnumpy().item():.7g}")
    return value
