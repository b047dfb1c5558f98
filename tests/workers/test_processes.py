"""Workers, through the real command."""

import json
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from conftest import is_running, wait_for

pytestmark = pytest.mark.slow


def tensor(dtype, shape, data):
    return {"dtype": dtype, "shape": shape, "data": data}


def fine(name):
    return {"id": name, "op": "neg", "args": [tensor("float32", [2], [1, 2])]}


KILLS_MS = {"id": "kills-ms", "op": "cholesky", "args": [tensor("float32", [0, 0], [])]}
KILLS_TORCH = {
    "id": "kills-torch",
    "op": "div",
    "args": [tensor("int32", [1], [-(2**31)]), tensor("int32", [1], [-1])],
    "kwargs": {"rounding_mode": "trunc"},
}
# A spelling that hangs on the target's side only, and costs no processor time.
PAUSE = "__import__('signal').pause() or x"
HANGING_CASES = """\
from difftest import Case, array
from difftest.families import sample

first = Case("first", sample(array([1, 2])), op="neg")
hangs = Case("hangs", sample(array([1, 2])), op="abs", params="x", {})
later = Case("later", sample(array([1, 2])), op="neg")
"""
CACHE_CASE = """
cache = Case("cache", sample(array([1, 2])), op="neg", params="x", ms=(
    "x if 'MS_COMPILER_CACHE_ENABLE' in __import__('os').environ else -x"
))
"""


def start(folder, *arguments, **variables):
    (folder / "work").mkdir()
    (folder / "temporary").mkdir()
    command = [sys.executable, "-m", "difftest", "run", *map(str, arguments), "--out", "run", "--no-triage"]
    return subprocess.Popen(
        command,
        cwd=folder / "work",
        env={**os.environ, "TMPDIR": str(folder / "temporary"), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def results_in(folder):
    path = folder / "work/run/results.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eventful")
    calls = [fine("before"), KILLS_MS, fine("between"), KILLS_TORCH, fine("after")]
    (folder / "calls.jsonl").write_text("".join(json.dumps(call) + "\n" for call in calls))
    (folder / "mine.py").write_text(HANGING_CASES.format(f"ms={PAUSE!r}") + CACHE_CASE)
    options = [
        "--backends",
        "ms,torch",
        "--modes",
        "eager",
        "--checks",
        "output",
        "--no-known",
        "--jobs",
        "1",
    ]
    files = [folder / "calls.jsonl", folder / "mine.py"]
    process = start(folder, *files, *options, "--timeout", "2", MS_COMPILER_CACHE_ENABLE="1")
    output, _ = process.communicate(timeout=600)
    results = results_in(folder)
    assert results, output
    return SimpleNamespace(
        folder=folder,
        status=process.returncode,
        output=output,
        results=results,
        of=lambda name: {row["backend"]: row for row in results if name in (row["sample"], row["op"])},
    )


def test_a_crash_names_its_call_and_signal(eventful):
    crash = eventful.of("kills-ms")["ms"]
    assert crash["verdict"] == "crash"
    assert "SIGFPE" in crash["message"]
    assert "cholesky" in crash["spelling"]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86 traps on this division")
def test_a_crash_of_the_reference_is_its_own_result(eventful):
    verdicts = {backend: row["verdict"] for backend, row in eventful.of("kills-torch").items()}
    assert verdicts == {"torch": "crash", "ms": "skipped"}


def test_a_hang_is_a_timeout(eventful):
    assert eventful.of("hangs")["ms"]["verdict"] == "timeout"


def test_the_run_goes_on(eventful):
    for name in ("before", "between", "after", "first", "later"):
        assert eventful.of(name)["ms"]["verdict"] == "agree"
    assert eventful.status == 1


def test_the_compilers_cache_is_off_since_it_answers_for_other_ops(eventful):
    assert eventful.of("cache")["ms"]["verdict"] == "agree"


def test_only_the_runs_folder_is_written(eventful):
    assert os.listdir(eventful.folder / "work") == ["run"]
    wait_for(lambda: not os.listdir(eventful.folder / "temporary"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
def test_an_ended_run_leaves_no_process_and_keeps_its_results(tmp_path, number):
    hanging = tmp_path / "hanging"
    spelling = f"open({str(hanging)!r}, 'w').close() or {PAUSE}"
    (tmp_path / "mine.py").write_text(HANGING_CASES.format(f"numpy={spelling!r}"))
    options = ["--backends", "torch,numpy", "--modes", "eager", "--jobs", "1", "--timeout", "600"]
    process = start(tmp_path, tmp_path / "mine.py", *options)
    try:
        wait_for(lambda: (hanging.exists() and results_in(tmp_path)) or process.poll() is not None)
        assert process.returncode is None, process.stdout.read()
        before, family = results_in(tmp_path), psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        process.terminate()  # a second signal at once must not spoil the first
        output, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert len(family) >= 4
    wait_for(lambda: not any(map(is_running, family)) and not os.listdir(tmp_path / "temporary"))
    assert before
    assert results_in(tmp_path)[: len(before)] == before
    assert process.returncode not in (0, 1)
    assert "Traceback" not in output


def test_bad_input_leaves_nothing_of_the_backends_that_were_starting(tmp_path):
    process = start(tmp_path, "no_such_op", "--backends", "ms,torch")
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 2, output
    assert not os.listdir(tmp_path / "temporary")
    assert not os.listdir(tmp_path / "work")


def test_an_interpreter_that_cannot_be_run_leaves_no_folder(tmp_path):
    (python := tmp_path / "python").write_text("This is no program.")
    python.chmod(0o755)
    process = start(tmp_path, "sin", "--backends", "numpy", "--python", f"numpy={python}")
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 3 and "cannot run" in output, output
    assert not os.listdir(tmp_path / "temporary")


def test_a_failed_compile_reaches_neither_the_folder_nor_the_terminal(tmp_path):
    # MindSpore logs from C++ and writes rank_0/.
    (tmp_path / "mine.py").write_text(
        "from difftest import Case, array\nfrom difftest.families import sample\n"
        'fails = Case("fails", sample(array([1, 2])), op="neg", params="x", ms="ops.reshape(x, (3,))")'
    )
    options = ["--backends", "ms,torch", "--modes", "graph", "--checks", "output"]
    process = start(tmp_path, tmp_path / "mine.py", *options, GLOG_v="1")
    output, _ = process.communicate(timeout=600)
    assert [row["kind"] for row in results_in(tmp_path) if row["backend"] == "ms"] == ["raises"], output
    assert os.listdir(tmp_path / "work") == ["run"]
    assert not any(level in output for level in ("[INFO]", "[WARNING]", "[ERROR]", "[CRITICAL]"))


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="this machine may have a GPU")
def test_an_absent_device_is_never_the_cpu_under_another_name(tmp_path):
    process = start(tmp_path, "lerp", "--backends", "ms,torch", "--modes", "eager", "--devices", "gpu")
    output, _ = process.communicate(timeout=600)
    assert process.returncode == 3
    assert "gpu" in output
    assert not [row for row in results_in(tmp_path) if row["device"] == "gpu"]


def test_an_asynchronous_error_does_not_reach_the_next_call(cli):
    three, two = tensor("float32", [3], [1, 2, 3]), tensor("float32", [2], [1, 2])
    calls = [{"id": str(index), "op": "ge", "args": [three, (two, three)[index % 2]]} for index in range(400)]
    flags = ("--backends", "ms,mindtorch,torch", "--modes", "eager", "--checks", "output", "--no-triage")
    cli("run", cli.write_calls(calls), *flags, "--framework-threads", "--no-self-check", "--out", "run")
    assert [row["verdict"] for row in cli.rows()] == ["agree"] * 800
