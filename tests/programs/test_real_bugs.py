"""Programs that MindSpore's compilers get wrong, though each step is right alone."""

import json
import shlex

import pytest

from conftest import error_of, tensor

pytestmark = pytest.mark.slow

X = tensor([2.0, -1.0])


def step(name, op, *args):
    return {
        "name": name,
        "op": op,
        "args": [{"ref": argument} if isinstance(argument, str) else argument for argument in args],
    }


START = [
    step("spare", "sin", "x0"),
    step("y", "Tensor.__add__", "x0", 0.5),
    step("y", "Tensor.__mul__", "y", 2),
]
PROGRAMS = {
    "right": [*START, step("z", "Tensor.__mul__", "y", "spare")],
    "second-name": [
        *START,
        step("w", "=", "y"),
        step("_", "Tensor.__setitem__", "w", 0, 9.0),
        step("z", "Tensor.__add__", "y", "spare"),
    ],
    "nan-past-a-comparison": [
        step("root", "Tensor.__pow__", "x0", 0.5),
        step("mask", "Tensor.__gt__", "root", 1),
        step("gate", "Tensor.to", "mask", {"type": "float32"}),
        step("z", "Tensor.__mul__", "gate", "x0"),
    ],
    "wrong-step": [*START, step("z", "nn.functional.leaky_relu", "y")],
}


@pytest.fixture(scope="module")
def run(shared_cli):
    calls = shared_cli.write_calls({"id": id, "args": [X], "steps": steps} for id, steps in PROGRAMS.items())
    options = ("--backends", "ms,torch", "--modes", "eager,graph", "--checks", "output,grad,gradgrad,jvp")
    assert shared_cli("run", calls, *options, "--no-known", "--no-self-check", "--out", "run").returncode == 1
    return shared_cli


def test_a_right_program_agrees_in_every_mode_and_check(run):
    rows = [row for row in run.rows() if row["sample"] == "right"]
    assert {(row["op"], row["verdict"]) for row in rows} == {("program", "agree")}
    assert len(rows) == 7


def test_a_failing_program_is_cut_down_and_its_script_and_command_show_it(run):
    assert run.row(sample="second-name", mode="eager", check="output")["verdict"] == "agree"
    finding = run.finding(sample="second-name", check="output")
    assert finding["detail"]["steps"] == ["second name", "indexed write", "computation"]
    shrunk = json.loads((run.folder / "run/findings" / finding["id"] / "call.jsonl").read_text())
    assert [line["op"] for line in shrunk["steps"]] == ["=", "Tensor.__setitem__", "Tensor.__add__"]
    assert error_of(run.script(finding).stderr).startswith("AssertionError")
    assert (
        run(
            *shlex.split(finding["command"])[1:], "--no-triage", "--no-self-check", "--out", "again"
        ).returncode
        == 1
    )


def test_programs_that_do_other_things_have_other_causes(run):
    finding = run.finding(sample="nan-past-a-comparison", check="grad")
    assert (finding["kind"], finding["modes"]) == ("nonfinite", ["graph"])
    topics = {cause["topic"] for cause in run.json("run/causes.json")}
    assert topics >= {"Programs with indexed write and second name", "Programs with cast and comparison"}


def test_a_step_that_is_wrong_alone_is_reported_as_its_op(run):
    row = run.row(sample="wrong-step", mode="eager", check="output")
    assert (row["op"], row["kind"]) == ("nn.functional.leaky_relu", "default")


def test_a_failing_program_may_need_a_step_on_plain_numbers(cli):
    steps = [
        step("y", "Tensor.__add__", "x0", 0.5),
        step("w", "=", "y"),
        step("k", "Tensor.__mul__", 4.5, 2),
        step("written", "Tensor.__setitem__", "w", 0, "k"),
        step("z", "Tensor.__add__", "y", 1),
    ]
    calls = cli.write_calls([{"args": [X], "steps": steps}])
    flags = ("--backends", "ms,torch", "--modes", "graph", "--checks", "output", "--no-self-check")
    ended = cli("run", calls, *flags, "--out", "run")
    assert ended.returncode == 1, ended.stderr
    assert cli.finding(op="program")["kind"] == "value"
