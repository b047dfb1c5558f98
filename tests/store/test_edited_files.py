"""A file of a run that the user has edited or added is theirs from then on."""

import os
import shutil
from pathlib import Path

import pytest

from conftest import ROUGH
from difftest._store.ledger import Ledger

RUN = ("run", "calls.jsonl", *ROUGH, "--out", "run")
STORED = Path(__file__).parents[1] / "promises"


def edit(path, text="# my note\n"):
    path.write_text(text + path.read_text())
    return path.read_text()


@pytest.mark.parametrize(
    "words",
    [
        RUN,
        ("run", "--failed", "--out", "run"),
        ("run", "--resume", "--out", "run"),
        ("merge", "shard", "--out", "run"),
    ],
    ids=["run", "failed", "resume", "merge"],
)
def test_the_new_files_go_beside_the_edited_ones(with_a_run, words):
    run = with_a_run.folder / "run"
    shutil.copytree(run, with_a_run.folder / "shard")
    folder = (run / with_a_run.finding()["repro"]).parent
    edited = {name: edit(folder / name) for name in ("cause.md", "repro.py", "call.jsonl")}
    done = with_a_run.planted(*words)
    assert done.returncode == 1, done.stderr
    assert {name: (folder / name).read_text() for name in edited} == edited
    assert all(f"edited or added it: run/findings/{folder.name}/{name}" in done.stdout for name in edited)
    finding, [cause] = with_a_run.finding(), with_a_run.json("run/causes.json")
    names = [Path(path).name for path in (finding["repro"], finding["report"], cause["report"])]
    assert names == ["repro.2.py", "report.md", "cause.2.md"] and "/call.2.jsonl " in finding["command"]
    assert "my note" not in (run / cause["report"]).read_text()


def test_they_outlast_their_finding_and_later_runs(with_a_run):
    run = with_a_run.folder / "run"
    report = run / with_a_run.json("run/causes.json")[0]["report"]
    with_a_run("report", "run")
    edited = {path: edit(path) for path in (report, run / "report.html")}
    assert with_a_run("report", "run").returncode == 2
    calls = edit(run / "found.jsonl", '{"op": "cos", "args": [1]}\n')
    for _ in range(2):
        assert with_a_run.planted(*RUN, PLANTED_MENDED="1").returncode == 0
    assert {path: path.read_text() for path in edited} == edited
    assert list(report.parent.iterdir()) == [report] and (run / "found.edited.jsonl").read_text() == calls
    assert with_a_run.json("run/run.json")["kept"] == [
        str(report.relative_to(run)),
        "report.html",
        "found.edited.jsonl",
    ]


def test_other_line_ends_are_no_edit(with_a_run):
    for path in (with_a_run.folder / "run").glob("findings/*/*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    own, users = Ledger(with_a_run.folder / "run").split()
    assert (len(own), users) == (4, [])


@pytest.mark.parametrize("name", ["repro.py", "arrays.npz"])
def test_a_script_and_its_arrays_stay_together(tmp_path, name):
    folder, script = "findings/sin-01234567", b"np.load(here.with_name('arrays.npz'))"
    Ledger(tmp_path).write_script(folder, script, b"old")
    edit(tmp_path / folder / name)
    before = {path: path.read_bytes() for path in (tmp_path / folder).iterdir()}
    written = Ledger(tmp_path).write_script(folder, script, b"new")
    assert written == (f"{folder}/repro.2.py", b"np.load(here.with_name('arrays.2.npz'))")
    assert {path: path.read_bytes() for path in before} == before
    assert (tmp_path / folder / "arrays.2.npz").read_bytes() == b"new"


@pytest.mark.parametrize("stored", ["42c7319/run", "519e1f7/run", "519e1f7/model", "519e1f7/bisection"])
def test_edits_to_a_run_without_checksums_show_by_time_or_content(tmp_path, stored):
    run = shutil.copytree(STORED / stored, tmp_path / "run")
    for path in run.rglob("*"):
        os.utime(path, (1000, 1000))
    assert Ledger(run).split()[1] == []
    report = min(run.glob("findings/*/report.md"))
    edit(report)
    assert Ledger(run).split()[1] == [str(report.relative_to(run))]
    # A copy may have lost the times.
    script = report.with_name("repro.py")
    edit(script)
    report.write_text(report.read_text() + "My note.\n")
    for path in (report, script):
        os.utime(path, (1000, 1000))
    assert {str(path.relative_to(run)) for path in (report, script)} <= set(Ledger(run).split()[1])


def test_a_new_run_keeps_what_was_edited_in_the_last_release(cli):
    run = shutil.copytree(STORED / "519e1f7/run", cli.folder / "run")
    for path in run.rglob("*"):
        os.utime(path, (1000, 1000))
    edit(report := run / "findings/log1p-42838d78/cause.md")
    done = cli.planted("run", "sin", "--backends", "plain,numpy", "--dtypes", "float32", "--out", "run")
    assert list(run.glob("findings/*/*")) == [report] and "log1p-42838d78/cause.md" in done.stdout
