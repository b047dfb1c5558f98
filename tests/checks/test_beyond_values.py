"""Bugs planted in further derivatives, in repeated calls and in where a result lies are found, and proved."""

import pytest

from conftest import tensor

X, ROWS = tensor([0.3, 0.55, 0.8]), tensor([[0.3, 0.55], [0.8, 0.1], [1.5, 2.0]])
AGAIN = {"value": 1.5, "then": [2.5, 0.5]}
CALLS = [
    {"id": "curved", "op": "sin", "args": [X]},
    {"id": "straight", "op": "neg", "args": [tensor([0.3])]},
    {"id": "view", "op": "t", "args": [ROWS]},
    {"id": "copy", "op": "clone", "args": [X]},
    {"id": "twins", "op": "aminmax", "args": [tensor([2.0])]},
    {"id": "transposed", "op": "cos", "args": [{**ROWS, "layout": "transposed"}]},
    {"id": "numbers", "op": "mul", "args": [X, 1.5], "again": AGAIN},
    {"id": "twice", "op": "mul", "args": [X, {"ref": "x0"}]},
]


@pytest.fixture(scope="module")
def run(shared_cli):
    options = (
        "--backends",
        "misderiving,torch",
        "--no-known",
        "--modes",
        "eager,graph",
        "--shrink-seconds",
        0,
    )
    shared_cli.planted(
        "run",
        shared_cli.write_calls(CALLS),
        *options,
        "--checks",
        "output,gradgrad,jvp,again",
        "--out",
        "run",
    )
    return shared_cli


@pytest.mark.parametrize(
    ("sample", "mode", "check", "kind"),
    [
        ("curved", "eager", "gradgrad", "value"),
        ("curved", "eager", "jvp", "value"),
        ("twice", "eager", "gradgrad", "value"),
        ("view", "eager", "output", "aliasing"),
        ("copy", "eager", "output", "aliasing"),
        ("twins", "eager", "output", "aliasing"),
        ("transposed", "graph", "output", "strides"),
        ("numbers", "graph", "again", "value"),
    ],
)
def test_the_bug_is_found(run, sample, mode, check, kind):
    assert run.row(backend="misderiving", sample=sample, mode=mode, check=check)["kind"] == kind


def test_what_the_bugs_leave_right_agrees_and_so_does_pytorch_with_itself(run):
    verdicts = {
        row["verdict"] for row in run.rows() if row["sample"] == "straight" or row["backend"] == "torch"
    }
    assert verdicts == {"agree"}
    assert run.row(backend="torch", sample="numbers")["check"] == "again"


def test_finite_differences_rule_on_further_derivatives(run):
    for check, mode in (("gradgrad", "eager"), ("gradgrad", "graph"), ("jvp", "eager")):
        detail = run.row(backend="misderiving", sample="curved", check=check, mode=mode)["detail"]
        assert (detail["wrong"], detail["referee"]) == ("target", "finite differences in float64")


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"op": "sin", "check": "gradgrad"}, "assert_allclose(grads[0]"),
        ({"op": "t", "kind": "aliasing", "mode": "eager"}, "data_ptr() == x.untyped_storage()"),
        ({"op": "cos", "kind": "strides"}, "== [1, 3]"),
        ({"op": "mul", "check": "again"}, "Not equal to tolerance"),
    ],
)
@pytest.mark.slow
def test_its_script_fails(run, fields, told):
    assert told in run.script(run.finding(**fields)).stderr
