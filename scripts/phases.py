"""Makes a run of ops, and accounts for its CPU time by stage and by process.

    python scripts/phases.py OPTIONS.json

The file has the keywords of `difftest.run`. With `like`, the folder of another run, only that run's calls are made.
The seconds go to phases.json in the working folder.
"""

import contextlib
import gc
import json
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from difftest._cli.main import ALLOCATIONS_BETWEEN_COLLECTIONS
from difftest._plan.plan import Narrowed
from difftest._report import terminal
from difftest._report.progress import Progress
from difftest._run import pipeline
from difftest._run.executors import Local
from difftest._run.options import resolve
from difftest._run.scope import selection_for

FIRST, JOBS = "first process", "jobs"
REPORT = Path("phases.json")


def _cpu_seconds(root):
    """Those of the process and all below it, whether they still run or have ended."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def _role(process):
    """A backend's parent is named for its adapter's class."""
    *_, script, setup = process.cmdline()
    return json.loads(setup)["adapter"].partition(":")[2] if script.endswith("bootstrap.py") else JOBS


class Account(Progress):
    def __init__(self):
        self.stages, self._stage, self._before = defaultdict(Counter), "Starting", Counter()

    def stage(self, name, total=0):
        now = Counter({FIRST: time.process_time()})
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                now[_role(child)] += _cpu_seconds(child)
        self.stages[self._stage] += now - self._before
        self._stage, self._before = name, now


def main(given):
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    like, account, plan = given.pop("like", ""), Account(), None
    options = resolve(given)
    if like:
        rows = map(json.loads, Path(like, "results.jsonl").read_text().splitlines())
        plan = Narrowed(selection_for(options), {(row["op"], row["sample"]) for row in rows})

    class Accounted(Local):
        def close(self):
            # The times of the other processes go with them.
            account.stage("Concluding")
            super().close()

    terminal.show(pipeline.execute(options, account, Accounted, plan=plan))
    account.stage("")
    REPORT.write_text(json.dumps(account.stages))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
