"""What PyTorch hands to a function mode, as the call that the user wrote."""

from __future__ import annotations

import dis
import inspect
import operator
from dataclasses import replace
from functools import cache
from types import FrameType
from typing import Any

import numpy as np
import torch

from difftest import DType, array
from difftest.plugins import DTYPES, MAX_ELEMENTS, MAX_RANK, Array, is_layer, op_names

MAX_ITEMS = 10_000
# These functions ask about a tensor, allocate or move one, or steer autograd. None has a result to compare.
_BOOKKEEPING_NAMES = """
    __array__ __array_wrap__ __bool__ __complex__ __deepcopy__ __dlpack__ __float__ __format__ __hash__
    __index__ __int__ __iter__ __len__ __reduce_ex__ __repr__ __setstate__ _has_compatible_shallow_copy_type
    _is_view _is_zerotensor _set_grad_enabled _typed_storage as_tensor asarray cpu cuda data_ptr detach
    detach_ device dim element_size empty empty_like empty_permuted empty_strided from_numpy get_device
    is_complex is_conj is_contiguous is_floating_point is_inference is_neg is_pinned is_same_size is_shared
    is_signed ndimension nelement new_empty new_empty_strided new_tensor numel numpy pin_memory
    register_hook requires_grad_ retain_grad share_memory_ size storage storage_offset stride tensor tolist
    untyped_storage
"""
_BOOKKEEPING = frozenset(_BOOKKEEPING_NAMES.split())
# These keywords say where a tensor lives, which the target chooses, or that the result overwrites one.
_DROPPED_KEYWORDS = frozenset(
    ("device", "generator", "inplace", "memory_format", "non_blocking", "out", "pin_memory", "requires_grad")
)
# A function mode sees `x + y` as the method `add`. Another framework may well have only one of the two.
_OPERATORS = {
    **{name: name for name in ("add", "sub", "mul", "matmul", "pow", "neg")},
    **{name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"{name}_": f"i{name}" for name in ("add", "sub", "mul", "pow")},
    "div": "truediv",
    "div_": "itruediv",
    "remainder": "mod",
    "remainder_": "imod",
    "floor_divide_": "ifloordiv",
    "positive": "pos",
}
_OPERATOR_OPCODES = frozenset(
    code for name, code in dis.opmap.items() if name.startswith(("BINARY_", "INPLACE_", "UNARY_", "COMPARE_"))
)
_PROPERTIES = {"T": "Tensor.permute", "mT": "Tensor.transpose", "real": "real", "imag": "imag"}
_UNRECORDED_PROPERTIES = ("H", "mH")


class Unrecordable(Exception):
    """Its message says why a call cannot go into a call file."""


@cache
def _ops_by_function() -> dict[Any, str]:
    found = {}
    # Where one function has two names, the later wins: F.conv2d is torch.conv2d, and users write the first.
    for op in sorted(op_names(), key=lambda op: (op.startswith("nn."), "__" not in op, op)):
        try:
            if not is_layer(op):
                found[operator.attrgetter(op)(torch)] = op
        except AttributeError:
            continue
    return found


def name_of(function: Any, caller: FrameType) -> str | None:
    """The op's name, even if call files lack it. None is for bookkeeping."""
    name = getattr(function, "__name__", type(function).__name__)
    if name in ("__get__", "__set__", "__delete__"):
        attribute = getattr(getattr(function, "__self__", None), "__name__", "")
        computes = attribute in _PROPERTIES or attribute in _UNRECORDED_PROPERTIES
        return f"Tensor.{attribute}" if computes and name == "__get__" else None
    if name in _BOOKKEEPING:
        return None
    is_method = "Tensor" in getattr(function, "__qualname__", "").partition(".")[0]
    if is_method and name in _OPERATORS and caller.f_code.co_code[caller.f_lasti] in _OPERATOR_OPCODES:
        return f"Tensor.__{_OPERATORS[name]}__"
    if op := _ops_by_function().get(function):
        return op
    if is_method:
        return f"Tensor.{name}"
    module = str(getattr(function, "__module__", None) or "")
    if module.startswith("torch._ops.profiler"):
        return None
    return f"{module}.{name}".removeprefix("torch.").lstrip(".")


def portable(op: str, function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[str, Any, dict[str, Any]]:
    """The call without what PyTorch's own wrappers add to it, and without what names a device."""
    attribute = op.removeprefix("Tensor.")
    if attribute in _PROPERTIES and function.__name__ == "__get__":
        axes = {"T": (tuple(reversed(range(args[0].dim()))),), "mT": (-2, -1)}.get(attribute, ())
        return _PROPERTIES[attribute], (args[0], *axes), {}
    if op == "Tensor.to":
        return op, (args[0], *_dtype_asked_for([*args[1:], *kwargs.values()])), {}
    unset = {"dtype": None, "layout": None, **_unset_defaults(function)}
    kept = {
        name: value
        for name, value in kwargs.items()
        if not (name in _DROPPED_KEYWORDS or name.startswith("_") or value is torch.strided)
        and not (name in unset and value is unset[name])
    }
    return op, args, kept


def _dtype_asked_for(options: list[Any]) -> list[Any]:
    dtypes = [option.dtype if isinstance(option, torch.Tensor) else option for option in options]
    return [dtype for dtype in dtypes if isinstance(dtype, torch.dtype)][:1]


@cache
def _unset_defaults(function: Any) -> dict[str, Any]:
    """The keywords whose default is None or False, with that default.

    Functions written in Python pass on every keyword, given or not, and with them deprecated ones.
    Numbers stay: the model does depend on `eps=1e-5`, whatever another framework's default is.
    """
    written_in_python = inspect.isfunction(inspect.unwrap(function))
    parameters = inspect.signature(function).parameters.values() if written_in_python else ()
    return {
        param.name: param.default for param in parameters if param.default is None or param.default is False
    }


def signature(value: Any, exact: bool) -> Any:
    """Dtypes, ranks and options; if `exact`, shapes and integers too. A float may change at every step."""
    if isinstance(value, torch.Tensor):
        if value.is_nested:
            raise Unrecordable("it takes a nested tensor")
        learns = value.requires_grad and torch.is_grad_enabled()
        return value.dtype, tuple(value.shape) if exact else value.dim(), learns
    if isinstance(value, (tuple, list)):
        if len(value) > MAX_ITEMS:
            raise Unrecordable(f"it takes a list of more than {MAX_ITEMS} items")
        return tuple(signature(item, exact) for item in value)
    if isinstance(value, dict):
        return tuple((name, signature(item, exact)) for name, item in value.items())
    if isinstance(value, slice):
        return slice, signature((value.start, value.stop, value.step), exact)
    if isinstance(value, (bool, str, torch.dtype)) or (exact and isinstance(value, int)):
        return type(value), value
    return type(value)


def size_in_bytes(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return int(value.numel() * (4 if value.dtype == torch.bfloat16 else value.element_size()))
    items = value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, list)) else ()
    return sum(map(size_in_bytes, items))


def copied(value: Any) -> Any:
    """The value as plain data, which the call cannot change."""
    if isinstance(value, torch.Tensor):
        return _copied_tensor(value)
    if isinstance(value, (tuple, list, range)):
        return (tuple if isinstance(value, tuple) else list)(copied(item) for item in value)
    if isinstance(value, slice):
        bounds = (value.start, value.stop, value.step)
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if isinstance(value, torch.dtype):
        return DType(_dtype_name(value))
    if isinstance(value, np.ndarray) and value.dtype.name in DTYPES:
        return _copied_tensor(torch.tensor(value.copy()))
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value is Ellipsis or type(value) in (bool, int, float, complex, str):
        return value
    raise Unrecordable(f"it takes a {type(value).__name__}, which a call file cannot hold")


def _dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise Unrecordable(f"difftest has no dtype {name}")
    return name


def _copied_tensor(tensor: Any) -> Array:
    dtype = _dtype_name(tensor.dtype)
    if tensor.layout != torch.strided or tensor.is_meta:
        raise Unrecordable(f"it takes a {'meta' if tensor.is_meta else tensor.layout} tensor")
    if tensor.numel() > MAX_ELEMENTS or tensor.dim() > MAX_RANK:
        raise Unrecordable(f"a tensor has at most {MAX_ELEMENTS} elements and {MAX_RANK} dimensions")
    learns = tensor.requires_grad and torch.is_grad_enabled()
    tensor = tensor.detach()
    values = (tensor.float() if dtype == "bfloat16" else tensor).numpy(force=True)
    made = array(values, dtype, constant=not learns and (tensor.is_floating_point() or tensor.is_complex()))
    transposed = not tensor.is_contiguous() and tensor.swapaxes(0, -1).is_contiguous()
    return replace(made, layout="transposed") if transposed else made
