"""The rule for numbers in whole runs. Each fault and each harmless twin is a spelling of real PyTorch."""

import pytest

from conftest import tensor

CASES = """
import numpy as np
from difftest import Case, array
from difftest.families import sample, tensors

def case(name, right, other, samples, params="x", **options):
    return Case(name, samples, op="abs", params=params, torch=right, unchanged=other, **options)

rng = np.random.default_rng(0)
SCORES = sample(array(np.where(np.tril(np.ones((8, 8))), rng.normal(size=(8, 8)), -1e9)))
SMALL = sample(array(rng.normal(size=(3, 3)) * 1e-4))
ROWS = tensors((4, 16), dtypes=("float16", "float32", "float64"))
NORM = "({0} * torch.rsqrt(({0} * {0}).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)"
STEEPER = "(lambda y: y + (y - y.detach()) * {})({})"
cases = [
    case("masked", "x.log_softmax(-1)", "x.log_softmax(-1) + 5", SCORES),
    case("masked_gradient", "x.log_softmax(-1)", STEEPER.format(0.001, "x.log_softmax(-1)"), SCORES),
    case("masked_twin", "x.log_softmax(-1)", "x - x.logsumexp(-1, keepdim=True)", SCORES),
    case("small", "x @ x", "-(x @ x)", SMALL),
    case("small_gradient", "(x**3).sum()", STEEPER.format(-1, "(x**3).sum()"), SMALL),
    case("small_twin", "x @ x", "(x[:, :, None] * x).flip(1).sum(1)", SMALL),
    case("single", "x.cumsum(0)", "x.float().cumsum(0).double()", tensors((9,), dtypes=["float64"])),
    case("constant", "x * np.pi", "x * float(np.float32(np.pi))", tensors((9,), dtypes=["float64"])),
    case("cast", NORM.format("x.float()"), NORM.format("x.double()"), ROWS),
    case("cast_to_half", "x.half().float() * 3", "3 * x.half().float()", tensors((64,))),
    case("only_float32", "x @ torch.ones(16, 2)", "x.flip(1) @ torch.ones(16, 2)", tensors((400, 16))),
    case("blunt", "x.cumsum(0)[-1]", "x.sum() * 0 - 2", sample(array([1e8, 1.5, -1e8])), grad=False),
    case("rough_reference", "x * float(np.float32(1 / 6))", "x / 6", sample(array([1, 2, -0.0], "float64")), numpy="x / 6"),
    case(
        "near_pole", "x.acosh()", "(x + ((x - 1) * (x + 1)).sqrt()).log()", sample(array([1 + 1e-10], "float64")),
        compare="elementwise", numpy="np.arccosh",
    ),
    case("exact", "x.flip(0)", "x.flip(0)", tensors((3,)), compare="exact"),
    case("integers", "x + x", "2 * x", tensors((3,), dtypes=["int64"])),
    case("limit", "x * x.sigmoid()", "(x * x.sigmoid()).nan_to_num(0)", sample(array([-np.inf, 1])), grad=False),
    case("shared", "(1 + x).log()", "(x + 1).log()", sample(array([1e-9, 0.5])), compare="elementwise", numpy="np.log1p"),
]
"""


@pytest.fixture(scope="module")
def run(shared_cli):
    shared_cli.write({"cases.py": CASES})
    shared_cli.planted("run", "cases.py", "--backends", "unchanged,torch", "--modes", "eager", "--out", "run")
    return shared_cli


def results(run, op):
    return [row for row in run.rows() if row["op"] == op]


@pytest.mark.parametrize(
    ("op", "check", "kind"),
    [
        ("masked", "output", "value"),
        ("masked_gradient", "grad", "precision"),
        ("small", "output", "value"),
        ("small_gradient", "grad", "value"),
        ("single", "output", "precision"),
        ("constant", "output", "precision"),
        ("constant", "grad", "precision"),
    ],
)
def test_a_fault_is_found_whatever_its_size_and_its_neighbours(run, op, check, kind):
    row = run.row(op=op, check=check)
    assert (row["verdict"], row["kind"], row["detail"]["wrong"]) == ("differ", kind, "target")


@pytest.mark.parametrize(
    "op", ["masked_twin", "small_twin", "cast", "cast_to_half", "only_float32", "rough_reference"]
)
def test_another_right_answer_agrees_and_nobody_is_blamed(run, op):
    assert {(row["backend"], row["verdict"], "detail" in row) for row in results(run, op)} == {
        ("unchanged", "agree", False)
    }


def test_a_gradient_that_is_more_accurate_than_the_references_agrees_beside_a_pole(run):
    assert run.row(op="near_pole", check="grad")["verdict"] == "agree"


def test_a_pass_that_compared_floats_has_its_resolution(run):
    assert run.row(op="exact", check="output")["resolution"] == 1.2e-7
    assert 3e-6 < run.row(op="small_twin", check="output")["resolution"] < 1e-4
    assert 1e-3 < run.row(op="cast", dtype="float16", check="grad")["resolution"] < 1e-2
    # The reference computes in float32, so that is as well as float64 can be compared.
    assert run.row(op="cast", dtype="float64", check="output")["resolution"] > 1e-7
    assert "resolution" not in run.row(op="integers")


def test_a_comparison_too_blunt_for_a_gross_error_is_no_pass(run):
    row = run.row(op="blunt")
    assert row["verdict"] == "skipped"
    assert "a gross one would not show" in row["message"]


def test_a_target_that_shares_the_references_gross_error_differs(run):
    blamed = {
        (row["backend"], row["detail"]["wrong"]) for row in results(run, "shared") if row["check"] == "output"
    }
    assert blamed == {("torch", "reference"), ("unchanged", "both")}
    script = run.finding(op="shared", backend="unchanged")
    assert "AssertionError" in run.script(script).stderr
    assert run.script(script, edit=lambda text: text.replace("(x + 1).log()", "x.log1p()")).returncode == 0


def test_a_target_that_gives_the_limit_at_an_infinity_is_right(run):
    row = run.row(op="limit", backend="unchanged")
    assert (row["verdict"], row["detail"]["wrong"], row["detail"]["truth"]) == ("agree", "reference", "0.0")


def test_a_second_order_gradient_in_float16_is_held_to_its_own_size(cli):
    small = {"op": "sin", "args": [tensor([0.001, -0.002], "float16")]}
    options = ("--backends", "misderiving,torch", "--modes", "eager", "--checks", "gradgrad", "--no-triage")
    cli.planted("run", cli.write_calls([small]), *options, "--out", "run")
    # The right values are under 2, and the backend gives 0.
    assert cli.row(op="sin")["kind"] == "value"
    assert cli.row(op="sin")["detail"]["worst"] < 2


def test_mindspore_is_not_blamed_for_the_gradient_of_the_triangle_that_it_reads(cli):
    symmetric = [tensor([[2, -0.5], [-0.5, 3]])]
    calls = [
        {"op": "linalg.eigh", "args": symmetric},
        {"op": "linalg.eigvalsh", "args": symmetric},
    ]
    options = ("--backends", "ms,torch", "--modes", "eager", "--checks", "output,grad", "--no-known")
    cli("run", cli.write_calls(calls), *options, "--out", "run")
    for op in ("linalg.eigh", "linalg.eigvalsh"):
        gradient = cli.row(op=op, backend="ms", check="grad")
        assert (gradient["kind"], gradient["detail"].get("wrong")) == ("triangle", None)
    assert {cause["harm"] for cause in cli.json("run/causes.json") if "eig" in cause["title"]} == {
        "convention"
    }


def test_a_slope_that_finite_differences_cannot_tell_does_not_bring_the_blame_back(cli):
    options = ("--backends", "ms,torch", "--modes", "eager", "--checks", "grad", "--dtypes", "float32")
    cli("run", "linalg.eigh", *options, "--no-known", "--no-triage", "--out", "run")
    assert cli.row(backend="ms", check="grad", sample="9x9-float32")["kinds"] == ["triangle"]
