"""A user's tests, in upstream's style. test_exec.py runs them through `difftest exec ms`."""

import collections
import contextlib

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, ops

from difftest import assert_executed_by_graph_mode
from difftest_backends.ms import testing
from difftest_backends.ms.testing import (
    allclose_nparray,
    assert_has_graph_break,
    assert_no_graph_break,
    match_array,
)

pytestmark = [pytest.mark.level0, pytest.mark.platform_x86_gpu_training]


def jit(function):
    return ms.jit(function, capture_mode="bytecode")


def test_a_jitted_lerp_passes():
    def lerp(start, end):
        return ops.lerp(start, end, 0.5)

    jitted = jit(lerp)
    for _ in range(2):
        match_array(jitted(Tensor([0.0, 2.0]), Tensor([4.0, 4.0])), [2, 3])
    assert_executed_by_graph_mode(jitted, call_count=2)
    testing.assert_executed_by_graph_mode(lerp)
    assert_no_graph_break(jitted, call_count=2)
    with pytest.raises(AssertionError, match="call count of 3, found 2"):
        assert_executed_by_graph_mode(jitted, call_count=3)
    with pytest.raises(AssertionError, match="break count of 1, found 0"):
        assert_has_graph_break(jitted)


def test_a_cell_passes():
    class Net(ms.nn.Cell):
        @jit
        def construct(self, x):
            return x * 3

    net = Net()
    net(Tensor([1.0]))
    assert_executed_by_graph_mode(net)
    assert_executed_by_graph_mode(net.construct)


def test_numpy_breaks_the_graph():
    @jit
    def through_numpy(x):
        return Tensor(np.sin((x + 1).asnumpy())) * 2

    through_numpy(Tensor([1.0]))
    assert_has_graph_break(through_numpy, call_count=1)
    for check in (assert_executed_by_graph_mode, assert_no_graph_break):
        with pytest.raises(AssertionError, match=r"break count of 0, found 1.*\nstats: .*breaks 1") as caught:
            check(through_numpy)
        assert len(caught.traceback.filter(caught)) == 1


def test_a_function_without_tensor_ops_has_no_graph():
    @jit
    def nothing(x):
        return x

    nothing(1)
    with pytest.raises(AssertionError, match="expected a compiled graph"):
        assert_executed_by_graph_mode(nothing)


def test_never_called():
    @jit
    def idle(x):
        return x + 1

    with pytest.raises(AssertionError, match=r"idle .* never called"):
        assert_executed_by_graph_mode(idle)


def test_never_jitted():
    def plain(x):
        return x + 2

    plain(Tensor([1.0]))
    for function in (plain, ms.jit(plain)):
        with pytest.raises(AssertionError, match="never jitted"):
            assert_executed_by_graph_mode(function)


def test_match_array():
    match_array(1, Tensor(1))
    match_array(Tensor([1.0001]), [1.0], error=3)
    match_array((Tensor([1, 2]), Tensor([3])), [np.array([1, 2]), [3]])
    for actual, expected, error in [(Tensor([1.0001]), [1.0], 0), (1.1, 1, 3), ([[1], [2]], [[1]], 0)]:
        with pytest.raises(AssertionError, match="my note"):
            match_array(actual, expected, error, "my note")


@pytest.mark.parametrize("error", [0, 3])
@pytest.mark.parametrize("compare", [match_array, testing.match_value])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: {"a": np.array([1.0, x])},
        lambda x: {"a": Tensor([1.0, x]), "b": 1},
        lambda x: {"a": {"b": [np.ones(3), np.array([x, np.nan])]}},
        lambda x: [{"a": np.array([1.0, x])}, {}],
        lambda x: ({"a": Tensor([x, x])}, Tensor([1])),
        lambda x: collections.OrderedDict(a=np.full((2, 2), x)),
        lambda x: collections.UserDict(a=np.full(2, x)),
        lambda x: {Tensor(x): 1.0},
        lambda x: {x: np.ones(2)},
    ],
)
def test_dicts_match_by_their_keys_and_values(make, compare, error):
    compare(make(2.0), make(2.0), error)
    with pytest.raises(AssertionError, match="my note"):
        compare(make(2.0), make(2.5), error, "my note")


@pytest.mark.parametrize(
    "value", [None, "a", {1, 2}, range(2), slice(1), Tensor, ms.float32, [Tensor, None], 2**70]
)
def test_values_that_are_no_numbers_equal_themselves_only(value):
    for compare in (match_array, testing.match_value, testing.assert_equal):
        compare(value, value)
        with pytest.raises(AssertionError):
            compare(value, 7)


def test_a_number_equals_a_tensor_of_one_element():
    match_array(np.float32(0.1), 0.1)
    for expected, actual in [
        (3, Tensor(3)),
        (True, Tensor([True])),
        (Tensor(3), Tensor([3])),
        (np.array(3), Tensor(3)),
    ]:
        testing.assert_equal(expected, actual)
    for expected, actual in [
        (3, Tensor(4)),
        (3, Tensor([3, 3])),
        (Tensor(3), Tensor([3, 3])),
        (3, [3]),
        (3, {}),
    ]:
        with pytest.raises(AssertionError):
            testing.assert_equal(expected, actual)
    with pytest.raises(AssertionError):
        match_array([Tensor([1, 1])], [1])


def test_any_sequence_matches_a_tensor():
    match_array([range(2), collections.deque([2, 3])], [Tensor([0, 1]), (2, 3)])


def test_allclose_over_nested_tuples():
    one = np.ones(2)
    testing.allclose_nparray_recursive([one, (one,)], (one, (one + 1e-6,)), 1e-5, 0)
    for other in [(one, (one * 2,)), (one,)]:
        with pytest.raises(AssertionError):
            testing.allclose_nparray_recursive((one, (one,)), other, 1e-5, 0)


def test_a_record_has_a_graph_until_it_is_reset():
    @jit
    def late(x):
        return x * 5

    def record():
        return ms._c_expression.get_code_extra(late.__wrapped__)

    assert not testing.has_graph(record())
    late(Tensor([1.0]))
    assert testing.has_graph(record()) and not testing.has_graph(record(), depth=0)
    testing.reset_func(late)
    assert not testing.has_graph(record())


def test_allclose_nparray_forgives_a_small_share():
    expected, found = np.ones(100), np.ones(100)
    found[0] = 5
    allclose_nparray(expected, found, 0.02, 0)
    with pytest.raises(AssertionError, match=r"1 of 100 .* expected \[1.\], found \[5.\]"):
        allclose_nparray(expected, found, 0.01, 0)
    with pytest.raises(AssertionError, match="shape"):
        allclose_nparray(expected, np.ones(1), 0.02, 0)
    expected[1] = found[1] = np.nan
    allclose_nparray(expected, expected, 0, 0)
    with pytest.raises(AssertionError):
        allclose_nparray(expected, expected, 0, 0, equal_nan=False)
    with pytest.raises(AssertionError):
        allclose_nparray(expected, found, 0.02, 0)


def test_conversions():
    first, (second,) = testing.tensor_to_numpy((Tensor([1]), (Tensor([2]),)))
    assert (first.tolist(), second.tolist()) == ([1], [2])
    with pytest.raises(AssertionError, match="found int"):
        testing.tensor_to_numpy(3)
    types = [np.bool_, np.uint8, np.complex128, None]
    assert [testing.nptype_to_mstype(each) for each in types] == [ms.bool_, ms.uint8, ms.complex128, None]
    empty = testing.get_empty_tensor(ms.int32)
    assert (empty.shape, empty.dtype, testing.get_empty_tensor().dtype) == ((0,), ms.int32, ms.float32)
    assert all(map(testing.is_empty, [None, "", [], (), {}, set()]))
    assert not any(map(testing.is_empty, [0, False, " ", [None]]))


def test_a_configuration_reaches_pijit_with_and_without_arguments():
    @testing.pi_jit_with_config
    def bare(x):
        return x + 1

    @testing.pi_jit_with_config(jit_config={"_disable_pijit": lambda args, kwargs: len(args[0]) > 1})
    def picky(x):
        return x + 2

    match_array(bare(Tensor([1.0])), [2])
    testing.assert_graph_compile_status(bare, 0, 1, 1)
    with pytest.raises(AssertionError, match="compile count of 2, found 1"):
        testing.assert_graph_compile_status(bare, compile_count=2)
    picky(Tensor([1.0, 2.0]))
    with pytest.raises(AssertionError, match="never called"):
        testing.assert_graph_compile_status(picky)
    picky(Tensor([1.0]))
    testing.assert_graph_compile_status(picky, call_count=1)


def test_fullgraph_refuses_a_break_and_without_it_any_count_will_do():
    def breaking(x):
        return Tensor(np.cos((x + 1).asnumpy())) * 2

    def breaking_too(x):
        return Tensor(np.tan((x + 1).asnumpy())) * 2

    with pytest.raises(RuntimeError):
        testing.pi_jit_with_config(breaking, fullgraph=True)(Tensor([1.0]))
    testing.pi_jit_with_config(breaking_too, {})(Tensor([1.0]))
    testing.assert_graph_compile_status(breaking_too)


@pytest.mark.parametrize(
    ("actual", "message", "matches"),
    [
        ({"a": (Tensor([1.0, 2.0]), 3)}, "", True),
        ({"a": [Tensor([1.0, 2.0]), 3]}, "expected a tuple, found a list", True),
        ({"a": ([1.0, 2.0], 3)}, "expected a Tensor, found a list", True),
        ({"a": (Tensor([1.0, 2.01]), 3)}, r"note \(item 'a'\) \(item 0\)", False),
        ({"a": (Tensor([1.0, 2.0]), 4)}, "expected 3, found 4", False),
        ({"a": (Tensor([1.0, 2.0]),)}, "expected 2 items, found 1", False),
        ({"b": 1}, r"expected the keys \['a'\], found \['b'\]", False),
    ],
)
def test_nested_values_are_compared_with_and_without_their_types(actual, message, matches):
    expected = {"a": (Tensor([1.0, 2.0001]), 3)}
    with pytest.raises(AssertionError, match=message) if message else contextlib.nullcontext():
        testing.assert_equal(expected, actual, 3, "note")
    with contextlib.nullcontext() if matches else pytest.raises(AssertionError):
        testing.match_value(actual, expected, 3)
