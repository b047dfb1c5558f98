"""Starts a run's backends side by side, and ends them together."""

import contextlib
import os
import threading
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from difftest._data.errors import IncompleteError
from difftest._workers.backends import Backend
from difftest._workers.parents import ParentProcess
from difftest._workers.pool import Pool

# Given a backend's name, and an interpreter to use in place of the user's choice, this finds the backend.
Find = Callable[[str, str | None], Backend]


class BackendManager:
    """A run's backends, their helpers and the pool of their workers. It holds processes, so close it."""

    def __init__(
        self,
        names: Iterable[str],
        find: Find,
        timeout: float,
        tuned: bool,
        verbose: bool,
        workers_per_card: int,
    ) -> None:
        self.backends = {name: find(name, None) for name in names}
        self.failures: dict[str, IncompleteError] = {}  # why each backend that did not start failed
        self._find, self._tuned, self._verbose = find, tuned, verbose
        self.launched: dict[str, Backend] = {}  # the helpers too
        self.start_helper: Callable[[str, str | None], Backend | None] = self._start_helper
        self._helpers: dict[tuple[str, str | None], Backend | None] = {}
        self._lock = threading.Lock()
        self._closed = False
        self.pool = Pool(self.launched, timeout, workers_per_card)

    def launch_installed(self) -> None:
        """Begins the frameworks' imports while the input is still checked. Downloads and failures wait for `start`."""
        for backend in self.backends.values():
            with contextlib.suppress(IncompleteError):
                self._launch(backend, install=False)

    def start(self, *, install: bool) -> None:
        def attempt(action: Callable[[Backend], None], backend: Backend) -> None:
            try:
                if backend.name not in self.failures:
                    action(backend)
            except IncompleteError as error:
                self.failures[backend.name] = error

        for backend in self.backends.values():
            attempt(partial(self._launch, install=install), backend)
        with ThreadPoolExecutor(len(self.backends)) as threads:
            try:
                list(threads.map(partial(attempt, Backend.await_ready), self.backends.values()))
            except BaseException:
                self.close()
                raise

    def add(self, backend: Backend) -> None:
        """Starts one more backend, whose environment is already built. It raises if the backend does not start."""
        self._launch(backend, install=False)
        backend.await_ready()
        self.backends[backend.name] = backend

    def helper(self, kind: str, python: str | None = None) -> Backend | None:
        """A backend of this kind, such as the referee. If the run has none, one is started on first use if it is installed."""
        with self._lock:
            if (kind, python) not in self._helpers:
                started = (self.backends[name] for name in self.backends if name not in self.failures)
                of_kind = (backend for backend in started if backend.kind == kind)
                fitting = (backend for backend in of_kind if python in (None, backend.python))
                self._helpers[kind, python] = next(fitting, None) or self.start_helper(kind, python)
            return self._helpers[kind, python]

    def launch_helper(self, kind: str) -> None:
        """Begins the imports of a helper that is going to be asked for."""
        if all(backend.kind != kind for backend in self.backends.values()):
            with contextlib.suppress(IncompleteError):
                self._launched_helper(kind, None)

    def _start_helper(self, kind: str, python: str | None) -> Backend | None:
        try:
            (backend := self._launched_helper(kind, python)).await_ready()
        except IncompleteError:
            return None
        return backend

    def _launched_helper(self, kind: str, python: str | None) -> Backend:
        # A case's own reference is named in the results for its faults, so a helper takes its kind's name where it can.
        is_free = python is None and kind not in self.backends
        name = kind if is_free else f"{kind} (helper {zlib.crc32(os.fsencode(python or ''))})"
        if name not in self.launched:
            backend = self._find(kind, python)
            backend.name = name
            self._launch(backend, install=False)
        return self.launched[name]

    def _launch(self, backend: Backend, install: bool) -> None:
        if self._closed:
            raise IncompleteError("the run has ended")
        if backend.parent is None:
            self.launched[backend.name] = backend
            backend.launch(install=install, tuned=self._tuned, verbose=self._verbose)

    def close(self) -> None:
        self._closed = True
        launched = list(self.launched.values())
        # A framework's processes take a while to give back their memory, which they can do side by side.
        for backend in launched:
            if isinstance(backend.parent, ParentProcess):
                backend.parent.kill()
        for backend in launched:
            backend.close()
