"""Only what is provably difftest's own is replaced, and only by a run that can start."""

import json
import os
import shutil
import subprocess

import pytest

from conftest import COMMAND, ROUGH, tensor

RUN = ("run", "calls.jsonl", *ROUGH, "--out")
RECORD = ("record", "calls.jsonl", "--backends", "plain", "--out")
THEIR_RUN = {"mine/run.json": '{"format": 1, "epochs": 3}', "mine/findings/notes.txt": "a year's work"}


def assert_refused(cli, *arguments, status=2, **variables):
    before = cli.contents()
    done = cli.planted(*arguments, **variables)
    assert (done.returncode, cli.contents()) == (status, before), done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (RUN, THEIR_RUN),
        (("merge", "run", "--out"), THEIR_RUN),
        (RECORD, {"mine/outcomes/2026.csv": "won"}),
        (RECORD, {"mine/calls/0.jsonl": '{"caller": "a customer"}'}),
        (RECORD, {"mine/recording.json": '{"format": 1, "title": "a song"}', "mine/outcomes/take-1": "good"}),
    ],
)
def test_a_folder_that_only_has_our_names_is_refused(with_a_run, command, files):
    with_a_run.write(files)
    assert_refused(with_a_run, *command, "mine")


def test_a_new_run_leaves_what_the_user_put_beside_the_old(with_a_run):
    script = with_a_run.finding()["repro"]
    names = ("findings/todo.md", script.replace("repro", "mine"), "model.json", "report.html", ".lock")
    with_a_run.write({f"run/{name}": "mine" for name in names})
    assert with_a_run.planted(*RUN, "run", PLANTED_MENDED="1").returncode == 0
    assert [name for name in (*names, script) if (with_a_run.folder / "run" / name).exists()] == list(names)
    assert_refused(with_a_run, "report", "run")


def test_a_new_recording_leaves_what_the_user_put_beside_the_old(with_a_run):
    assert with_a_run.planted(*RECORD, "rec").returncode == 0
    with_a_run.write({"rec/outcomes/notes.txt": "mine"})
    assert with_a_run.planted(*RECORD, "rec").returncode == 0
    assert (with_a_run.folder / "rec/outcomes/notes.txt").exists()


def test_a_run_that_cannot_start_leaves_the_earlier_one(with_a_run):
    assert_refused(with_a_run, *RUN, "run", status=3, PLANTED_DOWN="1")
    with_a_run.write({"bad.py": "from difftest import Case\nbad = Case('sin', lambda context: 1 / 0)\n"})
    assert_refused(with_a_run, "run", "bad.py", *ROUGH, "--out", "run")


@pytest.mark.parametrize(
    "name", ["calls.jsonl", "x.bin", "run/found.jsonl", "run/progress.jsonl", "SCRIPT", "link.md"]
)
def test_a_report_overwrites_no_input_and_no_file_of_the_run(with_a_run, name):
    with_a_run.write({"x.bin": "four"})
    with_a_run.write_calls([{"op": "sin", "args": [{"dtype": "float32", "shape": [1], "file": "x.bin"}]}])
    os.link(with_a_run.folder / "run/results.jsonl", with_a_run.folder / "link.md")
    name = name.replace("SCRIPT", f"run/{with_a_run.finding()['repro']}")
    assert_refused(with_a_run, "report", "run", "--markdown", name)


def test_a_report_replaces_an_earlier_one(with_a_run):
    for _ in range(2):
        assert with_a_run("report", "run", "--markdown", "summary.md", "--junit", "junit.xml").returncode == 0


@pytest.mark.parametrize(
    "arguments",
    [
        ("a.py", "--out", "calls.jsonl"),
        ("a.py", "--out", "run/results.jsonl"),
        ("a.py", "--out", "link.jsonl"),
        ("a.py", "--out", "old.jsonl"),
        ("a.py", "--out", "other.jsonl"),
        ("a.py", "--out", "old.jsonl", "--", "--data=old.jsonl"),
    ],
    ids=["call-file", "run", "script", "tensors", "tally", "argument"],
)
def test_a_trace_replaces_only_a_trace(with_a_run, arguments):
    traced = {"op": "sin", "args": [tensor([1])], "meta": {"count": 1, "source": "a.py:1"}}
    with_a_run.write({"a.py": "import torch\ntorch.ones(99) + 1\n", "old.jsonl": json.dumps(traced)})
    with_a_run.write(
        {"other.trace.json": '{"traceEvents": []}', "old.tensors": "mine"} if "--" not in arguments else {}
    )
    (with_a_run.folder / "link.jsonl").symlink_to("a.py")
    assert_refused(with_a_run, "trace", *arguments)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no full device")
@pytest.mark.parametrize("arguments", [("show",), ("diff", "run", "again"), ("--version",)])
def test_output_to_a_full_device_is_one_line_and_incomplete(with_a_run, arguments):
    shutil.copytree(with_a_run.folder / "run", with_a_run.folder / "again")
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [COMMAND, *arguments], cwd=with_a_run.folder, stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (
        3,
        "difftest: cannot write its output: No space left on device\n",
    )
