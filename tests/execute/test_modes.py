"""The compiled modes, on the real compilers."""

import os

import pytest

import difftest
from difftest import Case, array, assert_executed_by_graph_mode
from difftest._plan.catalogue import shipped_cases
from difftest.families import sample

pytestmark = pytest.mark.slow

# Thirty ops of which no two give the same result, so that a program served from another's cache shows.
OPS = """neg sin cos tan exp log sqrt rsqrt square reciprocal sigmoid floor ceil asin acos atan sinh cosh
    asinh atanh erf erfc expm1 log2 log10 sum mean prod cumsum tanh""".split()  # noqa: SIM905
X = {"dtype": "float32", "shape": [3], "data": [0.3, 0.55, 0.8]}


def differing(rows):
    return [row for row in rows if row["verdict"] != "agree"]


def test_thirty_ops_in_a_row_each_give_their_own_result_in_each_compiled_mode(cli):
    calls = [{"id": op, "op": op, "args": [X, 0] if op == "cumsum" else [X]} for op in OPS]
    cli(
        "run",
        cli.write_calls(calls),
        "--modes",
        "graph,lax,pijit",
        "--checks",
        "output",
        "--no-batch",
        "--no-known",
        "--out",
        "run",
    )
    assert len(cli.rows()) == 30 * 8
    assert not differing(cli.rows())


def test_batched_and_single_give_the_same_verdicts_around_a_bad_call(cli):
    wrong = {"id": "wrong", "op": "tanh", "args": [{**X, "data": [4.9, 5.01, 0.5]}]}
    invalid = {"id": "invalid", "op": "add", "args": [X, {"dtype": "float32", "shape": [2], "data": [1, 2]}]}
    crash = {
        "id": "crash",
        "op": "linalg.cholesky",
        "args": [{"dtype": "float32", "shape": [0, 0], "data": []}],
    }
    calls = cli.write_calls([*({"id": op, "op": op, "args": [X]} for op in OPS[:4]), wrong, invalid, crash])
    common = (
        "run",
        calls,
        "--backends",
        "ms,torch",
        "--modes",
        "graph,pijit",
        "--checks",
        "output,grad",
        "--no-triage",
    )
    cli(*common, "--out", "batched", "--jobs", "2")
    cli(*common, "--out", "single", "--jobs", "1", "--no-batch")
    assert cli.verdicts("batched") == cli.verdicts("single")
    assert {row["sample"] for row in cli.rows("batched") if row["verdict"] in ("differ", "crash")} >= {
        "wrong"
    }
    assert not differing(row for row in cli.rows("batched") if row["sample"] in OPS[:4])


def test_a_call_that_compiles_nothing_does_not_ride_on_its_batch():
    samples = sample(array([1, 2])) + sample(array([1, 3]))
    # Both spellings give back the input's values, but only the first computes them.
    case = Case("abs", samples, params="x", torch=["torch.abs", "(x)"])
    run = difftest.run(case, backends="torch", modes="graph", checks="grad", known=False)
    assert {(result.spelling, result.verdict) for result in run.results} == {
        ("torch.abs", "agree"),
        ("(x)", "unsupported"),
    }


def test_a_call_that_the_compiler_reduces_to_its_input_does_not_pass_in_a_batch():
    samples = sample(array([1, 2]), ()) + sample(array([3, 4]), ()) + sample(array([1, 2]), (2,))
    options = {"modes": "graph", "checks": "output,grad", "self_check": False, "triage": False}
    run = difftest.run(Case("tile", samples), backends="ms,torch", known=False, **options)
    assert [result.kind for result in run.results if result.check == "output"] == [
        "aliasing",
        "aliasing",
        None,
    ]


def test_a_call_that_pijit_leaves_to_python_does_not_ride_on_its_batch(cli):
    # mindtorch returns a named tuple here, which PI-JIT builds outside its graph without counting a break.
    calls = [{"id": "sin", "op": "sin", "args": [X]}, {"id": "median", "op": "nanmedian", "args": [X, 0]}]
    options = ("--backends", "mindtorch,torch", "--modes", "pijit", "--checks", "output", "--no-self-check")
    cli("run", cli.write_calls(calls), *options, "--no-triage", "--out", "run")
    assert {row["sample"]: row["verdict"] for row in cli.rows()} == {"sin": "agree", "median": "unsupported"}


def test_code_that_pijit_compiled_past_a_break_does_not_reach_the_next_op():
    # Both ops copy their input in a helper, which PI-JIT compiles with the first tensor as a constant.
    cases = [Case(op, sample(array([first, 2]))) for op, first in (("resolve_conj", 1), ("resolve_neg", 5))]
    options = {"modes": "pijit", "checks": "output", "jobs": 1, "self_check": False, "triage": False}
    run = difftest.run(*cases, backends="mindtorch,torch", known=False, **options)
    assert [result.verdict for result in run.results] == ["unsupported", "unsupported"]


def test_tuning_does_not_crash_pijit():
    case = Case("cummin", sample(array([[2, 1], [3, 4]]), 1))
    options = {"modes": "pijit", "checks": "output", "self_check": False, "triage": False}
    [result] = difftest.run(case, backends="mindtorch,torch", known=False, **options).results
    assert result.compared and set(result.kinds) <= {"strides"}


def test_fifty_calls_share_one_compilation(cli):
    calls = cli.write_calls({"id": str(index), "op": "abs", "args": [X]} for index in range(50))
    options = ("--backends", "torch", "--modes", "graph", "--checks", "output,grad", "--verbose")
    done = cli("run", calls, *options, "--out", "run", env={**os.environ, "TORCH_LOGS": "graph_code"})
    assert done.stderr.count("TRACED GRAPH") == 1
    assert [row["verdict"] for row in cli.rows()] == ["agree"] * 100


def square_sum(torch, x):
    return (x * x).sum()


@pytest.fixture(scope="module")
def on_mindtorch():
    matrix = sample(array([[2, 1], [1, 3]]))

    eigvalsh = Case("linalg.eigvalsh", matrix, raises=shipped_cases()["linalg.eigvalsh"].raises)
    lerp = Case("lerp", sample(array([1, 2]), array([3, 5]), 0.25))
    squares = Case("square_sum", sample(array([1, 2])), function=square_sum)
    checks = "output,grad,backward,capture,gradgrad,jvp"
    run = difftest.run(
        eigvalsh, lerp, squares, backends="mindtorch,torch", known=False, triage=False, checks=checks
    )
    return {
        (result.op, result.mode, result.check): result
        for result in run.results
        if result.backend == "mindtorch"
    }


def test_every_mode_and_check_of_lerp_agrees(on_mindtorch):
    verdicts = {key[1:]: result.verdict for key, result in on_mindtorch.items() if key[0] == "lerp"}
    assert set(verdicts.values()) == {"agree"}
    assert len(verdicts) == 4 * 3 + 3


def test_an_op_that_needs_lax_is_unsupported_in_graph_and_says_so(on_mindtorch):
    strict = on_mindtorch["linalg.eigvalsh", "graph", "output"]
    assert strict.verdict == "unsupported"
    assert "needs LAX" in strict.message
    assert on_mindtorch["linalg.eigvalsh", "lax", "output"].verdict == "agree"


@pytest.mark.parametrize("mode", ["eager", "lax"])
def test_the_declared_gradient_error_agrees(on_mindtorch, mode):
    result = on_mindtorch["linalg.eigvalsh", mode, "grad"]
    assert (result.verdict, result.rejected) == ("agree", True)


def test_the_wrong_backward_of_a_square_is_reported(on_mindtorch):
    assert on_mindtorch["square_sum", "eager", "backward"].kind == "value"
    assert on_mindtorch["square_sum", "eager", "grad"].verdict == "agree"


def test_a_trip_through_numpy_breaks_the_capture(on_mindtorch):
    assert_executed_by_graph_mode(on_mindtorch["lerp", "pijit", "capture"])
    broken = on_mindtorch["linalg.eigvalsh", "pijit", "capture"]
    assert broken.kind == "capture"
    with pytest.raises(AssertionError, match="break"):
        assert_executed_by_graph_mode(broken)


def test_a_hang_under_lax_costs_one_result(cli):
    matrix = {"dtype": "float32", "shape": [2, 2], "data": [[2, 1], [1, 3]]}
    calls = [{"id": "hangs", "op": "linalg.eigh", "args": [matrix]}, {"id": "next", "op": "sin", "args": [X]}]
    done = cli(
        "run",
        cli.write_calls(calls),
        "--backends",
        "mindtorch,torch",
        "--modes",
        "lax",
        "--checks",
        "output",
        "--timeout",
        "3",
        "--no-known",
        "--out",
        "run",
    )
    assert done.returncode == 1
    assert {row["sample"]: row["verdict"] for row in cli.rows()} == {"hangs": "timeout", "next": "agree"}
