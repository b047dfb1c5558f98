"""Gives each busy eager worker a core of its own.

A new MindSpore process has a thread that spins for half a second, which is as long as most eager workers
live. On its own worker's core it only yields; left free, it slows the other workers.
"""

import contextlib
import mmap
import os
import threading
from collections.abc import Iterator

import psutil

# A byte for each core. The jobs' processes share this memory, and if two take one core at once, they only lose time.
_taken = mmap.mmap(-1, 2**13)
_lock = threading.Lock()


@contextlib.contextmanager
def own_core(pid: int) -> Iterator[None]:
    """Confines the process to one core, or to none in particular where all are taken."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    # This thread is about to wait, so its core will be free. Any other may be busy with another program.
    here = psutil.Process(threading.get_native_id()).cpu_num()
    with _lock:
        free = {core for core in allowed if not _taken[core]}
        chosen = free & {here} or set(sorted(free)[:1])
        for core in chosen:
            _taken[core] = 1
    try:
        _move(pid, chosen or allowed)
        yield
    finally:
        for core in chosen:
            _taken[core] = 0


def all_cores(pid: int) -> None:
    if hasattr(os, "sched_setaffinity"):
        _move(pid, os.sched_getaffinity(0))


def _move(pid: int, cores: set[int]) -> None:
    with contextlib.suppress(OSError):  # the worker has died, which the caller will notice
        for thread in os.listdir(f"/proc/{pid}/task"):
            os.sched_setaffinity(int(thread), cores)
