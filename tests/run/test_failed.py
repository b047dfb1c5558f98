"""`--failed` keeps a finding until it has been compared again."""

import pytest

pytestmark = pytest.mark.slow

CASES = """\
from difftest import Case, array
from difftest.families import sample

cases = [
    Case("sin", sample(array([1.0], "float16")) + sample(array([0.0])), plain="kernels.reference", rough={}),
    Case("cos", sample(array([1.0], "float16"))),
]
"""
STEEP = """\
from difftest import Case, array
from difftest.families import sample

case = Case("sin", sample(array([1.0])), params="x", unchanged="x.sin() + (x - x.detach())"{})
"""
KERNELS = """\
import numpy as np

def reference(x): return {}
def sin(x): return {}
def lacking(x): raise NotImplementedError("todo")
def refusing(x): raise ValueError("no")
"""
FAILED = ("run", "--failed", "--out", "run")


def edit(cli, kernel, reference="np.sin(x)", spelling='"kernels.sin"'):
    cli.write({"kernels.py": KERNELS.format(reference, kernel), "cases.py": CASES.format(spelling)})


def start(cli, *arguments, **given):
    edit(cli, **{"kernel": "np.sinh(x)", **given})
    ended = cli.planted("run", "cases.py", "--backends", "plain,rough", "--out", "run", *arguments)
    assert ended.returncode == 1, ended.stdout + ended.stderr


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"kernel": "lacking(x)"}, "unsupported"),
        ({"kernel": "np.sin(x)", "spelling": "None"}, "unsupported"),
        ({"kernel": "np.sin(x)", "reference": "lacking(x)"}, "skipped"),
        ({"kernel": "refusing(x)", "reference": "refusing(x)"}, "rejected by both sides"),
    ],
)
def test_a_finding_that_is_no_longer_compared_stays(cli, change, why):
    start(cli)
    edit(cli, **change)
    for _ in range(2):
        ended = cli.planted(*FAILED)
        assert ended.returncode == 1
        assert f"the finding in sin (given-float16) on rough-cpu-eager, output, is now {why}" in ended.stdout
    edit(cli, "np.sin(x)")
    assert cli.planted(*FAILED).returncode == 0
    assert "nothing to rerun" in cli.planted(*FAILED).stdout


def test_a_gradient_that_is_no_longer_taken_stays(cli):
    cli.write({"cases.py": STEEP.format("")})
    options = ("--backends", "unchanged,torch", "--modes", "eager", "--no-triage", "--out", "run")
    assert cli.planted("run", "cases.py", *options).returncode == 1
    cli.write({"cases.py": STEEP.format(", grad=False")})
    ended = cli.planted(*FAILED)
    assert (ended.returncode, "grad, is now without a result" in ended.stdout) == (1, True)
    # A rerun that leaves the check out says nothing of the finding, and hands it on.
    assert cli.planted(*FAILED, "--checks", "output").returncode == 0
    assert cli.planted(*FAILED).returncode == 1


def test_a_finding_is_rerun_in_its_own_spelling(cli):
    start(cli, "--no-triage", spelling='["np.sin", "kernels.sin"]')
    assert cli.planted(*FAILED).returncode == 1


def test_one_spelling_does_not_answer_for_another(cli):
    spelling = '["kernels.reference(input) * 2", "kernels.sin"], params="input"'
    start(cli, kernel="refusing(x)", spelling=spelling)
    edit(cli, "lacking(x)", spelling=spelling)
    assert "is now unsupported" in cli.planted(*FAILED).stdout


def test_rejecting_what_was_wrongly_accepted_mends_a_finding(cli):
    start(cli, reference="refusing(x)")
    edit(cli, "refusing(x)", reference="refusing(x)")
    assert cli.planted(*FAILED).returncode == 0
