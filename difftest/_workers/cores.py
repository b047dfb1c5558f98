"""Gives each busy eager worker a core of its own.

A new MindSpore process has a thread that spins for half a second, which is as long as most eager workers
live. On its own worker's core it only yields; left free, it slows the other workers.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

import psutil

_taken: set[int] = set()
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
        free = allowed - _taken
        chosen = free & {here} or set(sorted(free)[:1])
        _taken.update(chosen)
    try:
        with contextlib.suppress(OSError):  # the worker has died, which the caller will notice
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), chosen or allowed)
        yield
    finally:
        with _lock:
            _taken.difference_update(chosen)
