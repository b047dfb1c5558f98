"""The side that is wrong gets the blame, under its own name, and difftest's own faults are nobody's."""

import shlex

import pytest

from conftest import tensor
from difftest import Result

pytestmark = pytest.mark.slow

CASES = """
import numpy as np
from difftest import Case, array
from difftest.families import sample

def case(name, right, other, values, op="abs", edge="", **options):
    options.setdefault("compare", "elementwise")
    return Case(name, sample(array(values), edge=edge), op=op, params="x", torch=right, unchanged=other, **options)

NAIVE = "torch.log(1 + x)"
HALVED = "(x.sin() + x.sin().detach()) / 2"
FLUSHED = "torch.where(x.abs() < 1e-38, 0, x)"
cases = [
    case("copied_value", NAIVE, NAIVE, [1e-9, 0.5], numpy="np.log1p", grad=False),
    case("copied_gradient", HALVED, HALVED, [0.3, 2], numpy="np.sin"),
    case("copied_imprecision", "x.sin() * 1.001", "x.sin() * 1.001", [0.3, 2], numpy="np.sin"),
    case("sum_gradient", f"({HALVED}).sum()", "x.sin().sum()", [0.3, 2], compare="close"),
    case("both", "x.sin() + 1", "x.sin() + 2", [0.3, 2], numpy="np.sin", grad=False),
    case("both_gradients", f"({HALVED}).sum()", "(3 * x.sin() - 2 * x.sin().detach()).sum()", [0.3, 2], compare="close"),
    case("target", "x.sin()", HALVED, [0.3, 2], numpy="np.sin"),
    case("flushed_sign", "x.sign()", f"{FLUSHED}.sign()", [1e-40, 2], compare="equal", grad=False),
    case("flushed_log", "x.log()", f"{FLUSHED}.log()", [1e-40, 2], grad=False),
    case("steep", "x.log()", "(x.log() + x.log().detach()) / 2", [1e-10]),
    case("kink", "x.abs()", "torch.where(x >= 0, x, -x)", [0, 2]),
    case("tie", "x.amax()", "3 * x.amax() - 2 * x.amax().detach()", [1, 1], compare="close"),
    case("beside_nan", "x.sin()", "torch.where(x == 7, 0, x.sin())", [np.nan, 1, 2, 7], edge="nan", grad=False),
    case("at_nan", "x.sin()", "x.sin().nan_to_num()", [np.nan, 1, 2, 7], edge="nan", grad=False),
    case("off_zero", "x.sin()", "x.sin() + 0.001", [0], numpy="np.sin", grad=False),
    case("killed", "__import__('os').kill(__import__('os').getpid(), 9) or x", "x.sin()", [1], grad=False),
    case("too_large", "x.repeat(2**46)", "x.sin()", [1], grad=False),
]
"""
OPTIONS = ("--backends", "unchanged,torch", "--modes", "eager", "--checks", "output,grad", "--no-known")
# Shrinking stops at a time limit, which a busy machine would reach before the smallest call.
SHRINK_FULLY = ("--shrink-seconds", "120")


@pytest.fixture(scope="module")
def run(shared_cli):
    (shared_cli.folder / "cases.py").write_text(CASES)
    shared_cli.ended = shared_cli.planted("run", "cases.py", *OPTIONS, *SHRINK_FULLY, "--out", "run")
    return shared_cli


def blamed(run, op, folder="run"):
    findings = [each for each in run.json(f"{folder}/findings.json") if each["op"] == op]
    return {(each["backend"], each["check"], each["kind"], each["detail"].get("wrong")) for each in findings}


@pytest.mark.parametrize(
    ("op", "findings"),
    [
        (
            "copied_value",
            {("torch", "output", "value", "reference"), ("unchanged", "output", "value", "both")},
        ),
        (
            "copied_gradient",
            {("torch", "grad", "value", "reference"), ("unchanged", "grad", "value", "both")},
        ),
        ("copied_imprecision", set()),
        ("sum_gradient", {("torch", "grad", "value", "reference")}),
        ("both", {("torch", "output", "value", "reference"), ("unchanged", "output", "value", "both")}),
        ("both_gradients", {("torch", "grad", "value", "reference"), ("unchanged", "grad", "value", "both")}),
        ("target", {("unchanged", "grad", "value", "target")}),
        ("steep", {("unchanged", "grad", "value", "target")}),
        ("tie", {("unchanged", "grad", "value", "target")}),
        ("kink", {("unchanged", "grad", "subgradient", None)}),
    ],
)
def test_who_is_wrong(run, op, findings):
    assert blamed(run, op) == findings


@pytest.mark.parametrize("op", ["copied_gradient", "sum_gradient"])
def test_a_fault_of_the_reference_has_a_script_and_a_command_that_show_it(run, op):
    finding = run.finding(op=op, backend="torch", label="")
    assert "AssertionError" in run.script(finding).stderr
    assert run.script(finding, edit=lambda text: text.replace(".detach()", "")).returncode == 0
    assert run.planted(*shlex.split(finding["command"])[1:], "--no-triage", "--out", "rerun").returncode == 1
    assert ("torch", "grad", "value", "reference") in blamed(run, op, "rerun")


def test_without_the_self_check_the_reference_is_judged_only_where_a_target_disagrees(run):
    run.planted("run", "cases.py", *OPTIONS, "--no-self-check", "--no-triage", "--out", "unchecked")
    assert blamed(run, "copied_gradient", "unchecked") == set()
    assert blamed(run, "both", "unchecked") == blamed(run, "both")
    assert blamed(run, "sum_gradient", "unchecked") == {("torch", "grad", "value", "reference")}


@pytest.mark.parametrize("op", ["flushed_sign", "flushed_log"])
def test_a_flushed_subnormal_is_of_that_kind_whatever_the_op_makes_of_it(run, op):
    assert run.finding(op=op)["kinds"] == ["subnormal"]
    assert "AssertionError" in run.script(run.finding(op=op)).stderr


def test_a_finding_keeps_its_edge_only_while_its_shrunk_call_has_it(run):
    assert (run.finding(op="beside_nan")["edge"], run.finding(op="at_nan")["edge"]) == ("", "nan")


def test_no_ulps_are_counted_against_zero(run):
    detail = run.finding(op="off_zero")["detail"]
    assert (detail["wrong"], detail.get("ulps")) == ("target", None)


@pytest.mark.parametrize("op", ["killed", "too_large"])
def test_running_out_of_memory_is_no_frameworks_fault_and_is_told(run, op):
    assert {row["verdict"] for row in run.rows() if row["op"] == op} == {"skipped"}
    assert any(
        op in line and "memory" in line for line in run.ended.stdout.splitlines() if line.startswith("Note")
    )


def test_torchs_wrong_gradient_of_ldexp_is_torchs_and_is_kept_once(cli):
    call = {"id": "a", "op": "ldexp", "args": [tensor([1.5, 1.5]), tensor([-2, 3], "int32")]}
    for flags in ((), ("--no-self-check",)):
        options = (
            "--backends",
            "ms,torch",
            "--modes",
            "eager,graph",
            "--checks",
            "grad",
            "--no-known",
            "--no-triage",
        )
        cli("run", cli.write_calls([call]), *options, *flags, "--out", "run")
        # The self-check also runs torch.compile, which shares the fault.
        sides = ("reference",) if flags else ("reference", "both")
        assert blamed(cli, "ldexp") == {("torch", "grad", "value", side) for side in sides}
        assert cli.row(backend="torch", mode="eager")["detail"]["referee"] == "mpmath"
        assert [row["verdict"] for row in cli.rows() if row["backend"] == "ms"] == ["agree", "agree"]


def test_a_derivative_that_overflows_before_its_cotangent_shrinks_it_is_no_fault_of_the_reference(cli):
    # The derivative by the divisor is 3.5e38, and only a cotangent below 1 brings that into float32's range.
    calls = cli.write_calls([{"op": "div", "args": [tensor([8.75e37] * 16), tensor([0.5] * 16)]}])
    options = ("--backends", "unchanged,torch", "--modes", "eager", "--checks", "grad", "--no-triage")
    done = cli.planted("run", calls, *options, "--out", "run")
    assert done.returncode == 0, done.stdout


def test_torchs_inexact_trigamma_convicts_nobody_where_mpmath_has_run_out(cli):
    options = "--backends", "ms,torch", "--modes", "eager", "--checks", "grad", "--dtypes", "float64"
    cli("run", "digamma", *options, "--no-triage", "--out", "run")
    assert cli.row(backend="ms", sample="sweep-float64", check="grad")["verdict"] == "agree"


def test_a_cases_own_reference_is_blamed_under_its_plain_name_and_can_be_made_known(cli):
    narrow = "--modes", "eager", "--dtypes", "float32", "--shallow", "--no-triage"
    command = "run", "numpy.floor_divide", "--backends", "ms,torch", *narrow
    cli(*command, "--out", "run")
    assert cli.row(backend="numpy")["detail"]["wrong"] == "reference"
    cli("known", cli.finding(backend="numpy")["id"], "--run", "run", "--out", "ours.toml")
    cli(*command, "--known", "ours.toml", "--out", "ruled")
    assert cli.row("ruled", backend="numpy")["known"]
    earlier = {**cli.row(backend="numpy"), "backend": "numpy (helper 1)"}
    assert Result.from_json(earlier).backend == "numpy"
