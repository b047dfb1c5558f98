"""Each exemption of docs/verdicts.md has a harmless twin that needs it, and a fault beside that which is still found."""

import pytest

from conftest import tensor

CASES = """
import numpy as np
from difftest import Case, array
from difftest.families import sample

def pair(name, right, twin, fault, *args, op="abs", params="x", **options):
    spellings = {"twin": twin, "fault": fault}
    return [
        Case(f"{name}_{role}", sample(*args), op=op, params=params, torch=right, unchanged=text, **options)
        for role, text in spellings.items()
    ]

X, TIED, STATISTIC = array([[1, 2], [3, 4]]), array([1, 3, 3]), array([0.1, 0.7], constant=True)
GRADIENT = "(lambda y, z: y.detach() + (z - z.detach()))({}, {})"
cases = [
    *pair("reshape", "x.reshape(4)", "x.reshape(4).clone()", "x.t().reshape(4)", X, op="reshape"),
    *pair("dropout", "x", "x.clone()", "x * 2", X, op="nn.functional.dropout"),
    *pair("parts", "(x * 2).unbind()", "(x[0] * 2, x[1] * 2)", "x.mul_(2).unbind()", X, grad=False),
    *pair(
        "statistic", "(s.copy_(s.nextafter(s + 1)), x * 2)[1]", "(s, x * 2)[1]", "(s.add_(1e-3), x * 2)[1]", X, STATISTIC,
        params="x, s", grad=False,
    ),
    *pair("unused", "(y, x * 2)[1]", "x * 2 + 0 * y", "x * 2 + y - y.detach()", X, X, params="x, y"),
    *pair("ties", "x[1]", "x[2]", GRADIENT.format("x[1]", "x[0]"), TIED, ties=True),
    *pair(
        "undefined", "x.sqrt()", GRADIENT.format("x.sqrt()", "x.abs().sqrt()"), GRADIENT.format("x.sqrt()", "x"),
        array([-1, 4]), compare="elementwise",
    ),
    *pair("zero", "x * 0", "x - x", "x - x + 1e-30", array([-1, 2]), compare="elementwise", grad=False),
    *pair(
        "cancelled", "x - x.tanh()", "x - x.sinh() / x.cosh()", "x - x.tanh() + 1e-6", array([1e-4, 1e-3, 0.5]),
        numpy="x - np.tanh(x)", grad=False,
    ),
]
"""
EXEMPTIONS = ("reshape", "dropout", "parts", "statistic", "unused", "ties", "undefined", "zero", "cancelled")
OPTIONS = ("--modes", "eager", "--no-triage", "--out", "run")


@pytest.fixture(scope="module")
def run(shared_cli):
    shared_cli.write({"cases.py": CASES})
    shared_cli.planted("run", "cases.py", *OPTIONS, "--backends", "unchanged,torch")
    return shared_cli


@pytest.mark.parametrize("name", EXEMPTIONS)
def test_the_twin_agrees_and_the_fault_differs(run, name):
    twin, fault = (
        {row["verdict"] for row in run.rows() if row["op"] == f"{name}_{role}"} for role in ("twin", "fault")
    )
    assert twin == {"agree"}
    assert "differ" in fault


def test_only_a_traced_call_may_copy_where_pytorch_gives_a_view(cli):
    call = {"op": "t", "args": [tensor([[1, 2], [3, 4]])]}
    calls = [
        {**call, "id": "traced", "meta": {"count": 1, "source": "train.py:3"}},
        {**call, "id": "written"},
    ]
    cli.planted(
        "run", cli.write_calls(calls), "--checks", "output", *OPTIONS, "--backends", "misderiving,torch"
    )
    assert {row["sample"]: row["kind"] for row in cli.rows()} == {"traced": None, "written": "aliasing"}


def test_a_pass_says_so_where_memory_could_not_be_read(cli):
    calls = cli.write_calls([{"op": "sin", "args": [tensor([1, 2])]}])
    ended = cli.planted("run", calls, "--checks", "output", *OPTIONS, "--backends", "numpy,unchanged,torch")
    assert "Note: sin on numpy, output: shared memory was not compared" in ended.stdout
    assert "note" not in cli.row(backend="unchanged")
