"""A user's kernel must be compared in the dtypes that its case names."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import difftest
from conftest import PLANTED
from difftest import Case, array
from difftest.families import (
    ALL_DTYPES,
    along_axes,
    broadcasting,
    edges,
    sample,
    square_matrices,
    tensors,
    unary,
    with_arguments,
    with_scalar,
)

pytestmark = pytest.mark.slow

KERNELS = """\
import torch

def without(x, dtype):
    if x.dtype == dtype:
        raise NotImplementedError("not implemented for 'Float'")
    return x * x

def no_float32(x): return without(x, torch.float32)
def no_float16(x): return without(x, torch.float16)
def only_empty(x): return without(x, torch.float32 if x.numel() else None)
def steep(x): return x * x + (x - x.detach())
def broken(x): raise ValueError("oh")

class Forward(torch.autograd.Function):
    @staticmethod
    def forward(context, x): return x * x
    @staticmethod
    def backward(context, y): raise RuntimeError("derivative for square is not implemented")

def no_backward(x): return Forward.apply(x)
"""
ON_MINDSPORE = """\
import mindspore as ms

def square(x):
    if x.dtype == ms.float32:
        raise NotImplementedError("todo")
    return x * x
"""
HEAD = "from difftest import Case, array\nfrom difftest.families import *\n"
BOTH = 'tensors((3,), dtypes=("float32", "float64"))'
CASES = f"""{HEAD}
def case(name, samples, kernel, **options):
    return Case(name, samples, params="x", torch="x * x", unchanged=f"kernels.{{kernel}}", **options)

cases = [
    case("refuses", {BOTH}, "no_float32"),
    case("refuses_default", edges(tensors((3,))), "no_float32"),
    case("refuses_written", sample(array([1.5], "float16")) + tensors((3,)), "no_float16"),
    case("vacuous", edges(tensors((3,)), dtypes=("float32",)), "only_empty"),
    case("forward_only", {BOTH}, "no_backward"),
    case("undefined", sample(array([float("nan"), 1.0])), "steep"),
    case("unasked_dtype", edges(tensors((3,))), "no_float16"),
    case("no_gradient_asked", {BOTH}, "no_backward", grad=False),
    Case("rejected", {BOTH}, params="x", torch="x.bitwise_not()", unchanged="kernels.no_float32(x).bitwise_not()"),
    Case("not_own", {BOTH}, params="x", torch="x * x", unchanged="ops.absent"),
]
"""
ONE = f'{HEAD}case = Case("square", {BOTH}, unchanged="kernels.no_float32")'
OPTIONS = ("--backends", "unchanged,torch", "--modes", "eager", "--no-triage")
RULE = '[[known]]\nreason = "Not written yet."\nop = "square"\n'


def run(cli, *arguments, cases=ONE, rules=""):
    cli.write({"kernels.py": KERNELS, "cases.py": cases, "rules.toml": rules})
    return cli.planted("run", "cases.py", *OPTIONS, "--known", "rules.toml", "--out", "run", *arguments)


def unmet(cli, folder="run"):
    lines = cli.json(f"{folder}/run.json")["unmet"]
    return {(line.split()[0], line.split(", ")[1]) for line in lines}


@pytest.mark.parametrize(
    ("samples", "named"),
    [
        (unary("square").samples, {"float32"}),
        (unary("square", dtypes=("float16", "int8")).samples, {"float16", "int8"}),
        (unary("square", dtypes=ALL_DTYPES).samples, set(ALL_DTYPES)),
        (along_axes() + square_matrices() + with_scalar(1), {"float32"}),
        (with_arguments(broadcasting(2), 1) + sample(array([1], "int32")), {"int32"}),
        (with_arguments(along_axes(dtypes="float64"), 1), {"float64"}),
        (edges(sample(array([1.0, 2.0]))), {"float32"}),
        (edges(tensors((4,)), dtypes=("float64",)), {"float64"}),
        (edges(tensors((4,)), dtypes=("float32", "bool")), {"float32", "bool"}),
        (sample(3), {"float32"}),
    ],
)
def test_the_dtypes_that_a_case_names(samples, named):
    assert Case("square", samples).named_dtypes == named


def test_what_is_required_and_what_is_not(cli):
    ended = run(cli, cases=CASES)
    in_float32 = ("refuses", "refuses_default", "vacuous")
    assert unmet(cli) == {
        *((op, f"{check} in float32") for op in in_float32 for check in ("output", "grad")),
        ("refuses_written", "output in float16"),
        ("refuses_written", "grad in float16"),
        ("forward_only", "grad in float32"),
        ("forward_only", "grad in float64"),
        ("undefined", "grad in float32"),
    }
    assert ended.returncode == 1
    assert "output in float32, is unsupported: NotImplementedError: not implemented" in ended.stdout
    assert "Nothing new" not in ended.stdout


@pytest.mark.parametrize(
    ("arguments", "rule", "status"),
    [
        (("--dtypes", "float64"), "", 0),
        (("--dtypes", "float32"), "", 1),
        ((), RULE, 1),
        ((), RULE + 'verdict = "unsupported"\ndtype = "float32"\ncheck = "output"', 0),
        ((), RULE + 'verdict = "unsupported"\ndtype = "float16"', 1),
        ((), RULE + 'verdict = "unsupported"\ncheck = "grad"', 1),
    ],
)
def test_only_a_narrower_selection_or_a_rule_for_it_accepts_that(cli, arguments, rule, status):
    ended = run(cli, *arguments, rules=rule)
    assert ended.returncode == status, ended.stdout
    assert status or "Stale" not in ended.stdout


def test_a_known_failure_of_the_call_covers_its_gradient(cli):
    assert run(cli, cases=ONE.replace("no_float32", "broken"), rules=RULE + 'kind = "raises"').returncode == 0


def test_it_holds_after_resuming_and_merging_and_in_the_reports(cli):
    assert [run(cli, "--shard", f"{n}/2", "--out", f"part{n}").returncode for n in (1, 2)] == [1, 0]
    assert cli.planted("run", "--resume", "--out", "part1").returncode == 1
    assert cli.planted("run", "--failed", "--out", "part1").returncode == 3
    assert cli.planted("merge", "part2", "part1", "--out", "all").returncode == 1
    assert unmet(cli, "all") == {("square", "output in float32"), ("square", "grad in float32")}
    cli.planted("report", "all", "--junit", "junit.xml", "--markdown", "summary.md", "--out", "page.html")
    [failure] = ElementTree.parse(cli.folder / "junit.xml").iter("failure")
    for text in (failure.text, *((cli.folder / name).read_text() for name in ("summary.md", "page.html"))):
        assert "output in float32, is unsupported" in text


def test_it_fails_a_test_under_pytest(cli):
    cli.write({"kernels.py": KERNELS, "own_cases.py": ONE.replace("no_float32", "no_backward")})
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-rA", "own_cases.py", *OPTIONS[:4]]
    path = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), PLANTED)))
    done = subprocess.run(
        command,
        cwd=cli.folder,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert "PASSED own_cases.py::square[unchanged-eager-output]" in done.stdout
    assert "FAILED own_cases.py::square[unchanged-eager-grad]" in done.stdout


def test_it_holds_on_mindspore_and_in_the_python_api(cli):
    cli.write({"ours.py": ON_MINDSPORE, "cases.py": f'{HEAD}case = Case("square", {BOTH}, ms="ours.square")'})
    ended = difftest.run(
        cli.folder / "cases.py", backends="ms,torch", modes="eager", checks="output", depth=False
    )
    assert ended.exit_code == 1
    assert [line.partition(", is")[0] for line in ended.unmet] == [
        "square as ours.square on ms-cpu-eager, output in float32"
    ]
