"""The host's end of a backend's processes."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import json
import os
import shutil
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any, Literal

import psutil

from difftest._data.errors import IncompleteError
from difftest._source.scripts import adding_packages
from difftest._workers.call_clock import CallClock
from difftest._workers.cores import own_core
from difftest.adapter import Adapter

IMPORT_LIMIT = 600
_DYING_SECONDS = 5
_CLOCK_SECONDS = 0.25  # between two readings of a call's clock

# A backend under test has tuned workers, with one thread, and threaded ones. A reference has workers for pure steps
# and others for impure ones, which may change their process, so that the pure steps' outcomes can be cached.
Kind = Literal["tuned", "threaded", "pure", "impure"]


@dataclass
class WorkerLost(Exception):
    status: Literal["crash", "timeout"]
    message: str
    killed: bool = False  # it died of SIGKILL, which no fault in a framework raises


def package_folders(adapter: Adapter) -> dict[str, str]:
    """The folder that holds each top-level package that the adapter needs."""
    modules = {cls.__module__ for cls in type(adapter).__mro__ if issubclass(cls, Adapter)}
    folders = {}
    for name in {module.partition(".")[0] for module in modules}:
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        folders[name] = str(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0])
    return folders


def users_path(python: str) -> list[str]:
    """The folders of PYTHONPATH. Another interpreter cannot use the packages that were installed for ours."""
    own = {os.path.realpath(folder) for folder in site.getsitepackages()} if python != sys.executable else ()
    folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [os.path.abspath(folder) for folder in folders if os.path.realpath(folder) not in own]


class Parent:
    """A process that has imported a framework. It starts at once; `greeting` waits for the import."""

    def __init__(
        self, adapter: Adapter, python: str, *, tuned: bool, verbose: bool, packages: str = ""
    ) -> None:
        self.tuned, self.verbose, self.spins = tuned, verbose, adapter.spins
        # Frameworks write into the working folder, which must not be the user's.
        self.scratch = Path(tempfile.mkdtemp(prefix="difftest-"))
        self._lock = threading.Lock()
        self._serial = itertools.count()
        host_end, child_end = socket.socketpair()
        # The watchdog process reads this pipe, and ends the backend when our end of it closes.
        watchdog_pipe, self._watchdog_pipe = os.pipe()
        setup = {
            "adapter": f"{type(adapter).__module__}:{type(adapter).__qualname__}",
            "packages": package_folders(adapter),
            "settings": dict(adapter.settings),
            "control": child_end.fileno(),
            "watchdog_pipe": watchdog_pipe,
            "scratch": str(self.scratch),
            "adding_packages": packages and adding_packages(packages),
            "last_on_path": users_path(python),
        }
        # Our own interpreter keeps its path, which may hold a build from source. Another must find its own
        # framework first, and gets the user's folders after its own.
        isolation = "-P" if python == sys.executable else "-I"
        environment = {**os.environ, "TMPDIR": str(self.scratch)}
        if tuned:
            environment["OPENBLAS_NUM_THREADS"] = "1"  # this is NumPy's BLAS, not a framework's
        try:
            with child_end, (self.scratch / "parent.log").open("wb") as log:
                self.process = subprocess.Popen(
                    [python, isolation, str(Path(__file__).with_name("bootstrap.py")), json.dumps(setup)],
                    cwd=self.scratch,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=2 if verbose else log,
                    stderr=subprocess.STDOUT,
                    pass_fds=(child_end.fileno(), watchdog_pipe),
                    start_new_session=True,
                )
        except OSError:
            host_end.close()
            os.close(self._watchdog_pipe)
            shutil.rmtree(self.scratch)
            raise
        finally:
            os.close(watchdog_pipe)
        self._control = Connection(host_end.detach())

    def greeting(self) -> dict[str, Any]:
        try:
            if not self._control.poll(IMPORT_LIMIT):
                raise IncompleteError(f"its import took over {IMPORT_LIMIT} s")
            greeting: dict[str, Any] = self._control.recv()
        except (EOFError, OSError):
            ending = _ending(self.process.wait())
            raise IncompleteError(f"{ending}. {_tail(self.scratch / 'parent.log')}") from None
        return greeting

    def fork(
        self,
        device: str = "cpu",
        mode: str = "eager",
        check: str = "output",
        index: int = 0,
        kind: Kind = "tuned",
        threads: int = 0,
    ) -> Worker:
        """A threaded worker has as many threads as the framework chooses, unless `threads` says how many."""
        log = None if self.verbose else self.scratch / f"worker-{next(self._serial)}.log"
        role = {"device": device, "mode": mode, "check": check, "index": index, "threads": threads}
        role |= {"tuned": self.tuned and kind != "threaded", "under_test": kind in ("tuned", "threaded")}
        host_end, child_end = socket.socketpair()
        for end in (host_end, child_end):
            # With the usual buffer, the two processes would take turns several times for each long tensor.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**21)
        with host_end, child_end, self._control_channel():
            self._control.send(("fork", {**role, "log": log and str(log)}))
            send_handle(self._control, child_end.fileno(), self.process.pid)
            has_one_thread = (mode, device) == ("eager", "cpu") and bool(role["tuned"])
            connection = Connection(host_end.detach())
            return Worker(self, self._control.recv(), connection, log, index, has_one_thread)

    def reap(self, pid: int) -> int:
        with self._control_channel():
            # The worker has not been waited for, so its id cannot have passed to another process.
            os.kill(pid, signal.SIGKILL)
            self._control.send(("wait", pid))
            return int(self._control.recv())

    @contextlib.contextmanager
    def _control_channel(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (EOFError, OSError):
                raise IncompleteError("a backend's parent process has ended") from None

    def close(self) -> None:
        if self._watchdog_pipe < 0:
            return
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self._watchdog_pipe)
        self._watchdog_pipe = -1
        # The watchdog process removes the folder too, but it may not have started yet.
        shutil.rmtree(self.scratch, ignore_errors=True)


class Worker:
    def __init__(
        self,
        parent: Parent,
        pid: int,
        connection: Connection,
        log: Path | None,
        index: int,
        has_one_thread: bool,
    ) -> None:
        self._has_one_thread = has_one_thread
        self.parent, self.pid, self.index = parent, pid, index
        self._connection, self._log = connection, log
        self.steps_done = 0
        self.alive = True
        self._closing = threading.Lock()

    def confined(self) -> contextlib.AbstractContextManager[None]:
        """While it is busy, a worker whose other threads only spin is kept to one core."""
        return own_core(self.pid) if self._has_one_thread and self.parent.spins else contextlib.nullcontext()

    def pause(self) -> None:
        """Stops the worker until the next request: MindSpore's idle threads spin, and would take the others' cores."""
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        if self.parent.spins and self.alive and self.parent.process.returncode is None:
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
            last_line = _tail(self._log) if self._log else ""
            self._await_end()
            code = self.close()
            message = f"{_ending(code)}. {last_line}".strip()
            raise WorkerLost("crash", message, killed=code == -signal.SIGKILL) from None
        self.close()
        raise WorkerLost("timeout", f"no answer in {limit:g} s")

    def _answers_within(self, limit: float) -> bool:
        step = min(limit, _CLOCK_SECONDS)
        # Nearly every call ends here, and is spared the cost of a clock.
        if self._connection.poll(step):
            return True
        clock = CallClock(self.pid)
        while not self._connection.poll(step):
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
        return [psutil.Process(pid) for pid in (self.pid, self.parent.process.pid)]

    def close(self) -> int:
        # Another thread may end a worker that waits, to make room on its card.
        with self._closing:
            if not self.alive:
                return 0
            try:
                return self.parent.reap(self.pid)
            finally:
                self.alive = False
                self._connection.close()
                if self._log:
                    self._log.unlink(missing_ok=True)


def _ending(code: int) -> str:
    return f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


def _tail(log: Path) -> str:
    with contextlib.suppress(OSError):
        lines = log.read_bytes()[-2000:].decode(errors="replace").strip().splitlines()
        return lines[-1].strip()[:300] if lines else ""
    return ""
