"""`difftest time` on real frameworks. The limits lie so far from any ratio that no test depends on the machine's speed."""

import pytest

from conftest import ROUGH, tensor

pytestmark = pytest.mark.slow

CASES = """\
from difftest import Case
from difftest.families import tensors

scaled = Case("scaled", tensors((4, 16), (16,)), params="x, w", torch="x * w", unchanged="x * w")
"""


def test_a_case_is_timed_from_small_to_large(cli):
    cli.write({"my_cases.py": CASES})
    options = ("--backends", "unchanged,torch", "--checks", "grad", "--threads", "1", "--out", "run")
    done = cli.planted("time", "my_cases.py", *options, "--at-most", "1e6")
    assert done.returncode == 0, done.stdout + done.stderr
    times = cli.json("run/times.json")
    assert [own["shapes"] for own in times] == [[[4, 16], [16]], [[128, 256], [256]], [[1024, 1024], [1024]]]
    for own in times:
        assert own["interval"][0] < own["ratio"] < own["interval"][1] and own["threads"] == 1
        assert len(own["seconds"]) == len(own["reference_seconds"]) == 10
    assert "3 of 3 timings within 1e+06 times" in done.stdout and "forward and backward" in done.stdout


def test_in_graph_mode_only_what_agrees_is_timed(cli):
    calls = cli.write_calls([{"op": "nn.functional.selu", "args": [tensor([-2.0])]}])
    options = ("--backends", "ms,torch", "--modes", "graph", "--no-known", "--no-triage")
    done = cli("time", calls, *options, "--out", "run")
    timed = [(own["check"], own["target"], own["reference"]) for own in cli.json("run/times.json")]
    assert timed == [("output", "ms-cpu-graph", "torch-cpu-eager")]
    assert done.returncode == 1 and "Not timed: nn.functional.selu differs on ms (1 call)" in done.stdout


def test_the_limit_fails_the_run_and_a_later_run_removes_its_times(cli):
    options = (cli.write_calls([{"op": "cos", "args": [tensor([1.0])]}]), *ROUGH, "--out", "run")
    done = cli.planted("time", *options, "--at-most", "1e-6")
    assert (done.returncode, cli.json("run/run.json")["exit"]) == (1, 1) and "Too slow: 1 of 1" in done.stdout
    assert cli.planted("run", *options).returncode == 0
    assert not (cli.folder / "run/times.json").exists()


def test_nothing_timed_is_no_pass(cli):
    done = cli.planted("time", cli.write_calls([{"op": "lerp", "args": [tensor([1.0])] * 3}]), *ROUGH)
    assert done.returncode == 3 and "Nothing was timed" in done.stdout


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--at-most", "0"], "a ratio above 0"),
        (["--at-most", "nan"], "a ratio above 0"),
        (["--checks", "vmap"], "not vmap"),
        (["--out", "mine"], "times.json is not difftest's"),
    ],
)
def test_wrong_usage(cli, words, says):
    cli.write({"mine/times.json": "[]"})
    done = cli("time", "sin", *words)
    assert done.returncode == 2 and says in done.stderr
    assert (cli.folder / "mine/times.json").read_text() == "[]"
