"""A session's use of the cache: which backends' outcomes it holds, and which calls are evicted."""

import threading
from collections import Counter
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
        self._lock, self._reported = threading.Lock(), Counter[bool]()

    def backend_cache(self, backend: Backend) -> BackendCache | None:
        """The cache of the reference or the referee. None if caching is off, or the backend's build cannot be identified."""
        with self._lock:
            if backend not in self._caches:
                if self._is_on and backend.fingerprint is None:
                    backend.fingerprint = fingerprint(backend)
                found = backend.fingerprint
                self._caches[backend] = BackendCache(self._disk, found, backend.adapter) if found else None
            return self._caches[backend]

    def evict_failing(self, unit: Unit, results: Iterable[Result]) -> None:
        """Keeps failing calls out of the cache, so that a one-off wrong outcome of the reference is not replayed."""
        failing = {(result.op, result.sample) for result in results if result.failing}
        calls = (planned.call for planned in unit.calls if planned.identity[:2] in failing)
        if self._is_on and failing:
            self._disk.ban(*(own.digest for call in calls for own in (call, *call.parts())))

    def take_counts(self) -> Counter[bool]:
        """The outcomes since the last time, by whether they came from the cache."""
        with self._lock:
            counts = sum((cache.counts.copy() for cache in self._caches.values() if cache), Counter[bool]())
            new, self._reported = counts - self._reported, counts
        return new

    def close(self) -> None:
        self._disk.close()
