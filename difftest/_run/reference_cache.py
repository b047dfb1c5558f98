"""A session's use of the cache: which backends have a part in it, and what must leave it."""

import threading
from collections.abc import Iterable

from difftest._data.options import Options
from difftest._data.results import Result
from difftest._data.tasks import Unit
from difftest._execute.caching import BackendCache
from difftest._execute.disk_cache import DiskCache
from difftest._workers.backends import Backend
from difftest._workers.environments import cache_folder
from difftest._workers.fingerprints import fingerprint


class ReferenceCache:
    def __init__(self, options: Options) -> None:
        self._is_on = options.cache
        self._disk = DiskCache(
            cache_folder() / "outcomes" / "outcomes.sqlite", int(options.cache_gigabytes * 1e9)
        )
        self._shelves: dict[Backend, BackendCache | None] = {}
        self._lock = threading.Lock()

    def backend_cache(self, backend: Backend) -> BackendCache | None:
        """Ask only for a backend that serves as the reference or the referee."""
        with self._lock:
            if backend not in self._shelves:
                found = self._is_on and fingerprint(backend)
                self._shelves[backend] = BackendCache(self._disk, found, backend.adapter) if found else None
            return self._shelves[backend]

    def distrust(self, unit: Unit, results: Iterable[Result]) -> None:
        """A call that fails is asked of the reference anew in each run. So no unstable result comes from the cache."""
        failing = {(each.op, each.sample) for each in results if each.failing}
        for planned in (each for each in unit.calls if each.identity[:2] in failing):
            for call in (planned.call, *planned.call.parts()):
                self._disk.ban(call.digest)

    def close(self) -> tuple[int, int]:
        """How many outcomes came from the cache, and how many were asked of it."""
        self._disk.close()
        counts = [each.counts for each in self._shelves.values() if each]
        self._shelves = dict.fromkeys(self._shelves)
        return sum(each[True] for each in counts), sum(each.total() for each in counts)


def notes_on(taken: int, asked: int) -> list[str]:
    told = f"{taken:,} of {asked:,} outcomes of the reference and the referee came from the cache"
    return [f"{told}; --no-cache computes them all"] * bool(taken)
