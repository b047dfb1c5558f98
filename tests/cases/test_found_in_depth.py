"""Given only an op's name, its deep samples and further checks find real bugs that its own samples miss."""

import pytest

import difftest
from conftest import tensor

pytestmark = pytest.mark.slow

# The op, the backend at fault, the check, a part of the sample's id, and the kind.
BUGS = [
    ("clamp", "ms", "output", "arg1-nan", "nonfinite"),
    ("nn.Conv2d", "ms", "output", "empty-output", "accepts"),
    ("optim.SGD", "torch", "output", "fused-bfloat16", "value"),
    ("prod", "torch", "gradgrad", "small-float16", "nonfinite"),
    ("index_put", "torch", "output", "long-0-bfloat16", "value"),
    ("asinh", "torch", "grad", "range-large-0-float16", "value"),
    ("matmul", "ms", "gradgrad", "float32", "value"),
    ("numpy.histogram", "ms", "output", "given", "dtype"),
]


@pytest.fixture(scope="module")
def results():
    ops = [op for op, *_ in BUGS]
    return difftest.run(
        *ops, "numpy.flip", "numpy.amax", backends="ms,torch", modes="eager", known=False, triage=False
    ).results


@pytest.mark.parametrize(("op", "backend", "check", "sample", "kind"), BUGS)
def test_the_bug_is_found(results, op, backend, check, sample, kind):
    own = [result for result in results if (result.op, result.backend, result.check) == (op, backend, check)]
    assert kind in {found for result in own if sample in result.sample for found in result.kinds}


def test_a_function_of_mindspore_numpy_is_compared_with_numpy_and_on_ms_alone(results):
    own = [result for result in results if result.op == "numpy.flip"]
    assert {(result.backend, result.spelling, result.verdict) for result in own} == {
        ("ms", "ms.numpy.flip", "agree")
    }


def test_numpy_is_given_its_own_keywords(results):
    assert [
        result.sample for result in results if result.op == "numpy.amax" and "'dim'" in result.message
    ] == []


def test_no_deep_sample_is_at_fault(results):
    assert [
        (result.op, result.sample, result.message) for result in results if result.verdict == "error"
    ] == []


def test_these_raise_no_false_alarm(cli):
    x, half = tensor([0.25, 0.5]), tensor([-11.83, -100.0, -700.0, -1500.0, -2500.0], "float16")
    calls = [
        {"id": "returns-its-out", "op": "fmin", "args": [x, x], "kwargs": {"out": tensor([7, 7])}},
        {"id": "crossed-bounds", "op": "logit", "args": [x, 1]},
        {"id": "terms-cancel", "op": "special.i0e", "args": [half]},
        {"id": "tangents-dtype", "op": "frexp", "args": [tensor([1.5, -2.25], "float16")]},
    ]
    options = (
        "--backends",
        "mindtorch,torch",
        "--modes",
        "eager",
        "--checks",
        "output,grad,jvp",
        "--no-triage",
    )
    cli("run", cli.write_calls(calls), *options, "--out", "run")
    wrong = {(row["sample"], row["backend"], row["kind"]) for row in cli.rows() if row["verdict"] == "differ"}
    assert not {result for result in wrong if result[1] == "torch" or result[2] in ("aliasing", "subnormal")}
    assert cli.row(sample="tangents-dtype", check="jvp")["verdict"] == "agree"
