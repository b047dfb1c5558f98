"""Nothing passes that was not compared, and no wrong value agrees. Each bug is planted in a spelling of real PyTorch."""

import pytest

from conftest import tensor

pytestmark = pytest.mark.slow

CASES = """
import numpy as np
from difftest import Case, array
from difftest.families import sample

X = sample(array([1, 2]))
def case(name, right, planted, samples=X, op="abs", **options):
    return Case(name, samples, op=op, params="x", torch=right, unchanged=planted, **options)

FLIPPED = "torch.where(x < {}, 2 * x.exp().detach() - x.exp(), x.exp())"
SMALL = sample(array([-5, -4.5, -30, *np.linspace(14, 20, 13)]))
cases = [
    case("dict", "dict(a=x, b=(x, dict(c=x + 1)))", "dict(b=(x, dict(c=x + 2)), a=x)"),
    case("same_dict", "{1: x * x, 'b': x + 1}", "{'b': x + 1, 1: x * x}"),
    case("other_keys", "dict(a=x)", "dict(b=x)"),
    case("opaque", "iter([x])", "iter([x + 1])"),
    case("partly_opaque", "(iter([x]), x)", "(iter([x]), x + 1)"),
    case("sparse", "x.to_sparse()", "(x + 1).to_sparse()"),
    case("no_kernel", "torch.linalg.inv(x)", "torch.linalg.inv(x)", sample(array(np.eye(2), "float16"))),
    case("invalid", "x.reshape(3)", "x.reshape(3)"),
    case("flipped", "x.exp()", FLIPPED.format(-4), SMALL, compare="elementwise"),
    case("flipped_far_out", "x.exp()", FLIPPED.format(-20), SMALL, compare="elementwise"),
    case("idle", "x.mul_(0.9999999)", "x.mul_(1)", op="Tensor.mul_", compare="elementwise"),
    case("copies", "x.mul_(0.999)", "x.mul(0.999)", sample(array([0.002])), op="Tensor.mul_", compare="elementwise"),
    case("in_place", "x.mul_(0.999)", "x.mul_(0.999)", sample(array([0.002])), op="Tensor.mul_", compare="elementwise"),
]
"""
EAGER = ("--modes", "eager", "--no-known")


@pytest.fixture(scope="module")
def run(shared_cli):
    (shared_cli.folder / "cases.py").write_text(CASES)
    shared_cli.planted("run", "cases.py", "--backends", "unchanged,torch", *EAGER, "--out", "run")
    return shared_cli


@pytest.mark.parametrize(
    ("op", "check", "verdict", "kind"),
    [
        ("dict", "output", "differ", "value"),
        ("same_dict", "output", "agree", None),
        ("same_dict", "grad", "agree", None),
        ("other_keys", "output", "differ", "structure"),
        ("opaque", "output", "skipped", None),
        ("partly_opaque", "output", "differ", "value"),
        ("sparse", "output", "skipped", None),
        ("no_kernel", "output", "unsupported", None),
        ("invalid", "output", "agree", None),
        ("flipped", "grad", "differ", "value"),
        ("flipped_far_out", "grad", "differ", "value"),
        ("idle", "output", "differ", "mutation"),
        ("copies", "output", "differ", "mutation"),
        ("in_place", "output", "agree", None),
    ],
)
def test_verdict(run, op, check, verdict, kind):
    assert [
        (row["verdict"], row["kind"]) for row in run.rows() if (row["op"], row["check"]) == (op, check)
    ] == [(verdict, kind)]


@pytest.mark.parametrize(
    ("op", "planted", "mended"),
    [
        ("dict", "x + 2", "x + 1"),
        ("other_keys", "dict(b=", "dict(a="),
        ("idle", "mul_(1)", "mul_(0.9999999)"),
    ],
)
def test_a_script_fails_until_the_bug_is_mended(run, op, planted, mended):
    finding = run.finding(op=op, check="output")
    assert "AssertionError" in run.script(finding).stderr
    assert run.script(finding, edit=lambda text: text.replace(planted, mended)).returncode == 0


def test_a_recording_judges_dicts_and_unreadable_outputs_alike(run):
    run.planted("record", "cases.py", "--backends", "unchanged", "--modes", "eager", "--out", "recording")
    run.planted(
        "run", "--against", "recording", "--cases", "cases.py", *EAGER, "--no-triage", "--out", "replayed"
    )
    assert run.verdicts("replayed") == run.verdicts()
    assert run.row("replayed", op="opaque", check="output")["verdict"] == "skipped"


def test_a_compiled_mode_that_has_no_record_of_compiling_does_not_agree(cli):
    calls = cli.write_calls({"id": op, "op": op, "args": [tensor([1, 2])]} for op in ("sin", "cos"))
    ended = cli.planted("run", calls, "--backends", "torch", "--out", "run", TORCHDYNAMO_DISABLE="1")
    assert {row["verdict"] for row in cli.rows()} == {"unsupported", "skipped"}
    assert ended.returncode == 3


@pytest.mark.parametrize(
    ("right", "planted", "backend", "verdict", "kind"),
    [
        ("x.sin()", "__import__('os').abort() or x", "unchanged", "crash", None),
        ("__import__('os').abort() or x", "x.sin()", "torch", "crash", None),
        ("x.sin()", "x.reshape(3)", "unchanged", "differ", "raises"),
        ("x.sin()", "x.sin()[None]", "unchanged", "differ", "shape"),
    ],
)
def test_the_gradient_check_alone_does_not_hide_a_failure_of_the_call_itself(
    cli, right, planted, backend, verdict, kind
):
    (cli.folder / "cases.py").write_text(CASES + f"cases = case('sin', {right!r}, {planted!r}, op='sin')")
    ended = cli.planted(
        "run", "cases.py", "--backends", "unchanged,torch", *EAGER, "--checks", "grad", "--out", "run"
    )
    assert ended.returncode == 1
    finding = cli.finding(backend=backend, check="grad", verdict=verdict, kind=kind, label="")
    assert cli.script(finding).returncode
