"""A run's backends, started side by side, and the work that is done with them."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import json
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from difftest._data.callfile import read_calls
from difftest._data.calls import Call
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.outcomes import Target
from difftest._data.results import Result
from difftest._plan.selection import Unit
from difftest._run.assess import Assessor, checks_of
from difftest._run.gather import Source, Workers
from difftest._run.options import Options
from difftest._run.reference import Reference
from difftest._workers import backends
from difftest._workers.backends import Backend
from difftest._workers.client import Worker, WorkerLost
from difftest._workers.environments import cache_folder
from difftest._workers.pool import Pool

_DATABASE_LIMIT = 600


class Session:
    """Holds processes, so close it. `problems` make the run incomplete; `notes` are only told."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.backends = {name: self._find(name) for name in options.backends}
        self.reference = self.backends[options.reference]
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.referee_kind = next(
            (name for name in backends.entry_points() if backends.adapter_class(name).role == "referee"), None
        )
        self._started: dict[str, Backend] = {}
        self._helpers: dict[tuple[str, str | None], Backend | None] = {}
        self._references: OrderedDict[str, Reference] = OrderedDict()
        self._lenders: dict[str, Worker] = {}
        self._lock, self._helper_lock = threading.Lock(), threading.Lock()
        self._closed = False
        self.pool = Pool(self._started, options.timeout)

    def _find(self, name: str, python: str | None = None) -> Backend:
        pythons = {name: python} if python else self.options.python
        return backends.find(name, pythons, self.options.adapters, {"inductor": self.options.inductor})

    def launch_installed(self) -> None:
        """Lets the imports begin while the input is checked. A download, and any failure, wait for `start`."""
        for backend in self.backends.values():
            with contextlib.suppress(IncompleteError):
                self._launch(backend, install=False)

    def start(self) -> None:
        """A backend that does not start is a problem, and leaves `backends`."""
        failures: dict[str, IncompleteError] = {}

        def attempt(step: Callable[[Backend], None], backend: Backend) -> None:
            try:
                if backend.name not in failures:
                    step(backend)
            except IncompleteError as error:
                failures[backend.name] = error

        for backend in self.backends.values():
            attempt(partial(self._launch, install=self.options.install), backend)
        with ThreadPoolExecutor(len(self.backends)) as threads:
            try:
                list(threads.map(partial(attempt, Backend.await_ready), self.backends.values()))
            except BaseException:
                self.close()
                raise
        for name, error in failures.items():
            self.problems.append(f"the backend {name} did not start: {error}")
            del self.backends[name]

    def _launch(self, backend: Backend, install: bool) -> None:
        if self._closed:
            raise IncompleteError("the run has ended")
        if backend.parent is None:
            self._started[backend.name] = backend
            backend.launch(install=install, tuned=self.options.tuned, verbose=self.options.verbose)

    def close(self) -> None:
        self._closed = True
        for backend in list(self._started.values()):
            backend.close()

    def modes_of(self, backend: Backend) -> list[str]:
        if backend is self.reference and not self.options.self_check:
            return []
        return [mode for mode in backend.adapter.modes if self.options.wants("modes", mode)]

    def helper(self, kind: str, python: str | None = None) -> Backend | None:
        """A backend that the run was not asked to compare, started on first use if it is installed."""
        with self._helper_lock:
            if (kind, python) not in self._helpers:
                listed = (
                    each
                    for each in self.backends.values()
                    if each.kind == kind and each.parent and python in (None, each.python)
                )
                self._helpers[kind, python] = next(listed, None) or self._start_helper(kind, python)
            return self._helpers[kind, python]

    def _start_helper(self, kind: str, python: str | None) -> Backend | None:
        backend = self._find(kind, python)
        backend.name = f"{kind} (helper {len(self._helpers)})"
        try:
            self._launch(backend, install=False)
            backend.await_ready()
        except IncompleteError:
            return None
        return backend

    def workers(self, backend: Backend, device: str, *, batch: bool, fresh: Sequence[str] = ()) -> Workers:
        return Workers(self.pool, backend, device, self.options.seed, batch=batch, fresh=fresh)

    def source(self, backend: Backend, device: str) -> Source:
        # A new fork for each unit keeps one op's damage from the next. On an accelerator it would cost seconds.
        return self.workers(
            backend, device, batch=self.options.batch, fresh=["eager"] if device == "cpu" else []
        )

    def results(
        self, unit: Unit, source: Source, modes: Sequence[str]
    ) -> Iterator[tuple[Target, list[Result]]]:
        assessor = Assessor(source, self._reference_for(unit))
        try:
            for mode in modes:
                checks = checks_of(self.options, source.backend, mode)
                yield Target(source.backend.name, source.device, mode), assessor.results(unit, mode, checks)
        finally:
            source.close()

    def _reference_for(self, unit: Unit) -> Reference:
        with self._lock:
            if unit.id not in self._references:
                self._references[unit.id] = Reference(self)
                if len(self._references) > self.options.jobs + 1:
                    self._references.popitem(last=False)
            return self._references[unit.id]

    def borrow(self, kind: str, source: str, name: str) -> list[Call]:
        """Calls from a backend's own database, cached by the framework's version."""
        backend = self.helper(kind)
        if backend is None:
            self._note(f"{kind} is not installed, so its {source} samples are left out")
            return []
        path = _database_folder(backend, source) / f"{name}.jsonl"
        try:
            if not path.exists():
                self._fetch(backend, source, name, path)
            return list(read_calls(path))
        except (IncompleteError, UsageError, WorkerLost, OSError) as error:
            cause = error.message if isinstance(error, WorkerLost) else error
            self._note(f"some {source} samples of {kind} are left out, and the rest were run: {cause}")
            return []

    def _fetch(self, backend: Backend, source: str, name: str, path: Path) -> None:
        assert backend.parent
        if backend.name not in self._lenders or not self._lenders[backend.name].alive:
            self._lenders[backend.name] = backend.parent.fork()
        lines = self._lenders[backend.name].ask("samples", source, name, limit=_DATABASE_LIMIT)
        if isinstance(lines, str):
            raise IncompleteError(lines)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        draft.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
        draft.replace(path)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def _database_folder(backend: Backend, source: str) -> Path:
    # The adapter's code is in the name too, since it decides what is taken.
    folder = Path(inspect.getfile(type(backend.adapter))).parent
    code = b"".join(path.read_bytes() for path in sorted(folder.glob(f"{source}*.py")))
    version = next(iter(backend.versions.values()))
    return cache_folder() / source / f"{backend.kind}-{version}-{hashlib.sha256(code).hexdigest()[:8]}"
