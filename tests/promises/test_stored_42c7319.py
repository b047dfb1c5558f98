"""What users stored with a release opens whole.

The folder 42c7319 holds a small project as that release left it. Only its absolute paths were changed, to
/project, /venv and /scratch, and with them one checksum of the recording. `run` is
`difftest run first.jsonl second.jsonl`, `half-finished` is the same run killed midway, `recording` records the
same calls on ms, and `traced.*` is the trace of a script with one layer.
"""

import json
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

import difftest

pytestmark = pytest.mark.slow

STORED = Path(__file__).parent / "42c7319"
LATER_CHECKS = ("gradgrad", "jvp")
CALL_FILES = ("first.jsonl", "second.jsonl")


@pytest.fixture(scope="module")
def project(shared_cli):
    shutil.copytree(STORED, shared_cli.folder, dirs_exist_ok=True)
    for manifest in shared_cli.folder.glob("*/run.json"):
        manifest.write_text(manifest.read_text().replace("/project", str(shared_cli.folder)))
    return shared_cli


@pytest.fixture(scope="module")
def rerun(project):
    """The stored run made again, from the stored call files, configuration and rules."""
    return project("run", *CALL_FILES, "--out", "again")


def findings(project, run):
    fields = ("id", "verdict", "kind", "sample", "modes", "count", "known", "reason", "repro")
    found = project.json(f"{run}/findings.json")
    return [[finding[name] for name in fields] for finding in found if finding["check"] not in LATER_CHECKS]


def test_call_files_configuration_and_defaults_mean_the_same(project, rerun):
    assert rerun.returncode == 1, rerun.stderr
    # Checks that came later add results of their own.
    assert [row for row in project.verdicts("again") if row[6] not in LATER_CHECKS] == project.verdicts("run")
    assert findings(project, "again") == findings(project, "run")
    old, new = (project.json(f"{run}/run.json")["options"] for run in ("run", "again"))
    assert {name for name in old if old[name] != new[name]} <= {"out", "jobs"}


def test_rules_apply_and_go_stale_as_before(project, rerun):
    known = [row for row in project.rows("again") if row["known"]]
    assert [(row["op"], row["reason"]) for row in known] == [("signbit", "The sign of zero is lost.")] * 3
    assert "rules.toml:18: It was mended long ago." in rerun.stdout


def test_a_run_is_reported_whole(project):
    done = project("report", "run", "--junit", "junit.xml", "--markdown", "summary.md")
    assert done.returncode == 0, done.stderr
    summary = (project.folder / "summary.md").read_text()
    assert "4 new causes" in summary and "6 new findings" in summary
    assert f"{len(project.rows())} results on 4 targets" in summary
    assert ElementTree.parse(project.folder / "junit.xml").getroot().get("failures") == "16"
    page = (project.folder / "run/report.html").read_text()
    for finding in project.json("run/findings.json"):
        assert finding["id"] in page
        assert finding["detail"]["call"] in page


def test_a_run_serves_as_a_baseline_and_in_a_diff(project, rerun):
    compared = project("diff", "run", "again")
    assert compared.returncode == 0, compared.stderr
    assert compared.stdout.startswith("0 broke, 0 fixed, 0 no longer compared")
    assert f"the runs share {len(project.rows())}" in compared.stdout
    assert (
        project("run", *CALL_FILES, "--modes", "eager", "--baseline", "run", "--out", "new").returncode == 0
    )


def test_a_runs_findings_are_rerun(project):
    shutil.copytree(project.folder / "run", project.folder / "failed")
    assert project("run", "--failed", "--modes", "eager", "--out", "failed").returncode == 1
    failing = {row["sample"] for row in project.rows("failed") if row["verdict"] in ("differ", "crash")}
    assert failing == {"wrong-value", "wrong-gradient", "other-default", "crashes"}


def without_added_facts(new, old):
    """Reading an old record adds to its `detail` the facts that its release gave only as prose."""
    kept = {key: value for key, value in new.get("detail", {}).items() if key in old.get("detail", {})}
    return {name: value for name, value in {**new, "detail": kept}.items() if name != "detail" or name in old}


def test_a_run_is_merged_without_loss(project):
    assert project("merge", "run", "--out", "merged").returncode == 1
    for old, new in zip(project.rows("run"), project.rows("merged"), strict=True):
        assert without_added_facts(new, old) == old
    for old, new in zip(*(project.json(f"{run}/findings.json") for run in ("run", "merged")), strict=True):
        command = old["command"].replace("run/findings", "merged/findings")
        assert without_added_facts(new, old) == {**old, "command": command}
    old, new = (project.json(f"{run}/run.json") for run in ("run", "merged"))
    new["options"] = {name: new["options"][name] for name in old["options"]}
    assert {name: new[name] for name in old} == {**old, "digest": "merged"}


def test_a_half_finished_run_is_resumed(project, rerun):
    # A run is resumed only on the versions that began it, down to Python's patch release.
    manifest = project.json("half-finished/run.json")
    for name, backend in project.json("again/run.json")["backends"].items():
        manifest["backends"][name]["versions"] = backend["versions"]
    (project.folder / "half-finished/run.json").write_text(json.dumps(manifest))
    kept = project.verdicts("half-finished")
    assert 0 < len(kept) < len(project.rows("run"))
    assert project("run", "--resume", "--out", "half-finished").returncode == 1
    assert project.verdicts("half-finished") == project.verdicts("run")
    assert findings(project, "half-finished") == findings(project, "run")


def test_a_recording_is_judged_as_the_run_was(project):
    done = project("run", "--against", "recording", "--backends", "torch", "--out", "replayed")
    assert done.returncode == 1, done.stderr
    assert project.verdicts("replayed") == project.verdicts("run")
    assert findings(project, "replayed") == findings(project, "run")


def test_a_trace_runs_with_its_tensors_and_its_tally(project):
    done = project("run", "traced.jsonl", "--modes", "eager", "--checks", "output", "--out", "traced")
    assert "Not recorded, and so not compared: Tensor.backward" in done.stdout
    assert Counter(row["verdict"] for row in project.rows("traced")) == {"agree": 4, "unsupported": 2}


def test_the_python_api_gives_plain_dicts(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    run = difftest.run("first.jsonl", modes="pijit", checks="output", triage=False)
    result = next(result for result in run.results if result.sample == "wrong-value")
    [stored] = [row for row in project.rows() if difftest.Result.from_json(row).key == result.key]
    assert (type(result.detail), type(result.capture), type(run.findings[0].detail)) == (dict, dict, dict)
    assert result.detail.keys() >= stored["detail"].keys()
    # Only the referee and its allowance are other ones now.
    assert {key for key, value in stored["detail"].items() if result.detail[key] != value} <= {
        "referee",
        "tolerance",
        "truth",
    }
    assert result.capture == stored["capture"]
