"""Causes from real runs, through the command line."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from conftest import tensor

CALLS = [
    {"id": "tanh", "op": "tanh", "args": [tensor([4.96, 0.5])]},
    {"id": "tanhshrink", "op": "nn.functional.tanhshrink", "args": [tensor([4.96, 0.5])]},
    {"id": "cumsum", "op": "cumsum", "args": [{"dtype": "float32", "shape": [0, 3], "data": []}, 0]},
    {"id": "cholesky", "op": "linalg.cholesky", "args": [{"dtype": "float32", "shape": [0, 0], "data": []}]},
    {"id": "selu", "op": "nn.functional.selu", "args": [tensor([-1.0, 2.0])]},
    {"id": "bce", "op": "nn.functional.binary_cross_entropy", "args": [tensor([0.25]), tensor([0.5])]},
    {"id": "elu", "op": "nn.functional.elu", "args": [tensor([-1.0, 2.0]), 2.0]},
    {"id": "amax", "op": "amax", "args": [{"dtype": "float32", "shape": [5, 0, 5], "data": []}, 1]},
    {"id": "rot90", "op": "rot90", "args": [tensor([[1.0, 2.0]]), 4, [0, 1]]},
    {"id": "full", "op": "full", "args": [[2], 1.5]},
    {
        "id": "cross",
        "op": "cross",
        "args": [tensor([[1.0, 2, 3], [4, 5, 7]]), tensor([[1.0, 0, 2]])],
        "kwargs": {"dim": 1},
    },
]
OPTIONS = ("--backends", "ms,torch", "--modes", "eager", "--checks", "output,grad", "--no-self-check")


@pytest.fixture(scope="module")
def ended(shared_cli):
    return shared_cli("run", shared_cli.write_calls(CALLS), *OPTIONS, "--no-known", "--out", "run")


@pytest.fixture
def by_op(shared_cli, ended):
    return {op: cause for cause in reversed(shared_cli.json("run/causes.json")) for op in cause["ops"]}


def test_ops_join_through_the_primitive_that_they_run(by_op):
    assert by_op["tanh"] == by_op["nn.functional.tanhshrink"]
    assert by_op["tanh"]["joined_by"] == "the primitive Tanh"


def test_each_finding_has_one_cause_and_the_classes_tell_harms_apart(shared_cli, by_op):
    causes = shared_cli.json("run/causes.json")
    assert sorted(id for each in causes for id in each["findings"]) == sorted(
        each["id"] for each in shared_cli.json("run/findings.json")
    )
    assert {
        op: by_op[op]["class"]
        for op in (
            "nn.functional.selu",
            "linalg.cholesky",
            "cumsum",
            "tanh",
            "full",
            "cross",
            "nn.functional.elu",
            "amax",
            "rot90",
        )
    } == {
        "nn.functional.elu": "porting hazard on ordinary inputs",
        "amax": "silent wrong answer on edge inputs",
        "rot90": "convention on ordinary inputs",
        "nn.functional.selu": "silent wrong answer on ordinary inputs",
        "linalg.cholesky": "crash on edge inputs",
        "cumsum": "refusal on edge inputs",
        "tanh": "silent wrong answer on edge inputs",
        "full": "porting hazard on ordinary inputs",
        "cross": "porting hazard on ordinary inputs",
    }
    assert "same shape" in by_op["cross"]["deliberate"]


def test_the_answer_comes_last_and_fits_a_screen(shared_cli, ended):
    answer, first = ended.stdout.split("\n\n")[-1].splitlines(), shared_cli.json("run/causes.json")[0]
    assert len(answer) <= 23
    assert re.match(r"\d+ causes, from \d+ new findings\.", answer[0])
    assert answer[1] == f"1. {first['title']}" and ended.stdout.count(first["title"]) == 1
    assert answer[4].strip() == f"run/{first['repro']}"
    assert "`difftest show ID --run run`" in answer[-1]
    assert not re.search(r"\b1 (results|findings|causes)", ended.stdout)


def test_show_prints_a_cause_in_full(shared_cli, by_op):
    cause = by_op["tanh"]
    shown = shared_cli("show", f" {cause['id'].upper()} ").stdout
    assert cause["title"] in shown and "ops.tanhshrink on ms" in shown
    assert (shared_cli.folder / "run" / cause["repro"]).read_text().strip() in shown
    assert "to affect `ops.tanhshrink`" in (shared_cli.folder / "run" / cause["report"]).read_text()
    wrong = shared_cli("show", "tanh-zz")
    assert wrong.returncode == 2 and "unknown cause" in wrong.stderr


@pytest.mark.parametrize(
    ("op", "title"),
    [
        ("nn.functional.selu", "ops.selu on ms has a wrong gradient for negative inputs"),
        (
            "nn.functional.binary_cross_entropy",
            "ops.binary_cross_entropy on ms doubles its loss for a one-element input",
        ),
        ("nn.functional.elu", "ops.elu on ms raises ValueError with alpha=2.0"),
        ("linalg.cholesky", "ops.cholesky on ms kills the process for an empty tensor"),
        ("amax", "ops.amax on ms returns leftover memory for an empty tensor"),
    ],
)
def test_a_title_names_the_trigger(by_op, op, title):
    assert by_op[op]["title"] == title


def test_a_script_is_as_a_person_writes_it_and_its_report_has_the_nearest_call_that_works(shared_cli, by_op):
    script, report = (
        (shared_cli.folder / "run" / by_op["nn.functional.selu"][name]).read_text()
        for name in ("repro", "report")
    )
    assert script.splitlines()[1:] == [
        "import mindspore as ms",
        "import numpy as np",
        "from mindspore import ops",
        "",
        "x = ms.Tensor([-1.0], ms.float32)",
        "gradient = ms.grad(ops.selu)(x)  # gives [-0.11698]",
        "np.testing.assert_allclose(gradient.asnumpy(), [0.64677], rtol=1e-4)  # as PyTorch does",
    ]
    assert report.startswith("# ops.selu has a wrong gradient for negative inputs\n") and script in report
    assert "The nearest call that works is `ops.selu(float32([1.0]))`." in report


def test_exported_tests_fail_without_difftest_and_a_crash_ends_only_its_own(shared_cli, by_op, tmp_path):
    for name, op in (("wrong", "nn.functional.selu"), ("crash", "linalg.cholesky")):
        test = shared_cli("show", by_op[op]["id"], "--pytest").stdout
        assert re.search(r"Feature: ops\..*\n +Description: [^:]*:[^:]*\n +Expectation: ", test)
        assert "@pytest.mark.cpu_linux" in test and "difftest" not in test
        (tmp_path / f"test_{name}.py").write_text(test)
    command = [sys.executable, "-m", "pytest", "-p", "no:difftest", "-p", "no:hypothesispytest"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 failed" in ran.stdout and "Not equal to tolerance" in ran.stdout and "SIGFPE" in ran.stdout


def test_known_writes_rules_that_cover_the_chosen_causes_and_no_other(shared_cli, by_op):
    chosen = [by_op[op]["id"] for op in ("linalg.cholesky", "cumsum", "nn.functional.selu")]
    for _ in range(2):
        assert shared_cli("known", *chosen, "--run", "run", "--out", "ours.toml").returncode == 0
    assert len(tomllib.loads((shared_cli.folder / "ours.toml").read_text())["known"]) == 3
    shared_cli("run", "calls.jsonl", *OPTIONS, "--known", "ours.toml", "--no-triage", "--out", "again")
    known = {cause["id"]: cause["known"] for cause in shared_cli.json("again/causes.json")}
    assert [known[id] for id in [*chosen, by_op["cross"]["id"]]] == [True, True, True, False]


def test_junit_markdown_and_diff_speak_of_causes(shared_cli, by_op):
    cause, folder = by_op["nn.functional.selu"], shared_cli.folder
    shared_cli("report", "run", "--junit", "junit.xml", "--markdown", "summary.md")
    assert any(
        cause["id"] in each.get("message") for each in ElementTree.parse(folder / "junit.xml").iter("failure")
    )
    assert cause["id"] in (folder / "summary.md").read_text()
    shutil.copytree(folder / "run", folder / "before")
    lines = (folder / "run" / "results.jsonl").read_text().splitlines(keepends=True)
    (folder / "before" / "results.jsonl").write_text("".join(line for line in lines if "selu" not in line))
    assert f"{cause['title']} [{cause['id']};" in shared_cli("diff", "before", "run").stdout


def test_a_run_of_the_first_release_gets_causes_when_it_is_reported(cli):
    shutil.copytree(Path(__file__).parents[1] / "promises" / "42c7319" / "run", cli.folder / "run")
    before = (cli.folder / "run" / "findings.json").read_bytes()
    assert cli("report", "run").returncode == 0
    joined = [id for cause in cli.json("run/causes.json") for id in cause["findings"]]
    assert joined and sorted(joined) == sorted(each["id"] for each in cli.json("run/findings.json"))
    assert (cli.folder / "run" / "findings.json").read_bytes() == before


@pytest.mark.parametrize(
    "command", ["run", "show", "known", "report", "diff", "fuzz", "trace", "exec", "list", "record"]
)
def test_the_help_names_no_python_types(cli, command):
    assert not re.search(r"<(bool|list|str|int|float|path)", cli(command, "--help").stdout, re.IGNORECASE)


def test_an_argument_that_mindtorch_marks_as_unsupported_is_a_hazard_only_where_it_is_used(cli):
    values = tensor([[2.0, 1.0], [2.0, 1.0]])
    cli.write_calls(
        [{"id": "rows", "op": "unique", "args": [values], "kwargs": {"return_counts": False, "dim": 0}}]
    )
    cli(
        "run",
        "calls.jsonl",
        "--backends",
        "mindtorch,torch",
        "--modes",
        "eager",
        "--checks",
        "output",
        "--no-triage",
        "--out",
        "run",
    )
    [cause] = cli.json("run/causes.json")
    assert (cause["harm"], cause["deliberate"]) == (
        "porting hazard",
        "The docstring says: The argument dim is not supported, and is taken for None.",
    )


def test_a_script_uses_only_names_that_it_defines_and_no_input_hides_one(cli):
    calls = [
        {"op": "linalg.eigh", "args": [{"dtype": "complex128", "shape": [1, 1], "data": [[[0.4, 0.0]]]}]},
        {"op": "nn.functional.one_hot", "args": [tensor([2], "int64")]},
    ]
    options = "--backends", "mint,mindtorch,torch", "--modes", "eager", "--checks", "output,grad"
    cli("run", cli.write_calls(calls), *options, "--out", "run")
    scripts = [cli.folder / "run" / cli.finding(kind=kind)["repro"] for kind in ("message", "raises")]
    assert "def tensor" not in scripts[1].read_text()
    linting = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F811,F821"]
    assert subprocess.run([*linting, *scripts]).returncode == 0
