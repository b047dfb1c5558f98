"""The helpers of MindSpore's PI-JIT tests, under the same names and signatures."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np

from difftest._capture import assert_executed_by_graph_mode, check_capture

__all__ = [
    "allclose_nparray",
    "assert_executed_by_graph_mode",
    "assert_has_graph_break",
    "assert_no_graph_break",
    "get_empty_tensor",
    "is_empty",
    "match_array",
    "nptype_to_mstype",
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
