"""The helpers of MindSpore's PI-JIT tests, under the same names and signatures."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import mindspore as ms
import numpy as np

from difftest import assert_executed_by_graph_mode
from difftest.plugins import check_capture

__all__ = [
    "allclose_nparray",
    "assert_equal",
    "assert_executed_by_graph_mode",
    "assert_graph_compile_status",
    "assert_has_graph_break",
    "assert_no_graph_break",
    "get_empty_tensor",
    "is_empty",
    "match_array",
    "match_value",
    "nptype_to_mstype",
    "pi_jit_with_config",
    "tensor_to_numpy",
]
__tracebackhide__ = True

_NUMBER_TYPES = (
    *("int8", "int16", "int32", "int64", "uint8"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
_MS_TYPES = {"bool": ms.bool_, **{name: getattr(ms, name) for name in _NUMBER_TYPES}}


def assert_no_graph_break(func: Any, *, call_count: int | None = None) -> None:
    check_capture(func, "was not captured unbroken", breaks=0, needs_graph=False, call_count=call_count)


def assert_has_graph_break(func: Any, *, break_count: int = 1, call_count: int | None = None) -> None:
    check_capture(
        func, "did not break as expected", breaks=break_count, needs_graph=False, call_count=call_count
    )


def assert_graph_compile_status(
    func: Any, break_count: int | None = None, call_count: int | None = None, compile_count: int | None = None
) -> None:
    counts = {"breaks": break_count, "call_count": call_count, "compile_count": compile_count}
    check_capture(func, "was not compiled as expected", needs_graph=True, **counts)


def pi_jit_with_config(function: Any = None, jit_config: Any = None, *, fullgraph: bool = False) -> Any:
    """A decorator, with or without arguments, that puts a function or a Cell under PI-JIT with this configuration."""
    # From MindSpore 2.6 on, `ms.jit` does not hand a configuration on to PI-JIT. The class has moved once since.
    is_moved = hasattr(ms, "graph") and ms.jit.__module__.startswith("mindspore.graph")
    home = "mindspore.graph._utils.pijit_context" if is_moved else "mindspore.common._pijit_context"
    context = importlib.import_module(home).PIJitCaptureContext
    if fullgraph and "fullgraph" not in inspect.signature(context).parameters:
        raise NotImplementedError(f"PI-JIT in MindSpore {ms.__version__} has no fullgraph")

    def decorate(target: Any) -> Any:
        # A context serves one function, and a decorator may be used on several.
        return context(jit_config=jit_config, **({"fullgraph": True} if fullgraph else {}))(target)

    return decorate if function is None else decorate(function)


def assert_equal(expected: Any, actual: Any, decimal: int = 7, err_msg: str = "") -> None:
    """Containers of the same types, at any depth, with tensors that are equal to that many decimals."""
    for found, right, where in _paired(actual, expected, err_msg, same_types=True):
        if hasattr(right, "asnumpy") != hasattr(found, "asnumpy"):
            raise AssertionError(_other_type(found, right, where))
        if hasattr(right, "asnumpy") or isinstance(right, np.ndarray):
            if tuple(np.shape(_as_numpy(found))) != tuple(right.shape):
                shapes = f"expected the shape {tuple(right.shape)}, found {np.shape(_as_numpy(found))}"
                raise AssertionError(f"{shapes}. {where}".rstrip())
            match_array(found, right, decimal, where)
        elif found != right and not (found != found and right != right):
            raise AssertionError(f"expected {right!r}, found {found!r}. {where}".rstrip())


def match_value(actual: Any, expected: Any, error: int = 0, err_msg: str = "") -> None:
    """`match_array`, over sequences and dicts at any depth."""
    for found, right, where in _paired(actual, expected, err_msg, same_types=False):
        match_array(found, right, error, where)


def match_array(actual: Any, expected: Any, error: int = 0, err_msg: str = "") -> None:
    """Tensors, numbers or sequences are equal, or if `error` is positive, equal to that many decimals."""
    actual, expected = _as_numpy(actual), _as_numpy(expected)
    if isinstance(actual, list) and isinstance(expected, list) and any(map(_has_axes, actual + expected)):
        # Items are compared one by one, because a function's outputs may have different shapes.
        if len(actual) != len(expected):
            raise AssertionError(f"expected {len(expected)} items, found {len(actual)}. {err_msg}".rstrip())
        for index, (found, right) in enumerate(zip(actual, expected)):
            match_array(found, right, error, f"{err_msg} (item {index})".lstrip())
    elif error > 0:
        np.testing.assert_almost_equal(np.asarray(actual), np.asarray(expected), error, err_msg)
    else:
        np.testing.assert_equal(np.asarray(actual), np.asarray(expected), err_msg)


def allclose_nparray(
    data_expected: Any, data_me: Any, rtol: float, atol: float, equal_nan: bool = True
) -> None:
    """`allclose`, except that without NaNs a share of the elements below `rtol` may differ."""
    expected, found = np.asarray(_as_numpy(data_expected)), np.asarray(_as_numpy(data_me))
    has_nan = np.isnan(expected).any() or np.isnan(found).any()
    if expected.shape != found.shape and not (has_nan and _broadcast(expected, found)):
        raise AssertionError(f"expected the shape {expected.shape}, found {found.shape}")
    expected, found = np.broadcast_arrays(expected, found)
    beyond = ~np.isclose(expected, found, rtol, atol, equal_nan)
    if beyond.any() and (has_nan or beyond.mean() >= rtol):
        raise AssertionError(
            f"{beyond.sum()} of {beyond.size} elements are beyond rtol={rtol}, atol={atol}: "
            f"expected {expected[beyond]}, found {found[beyond]}"
        )


def tensor_to_numpy(data: Any) -> Any:
    """A tensor as an array, or nested tuples of tensors as the same tuples of arrays."""
    if isinstance(data, tuple):
        return tuple(tensor_to_numpy(item) for item in data)
    if not hasattr(data, "asnumpy"):
        raise AssertionError(f"expected a tensor or a tuple of tensors, found {type(data).__name__}")
    return data.asnumpy()


def nptype_to_mstype(type_: Any) -> Any:
    if type_ is None:
        return None
    name = np.dtype(type_).name
    if name not in _MS_TYPES:
        raise KeyError(f"expected one of {', '.join(_MS_TYPES)}, found {name}")
    return _MS_TYPES[name]


def get_empty_tensor(dtype: Any = ms.float32) -> Any:
    """A tensor of shape (0,)."""
    return ms.ops.slice(ms.Tensor([1], dtype), (0,), (0,))


def is_empty(variable: Any) -> bool:
    return variable is None or (isinstance(variable, (str, list, tuple, dict, set)) and not variable)


def _paired(actual: Any, expected: Any, where: str, same_types: bool) -> Iterator[tuple[Any, Any, str]]:
    """The leaves of two structures side by side, each with its place. It fails where the structures differ."""
    is_dict = isinstance(actual, dict) or isinstance(expected, dict)
    sequences = [isinstance(side, (list, tuple)) for side in (actual, expected)]
    if not is_dict and not (any if same_types else all)(sequences):
        yield actual, expected, where
        return
    sequence = (list if isinstance(expected, list) else tuple) if same_types else (list, tuple)
    kind = dict if is_dict else sequence
    if not isinstance(actual, kind) or not isinstance(expected, kind):
        raise AssertionError(_other_type(actual, expected, where))
    found, right = (dict(side if is_dict else enumerate(side)) for side in (actual, expected))
    if found.keys() != right.keys():
        counts = (
            f"the keys {list(right)}, found {list(found)}"
            if is_dict
            else f"{len(right)} items, found {len(found)}"
        )
        raise AssertionError(f"expected {counts}. {where}".rstrip())
    for key in right:
        yield from _paired(found[key], right[key], f"{where} (item {key!r})".lstrip(), same_types)


def _other_type(found: Any, right: Any, where: str) -> str:
    return f"expected a {type(right).__name__}, found a {type(found).__name__}. {where}".rstrip()


def _as_numpy(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_as_numpy(item) for item in value]
    if not hasattr(value, "asnumpy"):
        return value
    # NumPy has no bfloat16, and float32 holds each of its values.
    return (value.float() if value.dtype == ms.bfloat16 else value).asnumpy()


def _has_axes(value: Any) -> bool:
    return isinstance(value, list) or np.ndim(value) > 0


def _broadcast(first: Any, second: Any) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(first.shape[::-1], second.shape[::-1]))
