"""How long a worker has had for its call. Time that it spent waiting for a core, or loading code, does not count."""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

import psutil

# An import reads far more than this between two readings of the clock, and a loop that polls a file far less.
_LOADING_BYTES = 2**16
# Only this much loading is left out, so that a call which reads files for ever still times out.
_MOST_LOADING_SECONDS = 120


class _ThreadTimes(NamedTuple):
    running: float = 0
    waiting: float = 0  # ready to run, but without a core


class CallClock:
    """The seconds that count against one call's limit. Outside Linux these are the wall time.

    Read it a few times a second, since a thread's times vanish with it.
    """

    def __init__(self, pid: int) -> None:
        self._pid, self._start = pid, time.monotonic()
        self._threads, self._bytes_read = _thread_times(pid), _bytes_read(pid)
        self._running = self._waiting = self._loading = 0.0

    def seconds(self) -> float:
        threads, bytes_read = _thread_times(self._pid), _bytes_read(self._pid)
        pairs = [(now, self._threads.get(thread, _ThreadTimes())) for thread, now in threads.items()]
        self._running += sum(now.running - before.running for now, before in pairs)
        # The call may depend on any thread, so the longest wait counts. A sleeping thread, as in a deadlock, adds none.
        self._waiting += max((now.waiting - before.waiting for now, before in pairs), default=0)
        # A worker's threads also keep each other waiting, so its running time per core is a lower bound.
        used = max(time.monotonic() - self._start - self._waiting, self._running / _core_count(self._pid))
        if bytes_read - self._bytes_read >= _LOADING_BYTES:
            self._loading = min(used, _MOST_LOADING_SECONDS)
        self._threads, self._bytes_read = self._threads | threads, bytes_read
        return used - self._loading


def _thread_times(pid: int) -> dict[str, _ThreadTimes]:
    """The times of each thread, by its id. The worker's children count too, since it may be waiting for a compiler."""
    pids, found = [pid], {}
    with contextlib.suppress(psutil.Error):
        pids += [child.pid for child in psutil.Process(pid).children(recursive=True)]
    for process in pids:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{process}/task"):
                with contextlib.suppress(OSError, ValueError):
                    running, waiting, _ = Path(f"/proc/{process}/task/{thread}/schedstat").read_text().split()
                    found[thread] = _ThreadTimes(int(running) / 1e9, int(waiting) / 1e9)
    return found


def _bytes_read(pid: int) -> int:
    with contextlib.suppress(psutil.Error, AttributeError):
        return int(psutil.Process(pid).io_counters().read_chars)
    return 0


def _core_count(pid: int) -> int:
    with contextlib.suppress(OSError, AttributeError):
        return len(os.sched_getaffinity(pid))
    return 1
