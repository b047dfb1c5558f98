"""Makes a run of ops, and accounts for its CPU time by stage and by process.

    python scripts/phases.py OPTIONS.json

The file has the keywords of `difftest.run`. With `like`, the folder of another run, only that run's calls are made.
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


def _tree(process):
    return [process, *process.children(recursive=True)]


def _cpu_seconds(processes):
    """Those of their children that have ended count too."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


class Account(Progress):
    def __init__(self):
        self.stages, self.memory = defaultdict(Counter), 0
        self._stage, self._before, self._next_look = "Starting", Counter(), 0

    def stage(self, name, total):
        now = Counter({FIRST: time.process_time()})
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                *_, script, setup = child.cmdline()
                kind = (
                    json.loads(setup)["adapter"].partition(":")[2]
                    if script.endswith("bootstrap.py")
                    else JOBS
                )
                now[kind] += _cpu_seconds(_tree(child))
        self.stages[self._stage] += now - self._before
        self._stage, self._before = name, now


def measure_memory(account):
    """Pages that forks share count once."""
    total = 0
    for process in _tree(psutil.Process()):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    account.memory = max(account.memory, total)


def main(given):
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    like, account, plan = given.pop("like", ""), Account(), None
    options = resolve(given)
    if like:
        rows = map(json.loads, Path(like, "results.jsonl").read_text().splitlines())
        plan = Narrowed(selection_for(options), {(row["op"], row["sample"]) for row in rows})

    class Accounted(Local):
        def close(self):
            if not account.memory:
                account.stage("Concluding", 0)
                measure_memory(account)
            super().close()

    ending = pipeline.execute(options, account, Accounted, plan=plan)
    with contextlib.redirect_stdout(None):
        terminal.show(ending)
    account.stage("", 0)
    print(json.dumps({"stages": account.stages, "memory": account.memory}))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
