"""Bugs planted in each compiled mode and each check are found, those that need a shared compilation too."""

import shlex

import pytest

from conftest import tensor

pytestmark = pytest.mark.slow

X = tensor([0.3, 0.55, 0.8])
ROWS = tensor([[0.3, 0.55], [0.8, 0.1]])
OPTIONS = ("--no-known", "--no-self-check", "--shrink-seconds", "0")
INNOCENT = ("sin", "cos", "exp", "sqrt")


def calls(*ops):
    return [{"id": op, "op": op, "args": [X]} for op in ops]


@pytest.fixture(scope="module")
def alone(shared_cli):
    dynamic = {"shapes": [[None]], "then": [[tensor([0.2, 0.4, 0.6, 0.9])]]}
    mapped = {"id": "mapped", "op": "sin", "args": [ROWS], "vmap": {"in_axes": [0]}}
    lines = [
        *calls("tan", "atan", "asin", "log2"),
        {**calls("log2")[0], "id": "sizes", "dynamic": dynamic},
        mapped,
    ]
    backends = ("--backends", "miscompiling,mistransforming,torch")
    shared_cli.planted(
        "run", shared_cli.write_calls(lines), *backends, *OPTIONS, "--no-triage", "--out", "alone"
    )
    return [row for row in shared_cli.rows("alone") if row["verdict"] == "differ"]


def test_a_bug_in_one_compiled_mode_is_found_there_and_nowhere_else(alone):
    found = {(row["sample"], row["mode"], row["check"]) for row in alone if row["backend"] == "miscompiling"}
    assert found == {
        *(("tan", "graph", check) for check in ("output", "grad")),
        *(("atan", "pijit", check) for check in ("output", "grad")),
        *(("asin", mode, "grad") for mode in ("graph", "pijit")),
        ("sizes", "graph", "dynamic"),
    }


def test_a_bug_in_vmap_backward_or_capture_is_found_by_that_check(alone):
    found = {(row["mode"], row["check"]) for row in alone if row["backend"] == "mistransforming"}
    mapped = {(mode, "vmap") for mode in ("eager", "graph", "pijit")}
    assert found == {*mapped, ("eager", "backward"), ("pijit", "capture")}


@pytest.mark.parametrize(
    ("victim", "other", "checks", "check", "what"),
    [
        ("sinh", "cosh", "output", "output", "value"),
        ("expm1", "log1p", "output,grad", "grad", "value"),
        ("ceil", "floor", "output", "output", "mutation"),
        ("erfc", "erf", "output", "output", "crash"),
    ],
)
def test_a_fault_that_needs_a_shared_compilation_is_reported_with_the_calls_it_needs(
    cli, victim, other, checks, check, what
):
    lines = cli.write_calls(calls(*INNOCENT[:2], other, *INNOCENT[2:], victim))
    options = ("--backends", "miscompiling,torch", "--modes", "graph", "--checks", checks, *OPTIONS)
    assert cli.planted("run", lines, *options, "--out", "run").returncode == 1
    finding = cli.finding()
    assert (finding["op"], finding["check"], finding["kind"] or finding["verdict"]) == (victim, check, what)
    assert finding["label"] == "needs earlier calls"

    script = (cli.folder / "run" / finding["repro"]).read_text()
    assert [op for op in (*INNOCENT, other, victim) if f"torch.{op}(" in script] == [other, victim]
    report = (cli.folder / "run" / finding["report"]).read_text()
    assert "it is compiled together with the script's other calls" in report
    failed = cli.script(finding)
    assert failed.returncode < 0 if what == "crash" else "AssertionError" in failed.stderr
    mended = cli.script(finding, edit=lambda text: text.replace('backend_for("graph")', "'eager'"))
    assert mended.returncode == 0, mended.stderr
    assert cli.planted(*shlex.split(finding["command"])[1:], "--no-triage", "--out", "rerun").returncode == 1


def test_a_shared_compilation_that_crashes_once_is_not_put_down_to_one_call(cli):
    (once := cli.folder / "once").touch()
    options = ("--backends", "miscompiling,torch", "--modes", "graph", "--checks", "output", *OPTIONS)
    done = cli.planted(
        "run", cli.write_calls(calls(*INNOCENT)), *options, "--out", "run", PLANTED_CRASH=str(once)
    )
    assert (done.returncode, cli.finding()["label"]) == (1, "unstable")
    shown = " ".join(cli("show", "1", "--run", "run").stdout.split())
    assert "it works alone, and failed in one compilation with sin, cos, exp. Any of these may be" in shown


def test_a_recording_keeps_a_fault_that_needs_a_shared_compilation(cli):
    options = ("--backends", "miscompiling", "--modes", "graph", "--checks", "output")
    cli.planted("record", cli.write_calls(calls("cosh", "sinh")), *options, "--out", "recording")
    assert cli.planted("run", "--against", "recording", "--no-self-check", "--out", "run").returncode == 1
    assert "AssertionError" in cli.script(cli.finding(op="sinh")).stderr
