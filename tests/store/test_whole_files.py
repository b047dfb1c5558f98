"""Every file is whole before and after a write, and an output of the wrong kind is refused."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from conftest import COMMAND, ROUGH, with_planted
from difftest._data.errors import IncompleteError
from difftest._data.files import Replacement, append_lines, write_output
from evolving_index import EVOLVING, Index

RULES = '# mine\n[[known]]\nreason = "it is old"\nop = "tan"\n'
REPORTS = ("--out", "old.html", "--junit", "old.xml", "--markdown", "old.md", "--table", "table.md")
RECORD = ("record", "calls.jsonl", "--backends", "plain", "--out", "recording")
TRACED = {"op": "sin", "args": [{"dtype": "float32", "shape": [1], "file": "old.tensors"}]}
# Each command, and how the names of the files that it may change begin.
WRITERS = {
    "known": (("known", "1", "--run", "run", "--out", "mine.toml"), "mine.toml"),
    "reports": (("report", "run", *REPORTS), REPORTS[1::2]),
    "page": (("report", "run"), ("run/report.html", "run/.difftest-checksums")),
    "merge": (("merge", "shard", "--out", "run"), "run/"),
    "run": (("run", "calls.jsonl", *ROUGH, "--out", "run"), "run/"),
    "record": (RECORD, "recording/"),
    "trace": (("trace", "a.py", "--out", "old.jsonl"), "old."),
    "failed": (("run", "--failed", "--out", "run"), "run/"),
    "resume": (("run", "--resume", "--out", "run"), "run/"),
    "fuzz": (("fuzz", "sin", *ROUGH, "--minutes", "0.001", "--out", "run"), "run/"),
    "model": (
        ("model", "net.py", "--port", "ms=port.py", "--backends", "ms,torch", "--steps", "0", "--out", "run"),
        "run/",
    ),
    "bisect": (("bisect", "calls.jsonl", *EVOLVING, "--out", "run"), "run/"),
}
HISTORY = re.compile(rb"(?m)^History: .*\n\n")
NET = "import torch\nmake_model = torch.nn.ReLU\nmake_inputs = lambda: (torch.randn(4),)\n"
PORT = "import mindspore\nmake_model = mindspore.nn.Tanh\n"


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def is_whole(name, content, unhindered):
    """Times and paths differ from copy to copy, so the run's own JSON only has to parse."""
    if name.endswith(".json"):
        return json.loads(content) is not None
    if name.endswith((".jsonl", "-checksums")):
        return all(line.endswith(b"\n") and json.loads(line) for line in content.splitlines(True))
    # A bisection writes a bug report for the newest release, and then again with the history that it has found.
    return name in unhindered and content in (unhindered[name], HISTORY.sub(b"", unhindered[name]))


@pytest.mark.parametrize(
    ("command", "stride"),
    [
        *((command, 1) for command in ("known", "reports", "page")),
        *(pytest.param(command, 7, marks=pytest.mark.slow) for command in ("merge", "run")),
        pytest.param("record", 4, marks=pytest.mark.slow),
        # Each write starts the backends again, which takes too long for CI.
        *(pytest.param(command, 1, marks=pytest.mark.environments) for command in list(WRITERS)[3:]),
    ],
)
def test_a_disk_that_fills_at_any_write_spoils_no_file(with_a_run, tmp_path_factory, command, stride):
    words, outputs = WRITERS[command]
    folder, copies = with_a_run.folder, tmp_path_factory.mktemp("copies")
    shutil.copytree(folder / "run", folder / "shard")
    edited = f"run/{with_a_run.json('run/causes.json')[0]['report']}"
    with_a_run.write({"mine.toml": RULES, edited: "my notes", "a.py": "import torch\ntorch.ones(99) + 1\n"})
    with_a_run.write(dict.fromkeys(REPORTS[1::2], "an earlier report"))
    if words[0] == "record":
        assert with_a_run.planted(*RECORD, "--seed", "1").returncode == 0
    if words[0] == "trace":
        with_a_run.write_calls([{**TRACED, "meta": {"count": 1, "source": "a.py:1"}}], "old.jsonl")
        with_a_run.write({"old.tensors": "four"})
    with_a_run.write({"net.py": NET, "port.py": PORT})
    variables = Index(tmp_path_factory.mktemp("index")).variables if command == "bisect" else {}
    if "--resume" in words:
        manifest = with_a_run.json("run/run.json")
        with_a_run.write({"run/run.json": json.dumps({**manifest, "state": "interrupted"})})
    before = files_in(folder)
    (copies / "difftest.toml").write_text("depth = false\njobs = 1\n")
    done = subprocess.run(
        [
            sys.executable,
            "-P",
            Path(__file__).with_name("filling_disk.py"),
            folder,
            copies,
            "27",
            str(stride),
            *words,
        ],
        env={**os.environ, **variables, "PYTHONPATH": with_planted(), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    *hindered, (status, errors) = json.loads(done.stdout)
    unhindered = files_in(copies / str(len(hindered)))
    assert status in (0, 1) and unhindered != before and hindered, errors
    for number, (status, errors) in enumerate(hindered):
        assert status == 3 and "cannot write" in errors and "Traceback" not in errors, (number, errors)
        after = files_in(copies / str(number))
        for name in before.keys() | after.keys():
            if name == edited or not name.startswith(outputs):
                assert after.get(name) == before.get(name), (number, name)
            elif name not in after:
                assert outputs == "run/", (number, name)
            else:
                assert after[name] == before.get(name) or is_whole(name, after[name], unhindered), (
                    number,
                    name,
                )


def test_files_that_go_together_are_replaced_together(tmp_path):
    (first := tmp_path / "first").write_text("old")
    with pytest.raises(IncompleteError), Replacement() as files:
        files.add(first, ["new"])
        files.add(tmp_path / "absent/second", ["new"])
    assert files_in(tmp_path) == {"first": b"old"}


def test_a_log_takes_all_the_lines_or_none(tmp_path):
    def lines():
        yield "x" * 100_000 + "\n"
        raise OSError(28, "No space left on device")

    (log := tmp_path / "log").write_text("first\n")
    with pytest.raises(IncompleteError, match="No space left"):
        append_lines(log, lines())
    assert log.read_text() == "first\n"


def test_an_output_keeps_its_link_and_its_permissions(tmp_path):
    (real := tmp_path / ("long" * 62)).write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real.name)
    write_output(link, ["new"])
    assert link.is_symlink() and real.read_text() == "new" and stat.S_IMODE(real.stat().st_mode) == 0o640


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any file")
def test_a_read_only_file_is_refused(with_a_run):
    with_a_run.write({"mine.toml": RULES})
    (with_a_run.folder / "mine.toml").chmod(0o444)
    assert with_a_run("known", "1", "--out", "mine.toml").returncode == 2
    assert (with_a_run.folder / "mine.toml").read_text() == RULES


def test_a_report_may_go_to_standard_output(with_a_run):
    piped = with_a_run("report", "run", "--out", "/dev/null", "--junit", "/dev/stdout")
    assert ElementTree.fromstring(piped.stdout).tag == "testsuites"
    with_a_run.write({"summary": "Earlier.\n"})
    with (with_a_run.folder / "summary").open("a") as file:
        subprocess.run(
            [COMMAND, "report", "run", "--markdown", "/dev/stdout"], cwd=with_a_run.folder, stdout=file
        )
    assert (with_a_run.folder / "summary").read_text().startswith("Earlier.\n## difftest: ")


def test_rules_are_added_after_the_bytes_that_were_there(with_a_run):
    before = b"\xef\xbb\xbf" + RULES.rstrip().replace("\n", "\r\n").encode()
    (path := with_a_run.folder / "mine.toml").write_bytes(before)
    assert with_a_run("known", "1", "--out", "mine.toml").returncode == 0
    assert path.read_bytes().startswith(before)
    assert [rule["op"] for rule in tomllib.loads(path.read_text("utf-8-sig"))["known"]] == ["tan", "sin"]


@pytest.mark.parametrize(
    "words",
    [
        "known 1 --out __init__.py",
        "known 1 --out link.toml",
        "known 1 --out pyproject.toml",
        "report run --out new.py",
        "report run --junit notes.md",
        "report run --markdown Makefile",
        "trace __init__.py --out link.jsonl",
    ],
)
def test_an_output_of_the_wrong_kind_is_refused(with_a_run, words):
    with_a_run.write({"__init__.py": "", "empty.py": "", "notes.md": "mine", "Makefile": "# all\n"})
    for name in ("link.toml", "link.jsonl"):
        (with_a_run.folder / name).symlink_to("empty.py")
    before = with_a_run.contents()
    done = with_a_run(*words.split())
    assert (done.returncode, with_a_run.contents()) == (2, before), done.stderr
