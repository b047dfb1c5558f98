"""However a run is split, stopped or moved, it gives the same verdicts."""

import functools
import itertools
import json
import operator
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import difftest
from conftest import COMMAND
from difftest.families import sample

pytestmark = pytest.mark.slow

OPS = ("tanh", "maximum", "sin", "cos", "abs", "neg", "sqrt", "add")
WHAT = (*OPS, "--modes", "eager", "--checks", "output,grad", "--dtypes", "float32")
RUN = ("run", *WHAT, "--backends", "ms,torch", "--no-known", "--no-triage")


@pytest.fixture(scope="module")
def whole(shared_cli):
    assert shared_cli(*RUN, "--jobs", "2", "--out", "run").returncode == 1
    return shared_cli


def findings(cli, run):
    """Less the flushed subnormal numbers, which depend on MindSpore's threads and on the calls before."""
    found = cli.json(f"{run}/findings.json")
    return [finding for finding in found if "subnormal" not in (finding["kind"], finding["edge"])]


def start(cli, *arguments):
    return subprocess.Popen([COMMAND, *arguments], cwd=cli.folder, stdout=subprocess.DEVNULL)


def await_progress(path, process, parts):
    while not path.exists() or path.read_text().count("\n") < parts:
        assert process.poll() is None
        time.sleep(0.005)


def busy_worker(client, process):
    """The address of a Dask worker that has a task. Between two tasks there may be none."""
    while not (busy := [address for address, tasks in client.processing().items() if tasks]):
        assert process.poll() is None
    return busy[0]


def test_the_api_lists_results_as_planned_though_a_small_op_ends_first():
    samples = [sample(difftest.array([number, 2.5])) for number in range(30)]
    cases = difftest.Case("sin", functools.reduce(operator.add, samples)), difftest.Case("cos", samples[0])
    options = {"modes": "eager,graph", "checks": "output", "self_check": False, "depth": False}
    run = difftest.run(*cases, backends="ms,torch", jobs=4, **options)
    parts = [part for part, _ in itertools.groupby(run.results, lambda each: (each.op, each.mode))]
    assert parts == [("sin", "eager"), ("sin", "graph"), ("cos", "eager"), ("cos", "graph")]


def test_killed_and_resumed(whole):
    with start(whole, *RUN, "--jobs", "1", "--out", "cut") as process:
        await_progress(whole.folder / "cut/progress.jsonl", process, 4)
        process.kill()
    # The kill may have cut the last line short.
    lines = (whole.folder / "cut/results.jsonl").read_text().split("\n")[:-1]
    kept = list(map(json.loads, lines))
    assert 0 < len(kept) < len(whole.rows())
    # As if it had died between a part's results and its entry in the journal, and then in mid-line.
    with (whole.folder / "cut/results.jsonl").open("a") as file:
        file.write(json.dumps({**kept[0], "unit": "add#0"}) + '\n{"op": "ad')
    assert whole("run", "--resume", "--out", "cut", "--seed", "9").returncode == 2
    assert whole("run", "--resume", "--out", "cut").returncode == 1
    assert whole.verdicts("cut") == whole.verdicts()


def test_shards_merged(whole):
    for index in (1, 2):
        whole(*RUN, "--shard", f"{index}/2", "--out", f"shard{index}")
    assert whole("merge", "shard1", "shard2", "--out", "merged").returncode == 1
    assert whole.verdicts("merged") == whole.verdicts()
    assert findings(whole, "merged") == findings(whole, "run")
    missing = whole("merge", "shard1", "--out", "half")
    assert missing.returncode == 3
    assert "shard 2/2 is missing" in missing.stdout
    assert whole("merge", "shard1", "shard1", "--out", "twice").returncode == 2
    assert whole("merge", "shard1", "run", "--out", "mixed").returncode == 2


def test_failed_reruns_the_findings(whole):
    shutil.copytree(whole.folder / "run", whole.folder / "failed")
    assert whole("run", "--failed", "--out", "failed").returncode == 1

    def causes(run):
        return {(each["op"], each["check"], each["kind"]) for each in findings(whole, run)}

    assert causes("failed") == causes("run")
    assert len(whole.rows("failed")) < len(whole.rows()) / 4


def test_a_baseline_fails_only_on_what_is_new(whole):
    shutil.copytree(whole.folder / "run", whole.folder / "old")
    kept = [json.dumps(row) + "\n" for row in whole.rows() if row["op"] != "maximum"]
    (whole.folder / "old/results.jsonl").write_text("".join(kept))
    assert whole(*RUN, "--baseline", "old", "--out", "new").returncode == 1
    assert {each["op"] for each in findings(whole, "new") if not each["known"]} == {"maximum"}


def test_recorded_and_judged_elsewhere(whole):
    assert whole("record", *WHAT, "--backends", "ms", "--out", "made").returncode == 0
    recording = Path(shutil.move(whole.folder / "made", whole.folder / "moved"))
    replay = ("run", "--against", "moved", "--no-known", "--modes", "eager", "--out", "replayed")
    assert whole(*replay).returncode == 1
    assert whole.verdicts("replayed") == whole.verdicts()
    [tanh, *_] = [
        each for each in findings(whole, "replayed") if each["op"] == "tanh" and "ulps" in each["detail"]
    ]
    assert (whole.folder / "replayed" / tanh["repro"]).exists()

    manifest = json.loads((recording / "recording.json").read_text())
    part = recording / list(manifest["parts"])[-1]
    part.write_bytes(part.read_bytes()[:-200])
    assert "truncated" in whole(*replay).stderr
    (recording / "recording.json").write_text(json.dumps({**manifest, "format": manifest["format"] + 1}))
    done = whole(*replay)
    assert (done.returncode, "newer" in done.stderr) == (2, True)


def test_on_a_cluster_that_loses_a_worker(whole):
    dask, address_file = Path(sys.executable).with_name("dask"), whole.folder / "scheduler.json"
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        address_file,
    ]
    quiet = {"cwd": whole.folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [subprocess.Popen([dask, "scheduler", "--port", "0", *common], **quiet)]
    processes += [
        subprocess.Popen([dask, "worker", "--nthreads", "1", "--no-nanny", *common], **quiet)
        for _ in range(2)
    ]
    try:
        from distributed import Client

        with Client(scheduler_file=str(address_file), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            with start(whole, *RUN, "--scheduler", client.scheduler.address, "--out", "dask") as run:
                await_progress(whole.folder / "dask/progress.jsonl", run, 2)
                busy = busy_worker(client, run)
                victim = client.run(os.getpid, workers=[busy])[busy]
                assert victim in [process.pid for process in processes]
                os.kill(victim, signal.SIGKILL)
                assert run.wait(300) == 1
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert whole.verdicts("dask") == whole.verdicts()


def test_a_full_disk_is_a_clear_error(cli):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    done = cli(
        "run",
        "sin",
        "--backends",
        "numpy,torch",
        "--modes",
        "eager",
        "--out",
        "run",
        preexec_fn=limit_file_size,
    )
    assert done.returncode == 3
    assert done.stderr.startswith("difftest: cannot write to")


def test_fuzz_saves_what_it_finds_as_a_call_file(cli):
    fuzz = cli(
        "fuzz",
        "log1p",
        "--minutes",
        "0.01",
        "--backends",
        "ms,torch",
        "--dtypes",
        "float32",
        "--no-known",
        "--out",
        "run",
    )
    assert fuzz.returncode == 1
    assert (
        cli(
            "run",
            "run/found.jsonl",
            "--backends",
            "ms,torch",
            "--modes",
            "eager",
            "--no-known",
            "--no-triage",
        ).returncode
        == 1
    )
    assert all("fuzz" in row["sample"] for row in cli.rows("difftest-runs/latest"))


def test_two_versions_of_mindspore(cli):
    cli(
        "run",
        "median",
        "--backends",
        "ms@2.5.0.dev20250119,ms@2.10.0",
        "--modes",
        "eager",
        "--dtypes",
        "float32",
        "--no-known",
        "--no-triage",
        "--out",
        "run",
    )
    assert any(row["verdict"] == "differ" and row.get("edge") == "nan" for row in cli.rows())
