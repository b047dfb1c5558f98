"""A session's use of the cache: which backends' outcomes it holds, and which calls are evicted."""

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
        self._disk = DiskCache(cache_folder() / "outcomes", int(options.cache_gigabytes * 1e9))
        self._caches: dict[Backend, BackendCache | None] = {}
        self._lock = threading.Lock()

    def backend_cache(self, backend: Backend) -> BackendCache | None:
        """The cache of the reference or the referee. None if caching is off, or the backend's build cannot be identified."""
        with self._lock:
            if backend not in self._caches:
                found = self._is_on and fingerprint(backend)
                self._caches[backend] = BackendCache(self._disk, found, backend.adapter) if found else None
            return self._caches[backend]

    def evict_failing(self, unit: Unit, results: Iterable[Result]) -> None:
        """Keeps failing calls out of the cache, so that a one-off wrong outcome of the reference is not replayed."""
        failing = {(result.op, result.sample) for result in results if result.failing}
        for planned in (planned for planned in unit.calls if planned.identity[:2] in failing):
            for call in (planned.call, *planned.call.parts()):
                self._disk.ban(call.digest)

    def close(self) -> tuple[int, int]:
        """How many outcomes came from the cache, and how many were asked of it."""
        self._disk.close()
        counts = [cache.counts for cache in self._caches.values() if cache]
        self._caches = dict.fromkeys(self._caches)
        return sum(counter[True] for counter in counts), sum(counter.total() for counter in counts)


def notes_on(taken: int, asked: int) -> list[str]:
    note = f"{taken:,} of {asked:,} outcomes of the reference and the referee came from the cache"
    return [f"{note}; --no-cache computes them all"] * bool(taken)
