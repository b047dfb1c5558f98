"""Values that outlast a run. Whatever goes wrong with their folder only costs a miss."""

import contextlib
import pickle
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diskcache

_WAIT_SECONDS = 5  # for another run's write
_BAN = b"banned "  # starts the key under which the time of a subject's last ban is kept
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


class DiskCache:
    """Each value is filed under a subject and a key. Past the size limit, those that were written first are dropped."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder, self._most_bytes, self._created = folder, most_bytes, time.time()
        self._lock = threading.Lock()
        # It is opened on first use, so that a run with --no-cache makes no folder.
        self._cache: diskcache.Cache | None = None
        self._is_usable = True

    def get(self, subject: bytes, key: bytes) -> Any:
        """None unless the value is older than this object: a newer one may be that of a call which is about to fail."""
        match self._attempt(lambda cache: cache.get(subject + key)):
            case (float(written), checksum, bytes(content)) if written < self._created:
                return pickle.loads(content) if checksum == zlib.crc32(subject + key + content) else None
        return None

    def put(self, *entries: tuple[bytes, bytes, Any]) -> None:
        """Each entry is a subject, a key and a value. They are written at once, since all jobs share one lock."""
        contents = [(subject, subject + key, pickle.dumps(value)) for subject, key, value in entries]

        def write(cache: diskcache.Cache) -> None:
            with cache.transact():
                for subject, name, content in contents:
                    if len(content) <= self._most_bytes // 8 and cache.get(_BAN + subject, 0) < self._created:
                        cache.set(name, (time.time(), zlib.crc32(name + content), content), tag=subject)

        if entries:
            self._attempt(write)

    def ban(self, *subjects: bytes) -> None:
        """Drops the subjects' values. No run that has begun by now stores more of them, in any of its processes."""

        def write(cache: diskcache.Cache) -> None:
            with cache.transact():
                for subject in set(subjects):
                    cache.evict(subject)
                    cache.set(_BAN + subject, time.time())

        self._attempt(write)

    def close(self) -> None:
        if self._cache is not None:
            self._attempt(diskcache.Cache.cull)
            self._cache.close()
        self._is_usable = False

    def _attempt(self, action: Callable[[diskcache.Cache], Any]) -> Any:
        """After a failure this run does without the cache. A damaged database is removed, so the next run has a new one."""
        with self._lock:
            try:
                return action(self._opened()) if self._is_usable else None
            except Exception as error:  # Damaged bytes can make diskcache raise nearly anything.
                self._is_usable = False
                may_be_intact = isinstance(error, (OSError, diskcache.Timeout, sqlite3.Error))
                if not may_be_intact or getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
                    with contextlib.suppress(OSError):
                        for path in self._folder.glob(f"{diskcache.core.DBNAME}*"):
                            path.unlink()
                return None

    def _opened(self) -> diskcache.Cache:
        if self._cache is None:
            # Values are unpickled, so whoever could write to the folder could run code as the user.
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._cache = diskcache.Cache(
                self._folder,
                _WAIT_SECONDS,
                size_limit=self._most_bytes,
                tag_index=True,
                sqlite_synchronous=0,
                # A value in a file of its own would be left behind, and uncounted, by a run that is killed.
                disk_min_file_size=2**62,
            )
        return self._cache
