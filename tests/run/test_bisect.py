"""Bisections over real environments, of a small framework whose releases are made here."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from conftest import COMMAND, PLANTED
from evolving_index import EVOLVING, Index

pytestmark = pytest.mark.slow

OPS = ("sin", "cos", "tanh", "exp", "log", "abs", "square", "sqrt", "ceil")


@pytest.fixture
def index(tmp_path):
    return Index(tmp_path)


@pytest.fixture(scope="module")
def bisected(tmp_path_factory):
    index = Index(tmp_path_factory.mktemp("bisected"))
    return index, index.run("bisect", index.calls(*OPS), *EVOLVING, "--out", "out")


@pytest.mark.parametrize(
    ("op", "history", "bounds", "summary"),
    [
        ("sin", "regressed", ("3", "4", None, None), "since 4; 3 is right"),
        ("tanh", "regressed", ("4", "5", None, None), "gone since 5; 4 is right"),
        ("cos", "fixed", (None, None, "2", "3"), "fixed in 3; 2 fails"),
        ("log", "mixed", ("2", "3", "3", "4"), "fixed in 4; 3 fails; 2 is right"),
        ("exp", "always", (None,) * 4, "fails on 1, 2, 3, 4, 5 and 7, and no earlier release was compared"),
        ("square", "always", (None,) * 4, "since 5; 4 fails in another way (dtype)"),
        ("sqrt", "never", (None,) * 4, "right on 1, 2, 3, 4, 5 and 7, and no earlier release was compared"),
        ("abs", "mixed", (None,) * 4, "unstable, so it was not bisected"),
    ],
)
def test_each_call_gets_its_history(bisected, op, history, bounds, summary):
    found = bisected[0].histories()[op]
    assert (found["sample"], found["check"], found["history"], found["summary"]) == (
        op,
        "output",
        history,
        summary,
    )
    assert tuple(found[name] for name in ("last_good", "first_bad", "last_bad", "first_good")) == bounds
    assert (found["run"], found["unstable"]) == (["1", "2", "3", "4", "5", "7"], op == "abs")


def test_what_no_release_compares_has_no_history_and_is_counted(bisected):
    index, done = bisected
    assert "ceil" not in index.histories()
    assert "Compared on no release, and so without a history: 1 result." in done.stdout


def test_the_stable_releases_of_the_index_are_taken_and_the_disk_is_told_first(bisected):
    first = bisected[1].stdout.splitlines()[0]
    assert first.startswith(
        "Bisecting evolving over 1, 2, 3, 4, 5, 6, 7. It may build up to 7 environments, with about 3.5 GB"
    )


def test_nothing_is_built_for_an_unstable_result(bisected):
    assert "evolving-6" not in bisected[0].built()


def test_regressions_come_first_and_fail_the_command(bisected):
    index, done = bisected
    assert done.returncode == 1, done.stderr
    assert list(index.histories())[:2] == ["sin", "tanh"]
    assert done.stdout.index("Regressed: 2 results of 2 ops") < done.stdout.index("Fixed: ")
    assert index.run("report", "out").returncode == 0
    page = (index.folder / "out/report.html").read_text()
    assert "<h1>2 ops regressed</h1>" in page
    assert page.index("since 4; 3 is right") < page.index("fixed in 3") < page.index('id="cause-order"')


def test_the_bug_report_of_a_cause_says_since_when(bisected):
    index, _ = bisected
    first = index.json("out/causes.json")[0]
    assert (first["ops"], first["regressed"]) == (["sin"], True)
    assert "since 4; 3 is right" in (index.folder / "out" / first["report"]).read_text()
    assert "since 4; 3 is right" in index.run("show", "1", "--run", "out").stdout


def test_a_stored_run_or_one_of_its_causes_is_bisected_and_left_as_it_was(bisected):
    index, _ = bisected
    before = {path: content for path, content in index.contents().items() if "/out/" in str(path)}
    cause = index.json("out/causes.json")[0]["id"]
    assert index.run("bisect", cause, "--run", "out", "--releases", "3,4", "--out", "one").returncode == 1
    assert list(index.histories("one")) == ["sin"]
    whole = index.run("bisect", "out", "--releases", " 4, v3 ,3.0", "--out", "whole")
    assert sorted(index.histories("whole")) == ["exp", "sin", "square"]
    assert "over 3, 4." in whole.stdout and "left out as unstable: 1 finding" in whole.stdout
    assert before.items() <= index.contents().items()


def test_runs_on_two_versions_can_be_compared(bisected):
    index, _ = bisected
    for version in "24":
        flags = ("--backends", f"plain,evolving@{version}", "--no-triage", "--out", version)
        index.run("run", index.calls("sin", "cos", "sqrt"), *flags)
    done = index.run("diff", "2", "4")
    assert done.returncode == 1
    assert "evolving@2 is compared with evolving@4." in done.stdout
    assert "1 broke, 1 fixed, 0 no longer compared; the runs share 3 results." in done.stdout


def test_only_what_the_search_needs_is_built_and_only_that_is_removed(index):
    index.run("env", "build", "evolving@1")
    same = index.run("bisect", index.calls("sqrt", "abs"), *EVOLVING, "--no-triage", "--out", "out")
    assert (same.returncode, index.built()) == (0, ["evolving-1", "evolving-7"])
    done = index.run(
        "bisect", index.calls("sin"), *EVOLVING, "--releases", "1,2,3,3.5,4,7,9", "--remove", "--out", "out"
    )
    assert (
        "evolving@3.5 is left out: could not install" in done.stdout
        and "evolving@9 is left out" in done.stdout
    )
    found = index.histories()["sin"]
    assert (found["run"], found["summary"]) == (
        ["1", "3", "4", "7"],
        "since 4; 3 is right; 3.5 could not be judged",
    )
    assert "Removed evolving-3, evolving-4." in done.stdout
    assert index.built() == ["evolving-1", "evolving-7"]


def test_a_release_that_does_not_start_is_left_out_and_one_is_no_answer(index):
    done = index.run("bisect", index.calls("sqrt"), *EVOLVING, "--releases", "5,6", "--out", "out")
    assert (done.returncode, index.histories()["sqrt"]["run"]) == (3, ["5"])
    assert "evolving@6 is left out: ImportError: its library is gone." in done.stdout
    assert "Incomplete: fewer than two releases could be judged" in done.stdout


FULL_DISK = """
import pathlib
from difftest._bisect.files import Journal
from difftest._cli.main import main
note_built = Journal.note_built
def on_a_full_disk(journal, name):
    path, journal._path = journal._path, pathlib.Path("/dev/full" if name == "evolving-3" else journal._path)
    try:
        note_built(journal, name)
    finally:
        journal._path = path
Journal.note_built = on_a_full_disk
main()
"""


def test_a_journal_that_cannot_be_written_is_not_held_against_a_release(index):
    words = ["bisect", index.calls("sin"), *EVOLVING, "--releases", "3,4,5", "--out", "out"]
    environment = {**os.environ, **index.variables, "PYTHONPATH": PLANTED}
    done = subprocess.run(
        [sys.executable, "-c", FULL_DISK, *words],
        cwd=index.folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3 and "No space left on device" in done.stderr
    assert "is left out" not in done.stdout


def test_a_killed_bisection_goes_on_and_repeats_nothing(index):
    (index.folder / "notes/hold").touch()
    notes = index.folder / "notes/sqrt"
    words = [COMMAND, "bisect", index.calls("sin", "sqrt"), *EVOLVING, "--releases", "1,2,3,4,5"]
    environment = {**os.environ, **index.variables, "PYTHONPATH": PLANTED}
    with subprocess.Popen(words, cwd=index.folder, env=environment, stdout=subprocess.DEVNULL) as process:
        while not (notes.exists() and "3" in notes.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    (index.folder / "notes/hold").unlink()
    with (index.folder / "difftest-runs/1/bisect-progress.jsonl").open("a") as journal:
        journal.write('{"release": "3", "pa')
    done = index.run("bisect", "--resume", "--remove")
    assert "Going on with the bisection" in done.stdout
    assert index.histories("difftest-runs/1")["sin"]["first_bad"] == "4"
    assert notes.read_text().split() == ["5", "1", "3", "3", "4"]
    assert index.built() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("calls.jsonl", "--releases", "1"), "needs two releases of evolving, and there is only 1"),
        (("calls.jsonl", "--releases", "1,two"), "'two' is not a version"),
        (("calls.jsonl", "--backend", "evolving@1"), "versions go in --releases"),
        (("calls.jsonl", "--backend", "rough"), "builds no environment for rough"),
        (("calls.jsonl", "sin-123456"), "or causes of one run"),
        (("--resume", "--out", "notes"), "no unfinished bisection in notes"),
        (("calls.jsonl", "--releases", "1,2", "--out", "mine"), "bisect.json is not difftest's"),
    ],
)
def test_wrong_usage_builds_nothing_and_loses_nothing(index, arguments, message):
    index.calls("sin")
    index.write({"mine/bisect.json": json.dumps(["my notes"])})
    done = index.run("bisect", *EVOLVING, *arguments)
    assert (done.returncode, index.built(), index.json("mine/bisect.json")) == (2, [], ["my notes"])
    assert message in done.stderr
