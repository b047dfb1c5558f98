"""The helpers of mindtorch's tests, under the same names and signatures."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import _c_expression

from difftest_backends.mindtorch import bridge

bridge.apply()

from mindtorch.torch import nn  # noqa: E402
from mindtorch.torch._register_numpy_primitive import _error_msg  # noqa: E402

__all__ = [
    "SKIP_ENV_ASCEND",
    "SKIP_ENV_ASCEND_GRAPH_MODE",
    "SKIP_ENV_CPU",
    "SKIP_ENV_GPU",
    "SKIP_ENV_GRAPH_MODE",
    "SKIP_ENV_PYNATIVE_MODE",
    "TestNet",
    "enable_backward",
    "err_msg_compare",
    "grad_test",
    "graph_lax_level",
    "is_test_under_ascend_context",
    "is_test_under_cpu_context",
    "is_test_under_gpu_context",
    "is_test_under_graph_context",
    "is_test_under_pynative_context",
    "number_compare",
    "number_shape_compare",
    "param_compare",
    "set_mode_by_env_config",
    "type_shape_compare",
]
__tracebackhide__ = True

_backward_depth = 0


def set_mode_by_env_config() -> None:
    """Graph mode if TEST_MODE is 1, else PyNative; both at the STRICT syntax level, and an op raises where it is called."""
    graph = os.environ.get("TEST_MODE", "").strip() == "1"
    mode = ms.GRAPH_MODE if graph else ms.PYNATIVE_MODE
    ms.set_context(mode=mode, jit_syntax_level=ms.STRICT, pynative_synchronize=True)


def _is_device(target: str) -> bool:
    """Whether the context has this device. It is false under TEST_ERROR, so that the tests skipped for it run."""
    run_skipped = os.environ.get("TEST_ERROR", "").strip().lower() in ("1", "true")
    return not run_skipped and ms.get_context("device_target").lower() == target


def is_test_under_cpu_context() -> bool:
    return _is_device("cpu")


def is_test_under_gpu_context() -> bool:
    return _is_device("gpu")


def is_test_under_ascend_context() -> bool:
    return _is_device("ascend")


def is_test_under_graph_context() -> bool:
    return bool(ms.get_context("mode") == ms.GRAPH_MODE)


def is_test_under_pynative_context() -> bool:
    return bool(ms.get_context("mode") == ms.PYNATIVE_MODE)


def _skip_if(condition: bool, reason: str) -> Any:
    # pytest is imported late, so that a script that marks no test does not need it.
    import pytest

    return pytest.mark.skipif(condition, reason=reason)


def SKIP_ENV_CPU(reason: str) -> Any:
    return _skip_if(is_test_under_cpu_context(), reason)


def SKIP_ENV_GPU(reason: str) -> Any:
    return _skip_if(is_test_under_gpu_context(), reason)


def SKIP_ENV_ASCEND(reason: str) -> Any:
    return _skip_if(is_test_under_ascend_context(), reason)


def SKIP_ENV_GRAPH_MODE(reason: str) -> Any:
    return _skip_if(is_test_under_graph_context(), reason)


def SKIP_ENV_PYNATIVE_MODE(reason: str) -> Any:
    return _skip_if(is_test_under_pynative_context(), reason)


def SKIP_ENV_ASCEND_GRAPH_MODE(reason: str) -> Any:
    return _skip_if(is_test_under_ascend_context() and is_test_under_graph_context(), reason)


def param_compare(a1: Any, b1: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> None:
    """Tensors, or sequences of them, have the same dtypes and shapes, and close values."""
    type_shape_compare(a1, b1)
    number_shape_compare(a1, b1, rtol, atol, equal_nan)


def type_shape_compare(a1: Any, b1: Any) -> None:
    for place, found, expected in _pairs(a1, b1):
        _expect_same(f"{place}dtype", _dtype(found), _dtype(expected))
        _expect_same(f"{place}shape", _array(found).shape, _array(expected).shape)


def number_shape_compare(
    a1: Any, b1: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> None:
    for place, first, second in _pairs(a1, b1):
        found, expected = _array(first), _array(second)
        _expect_same(f"{place}shape", found.shape, expected.shape)
        beyond = ~np.isclose(found, expected, rtol, atol, equal_nan)
        if beyond.any():
            index = tuple(map(int, np.argwhere(beyond)[0]))
            raise AssertionError(
                f"{place}values: {beyond.sum()} of {beyond.size} are beyond rtol={rtol}, atol={atol}; "
                f"at {index} expected {expected[index]}, found {found[index]}"
            )


def number_compare(a1: Any, b1: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> None:
    """Numbers, or sequences of them, are close by `math.isclose`."""
    for place, found, expected in _pairs(a1, b1):
        both_nan = math.isnan(found) and math.isnan(expected)
        if not (equal_nan and both_nan) and not math.isclose(found, expected, rel_tol=rtol, abs_tol=atol):
            raise AssertionError(
                f"{place}value: expected {expected}, found {found} (rtol={rtol}, atol={atol})"
            )


def _pairs(found: Any, expected: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The corresponding items of nested sequences, each with its place for a message."""
    place = f"item {path}, " if path else ""
    if not isinstance(found, (list, tuple)) and not isinstance(expected, (list, tuple)):
        yield place, found, expected
        return
    _expect_same(f"{place}length", _length(found), _length(expected))
    for index in range(len(found)):
        yield from _pairs(found[index], expected[index], f"{path}[{index}]")


def _length(value: Any) -> int | str:
    """The number of items, or of a tensor's rows. Anything else is described, for a message."""
    is_sequence = hasattr(value, "__len__") and hasattr(value, "__getitem__") and not isinstance(value, str)
    sized = len(value.shape) > 0 if hasattr(value, "shape") else is_sequence
    return len(value) if sized else f"a single {type(value).__name__}"


def _expect_same(what: str, found: Any, expected: Any) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {expected}, found {found}")


def _is_bfloat16(value: Any) -> bool:
    return "bfloat16" in str(getattr(value, "dtype", "")).lower()


def _dtype(value: Any) -> str:
    return "bfloat16" if _is_bfloat16(value) else str(_array(value).dtype)


def _array(value: Any) -> Any:
    """A tensor of mindtorch, MindSpore or PyTorch, or anything that NumPy takes. bfloat16 is widened."""
    if hasattr(value, "asnumpy"):
        value = value.asnumpy()
        return value.astype("float32") if _is_bfloat16(value) else value
    if hasattr(value, "detach"):
        value = value.detach().cpu().resolve_conj().resolve_neg()
        return (value.float() if _is_bfloat16(value) else value).numpy()
    return np.asarray(value)


def err_msg_compare(e: Any, func_name: str) -> None:
    """`e`, an exception or what `pytest.raises` caught, is the error of a NumPy-backed op's gradient."""
    found, expected = str(getattr(e, "value", e)), _error_msg.format(func_name)
    # Graph mode quotes the message, and adds a trace below it.
    if found != expected and found.partition("\n")[0] != f"'{expected}'":
        raise AssertionError(f"message: expected {expected!r}, found {found!r}")


def grad_test(func_name: str, func: Callable[..., Any], *input: Any) -> None:
    """Differentiating `func` raises the error of the NumPy-backed op `func_name`."""
    try:
        ms.grad(func)(*input)
    except RuntimeError as error:
        err_msg_compare(error, func_name)
    else:
        raise AssertionError(f"expected the RuntimeError {_error_msg.format(func_name)!r}, found a gradient")


class TestNet(nn.Module):  # type: ignore[misc]
    """Passes everything to `fn`. In graph mode that compiles `fn`, which a bare call would not."""

    __test__ = False

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__()
        self.fn = fn

    def forward(self, *args, **kwargs):  # type: ignore[no-untyped-def]  # the graph parser reads this method
        return self.fn(*args, **kwargs)


@contextlib.contextmanager
def graph_lax_level() -> Iterator[None]:
    """LAX syntax inside, and the former level after."""
    former = ms.get_context("jit_syntax_level")
    ms.set_context(jit_syntax_level=ms.LAX)
    try:
        yield
    finally:
        ms.set_context(jit_syntax_level=former)


@contextlib.contextmanager
def enable_backward() -> Iterator[None]:
    """`Tensor.backward()` works inside, and the former state holds after."""
    global _backward_depth
    former = os.environ.get("ENABLE_BACKWARD")
    os.environ["ENABLE_BACKWARD"] = "1"
    # PI-JIT aborts on some calls while ops are synchronous.
    synchronous = ms.get_context("pynative_synchronize")
    ms.set_context(pynative_synchronize=False)
    # Without this setting every `.grad` is silently None.
    _c_expression.update_pijit_default_config(infer_only=False)
    _c_expression.jit_mode_pi_enable()
    _backward_depth += 1
    try:
        yield
    finally:
        _backward_depth -= 1
        ms.set_context(pynative_synchronize=synchronous)
        # PI-JIT's state cannot be read. It was on if the variable was set, since mindtorch then turns it on.
        if former != "1":
            _c_expression.jit_mode_pi_disable()
        if not _backward_depth:
            _c_expression.update_pijit_default_config(infer_only=True)
        if former is None:
            os.environ.pop("ENABLE_BACKWARD", None)
        else:
            os.environ["ENABLE_BACKWARD"] = former
