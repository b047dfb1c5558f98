"""Calls from PyTorch's OpInfo database, read in the torch worker. The database is a private API."""

from __future__ import annotations

import itertools
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, reduce
from typing import Any

import numpy as np
import torch

from difftest import DType, array
from difftest.plugins import DTYPES, Array, Call, encode_call, map_leaves

_PREFERRED = ("float32", "int64")
_OTHERWISE = ("complex64", "float64", "bool", "int32", "uint8")
# These are how many ordinary and edge samples are kept, for the first dtype and for the second.
_QUOTAS = ((9, 3), (3, 1))
_INVALID = 4
_SCANNED = 600
# These limit the elements in a call. The larger limit is for ops that have few samples under the smaller.
_SMALL, _LARGE = 400, 6000
# A factory's samples spell these keywords out, though each is the default or is the run's to choose.
_NEUTRAL = {
    "device": ("cpu", torch.device("cpu")),
    "requires_grad": (True, False),
    "layout": (torch.strided,),
}
# OpInfo puts a tensor first, and its own wrapper moves the arguments to where the op takes them.
_REORDERED: dict[str, Callable[..., tuple[Any, ...]]] = {
    "where": lambda tensor, condition, *rest: (condition, tensor, *rest),
    "polygamma": lambda tensor, n: (n, tensor),
    "special.polygamma": lambda tensor, n: (n, tensor),
    "nn.functional.embedding": lambda weight, indices: (indices, weight),
    "einsum": lambda operands, equation: (equation, *operands),
}


class OpInfoChanged(Exception):
    """PyTorch no longer has the database where, or in the form that, this module expects."""


class _NotData(Exception):
    """A call file cannot hold this argument."""


def samples(name: str) -> list[dict[str, Any]]:
    """Lines of a call file for `name`, which is like "flip" or "max.reduction_with_dim".

    An op's plain name stands for its first variant too. One that OpInfo lacks has no samples.
    """
    try:
        info = _database().get(name)
        if info is None:
            return []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            valid, invalid = _valid(info), _invalid(info)
    except (ImportError, AttributeError, TypeError) as error:
        raise OpInfoChanged(
            f"cannot read the OpInfo database of torch {torch.__version__}, which is a private API "
            f"and needs the package expecttest: {type(error).__name__}: {error}"
        ) from error
    return [
        encode_call(replace(call, id=f"{prefix}-{index}", op=name if name in _aliases(info) else info.name))
        for prefix, calls in (("opinfo", valid), ("opinfo-invalid", invalid))
        for index, call in enumerate(calls)
    ]


@cache
def _database() -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    exact = {".".join(filter(None, (info.name, info.variant_test_name))): info for info in op_db}
    others = {name: info for info in reversed(op_db) for name in (info.name, *_aliases(info))}
    return {**others, **exact}


def _aliases(info: Any) -> list[str]:
    return [alias.name for alias in info.aliases]


def _valid(info: Any) -> list[Call]:
    supported = {_dtype_name(dtype) for dtype in info.supported_dtypes("cpu")}
    dtypes = [dtype for dtype in _PREFERRED if dtype in supported]
    dtypes = dtypes or [dtype for dtype in _OTHERWISE if dtype in supported][:1]
    chosen = []
    for name, (ordinary, unusual) in zip(dtypes, _QUOTAS):
        dtype = getattr(torch, name)
        differentiated = info.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
        with _repeatable():
            calls = _calls(info, info.sample_inputs("cpu", dtype, requires_grad=differentiated))
        small = [call for call in calls if call.size <= _SMALL]
        if sum(not call.edge for call in small) >= ordinary:
            calls = small
        chosen += _varied([call for call in calls if not call.edge], ordinary)
        chosen += _varied([call for call in calls if call.edge], unusual)
    return chosen


def _invalid(info: Any) -> list[Call]:
    if info.error_inputs_func is None:
        return []
    with _repeatable():
        calls = _calls(info, (erroneous.sample_input for erroneous in info.error_inputs("cpu")))
        # Some samples are invalid only by what a call file does not hold, such as two tensors sharing memory.
        rejected = [replace(call, edge="invalid") for call in calls if _is_rejected(call)]
    return _varied(rejected, _INVALID)


@contextmanager
def _repeatable() -> Iterator[None]:
    """Seeds every generator that samples draw from. Deterministic mode also fills `torch.empty`."""
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic)


def _calls(info: Any, given: Any) -> list[Call]:
    calls: dict[str, Call] = {}
    for sample in itertools.islice(given, _SCANNED):
        args = (sample.input, *sample.args)
        if info.name in _REORDERED:
            args = _REORDERED[info.name](*args)
        kwargs = {name: value for name, value in sample.kwargs.items() if not _is_neutral(name, value)}
        if kwargs.keys() & {"out", "device"}:
            continue
        try:
            call = Call("", info.name, _data(args), {name: _data(value) for name, value in kwargs.items()})
        except _NotData:
            continue
        if call.size <= _LARGE:
            calls.setdefault(repr(call), replace(call, edge=_edge(call)))
    return list(calls.values())


def _is_neutral(name: str, value: Any) -> bool:
    return name in _NEUTRAL and value in _NEUTRAL[name]


def _data(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _array(value)
    if isinstance(value, torch.dtype):
        return DType(_known(value))
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(_data(item) for item in value)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or value is Ellipsis or type(value) in (bool, int, float, complex, str):
        return value
    raise _NotData


def _array(tensor: Any) -> Array:
    dtype = _known(tensor.dtype)
    plain = tensor.layout == torch.strided and tensor.device.type == "cpu" and not tensor.is_nested
    if not plain or tensor.numel() > _LARGE or tensor.ndim > 8 or max(tensor.shape, default=0) > _LARGE:
        raise _NotData
    inexact = tensor.is_floating_point() or tensor.is_complex()
    values = (tensor.float() if dtype == "bfloat16" else tensor).numpy(force=True)
    return array(values, dtype, constant=inexact and not tensor.requires_grad)


def _dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _known(dtype: Any) -> str:
    if _dtype_name(dtype) not in DTYPES:
        raise _NotData
    return _dtype_name(dtype)


def _edge(call: Call) -> str:
    arrays = call.arrays
    if any(not tensor.size for tensor in arrays):
        return "empty"
    if any(not tensor.shape for tensor in arrays):
        return "0-d"
    if any(np.isnan(tensor.values).any() for tensor in arrays):
        return "nan"
    return "inf" if any(np.isinf(tensor.values).any() for tensor in arrays) else ""


def _is_rejected(call: Call) -> bool:
    args, kwargs = map_leaves(_to_torch, (call.args, call.kwargs))
    function: Any = reduce(lambda owner, name: getattr(owner, name, None), call.op.split("."), torch)
    if function is None:
        return False
    try:
        function(*args, **kwargs)
    except Exception:
        return True
    return False


def _to_torch(leaf: Any) -> Any:
    if isinstance(leaf, Array):
        return torch.tensor(leaf.values).to(getattr(torch, leaf.dtype))
    return getattr(torch, leaf.name) if isinstance(leaf, DType) else leaf


def _varied(calls: Sequence[Call], count: int) -> list[Call]:
    """The first call, then each time the one that shows the most traits not seen yet, in their order."""
    traits = [_traits(call) for call in calls]
    seen: set[str] = set()
    chosen: list[int] = []
    for _ in range(min(count, len(calls))):
        # Of equally good samples, the one farthest from those chosen is taken, so that the whole list is covered.
        merits = {
            index: (len(traits[index] - seen), min(abs(index - other) for other in chosen))
            if chosen
            else (0, 0)
            for index in range(len(calls))
            if index not in chosen
        }
        best = max(merits, key=merits.__getitem__)
        # The plainest call comes first: a backend that lacks an option can still run it.
        chosen.append(best if chosen else min(merits, key=lambda index: len(traits[index])))
        seen |= traits[chosen[-1]]
    return [calls[index] for index in sorted(chosen)]


def _traits(call: Call) -> set[str]:
    arguments = [*enumerate(call.args), *call.kwargs.items()]
    return {call.edge, *(f"{name}={_trait(value)}" for name, value in arguments)}


def _trait(value: Any) -> str:
    if isinstance(value, Array):
        return f"{value.dtype}[{len(value.shape)}]"
    if isinstance(value, (tuple, list)):
        return f"{len(value)} items"
    return str(np.sign(value)) if type(value) is int and abs(value) > 2 else repr(value)
