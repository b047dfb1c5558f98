"""Runs the trials on every core, and prints their figures."""

import itertools
import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from power.trials import trials


def measure(ops=(), seed=0):
    shards = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(shards) as pool:
        parts = [pool.submit(_listed, list(ops), seed, shard, shards) for shard in range(shards)]
        return sorted(itertools.chain.from_iterable(part.result() for part in parts))


def _listed(*arguments):
    return list(trials(*arguments))


def is_survivor(trial):
    return trial.is_fault and trial.verdict != "differ"


def is_false_alarm(trial):
    return not trial.is_fault and trial.verdict not in ("agree", "skipped")


def grouped(results, *fields):
    groups = defaultdict(list)
    for trial in results:
        groups[" ".join(getattr(trial, field) for field in fields)].append(trial)
    return dict(sorted(groups.items()))


def share_caught(results):
    faults = sum(trial.is_fault for trial in results)
    return 1 - sum(map(is_survivor, results)) / faults if faults else None


def lines(results):
    for title, test in (("Survivors", is_survivor), ("False alarms", is_false_alarm)):
        yield f"{title}:"
        for trial in filter(test, results):
            place = f"{trial.op} {trial.sample}, {trial.inputs} in {trial.dtype}, {trial.check}"
            yield f"  {place}: {trial.change}: {trial.verdict} {trial.message}".rstrip()
    for fields in (("family",), ("inputs",), ("change",), ("check", "dtype"), ()):
        yield f"\n{' and '.join(fields) or 'all':26} {'faults':>7} {'caught':>8} {'twins':>7} {'alarms':>7} {'skipped':>8}"
        for name, group in grouped(results, *fields).items():
            harmless, share = [trial for trial in group if not trial.is_fault], share_caught(group)
            caught, skipped = (
                "" if share is None else f"{share:.2%}",
                sum(t.verdict == "skipped" for t in harmless),
            )
            counts = f"{len(harmless):7} {sum(map(is_false_alarm, group)):7} {skipped:8}"
            yield f"{name:26} {len(group) - len(harmless):7} {caught:>8} {counts}"
