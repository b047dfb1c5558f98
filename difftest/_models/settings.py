"""Compares the settings of two modules by what they do, and not by how they are spelled.

A backend gives its settings under PyTorch's names, but PyTorch itself has several forms for many of them.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from difftest._models.worker.records import Module

Settings = Mapping[str, Any]
# These choose an implementation or a first value, or only name the module.
_NO_EFFECT = (
    *("capturable", "differentiable", "foreach", "fused", "init", "sparse"),
    *("name", "name_or_path", "loss_type"),
)
_AXES = ("dim", "start_dim", "end_dim")
_PLACING = ("padding", "output_padding", "ceil_mode")  # together they say where the windows lie
# For these, None means that another setting or the input decides.
_OPTIONAL = ("dim", "output_ratio", "output_size", "scale_factor", "size")
_EPSILONS = (
    float(np.finfo("float32").eps),
    float(np.finfo("float16").eps),
    2.0**-7,
)  # the last is bfloat16's


def differing(own: Module, torch: Module, shape: Sequence[int] = ()) -> Iterator[tuple[str, Any, Any]]:
    """Each setting that differs, with the backend's value and PyTorch's. `shape` is the first input's, if it is known."""
    given, right = _completed(own.settings), _completed(torch.settings)
    harmless = set(_without_effect(given, right, torch.kind, shape))
    for name in right:
        if name in given and name not in harmless and _differs(name, given[name], right[name], len(shape)):
            yield name, given[name], right[name]


def _completed(settings: Settings) -> Settings:
    if "kernel_size" in settings and settings.get("stride", 1) is None:
        return {**settings, "stride": settings["kernel_size"]}
    return settings


def _without_effect(given: Settings, right: Settings, kind: str, shape: Sequence[int]) -> Iterator[str]:
    """The settings whose values do not matter, given the others."""
    yield from _NO_EFFECT
    if right.get("track_running_stats") is False:
        yield "momentum"
    if _collapsed(right.get("padding")) in (0, "valid"):
        yield from ("padding_mode", "count_include_pad")
    if np.all(np.mod(_numbers(right.get("scale_factor")), 1) == 0):
        yield "recompute_scale_factor"
    if kind.startswith("UpsamplingBilinear"):
        yield "align_corners"  # The class itself says that they are aligned.
    if _windows_lie_alike(given, right, kind, shape):
        yield from _PLACING


def _numbers(value: Any) -> list[float]:
    items = value if isinstance(value, (tuple, list)) else [value]
    return [item for item in items if isinstance(item, (int, float))]


def _windows_lie_alike(given: Settings, right: Settings, kind: str, shape: Sequence[int]) -> bool:
    """Whether the backend's padding would do what PyTorch's does, with PyTorch's kernel, stride and dilation."""
    kernel, named = right.get("kernel_size"), re.search(r"([123])d$", kind, re.IGNORECASE)
    rank = len(kernel) if isinstance(kernel, (tuple, list)) else int(named[1]) if named else len(shape) - 2
    if not 0 < rank < len(shape):
        return False
    padded = {**right, **{name: given[name] for name in _PLACING if name in given}}
    try:
        return list(_windows(padded, shape[-rank:])) == list(_windows(right, shape[-rank:]))
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return False  # The module has no windows, or its author means something else by these names.


def _windows(settings: Settings, sizes: Sequence[int]) -> Iterator[tuple[int, int]]:
    """For each axis of a convolution or a pool: the padding before it, and the length of the output."""

    def per_axis(value: Any) -> list[int]:
        return list(map(int, np.broadcast_to(value, len(sizes))))

    padding: Any = 0 if settings["padding"] == "valid" else settings["padding"]
    is_same, is_transposed = padding == "same", settings.get("transposed")
    per_side = np.size(padding) == 2 * len(sizes)
    befores, afters = (per_axis(0 if is_same else padding[end::2] if per_side else padding) for end in (0, 1))
    defaults = {"kernel_size": None, "stride": 1, "dilation": 1, "output_padding": 0}
    columns = [per_axis(settings.get(name, default)) for name, default in defaults.items()]
    for size, before, after, kernel, stride, dilation, extra in zip(
        sizes, befores, afters, *columns, strict=True
    ):
        span = dilation * (kernel - 1) + 1
        if is_same and is_transposed:
            yield max(span - stride, 0) // 2, size * stride
        elif is_same:
            count = math.ceil(size / stride)
            yield max((count - 1) * stride + span - size, 0) // 2, count
        elif is_transposed:
            yield before, (size - 1) * stride + span - before - after + extra
        else:
            rounded = math.ceil if settings.get("ceil_mode") else math.floor
            steps = rounded((size + before + after - span) / stride)
            # A last window that would start in the padding is left out.
            yield before, steps + (not settings.get("ceil_mode") or steps * stride < size + before)


def _differs(name: str, given: Any, right: Any, rank: int) -> bool:
    """False too where the two values are of sorts that cannot be compared."""
    if given is None or right is None:
        value = right if given is None else given
        if name == "eps" and isinstance(value, float):
            return not any(math.isclose(value, epsilon, rel_tol=1e-2) for epsilon in _EPSILONS)
        # An index or a count of 0 is something, where a rate of 0.0 or False is nothing.
        return name not in _OPTIONAL and (bool(value) or type(value) is int)
    if name in _AXES and type(given) is type(right) is int and (given < 0) != (right < 0):
        return rank > 0 and given % rank != right % rank
    if name == "padding" and isinstance(given, str) != isinstance(right, str):
        return {_collapsed(given), _collapsed(right)} != {0, "valid"}
    givens, rights = (
        list(value) if isinstance(value, (tuple, list)) else [value] for value in (given, right)
    )
    if len(givens) > 1 or len(rights) > 1:
        if name == "normalized_shape" and len(givens) != len(rights):
            return True
        if name == "padding" and 2 * len(rights) == len(givens) and givens[::2] != givens[1::2]:
            return True
        givens = givens * len(rights) if not isinstance(given, (tuple, list)) else givens
        rights = rights * len(givens) if not isinstance(right, (tuple, list)) else rights
        pairs = zip(givens, rights, strict=False)
        return len(givens) == len(rights) and any(_differs(name, *pair, rank) for pair in pairs)
    [given], [right] = givens, rights
    if isinstance(given, str) and isinstance(right, str):
        return given.lower() != right.lower()
    are_numbers = isinstance(given, (int, float)) and isinstance(right, (int, float))
    return are_numbers and not math.isclose(given, right, rel_tol=1e-6)


def _collapsed(value: Any) -> Any:
    """A tuple of equal numbers as one number, since a layer takes (2, 2) and 2 alike."""
    if isinstance(value, (tuple, list)):
        return value[0] if len(set(value)) == 1 else tuple(value)
    return value


def shown(name: str, value: Any) -> str:
    value = (
        tuple(value) if name == "normalized_shape" and isinstance(value, (tuple, list)) else _collapsed(value)
    )
    return f"{value:.6g}".replace("e-0", "e-") if isinstance(value, float) else repr(value)
