"""The default assertions fail on the values that were reported, however near those are, and pass on the right ones."""

import numpy as np
import pytest

from difftest import Case, array
from difftest._checks.assertions import Script, assertion_of
from difftest._compare.outputs import Mismatch
from difftest._data.calls import Call
from difftest._data.outcomes import Outcome
from difftest._data.tasks import PlannedCall, Task

NEAR_MISSES = [
    ("float32", [1.0, 0.0, np.inf, np.nan], [1.000001, 0.0, np.inf, np.nan]),
    ("float64", 3.0, 3.0 + 1e-15),
    ("float32", [1.0, 2.0], [1.0, np.nan]),
    ("float32", [0.0], [1e-30]),
    ("complex128", [1j], [1j + 1e-12]),
    ("int64", [2**60], [2**60 + 1]),
]


def fails_only_on(wrong, right, mismatch, outcome):
    call = Call("one", "sin", (right.holding(np.full(right.shape, 7)),))
    script = Script(None, Task(PlannedCall(Case("sin"), call), ""), outcome)
    source = "\n".join(assertion_of(mismatch, script))
    names = {"np": np, "inf": np.inf, "nan": np.nan, "to_numpy": np.asarray}
    exec(source, names | {"result": right.values, "x0": right.values})
    with pytest.raises(AssertionError):
        exec(source, names | {"result": wrong.values, "x0": wrong.values})


@pytest.mark.parametrize(("dtype", "right", "wrong"), NEAR_MISSES)
def test_an_array_that_a_check_expects(dtype, right, wrong):
    right, wrong = array(right, dtype), array(wrong, dtype)
    fails_only_on(wrong, right, Mismatch("value", "", expected=right), Outcome("ok", wrong))


@pytest.mark.parametrize(("dtype", "right", "wrong"), NEAR_MISSES)
def test_an_input_that_is_changed_otherwise(dtype, right, wrong):
    right, wrong = array(right, dtype), array(wrong, dtype)
    mismatch = Mismatch("mutation", "", "input", (0,), right)
    fails_only_on(wrong, right, mismatch, Outcome("ok", changed=((0, wrong),)))


def test_the_sign_of_a_zero():
    right, wrong = array([0.0]), array([-0.0])
    fails_only_on(wrong, right, Mismatch("zero-sign", "", expected=right), Outcome("ok", wrong))
