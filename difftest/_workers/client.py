"""The host's end of a worker, and of the process that forked it."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from difftest._data.errors import IncompleteError
from difftest._workers.call_clock import CallClock
from difftest._workers.cores import all_cores, own_core

_DYING_SECONDS = 5
_CLOCK_SECONDS = 0.25  # between two readings of a call's clock
_UNTIMED_SHARE = 0.05  # of a call's limit, which passes before its clock starts


@dataclass
class WorkerLost(Exception):
    status: Literal["crash", "timeout"]
    message: str
    killed: bool = False  # it died of SIGKILL, which no fault in a framework raises


class Traits(NamedTuple):
    tuned: bool
    verbose: bool
    spins: bool
    scratch: Path  # Frameworks write into the working folder, which must not be the user's.


class Control:
    """The connection to a process that forks workers."""

    def __init__(self, pid: int, connection: Connection) -> None:
        self.pid, self.connection = pid, connection
        self.has_ended = False  # the ids of its workers may then have passed to other processes
        self._lock = threading.Lock()

    def fork(self, role: dict[str, Any], descriptor: int) -> int:
        return self._fork("fork", role, descriptor)

    def split(self, mode: str, descriptor: int) -> None:
        """Makes a copy of the process, which takes its requests from that socket and first sends its id there."""
        self._fork("split", {"mode": mode}, descriptor)

    def _fork(self, request: str, role: dict[str, Any], descriptor: int) -> int:
        with self._in_turn():
            self.connection.send((request, role))
            send_handle(self.connection, descriptor, self.pid)
            return int(self.connection.recv())

    def reap(self, pid: int) -> int:
        with self._in_turn():
            # The worker has not been waited for, so its id cannot have passed to another process.
            os.kill(pid, signal.SIGKILL)
            self.connection.send(("wait", pid))
            return int(self.connection.recv())

    @contextlib.contextmanager
    def _in_turn(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (EOFError, OSError):
                raise IncompleteError("a backend's parent process has ended") from None


class Worker:
    def __init__(
        self,
        traits: Traits,
        control: Control,
        pid: int,
        connection: Connection,
        log: Path | None,
        index: int,
        has_one_thread: bool,
    ) -> None:
        self._has_one_thread = has_one_thread
        self.traits, self._control, self.pid, self.index = traits, control, pid, index
        self._connection, self._log = connection, log
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)
        self.steps_done = 0
        self.alive = True
        self._closing = threading.Lock()

    @contextlib.contextmanager
    def confined(self, needs_no_threads: bool = False) -> Iterator[None]:
        """While it is busy, a worker whose other threads only spin is kept to one core."""
        if not (self.traits.spins and (self._has_one_thread or needs_no_threads)):
            yield
            return
        with own_core(self.pid):
            yield
        if needs_no_threads and self.alive:
            all_cores(self.pid)

    def pause(self) -> None:
        """Stops the worker until the next request: MindSpore's idle threads spin, and would take the others' cores."""
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        if self.traits.spins and self.alive and not self._control.has_ended:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def request(self, method: str, *arguments: Any) -> None:
        self._signal(signal.SIGCONT)
        # A worker that has died is noticed by `reply`.
        with contextlib.suppress(OSError):
            self._connection.send((method, arguments))

    def reply(self, limit: float) -> Any:
        try:
            if self._answers_within(limit):
                return self._connection.recv()
        except (EOFError, OSError):
            last_line = last_line_of(self._log) if self._log else ""
            self._await_end()
            code = self.close()
            message = f"{ending_of(code)}. {last_line}".strip()
            raise WorkerLost("crash", message, killed=code == -signal.SIGKILL) from None
        self.close()
        raise WorkerLost("timeout", f"no answer in {limit:g} s")

    def _answers_within(self, limit: float) -> bool:
        step = min(limit, _CLOCK_SECONDS)
        # Nearly every call ends here, and is spared the cost of a clock, which looks at all the machine's processes.
        if self._readable.poll(1000 * max(step, limit * _UNTIMED_SHARE)):
            return True
        clock = CallClock(self.pid)
        while not self._readable.poll(1000 * step):
            if clock.seconds() >= limit:
                return False
        return True

    def _await_end(self) -> None:
        """Waits for a dying worker to end. It closes its socket first, and a kill then would hide how it really ended."""
        deadline = time.monotonic() + _DYING_SECONDS
        with contextlib.suppress(psutil.Error):
            while psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.001)

    def ask(self, method: str, *arguments: Any, limit: float) -> Any:
        self.request(method, *arguments)
        reply = self.reply(limit)
        self.pause()
        return reply

    def memory(self) -> int:
        """How many bytes the worker has grown past its parent."""
        try:
            own, parents = (process.memory_info().rss for process in self._processes)
        except psutil.Error:
            return 0
        return int(own - parents)

    @cached_property
    def _processes(self) -> list[psutil.Process]:
        return [psutil.Process(pid) for pid in (self.pid, self._control.pid)]

    def close(self) -> int:
        # Another thread may end a worker that waits, to make room on its card.
        with self._closing:
            if not self.alive:
                return 0
            try:
                return self._control.reap(self.pid)
            finally:
                self.alive = False
                self._connection.close()
                if self._log:
                    self._log.unlink(missing_ok=True)


def ending_of(code: int) -> str:
    return f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


def last_line_of(log: Path) -> str:
    with contextlib.suppress(OSError):
        lines = log.read_bytes()[-2000:].decode(errors="replace").strip().splitlines()
        return lines[-1].strip()[:300] if lines else ""
    return ""
