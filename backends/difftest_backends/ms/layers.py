"""Where MindSpore's layers keep the state that PyTorch names, and how it is copied in."""

from __future__ import annotations

_SAME_NAME = """AdaptiveAvgPool3d AdaptiveMaxPool3d CELU ChannelShuffle ELU Flatten GLU Hardtanh Identity LogSigmoid LogSoftmax
    Mish PixelShuffle PixelUnshuffle ReLU ReLU6 SiLU Sigmoid Softmax Softmax2d Softmin Softsign Tanh Tanhshrink Threshold"""
# These layers have no state, and take PyTorch's arguments in its order. Others need a case to spell them.
SAME_LAYERS = {
    **{name: name for name in _SAME_NAME.split()},
    "Hardshrink": "HShrink",
    "Hardsigmoid": "HSigmoid",
    "Hardswish": "HSwish",
    "SELU": "SeLU",
    "Softshrink": "SoftShrink",
}
NORM_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}
WEIGHT_NAMES = {"nn.Embedding": "embedding_table", "nn.PReLU": "w"}
PART_NAMES = {"linear1": "dense1", "linear2": "dense2"}


def attribute(constructor: str, name: str) -> str:
    """The path, within a layer of `mindspore.nn`, of what PyTorch calls `name`."""
    kind = constructor.partition("(")[0]
    *parts, last = name.split(".")
    if "Norm" in kind or (parts and parts[-1].startswith("norm")):
        last = NORM_NAMES.get(last, last)
    elif last == "weight":
        last = WEIGHT_NAMES.get(kind, last)
    inner = ["bn2d"] if kind == "nn.BatchNorm3d" else []
    return ".".join([*inner, *(PART_NAMES.get(part, part) for part in parts), last])


def retyping(dtype: str) -> list[str]:
    """`set_data` would cast to float32 silently, and a kernel wants one dtype, also of parameters that PyTorch lacks."""
    return [f"for parameter in layer.get_parameters(): parameter.set_dtype(ms.{dtype})"] * (
        dtype != "float32"
    )


def copy_state(state: dict[str, str], dtype: str) -> list[str]:
    """Lines that copy each named tensor into its parameter."""
    if not state:
        return []
    pairs = ", ".join(f"({slot}, {name})" for slot, name in state.items())
    retype = "" if dtype == "float32" else "slot.set_dtype(value.dtype); "
    # Values are copied, or a running mean would be updated inside the call's own input. They are
    # reshaped because MindSpore's 1-d convolutions keep their weights in four dimensions.
    copy = "slot.set_data(ms.Tensor(to_numpy(value).reshape(slot.shape).copy(), value.dtype))"
    # The convolutions have no bias unless it is asked for.
    guard = ["assert layer.bias is not None, 'the layer has no bias'"] if "layer.bias" in state else []
    return [*guard, *retyping(dtype), f"for slot, value in [{pairs}]: {retype}{copy}"]
