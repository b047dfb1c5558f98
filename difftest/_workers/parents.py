"""The host's end of a backend's parent process, which has imported the framework and forks the workers."""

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
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

from difftest._data.errors import IncompleteError
from difftest._source.scripts import adding_packages
from difftest._workers.client import Control, Traits, Worker, ending_of, last_line_of
from difftest.adapter import Adapter

IMPORT_LIMIT = 600

# A backend under test has tuned workers, with one thread, and threaded ones. A reference has workers for pure steps
# and others for impure ones, which may change their process, so that the pure steps' outcomes can be cached.
Kind = Literal["tuned", "threaded", "pure", "impure"]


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


class Parent(ABC):
    """Forks a backend's workers from a process that has imported its framework."""

    def __init__(self, traits: Traits) -> None:
        self.traits, self._serial = traits, itertools.count()

    @abstractmethod
    def control(self, mode: str) -> Control: ...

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
        traits, control = self.traits, self.control(mode)
        log = None if traits.verbose else traits.scratch / f"worker-{control.pid}-{next(self._serial)}.log"
        role = {"device": device, "mode": mode, "check": check, "index": index, "threads": threads}
        role |= {"tuned": traits.tuned and kind != "threaded", "under_test": kind in ("tuned", "threaded")}
        host_end, child_end = socket.socketpair()
        for end in (host_end, child_end):
            # With the usual buffer, the two processes would take turns several times for each long tensor.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**21)
        with host_end, child_end:
            pid = control.fork({**role, "log": log and str(log)}, child_end.fileno())
            has_one_thread = (mode, device) == ("eager", "cpu") and bool(role["tuned"])
            return Worker(traits, control, pid, Connection(host_end.detach()), log, index, has_one_thread)


class SharedParent(Parent):
    """A job's own copies of the host's parent. A fork takes milliseconds, so many jobs would queue at a single one.

    There is a copy for each mode, since the original imports what a mode needs only when that is first asked for.
    """

    def __init__(self, traits: Traits, connect: Callable[[str], Control]) -> None:
        super().__init__(traits)
        self._connect, self._lock = cache(connect), threading.Lock()

    def control(self, mode: str) -> Control:
        with self._lock:
            return self._connect(mode)


class ParentProcess(Parent):
    """The process that imports a framework. It starts at once; `greeting` waits for the import."""

    def __init__(
        self, adapter: Adapter, python: str, *, tuned: bool, verbose: bool, packages: str = ""
    ) -> None:
        scratch = Path(tempfile.mkdtemp(prefix="difftest-"))
        super().__init__(Traits(tuned, verbose, adapter.spins, scratch))
        host_end, child_end = socket.socketpair()
        # The watchdog process reads this pipe, and ends the backend when our end of it closes.
        watchdog_pipe, self._watchdog_pipe = os.pipe()
        setup = {
            "adapter": f"{type(adapter).__module__}:{type(adapter).__qualname__}",
            "packages": package_folders(adapter),
            "settings": dict(adapter.settings),
            "control": child_end.fileno(),
            "watchdog_pipe": watchdog_pipe,
            "scratch": str(scratch),
            "adding_packages": packages and adding_packages(packages),
            "last_on_path": users_path(python),
        }
        # Our own interpreter keeps its path, which may hold a build from source. Another must find its own
        # framework first, and gets the user's folders after its own.
        isolation = "-P" if python == sys.executable else "-I"
        environment = {**os.environ, "TMPDIR": str(scratch)}
        if tuned:
            environment["OPENBLAS_NUM_THREADS"] = "1"  # this is NumPy's BLAS, not a framework's
        try:
            with child_end, (scratch / "parent.log").open("wb") as log:
                self.process = subprocess.Popen(
                    [python, isolation, str(Path(__file__).with_name("bootstrap.py")), json.dumps(setup)],
                    cwd=scratch,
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
            shutil.rmtree(scratch)
            raise
        finally:
            os.close(watchdog_pipe)
        self._control = Control(self.process.pid, Connection(host_end.detach()))

    def control(self, mode: str) -> Control:
        return self._control

    def greeting(self) -> dict[str, Any]:
        try:
            if not self._control.connection.poll(IMPORT_LIMIT):
                raise IncompleteError(f"its import took over {IMPORT_LIMIT} s")
            greeting: dict[str, Any] = self._control.connection.recv()
        except (EOFError, OSError):
            ending = ending_of(self.process.wait())
            raise IncompleteError(f"{ending}. {last_line_of(self.traits.scratch / 'parent.log')}") from None
        return greeting

    def kill(self) -> None:
        """Ends the process and all its forks, and does not wait for that."""
        if not self._control.has_ended and self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self._control.has_ended = True

    def close(self) -> None:
        if self._watchdog_pipe < 0:
            return
        self.kill()
        self.process.wait()
        os.close(self._watchdog_pipe)
        self._watchdog_pipe = -1
        # The watchdog process removes the folder too, but it may not have started yet.
        shutil.rmtree(self.traits.scratch, ignore_errors=True)
