"""Samples from a framework's own database, such as PyTorch's OpInfo, cached by the framework's version."""

import hashlib
import inspect
import json
import os
from pathlib import Path

from difftest._data.callfile import read_calls
from difftest._data.calls import Call
from difftest._data.errors import IncompleteError, UsageError
from difftest._workers.backend_manager import BackendManager
from difftest._workers.backends import Backend
from difftest._workers.client import Worker, WorkerLost
from difftest._workers.environments import cache_folder

_FETCH_SECONDS = 600


class Databases:
    def __init__(self, manager: BackendManager) -> None:
        self.notes: list[str] = []  # what was left out, and why
        self._manager = manager
        self._workers: dict[str, Worker] = {}

    def borrow(self, kind: str, database: str, op: str) -> list[Call]:
        backend = self._manager.helper(kind)
        note = f"{kind} is not installed, so its {database} samples are left out"
        if backend:
            path = _folder_of(backend, database) / f"{op}.jsonl"
            try:
                if not path.exists():
                    self._fetch(backend, database, op, path)
                return list(read_calls(path))
            except (IncompleteError, UsageError, WorkerLost, OSError) as error:
                cause = error.message if isinstance(error, WorkerLost) else error
                note = f"some {database} samples of {kind} are left out, and the rest were run: {cause}"
        if note not in self.notes:
            self.notes.append(note)
        return []

    def _fetch(self, backend: Backend, database: str, op: str, path: Path) -> None:
        assert backend.parent
        if backend.name not in self._workers or not self._workers[backend.name].alive:
            self._workers[backend.name] = backend.parent.fork()
        lines = self._workers[backend.name].ask("samples", database, op, limit=_FETCH_SECONDS)
        if isinstance(lines, str):
            raise IncompleteError(lines)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        draft.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
        draft.replace(path)


def _folder_of(backend: Backend, database: str) -> Path:
    # The folder's name has a digest of the adapter's code too, since that code decides which samples are taken.
    folder = Path(inspect.getfile(type(backend.adapter))).parent
    code = b"".join(path.read_bytes() for path in sorted(folder.glob(f"{database}*.py")))
    version = next(iter(backend.info.versions.values()))
    return cache_folder() / database / f"{backend.kind}-{version}-{hashlib.sha256(code).hexdigest()[:8]}"
