"""Runs the suite in mindtorch's wheel with its own helpers and with ours, and writes each test's outcome.

test_mindtorch_suite.py starts it through `difftest exec mindtorch`, in an empty folder. Arguments are globs of test files.
"""

import importlib.util
import inspect
import json
import os
import random
import re
import signal
import sys
from pathlib import Path

import mindtorch.torch  # isort: skip  # first, so that the bridge is applied

import mindspore as ms
import numpy as np
import pytest
import torch

HELPERS = "testing.ut.utils"
SUITE = Path(importlib.util.find_spec("testing").origin).parent / "ut/pytorch"
# The first needs several cards. The second forks after it has run ops, and such a fork may hang.
LEFT_OUT = ("distributed", "data")
HANG_SECONDS = 600


class Recorder:
    """A pytest plugin. It seeds each test, and skips those that an earlier process has started."""

    def __init__(self, journal):
        self.journal = journal

    def note(self, test, outcome):
        with self.journal.open("a") as file:
            file.write(json.dumps([test, outcome]) + "\n")

    def pytest_collectreport(self, report):
        if report.failed:
            self.note(report.nodeid, "not collected")

    def pytest_collection_modifyitems(self, items):
        started = outcomes_in(self.journal)
        items[:] = [item for item in items if item.nodeid not in started]

    def pytest_runtest_logstart(self, nodeid):
        self.note(nodeid, "died")  # it stands unless the process lives to report another outcome
        signal.alarm(HANG_SECONDS)
        seed()

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.note(report.nodeid, report.outcome)


def seed():
    for function in (
        random.seed,
        np.random.seed,
        torch.manual_seed,
        ms.set_seed,
        mindtorch.torch.manual_seed,
    ):
        function(0)


def outcomes_in(journal):
    return dict(map(json.loads, journal.read_text().splitlines()))


def run(file, helpers):
    """The outcomes of a file. It runs in forks, since tests change the context and some kill their process."""
    folder = Path(helpers, file.relative_to(SUITE).with_suffix("")).absolute()
    folder.mkdir(parents=True)
    journal = folder / "outcomes.jsonl"
    journal.touch()
    while True:
        before = outcomes_in(journal)
        if not (child := os.fork()):
            try:
                run_in_fork(file, helpers, journal)
                os._exit(0)
            finally:
                os._exit(1)
        if not os.waitpid(child, 0)[1]:
            return outcomes_in(journal)
        if outcomes_in(journal) == before:
            raise RuntimeError(f"{file} dies outside its tests; see {folder}")


def run_in_fork(file, helpers, journal):
    os.chdir(journal.parent)
    log = os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    torch.set_num_threads(1)
    ms.device_context.cpu.op_tuning.threads_num(1)
    ms.runtime.dispatch_threads_num(1)
    if helpers == "ours":
        sys.modules[HELPERS] = importlib.import_module("difftest_backends.mindtorch.testing")
    seed()
    options = ["-q", "--tb=short", "--assert=plain", "-p", "no:cacheprovider", f"--rootdir={SUITE}"]
    pytest.main([*options, str(file)], plugins=[Recorder(journal)])
    sys.stdout.flush()
    loaded = {
        vars(module).get("__file__") for module in list(sys.modules.values()) if inspect.ismodule(module)
    }
    if helpers == "ours" and str(SUITE.parent / "utils.py") in loaded:
        Recorder(journal).note(file.name, "used their helpers")


if __name__ == "__main__":
    sys.dont_write_bytecode = True  # the installed copy stays as it is
    files = sorted({file for glob in sys.argv[1:] for file in SUITE.glob(glob)})
    outcomes = {"theirs": {}, "ours": {}}
    for file in files:
        # A file that imports no helper cannot tell them apart, and one such downloads a data set.
        uses_helpers = re.search(r"from (\.+|.*\but\.)utils import", file.read_text("utf-8"))
        if uses_helpers and file.parent.name not in LEFT_OUT:
            for helpers, found in outcomes.items():
                found.update(run(file, helpers))
    Path("outcomes.json").write_text(json.dumps(outcomes))
