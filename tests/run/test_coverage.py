"""A run says what it did not compare, and does not pass on it."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from conftest import PLANTED, tensor

pytestmark = pytest.mark.slow

X = tensor([1, 2])
CASES = """
from difftest import Case, array
from difftest.families import sample

kept = Case("cos", sample(array([1, 2])))
changing = Case("sin", sample(array([1, 2])), params="x", torch={torch!r}, unchanged={target!r})
"""
OPTIONS = ("--backends", "unchanged,torch", "--modes", "eager", "--no-known", "--no-triage")


def closing_lines(ended):
    return "\n".join(ended.stdout.splitlines()[-4:])


@pytest.mark.parametrize(
    ("call", "options", "cause"),
    [
        ({}, "--backends numpy,torch --modes graph", "numpy compared nothing: it has no mode graph"),
        (
            {},
            "--backends numpy,torch --modes graph --checks grad",
            "numpy compared nothing: it has no mode graph",
        ),
        (
            {},
            "--backends numpy,torch --modes eager --checks grad",
            "numpy compared nothing: it has no check grad",
        ),
        (
            {"op": "ravel"},
            "--backends numpy,torch --modes eager,graph",
            "numpy compared nothing: its results are unsupported",
        ),
        ({}, "--backends torch --modes eager", "torch compared nothing: it is the reference"),
        (
            {},
            "--backends numpy,torch --modes eager --dtypes int8",
            "no call of the selection is left by --dtypes int8",
        ),
        (
            {},
            "--backends torch --modes graph --checks vmap",
            "no selected call is one that the check vmap takes",
        ),
        (
            {"op": "Tensor.sin"},
            "--backends mint,torch --modes eager",
            "Tensor.sin and the like belong to another backend",
        ),
    ],
)
def test_a_run_that_compared_only_the_reference_is_incomplete_and_says_why(cli, call, options, cause):
    ended = cli(
        "run", cli.write_calls([{"op": "sin", "args": [X], **call}]), *options.split(), "--out", "run"
    )
    assert cause in closing_lines(ended)
    assert ended.returncode == 3
    assert any(cause in problem for problem in cli.json("run/run.json")["problems"])


def test_a_backend_that_compared_nothing_is_named_beside_one_that_did(cli):
    calls = cli.write_calls([{"op": "ravel", "args": [X]}])
    ended = cli.planted(
        "run", calls, "--backends", "unchanged,numpy,torch", "--modes", "eager", "--out", "run"
    )
    assert ended.returncode == 0
    assert "numpy compared nothing" in closing_lines(ended)


def test_a_call_that_both_sides_reject_still_passes(cli):
    calls = cli.write_calls([{"op": "add", "args": [X, tensor([1, 2, 3])]}])
    assert cli("run", calls, "--backends", "numpy,torch", "--modes", "eager").returncode == 0


def test_a_shard_that_compared_nothing_does_not_make_the_merged_run_incomplete(cli):
    calls = cli.write_calls([{"op": "sin", "args": [X]}, {"op": "ravel", "args": [X]}])
    options = ("--backends", "numpy,torch", "--modes", "eager")
    assert [cli("run", calls, *options, "--shard", f"{n}/2", "--out", n).returncode for n in (1, 2)] == [0, 3]
    assert cli("merge", "1", "2").returncode == 0


def test_a_recording_leaves_out_no_backend_as_the_reference(cli):
    (cli.folder / "difftest.toml").write_text("self-check = false\n")
    cli("record", cli.write_calls([{"op": "sin", "args": [X]}]), "--backends", "numpy", "--out", "recording")
    cli("run", "--against", "recording", "--out", "run")
    assert [(row["backend"], row["verdict"]) for row in cli.rows()] == [("numpy", "agree")]


def write_cases(cli, torch="x.sin()", target="torch.sin"):
    (cli.folder / "my_cases.py").write_text(CASES.format(torch=torch, target=target))


def run_with(cli, folder, *more, **spellings):
    write_cases(cli, **spellings)
    return cli.planted("run", "my_cases.py", *OPTIONS, *more, "--out", folder)


@pytest.fixture(scope="module")
def stored(shared_cli):
    """Puts the run `old` of the given spellings in a test's folder. Each such run is made once."""

    @functools.cache
    def made(**spellings):
        folder = f"old-{made.cache_info().currsize}"
        return shared_cli.folder / folder, run_with(shared_cli, folder, **spellings).returncode

    def put(cli, **spellings):
        folder, status = made(**spellings)
        shutil.copytree(folder, cli.folder / "old")
        write_cases(cli, **spellings)
        return status

    return put


def pytest_with_baseline(cli):
    # The baseline was made without deep samples, and this file hides the one that says so.
    (cli.folder / "difftest.toml").write_text('baseline = "old"\ndepth = false\n')
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "my_cases.py",
        *OPTIONS[:-1],
        "-k",
        "unchanged",
    ]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([os.environ.get("PYTHONPATH", ""), PLANTED])}
    return subprocess.run(command, cwd=cli.folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "change",
    [{"target": None}, {"target": "x.reshape(3)", "torch": "x.reshape(3)"}],
    ids=["unsupported", "rejected"],
)
def test_lost_coverage_fails_a_baseline_a_diff_and_pytest(cli, stored, change):
    assert stored(cli) == 0
    ended = run_with(cli, "new", "--baseline", "old", **change)
    assert ended.returncode == 1
    assert "sin on unchanged-cpu-eager, output, 1 now" in ended.stdout
    assert "sin on unchanged-cpu-eager, grad, 1 now" in ended.stdout
    assert cli("diff", "old", "new").returncode == 1
    assert "2 failed, 2 passed" in pytest_with_baseline(cli).stdout
    cli("report", "new", "--junit", "junit.xml")
    assert 'failures="1"' in (cli.folder / "junit.xml").read_text()


def test_what_was_rejected_or_is_no_longer_selected_is_not_lost(cli):
    run_with(cli, "old", target="x.reshape(3)", torch="x.reshape(3)")
    assert run_with(cli, "new", "--baseline", "old", "--checks", "output", target=None).returncode == 0
    assert cli("diff", "old", "new").returncode == 0


def test_pytest_honours_a_configured_baseline(cli, stored):
    stored(cli, target="x.cos()")
    assert re.search(r"2 passed, \d+ deselected, 2 xfailed", pytest_with_baseline(cli).stdout)


def as_released(cli, change):
    """Rewrites the run `old` as 42c7319 would have stored it."""
    manifest = cli.json("old/run.json")
    (cli.folder / "old/run.json").write_text(
        json.dumps({name: manifest[name] for name in manifest if name not in ("judging", "seals")})
    )
    rows = (change(row) if row["verdict"] == "differ" else row for row in cli.rows("old"))
    (cli.folder / "old/results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    ("case", "change"),
    [
        (
            {"target": "x.cos()"},
            lambda row: {**row, "spelling": "ops.sin", "kind": "structure", "kinds": ["structure"]},
        ),
        (
            {"target": "2 * x.sin() - x.sin().detach()"},
            lambda row: {**row, "kind": "subgradient", "kinds": ["subgradient"]},
        ),
        (
            {"torch": "2 * x.sin() - x.sin().detach()"},
            lambda row: {**row, "backend": "unchanged", "spelling": "torch.sin"},
        ),
    ],
    ids=["spelling", "kind", "blame"],
)
def test_what_has_been_corrected_since_still_matches_a_released_baseline(cli, stored, case, change):
    assert stored(cli, **case) == 1
    as_released(cli, change)
    assert run_with(cli, "new", "--baseline", "old", **case).returncode == 0
    assert cli("diff", "old", "new").returncode == 0


@pytest.mark.parametrize(("released", "code"), [(True, 0), (False, 1)])
def test_a_false_alarm_of_a_released_baseline_may_become_unsupported(cli, stored, released, code):
    stored(cli, target="x.cos()")
    if released:
        as_released(cli, lambda row: row)
    assert run_with(cli, "new", "--baseline", "old", target=None).returncode == code


def test_a_kind_that_was_never_confused_with_the_old_one_is_new(cli, stored):
    stored(cli, target="x.cos()")
    as_released(cli, lambda row: {**row, "kind": "dtype", "kinds": ["dtype"]})
    assert run_with(cli, "new", "--baseline", "old", target="x.cos()").returncode == 1
