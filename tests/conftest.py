import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from preloading import command as preloading

COMMAND = str(Path(sys.executable).with_name("difftest"))
PLANTED = str(Path(__file__).parent / "planted")
HOST_MODULES = (
    "filelock",
    "psutil",
    "difftest._cli.main",
    "difftest._api",
    "difftest._plan.catalogue:shipped_cases",
    "scipy.special",
    "mpmath",
)


def with_planted(*more):
    return os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), PLANTED, *more)))


def pytest_configure(config):
    # The processes of xdist inherit the variable, and so share the first one's servers.
    if preloading.FOLDER_VARIABLE not in os.environ:
        os.environ[preloading.FOLDER_VARIABLE] = folder = tempfile.mkdtemp(prefix="preloading-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        preloading.describe_session(Path(folder), [os.environ.get("PYTHONPATH", ""), with_planted()])


class Command:
    """The `difftest` command, run in a folder of its own. `COMMAND` is the same with no imports shared."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, **keywords):
        # Limits on a process do not reach one that a server forks.
        python = preloading.python_with(HOST_MODULES, keywords.get("env", os.environ))
        words = [
            *([COMMAND] if "preexec_fn" in keywords else [*python, preloading.__file__]),
            *map(str, arguments),
        ]
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=900, **keywords)

    def stopped(self, number, when, *arguments):
        """The command, sent a signal once a file of its folder matches the glob `when`."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([COMMAND, *arguments], cwd=self.folder, text=True, **pipes) as process:
            try:
                wait_for(lambda: any(self.folder.glob(when)) or process.poll() is not None)
                process.send_signal(number)
                output = process.communicate(timeout=300)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def planted(self, *arguments, **variables):
        """The command, with the deliberately broken backends of tests/planted installed."""
        path = with_planted(variables.get("PYTHONPATH"))
        return self(*arguments, env={**os.environ, **variables, "PYTHONPATH": path})

    def script(self, finding, run="run", edit=lambda text: text):
        """Runs a finding's script."""
        (self.folder / "script.py").write_text(
            text := edit((self.folder / run / finding["repro"]).read_text())
        )
        for data in (self.folder / run / finding["repro"]).parent.glob("*.npz"):
            (self.folder / data.name).write_bytes(data.read_bytes())
        environment = {**os.environ, "PYTHONPATH": PLANTED}
        # Importing PyTorch's compiler takes most of the time of a script that compiles.
        compiles = "torch.compile(" in text and "mindspore" not in text
        python = preloading.python_with(("torch._dynamo",), environment) if compiles else [sys.executable]
        command = [*python, "script.py"]
        return subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=300
        )

    def row(self, run="run", **fields):
        """The one result that has these fields."""
        found = [row for row in self.rows(run) if fields.items() <= row.items()]
        assert len(found) == 1, found
        return found[0]

    def finding(self, run="run", **fields):
        found = [each for each in self.json(f"{run}/findings.json") if fields.items() <= each.items()]
        assert len(found) == 1, found
        return found[0]

    def write_calls(self, calls, name="calls.jsonl"):
        (self.folder / name).write_text("".join(json.dumps(call) + "\n" for call in calls))
        return name

    def rows(self, run="run"):
        return [json.loads(line) for line in (self.folder / run / "results.jsonl").read_text().splitlines()]

    def verdicts(self, run="run"):
        fields = ("op", "sample", "backend", "spelling", "device", "mode", "check", "verdict", "kind")
        # Whether MindSpore flushes a subnormal number depends on which of its threads happens to take the work.
        rows = (row for row in self.rows(run) if row.get("edge") != "subnormal")
        return sorted(tuple(row[field] or "" for field in fields) for row in rows)

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def contents(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def json(self, path):
        return json.loads((self.folder / path).read_text())


def error_of(stderr):
    """What a script printed after its traceback: the error's type and its message."""
    return re.split(r"(?m)^Traceback .*\n(?: .*\n)+", stderr)[-1]


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def tensor(values, dtype="float32"):
    """An array as a call file has it."""
    return {"dtype": dtype, "shape": list(np.shape(values)), "data": values}


ROUGH = ("--backends", "plain,rough", "--no-known")
THREE_CALLS = [{"op": op, "args": [tensor([value])]} for op, value in (("cos", 1), ("sin", 1), ("exp", 2))]


@pytest.fixture(scope="session", autouse=True)
def shallow_commands(tmp_path_factory):
    """Deep samples double a run's time, so only a test that asks for them gets them."""
    (tmp_path_factory.getbasetemp() / "difftest.toml").write_text("depth = false\n")


@pytest.fixture
def cli(tmp_path):
    return Command(tmp_path)


@pytest.fixture(scope="module")
def shared_cli(tmp_path_factory):
    """For tests that share one run."""
    return Command(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="session")
def rough_run(tmp_path_factory):
    cli = Command(tmp_path_factory.mktemp("first"))
    assert cli.planted("run", cli.write_calls(THREE_CALLS), *ROUGH, "--out", "run").returncode == 1
    return cli.folder


@pytest.fixture
def with_a_run(rough_run, cli):
    """A folder with calls.jsonl, and in `run` its run, whose one finding is the wrong sine on line 2."""
    shutil.copytree(rough_run, cli.folder, dirs_exist_ok=True)
    manifest = cli.folder / "run/run.json"
    manifest.write_text(manifest.read_text().replace(str(rough_run), str(cli.folder)))
    return cli
