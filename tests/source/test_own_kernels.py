"""A spelling that names a module of the user's."""

from conftest import error_of

KERNELS = """\
from mindspore import ops

def double(x):
    return ops.add(x, x)

def off(x):
    return x * 2.01
"""
CASES = """\
from difftest import Case, array
from difftest.families import sample

ONE = sample(array([1.0, -2.0]))
cases = [
    Case("twice", ONE, params="input", torch="input * 2", ms=["kernels.mine.double", "kernels.mine.off(input)"]),
    Case("absent", ONE, params="input", torch="input * 2", ms="no_such_module.double"),
    Case("broken", ONE, params="input", torch="input * 2", ms="broken.double"),
]
"""


def test_it_runs_in_every_mode_and_in_the_script(cli):
    (cli.folder / "ours" / "kernels").mkdir(parents=True)
    for name, text in {"kernels/mine.py": KERNELS, "cases.py": CASES, "broken.py": "import gone\n"}.items():
        (cli.folder / "ours" / name).write_text(text)
    cli(
        "run",
        "ours/cases.py",
        "--backends",
        "ms,torch",
        "--checks",
        "output,grad",
        "--no-self-check",
        "--out",
        "run",
    )
    rows = [row for row in cli.rows() if row["op"] == "twice"]
    assert {row["mode"] for row in rows} == {"eager", "graph", "lax", "pijit"}
    assert {(row["spelling"], row["verdict"]) for row in rows} == {
        ("kernels.mine.double", "agree"),
        ("kernels.mine.off(input)", "differ"),
    }
    assert error_of(cli.script(cli.finding(op="twice", check="output")).stderr).startswith("AssertionError")
    assert "no module no_such_module" in cli.row(op="absent", mode="eager", check="output")["message"]
    assert cli.row(op="broken", mode="eager", check="output")["verdict"] == "error"
