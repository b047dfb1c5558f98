"""A command that is told to stop, or loses its terminal, leaves no temporary folder and no process."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from conftest import COMMAND, is_running, wait_for, with_planted

WAITING = """\
import os, pathlib, time

def wait(*_):
    pathlib.Path(os.environ["STARTED"]).touch()
    while not os.path.exists(os.environ["STARTED"] + ".enough"):
        time.sleep(0.05)
    return 1.0
"""
CASES = """\
from difftest import Case, array
from difftest.families import sample

case = Case("stuck", sample(array([1.0])), params="input", plain="input", rough="input * waiting.wait()", grad=False)
"""
RUN = [COMMAND, "run", "cases.py", "--backends", "plain,rough", "--timeout", "300", "--out", "run"]
API = [sys.executable, "-c", "import difftest; difftest.run('cases.py', backends='plain,rough', timeout=300)"]
# This gives the command its terminal as sshd does, so that the kernel sends SIGHUP when that closes.
ON_A_TERMINAL = [
    sys.executable,
    "-c",
    "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])",
]


@contextlib.contextmanager
def waiting(cli, words, **streams):
    """The command, once it waits in the user's code. Nothing of it may outlast the block."""
    cli.write({"waiting.py": WAITING, "cases.py": CASES, "script.py": WAITING + "wait()\n"})
    cli.write({"net.py": WAITING + "make_model = make_inputs = wait\n"})
    (scratch := cli.folder / "tmp").mkdir()
    variables = {"PYTHONPATH": with_planted(), "TMPDIR": str(scratch), "STARTED": str(cli.folder / "started")}
    process = subprocess.Popen(words, cwd=cli.folder, env={**os.environ, **variables}, **streams)
    try:
        wait_for(lambda: (cli.folder / "started").exists() or process.poll() is not None)
        children = psutil.Process(process.pid).children(recursive=True)
        assert children and list(scratch.glob("difftest-*"))
        yield process
        wait_for(lambda: not any(map(is_running, children)) and not list(scratch.glob("difftest-*")))
    finally:
        (cli.folder / "started.enough").touch()
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (RUN, 130),
        pytest.param([COMMAND, "model", "net.py", "--backends", "torch"], 130, marks=pytest.mark.slow),
        pytest.param([COMMAND, "trace", "script.py"], None, marks=pytest.mark.slow),
    ],
    ids=["run", "model", "trace"],
)
def test_a_terminal_that_hangs_up(cli, words, status):
    ours, theirs = pty.openpty()
    with waiting(cli, [*ON_A_TERMINAL, *words], stdin=theirs) as process:
        os.close(theirs)
        os.close(ours)
        assert process.wait(200) == (status or 3)
    assert words is not RUN or cli.json("run/run.json")["state"] == "interrupted"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_program_that_dies_inside_the_api(cli, number):
    with waiting(cli, API) as process:
        process.send_signal(number)
        assert process.wait(200) == -number


def test_a_command_under_nohup_goes_on(cli):
    with waiting(cli, ["nohup", *RUN], stdout=subprocess.DEVNULL) as process:
        process.send_signal(signal.SIGHUP)
        (cli.folder / "started.enough").touch()
        assert process.wait(200) == 0
