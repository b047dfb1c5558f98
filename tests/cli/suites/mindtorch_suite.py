"""A user's tests, in upstream's style. test_exec.py runs them through `difftest exec mindtorch`."""

import collections
import os
import subprocess
import sys

import mindtorch.torch as torch  # isort: skip  # first, before anything of ours could apply the bridge

import mindspore as ms
import numpy as np
import pytest

from difftest import assert_executed_by_graph_mode
from difftest_backends.mindtorch import testing
from difftest_backends.mindtorch.testing import (
    TestNet,
    enable_backward,
    err_msg_compare,
    grad_test,
    graph_lax_level,
    number_compare,
    number_shape_compare,
    param_compare,
    set_mode_by_env_config,
    type_shape_compare,
)

pytestmark = [pytest.mark.level0, pytest.mark.env_onecard, pytest.mark.platform_x86_cpu]
NAN = float("nan")
SYMMETRIC = [[2.0, 1.0], [1.0, 2.0]]


@pytest.fixture(autouse=True)
def pynative(monkeypatch):
    monkeypatch.delenv("TEST_MODE", raising=False)
    set_mode_by_env_config()


@pytest.fixture
def graph(pynative, monkeypatch):
    monkeypatch.setenv("TEST_MODE", "1")
    set_mode_by_env_config()


def skipping():
    names = [name for name in testing.__all__ if name.startswith("SKIP_ENV_")]
    return {name.removeprefix("SKIP_ENV_") for name in names if getattr(testing, name)("why").args[0]}


def test_pynative_is_the_default():
    assert skipping() == {"CPU", "PYNATIVE_MODE"}
    assert ms.get_context("jit_syntax_level") == ms.STRICT
    assert testing.SKIP_ENV_CPU(reason="why").kwargs == {"reason": "why"}


def test_test_mode_selects_graph_mode(graph):
    assert skipping() == {"CPU", "GRAPH_MODE"}
    assert ms.get_context("jit_syntax_level") == ms.STRICT


@pytest.mark.parametrize(("value", "on_cpu"), [("1", False), ("tRue", False), ("0", True), ("", True)])
def test_test_error_unskips_devices(monkeypatch, value, on_cpu):
    monkeypatch.setenv("TEST_ERROR", value)
    assert testing.is_test_under_cpu_context() is on_cpu
    assert "PYNATIVE_MODE" in skipping()


def test_test_net_compiles(graph):
    net = TestNet(torch.lerp)
    result = net(torch.tensor([0.0, 2.0]), torch.tensor([4.0, 4.0]), weight=0.5)
    param_compare(result, np.array([2, 3], "float32"))
    assert net.compile_cache


def test_the_bridge_compiles(graph):
    def power(x):
        return x**2

    param_compare(TestNet(power)(torch.tensor([3.0])), torch.tensor([9.0]))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (np.array([1, 3], "float32"), r"values: 1 of 2 .* at \(1,\) expected 3.0, found 2.0"),
        (np.array([1, 2], "float64"), "dtype: expected float64, found float32"),
        (np.array([[1, 2]], "float32"), r"shape: expected \(1, 2\), found \(2,\)"),
    ],
)
def test_param_compare_says_what_differs(other, message):
    x = torch.tensor([1.0, 2.0])
    with pytest.raises(AssertionError, match=r"item \[1\], " + message):
        param_compare([x, x], (x, other))


def test_the_partial_comparisons():
    x = torch.tensor([1.0, NAN])
    type_shape_compare(x, torch.zeros(2))
    number_shape_compare(x, x.double(), equal_nan=True)
    number_compare([1, NAN], (1 + 1e-7, NAN), equal_nan=True)
    for compare, first, second in [
        (type_shape_compare, x, x.double()),
        (type_shape_compare, x, x.to(torch.bfloat16)),
        (number_shape_compare, x, x),
        (number_compare, NAN, NAN),
        (number_compare, 1, 1.001),
        (number_compare, [1], [1, 2]),
        (number_compare, [1], 1),
    ]:
        with pytest.raises(AssertionError, match=r"expected .*, found"):
            compare(first, second)


def test_a_list_is_compared_with_any_sequence():
    x = torch.tensor([1.0, 2.0])
    param_compare([x, x], torch.stack([x, x]))
    param_compare(collections.deque([x]), [x])
    number_compare([0, 1], range(2))
    with pytest.raises(AssertionError, match=r"item \[1\], value"):
        number_compare([0, 2], range(2))


def test_an_op_raises_where_it_is_called_also_after_enable_backward():
    with enable_backward():
        assert not ms.get_context("pynative_synchronize")
    with pytest.raises((RuntimeError, ValueError)):
        ms.ops.gather(ms.Tensor([1.0]), ms.Tensor([5]), 0)


def test_grad_test_needs_that_very_error():
    x = torch.tensor(SYMMETRIC)
    grad_test("eigvalsh", torch.linalg.eigvalsh, x)
    with pytest.raises(AssertionError, match=r"expected .*'fft'.*, found .*'eigvalsh'"):
        grad_test("fft", torch.linalg.eigvalsh, x)
    with pytest.raises(AssertionError, match="found a gradient"):
        grad_test("sin", torch.sin, x)


def test_the_quoted_error_of_graph_mode(graph):
    with graph_lax_level(), pytest.raises(RuntimeError) as caught:
        ms.grad(TestNet(torch.linalg.eigvalsh))(torch.tensor(SYMMETRIC))
    assert str(caught.value).startswith("'")
    err_msg_compare(caught, "eigvalsh")


def test_lax_level_is_restored_after_an_error():
    with pytest.raises(KeyError), graph_lax_level():
        with graph_lax_level():
            pass
        assert ms.get_context("jit_syntax_level") == ms.LAX
        raise KeyError
    assert ms.get_context("jit_syntax_level") == ms.STRICT


def gradient_of_sine():
    x = torch.tensor([0.0, 1.0], requires_grad=True)
    torch.sin(x).sum().backward()
    return x.grad


def test_enable_backward_nests_and_restores():
    with enable_backward():
        with enable_backward():
            pass
        gradient = gradient_of_sine()
    param_compare(gradient, np.cos(np.array([0, 1], "float32")))
    assert "ENABLE_BACKWARD" not in os.environ
    with pytest.raises(NotImplementedError):
        gradient_of_sine()


def test_backward_in_the_block_itself():
    with enable_backward():
        x = torch.tensor([0.0, 1.0], requires_grad=True)
        torch.sin(x).sum().backward()
        param_compare(x.grad, np.cos(np.array([0, 1], "float32")))


@pytest.mark.skipif(sys.version_info >= (3, 11), reason="this MindSpore's PI-JIT needs Python 3.10")
def test_a_jitted_lerp_is_captured():
    @ms.jit(mode="PIJit", jit_config={"allowed_inline_modules": ["mindtorch"]})
    def lerp(start, end):
        return torch.lerp(start, end, 0.5)

    param_compare(lerp(torch.zeros(2), torch.ones(2)), torch.full((2,), 0.5))
    assert_executed_by_graph_mode(lerp, call_count=1)


def test_child_processes_get_our_packages_and_none_of_the_hosts():
    script = "import difftest_backends, pytest, importlib.util as u; assert not u.find_spec('typer')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert np.__version__.startswith("1.")
