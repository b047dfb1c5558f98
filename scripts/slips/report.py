"""Runs the trials on every core, and prints their figures."""

import itertools
import multiprocessing
import os
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from slips.judging import STEPS
from slips.sources import sources_of
from slips.trials import FAINT, SLIP, trials


def measure(jobs):
    cores = sorted(os.sched_getaffinity(0))[: len(jobs)]
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(len(cores)) as pool:
        queue = manager.Queue()
        for job in [*jobs, *[None] * len(cores)]:
            queue.put(job)
        parts = [pool.submit(_listed, queue, core) for core in cores]
        return list(itertools.chain.from_iterable(part.result() for part in parts))


def _listed(queue, core):
    # MindSpore's threads spin while they wait, so two jobs that share cores slow each other.
    os.sched_setaffinity(0, {core})
    results = []
    for trial in trials(iter(queue.get, None)):
        results.append(trial)
        if is_wrongly_judged(trial):
            print(described(trial), file=sys.stderr, flush=True)
    return results


def is_slip(trial):
    return trial.sort in ("slip", "slip beside a rewrite")


def is_right(trial):
    return trial.sort in ("right", "rewrite")


def is_missed(trial):
    """A run that is merely incomplete has not caught the slip."""
    return is_slip(trial) and not trial.judgement.guilty


def is_misplaced(trial):
    return is_slip(trial) and trial.judgement.guilty[:1] not in ((), (trial.module,))


def is_false_alarm(trial):
    return is_right(trial) and bool(trial.judgement.guilty or trial.judgement.incomplete)


def is_wrongly_judged(trial):
    return is_missed(trial) or is_misplaced(trial) or is_false_alarm(trial)


def _is_faint_and_unseen(trial):
    return trial.sort == "faint" and not trial.judgement.guilty


def described(trial):
    guilty, _, message = trial.judgement
    wanted = "" if is_right(trial) else f" in {trial.module!r}, moving {trial.movement:.3g}"
    found = f"guilty {list(guilty)}" if guilty else "incomplete" if trial.judgement.incomplete else "passes"
    return (
        f"{trial.model} {trial.dtype}, {trial.operator}{wanted}: {trial.change}: {found} {message}".rstrip()
    )


def _shares(slips):
    caught = sum(bool(trial.judgement.guilty) for trial in slips)
    first = sum(trial.judgement.guilty[:1] == (trial.module,) for trial in slips)
    return f"{len(slips):6} " + (
        f"{caught / len(slips):8.1%} {first / len(slips):8.1%}" if slips else " " * 17
    )


def _table(title, results, key):
    groups = defaultdict(list)
    for trial in results:
        if is_slip(trial) or is_right(trial):
            groups[key(trial)].append(trial)
    yield f"\n{title:28} {'slips':>6} {'fail':>8} {'first':>8} {'right':>6} {'fail':>5}"
    for name, group in sorted(groups.items()):
        right = list(filter(is_right, group))
        yield f"{name:28} {_shares(list(filter(is_slip, group)))} {len(right):6} {sum(map(is_false_alarm, right)):5}"


def lines(results):
    faint = [trial for trial in results if trial.sort == "faint"]
    listed = {
        "Slips that do not fail": filter(is_missed, results),
        "Slips with another first guilty module": filter(is_misplaced, results),
        "Right ports that fail": filter(is_false_alarm, results),
        "Faint mutants that do not fail": filter(_is_faint_and_unseen, results),
    }
    for title, chosen in listed.items():
        yield f"{title}:"
        yield from sorted(f"  {described(trial)}" for trial in chosen)
    yield "\nMutants that are left out:"
    for reason, count in Counter(trial.sort for trial in results if not trial.judgement).most_common():
        yield f"{count:6} since {reason}"
    yield f"{len(faint):6} since it is faint: it moves a result by {FAINT} to {SLIP} times the right port's error"
    for field in ("operator", "model", "dtype", "sort"):
        yield from _table(field, results, lambda trial, field=field: getattr(trial, field))
    yield from _table("", results, lambda _: "all")
    yield f"{'faint, not counted':28} {_shares(faint)}"


def keep_misses(results, folder):
    """Writes a folder for each trial that is listed, in which `difftest model` can be run."""
    listed = (trial for trial in results if is_wrongly_judged(trial) or _is_faint_and_unseen(trial))
    for number, trial in enumerate(listed):
        own = Path(folder, f"{number}-{trial.model}-{trial.dtype}-{trial.operator}".replace(" ", "-"))
        own.mkdir(parents=True, exist_ok=True)
        command = (
            f"difftest model net.py --port ms=port.py --backends ms,torch --steps {STEPS} --seed {trial.seed}"
        )
        comments = "".join(f"# {line}\n" for line in (*described(trial).splitlines(), command))
        (own / "net.py").write_text(sources_of(trial.model, trial.dtype)[0], encoding="utf-8")
        (own / "port.py").write_text(comments + trial.source, encoding="utf-8")
