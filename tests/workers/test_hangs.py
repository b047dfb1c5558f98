"""What is a hang, and what only looks like one."""

import contextlib
import os
import subprocess
import sys

import pytest

from difftest import Case, array
from difftest._data.calls import Call
from difftest._data.outcomes import Target
from difftest._data.steps import Step
from difftest._data.tasks import PlannedCall, Task
from difftest._execute.on_workers import OnWorkers
from difftest._workers import pool
from difftest.families import sample

TIMEOUT = 0.4
LONGER = 1  # for a call that must get past a new worker's start
SLOW = """\
import os, pathlib, signal, subprocess, sys, time
def sleeps(x): signal.pause()
def spins(x):
    while True: pass
def polls(x):
    while True: pathlib.Path(__file__).with_name("flag").read_bytes(); time.sleep(0.01)
def spoils(x):
    os.environ["SPOILT"] = "1"
    return x
def hangs_if_spoilt(x):
    if "SPOILT" in os.environ: signal.pause()
    return x
def counts(x):
    with pathlib.Path(__file__).with_name("flag").open("a") as flag: flag.write("x")
    signal.pause()
def loads(x):
    for _ in range(30): pathlib.Path(os.__file__).read_bytes(); pathlib.Path(subprocess.__file__).read_bytes(); time.sleep(0.1)
    return x
def computes(x):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    end = time.process_time() + 0.3
    while time.process_time() < end: pass
    return x
"""


@pytest.fixture
def statuses(numpy, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    (tmp_path / "flag").write_text("")

    def run(*functions, timeout=TIMEOUT):
        call = Call("a", "abs", (array([1]),))
        steps = [Step(call, spelling=f"slow.{name}", folder=str(tmp_path)) for name in functions]
        with pool.Pool({"numpy": numpy}, timeout).lease(Target("numpy"), fresh=True) as lease:
            return [outcome.status for outcome in lease.separately(steps)]

    return run


@pytest.mark.parametrize("function", ["sleeps", "spins", "polls"])
def test_a_call_that_never_returns_is_a_hang(statuses, function):
    assert statuses(function) == ["timeout"]


def test_a_timeout_that_does_not_come_again_is_none_even_after_a_hang_of_its_op(statuses):
    found = statuses("sleeps", "spoils", "hangs_if_spoilt", "sleeps", timeout=LONGER)
    assert found == ["timeout", "ok", "ok", "timeout"]


def test_one_hang_stands_for_all_the_variations_of_a_sample(numpy, statuses, tmp_path):
    case = Case("abs", sample(array([1.0])), params="x")
    case.folder = str(tmp_path)
    task = Task(PlannedCall(case, Call("a", "abs", (array([1.0]),))), "slow.counts", transient=True)
    runner = OnWorkers(pool.Pool({"numpy": numpy}, LONGER), Target("numpy"), fresh=True, under_test=False)
    assert {outcome.status for outcome in runner.run([task] * 5)} == {"timeout"}
    runner.close()
    assert {outcome.status for outcome in runner.run([task] * 5)} == {"skipped"}
    # A hang is confirmed by a second try.
    assert (tmp_path / "flag").read_text() == "xx"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a process has read")
def test_loading_code_is_no_hang(statuses):
    assert statuses("loads") == ["ok"]


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="the system tells no waiting times")
def test_waiting_for_a_core_is_no_hang(statuses):
    with contextlib.ExitStack() as running:
        for _ in range(8):
            # Linux may share a core out among sessions first, and the worker has a session of its own.
            busy = ["sh", "-c", "while :; do :; done"]
            rival = running.enter_context(subprocess.Popen(busy, start_new_session=True))
            running.callback(rival.kill)
            os.sched_setaffinity(rival.pid, [min(os.sched_getaffinity(0))])
        assert statuses("computes") == ["ok"]
