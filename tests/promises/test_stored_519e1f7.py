"""What users stored with the release 519e1f7 opens whole.

The folder holds a small project as that release left it. Only its absolute paths were changed, to /project, /venv
and /scratch. `run` is `difftest run calls.jsonl`, and `recording` records the same calls on ms. `model` is
`difftest model net.py --port ms=port.py --steps 2`. `bisection` takes releases.jsonl over the releases 2 to 5 of
the framework `evolving`, which tests/run/test_bisect.py makes.
"""

import html
import shutil
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

STORED = Path(__file__).parent / "519e1f7"
RUNS = ("run", "model", "bisection")


@pytest.fixture(scope="module")
def project(shared_cli):
    shutil.copytree(STORED, shared_cli.folder, dirs_exist_ok=True)
    for path in (*shared_cli.folder.glob("*/run.json"), *shared_cli.folder.glob("model/findings/*/*.py")):
        path.write_text(path.read_text().replace("/project", str(shared_cli.folder)))
    return shared_cli


def causes(project, run):
    """A merged run words, classes and ranks its causes anew."""
    fields = ("findings", "ops", "count", "repro")
    return sorted([cause[name] for name in fields] for cause in project.json(f"{run}/causes.json"))


def page(project, run):
    done = project("report", run, "--markdown", f"{run}.md")
    assert done.returncode == 0, done.stderr
    assert "damaged" not in done.stdout + done.stderr
    return html.unescape((project.folder / run / "report.html").read_text())


@pytest.mark.parametrize("run", RUNS)
def test_every_cause_is_listed_in_its_order_and_shown(project, run):
    stored = project.json(f"{run}/causes.json")
    listed = project("show", "--run", run).stdout
    places = [listed.index(cause["id"]) for cause in stored]
    assert places == sorted(places)
    for cause in stored:
        shown = project("show", cause["id"], "--run", run).stdout
        assert cause["title"] in listed and cause["title"] in shown
        assert f"{run}/{cause['repro']}" in shown


@pytest.mark.parametrize("run", RUNS)
def test_every_cause_and_finding_is_on_the_page(project, run):
    text = page(project, run)
    for record in (*project.json(f"{run}/causes.json"), *project.json(f"{run}/findings.json")):
        assert record["id"] in text


def test_merging_a_run_keeps_its_results_and_causes(project):
    assert project("merge", "run", "--out", "merged").returncode == 1
    assert project.verdicts("merged") == project.verdicts("run")
    assert causes(project, "merged") == causes(project, "run")
    old, new = ({cause["id"] for cause in project.json(f"{run}/causes.json")} for run in ("run", "merged"))
    # An id is made from the symptom, and these two symptoms are told apart more finely than in that release.
    assert old - new == {"clamp-e0e74d", "leakyrelu-a78546"}


def test_rules_are_drafted_from_a_runs_causes(project):
    drafted = project("known", "log1p-fdb66e", "clamp-e0e74d", "--run", "run")
    assert drafted.returncode == 0, drafted.stderr
    rules = tomllib.loads(drafted.stdout)["known"]
    ops = {op for rule in rules for op in ([rule["op"]] if isinstance(rule["op"], str) else rule["op"])}
    assert ops == {"log1p", "Tensor.log1p", "clamp"}


def test_a_recording_is_judged_as_the_run_was_and_the_run_is_its_baseline(project):
    replay = ("--against", "recording", "--backends", "torch", "--no-triage")
    done = project("run", *replay, "--baseline", "run", "--out", "replayed")
    assert done.returncode == 0, done.stdout + done.stderr
    assert project.verdicts("replayed") == project.verdicts("run")
    assert project("diff", "run", "replayed").stdout.startswith("0 broke, 0 fixed, 0 no longer compared")


def test_a_model_run_keeps_its_answer_and_its_losses(project):
    text = page(project, "model")
    assert "negative_slope is 0.2" in text
    assert "port.py:8" in text and "0.05876825" in text


def test_a_model_run_is_not_taken_for_a_run_of_ops(project):
    done = project("run", "--resume", "--out", "model")
    assert done.returncode == 2 and "model" in done.stderr.replace(str(project.folder / "model"), "")


def test_a_bisection_keeps_its_histories(project):
    text = page(project, "bisection")
    assert "<h1>2 ops regressed</h1>" in text
    changed = [entry for entry in project.json("bisection/bisect.json") if entry["history"] != "never"]
    assert [entry["op"] for entry in changed if entry["summary"] in text] == ["sin", "tanh", "cos", "exp"]
    assert "since 4; 3 is right" in project("show", "1", "--run", "bisection").stdout
