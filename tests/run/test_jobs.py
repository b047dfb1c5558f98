"""Jobs in processes of their own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections import deque

import psutil
import pytest

from conftest import COMMAND, ROUGH, is_running, tensor, wait_for, with_planted
from difftest._run.threads import map_unordered

# Each family notes the process that plans it. The last case waits while the file `hold` exists.
CASES = """\
import os, time
from difftest import Case, array
from difftest.families import sample

def family(context):
    with open("planners", "a") as file:
        print(os.getpid(), file=file)
    while context.name == "tanh" and os.path.exists("hold"):
        time.sleep(0.02)
    return [call for make in sample(array([1, 0.5])) + sample(array([2])) for call in make(context)]

cases = [Case(op, family, formula=f"np.{op}(x)", params="x") for op in ("sin", "cos", "exp", "sqrt", "log", "tanh")]
"""
RUN = ("run", "cases.py", *ROUGH)


def planners(cli):
    return set(map(int, (cli.folder / "planners").read_text().split()))


@pytest.fixture(scope="module")
def serial(shared_cli):
    shared_cli.write({"cases.py": CASES})
    assert shared_cli.planted(*RUN, "--jobs", "1", "--out", "run").returncode == 1
    assert len(planners(shared_cli)) == 1
    return shared_cli


@contextlib.contextmanager
def held_run(cli):
    """A run of two jobs, one of which waits in the last case, while the results of all others are stored."""
    # The first process makes each of the user's samples once, for its checksum, and must not wait.
    waiting = CASES.replace(
        'os.path.exists("hold")', 'os.path.exists("hold") and os.getpid() != os.getsid(0)'
    )
    cli.write({"cases.py": waiting, "hold": "", "temporary/.keep": ""})
    variables = {**os.environ, "PYTHONPATH": with_planted(), "TMPDIR": str(cli.folder / "temporary")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    words, progress = [COMMAND, *RUN, "--jobs", "2", "--out", "run"], cli.folder / "run/progress.jsonl"
    with subprocess.Popen(words, cwd=cli.folder, env=variables, start_new_session=True, **pipes) as process:
        try:
            wait_for(lambda: progress.exists() and progress.read_text().count("\n") == 10)
            family = psutil.Process(process.pid).children(recursive=True)
            yield process
            wait_for(lambda: not any(map(is_running, family)))
            wait_for(lambda: os.listdir(cli.folder / "temporary") == [".keep"])
        finally:
            process.kill()
    (cli.folder / "hold").unlink()


def test_jobs_plan_in_processes_of_their_own_and_find_the_same(serial, cli):
    cli.write({"cases.py": CASES})
    assert cli.planted(*RUN, "--jobs", "3", "--out", "run").returncode == 1
    assert len(planners(cli)) > 2
    assert cli.verdicts() == serial.verdicts()
    [finding], [expected] = cli.json("run/findings.json"), serial.json("run/findings.json")
    assert finding == expected
    assert (cli.folder / "run" / finding["repro"]).read_text() == (
        serial.folder / "run" / expected["repro"]
    ).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["Ctrl-C", "kill the first process", "kill a job"])
def test_an_ended_run_leaves_no_process_and_resumes(serial, cli, how):
    with held_run(cli) as process:
        if how == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            os.kill(
                min(planners(cli) - {process.pid}) if how == "kill a job" else process.pid, signal.SIGKILL
            )
        output, _ = process.communicate(timeout=60)
    assert "Traceback" not in output
    assert process.returncode == {"Ctrl-C": 130, "kill a job": 3}.get(how, -signal.SIGKILL)
    assert ("go on with --resume" in output) == (how == "kill a job")
    assert cli.planted("run", "--resume", "--out", "run").returncode == 1
    assert cli.verdicts() == serial.verdicts()


def test_a_family_that_fails_in_a_job_is_wrong_usage(cli):
    failing = CASES.replace(
        "    return [", "    context.name == 'log' and os.getpid() != FIRST and [][0]\n    return ["
    )
    cli.write({"cases.py": f"{failing}FIRST = os.getpid()\n"})
    done = cli.planted(*RUN, "--jobs", "2", "--out", "run")
    assert done.returncode == 2
    assert "the samples of log could not be made: IndexError" in done.stderr
    assert "Traceback" not in done.stderr


def test_what_a_family_prints_in_a_job_reaches_a_pipe(cli):
    printing = CASES.replace("    while ", '    print("planned", context.name, os.getpid())\n    while ')
    cli.write({"cases.py": printing})
    printed = cli.planted(*RUN, "--jobs", "3", "--out", "run").stdout
    planned = [line for line in printed.splitlines() if line.startswith("planned ")]
    assert len(planners(cli)) > 2
    assert len(planned) == len((cli.folder / "planners").read_text().split())


def test_a_program_that_has_threads_is_not_forked(cli):
    program = (
        "import difftest, json, threading\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "run = difftest.run('cases.py', backends='plain,rough', known=False, triage=False, jobs=2)\n"
        "print(json.dumps(list(dict.fromkeys(result.op for result in run.results))))\n"
    )
    cli.write({"cases.py": CASES})
    variables = {**os.environ, "PYTHONPATH": with_planted()}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=cli.folder, env=variables)
    assert json.loads(printed) == ["sin", "cos", "exp", "sqrt", "log", "tanh"]
    assert len(planners(cli)) == 1


@pytest.mark.parametrize("spare", [0, 1, 3])
def test_threads_take_the_spare_slots_and_give_them_back(spare):
    slots, together, running = threading.Semaphore(spare), threading.Barrier(spare + 1), []

    def count_others(item):
        running.append(item)
        together.wait(60)
        count = len(running)
        together.wait(60)
        running.remove(item)
        return count

    assert list(map_unordered(count_others, range(3 * (spare + 1)), slots)) == [spare + 1] * 3 * (spare + 1)
    assert [slots.acquire(False) for _ in range(spare + 1)] == [True] * spare + [False]


def test_urgent_items_go_before_the_rest():
    urgent, order = deque(), []
    for item in map_unordered(str.lower, "AB", threading.Semaphore(0), urgent):
        order.append(item)
        urgent.extend("C" * (item == "a"))
    assert order == ["a", "c", "b"]


@pytest.mark.parametrize(("depth", "status"), [(200, 0), (201, 2), (900, 2)])
def test_meta_reaches_the_jobs_or_is_refused_with_its_line(cli, depth, status):
    lines = [json.dumps({"op": "cos", "args": [tensor([1])], "meta": "META"})] * 160
    lines[70] = lines[70].replace('"META"', "[" * depth + "]" * depth)
    cli.write({"calls.jsonl": "\n".join(lines)})
    done = cli.planted("run", "calls.jsonl", *ROUGH, "--jobs", "2", "--out", "run")
    assert done.returncode == status
    assert ("calls.jsonl:71: meta is nested more than 200 deep" in done.stderr) == bool(status)
