"""The helpers of MindSpore's PI-JIT tests, under the same names and signatures."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mindspore as ms
import numpy as np

from difftest import assert_executed_by_graph_mode
from difftest.plugins import check_capture
from difftest_backends.ms import pijit

__all__ = [
    "allclose_nparray",
    "allclose_nparray_recursive",
    "assert_equal",
    "assert_executed_by_graph_mode",
    "assert_graph_compile_status",
    "assert_has_graph_break",
    "assert_no_graph_break",
    "get_empty_tensor",
    "has_graph",
    "is_empty",
    "match_array",
    "match_value",
    "nptype_to_mstype",
    "pi_jit_with_config",
    "reset_func",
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


def has_graph(jcr: Any, *, depth: int = 2) -> bool:
    """Whether a record of `get_code_extra` has a compiled graph, within that many levels of its parts."""
    return jcr is not None and pijit.graphs_in(jcr, depth) > 0


def reset_func(func: Any) -> None:
    """Makes PI-JIT forget what it compiled for the function."""
    if not ms._c_expression.clear_jit_compile_results(getattr(func, "__wrapped__", func)):
        raise AssertionError(f"expected a PI-JIT record of {func!r} to clear, found none")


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
        if _is_tensor(right) and not _is_tensor(found):
            raise AssertionError(_other_type(found, right, where))
        if _is_tensor(right) or isinstance(right, np.ndarray):
            found, right = np.asarray(_as_numpy(found)), _as_numpy(right)
            if found.shape != right.shape and not found.size == right.size == 1:
                raise AssertionError(
                    f"expected the shape {right.shape}, found {found.shape}. {where}".rstrip()
                )
            are_numbers = not {found.dtype.kind, right.dtype.kind} & set("OSU")
            match_array(found.reshape(right.shape), right, decimal if are_numbers else 0, where)
        elif not _holds(right == found) and not (_holds(found != found) and _holds(right != right)):
            raise AssertionError(f"expected {right!r}, found {found!r}. {where}".rstrip())


def match_value(actual: Any, expected: Any, error: int = 0, err_msg: str = "") -> None:
    """`match_array`, over sequences and dicts at any depth."""
    for found, right, where in _paired(actual, expected, err_msg, same_types=False):
        match_array(found, right, error, where)


def match_array(actual: Any, expected: Any, error: int = 0, err_msg: str = "") -> None:
    """Tensors, numbers, sequences or dicts are equal, or if `error` is positive, equal to that many decimals."""
    actual, expected = _as_numpy(actual), _as_numpy(expected)
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        match_value(actual, expected, error, err_msg)
    elif isinstance(actual, list) and isinstance(expected, list) and any(map(_has_items, actual + expected)):
        # Items are compared one by one, because a function's outputs may have different shapes.
        if len(actual) != len(expected):
            raise AssertionError(f"expected {len(expected)} items, found {len(actual)}. {err_msg}".rstrip())
        for index, (found, right) in enumerate(zip(actual, expected)):
            where = f"{err_msg} (item {index})".lstrip()
            # NumPy would compare a single number with each element of the other side.
            if _has_items(found) != _has_items(right):
                raise AssertionError(f"expected {right!r}, found {found!r}. {where}")
            match_array(found, right, error, where)
    else:
        # A Python float stays as it is, since NumPy then compares it in the precision of the other side.
        found, right = (
            np.asarray(side) if isinstance(side, (int, list)) else side for side in (actual, expected)
        )
        if error > 0:
            np.testing.assert_almost_equal(found, right, error, err_msg)
        else:
            np.testing.assert_equal(found, right, err_msg)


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


def allclose_nparray_recursive(
    data_expected: Any, data_me: Any, rtol: float, atol: float, equal_nan: bool = True
) -> None:
    """`allclose_nparray`, over nested tuples of arrays."""
    if not isinstance(data_me, tuple):
        allclose_nparray(data_expected, data_me, rtol, atol, equal_nan)
        return
    if len(data_expected) != len(data_me):
        raise AssertionError(f"expected {len(data_expected)} items, found {len(data_me)}")
    for expected, found in zip(data_expected, data_me):
        allclose_nparray_recursive(expected, found, rtol, atol, equal_nan)


def tensor_to_numpy(data: Any) -> Any:
    """A tensor as an array, or nested tuples of tensors as the same tuples of arrays."""
    if isinstance(data, tuple):
        return tuple(tensor_to_numpy(item) for item in data)
    if not _is_tensor(data):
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
    is_dict = isinstance(expected, dict if same_types else Mapping)
    sequence = (list if isinstance(expected, list) else tuple) if same_types else (list, tuple)
    kind: Any = Mapping if is_dict else sequence
    if not isinstance(expected, kind) or not (same_types or is_dict or isinstance(actual, kind)):
        yield actual, expected, where
        return
    if not isinstance(actual, kind):
        raise AssertionError(_other_type(actual, expected, where))
    if is_dict and any(map(_is_tensor, expected)):
        # A tensor's hash is its identity, so equal keys are found by their order.
        actual, expected, is_dict = list(actual.items()), list(expected.items()), False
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
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        return [_as_numpy(item) for item in value]
    if not _is_tensor(value):
        return value
    # NumPy has no bfloat16, and float32 holds each of its values.
    return (value.float() if value.dtype == ms.bfloat16 else value).asnumpy()


def _is_tensor(value: Any) -> bool:
    # Its type is asked, because the class `Tensor` is a value too.
    return hasattr(type(value), "asnumpy")


def _has_items(value: Any) -> bool:
    return isinstance(value, (list, Mapping)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _holds(comparison: Any) -> bool:
    """Whether a comparison gave true, which may be a tensor of one element."""
    answer = np.asarray(_as_numpy(comparison))
    return answer.size == 1 and bool(answer)


def _broadcast(first: Any, second: Any) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(first.shape[::-1], second.shape[::-1]))
