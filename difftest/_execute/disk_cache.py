"""Values that outlast a run, in SQLite. Whatever goes wrong with the file, it only costs a miss."""

import contextlib
import pickle
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_BUFFER_BYTES = 2**21
_WAIT_SECONDS = 5
_SCHEMA = """\
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
PRAGMA journal_size_limit = 4000000;
CREATE TABLE IF NOT EXISTS entries (
    number INTEGER PRIMARY KEY AUTOINCREMENT, subject BLOB, key BLOB, checksum INTEGER, value BLOB, UNIQUE (subject, key)
);
"""


class DiskCache:
    """Each value is filed under a subject and a key. Past its size, those that were written first are dropped."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        self._path, self._most_bytes = path, most_bytes
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._is_usable, self._last_earlier = True, 0
        self._unwritten: dict[bytes, dict[bytes, bytes]] = {}
        self._unwritten_bytes = 0
        self._banned: set[bytes] = set()
        self._undeleted: set[bytes] = set()

    def get(self, subject: bytes, key: bytes) -> Any:
        """None unless the value was there before this object first looked."""
        with self._lock, self._tolerating():
            if self._is_usable and subject not in self._banned:
                database = self._database()
                query = "SELECT checksum, value FROM entries WHERE subject = ? AND key = ? AND number <= ?"
                for checksum, value in database.execute(query, (subject, key, self._last_earlier)).fetchall():
                    if isinstance(value, bytes) and checksum == zlib.crc32(subject + key + value):
                        return pickle.loads(value)
        return None

    def put(self, subject: bytes, key: bytes, value: Any) -> None:
        content = pickle.dumps(value)
        with self._lock:
            if subject not in self._banned and len(content) <= self._most_bytes // 8:
                self._unwritten.setdefault(subject, {})[key] = content
                self._unwritten_bytes += len(content)
            if self._unwritten_bytes > _BUFFER_BYTES:
                self._write()

    def ban(self, subject: bytes) -> None:
        """Drops the subject's values, and takes no more of them while this object lasts."""
        with self._lock:
            if subject not in self._banned:
                self._banned.add(subject)
                self._undeleted.add(subject)
                self._unwritten.pop(subject, None)

    def close(self) -> None:
        with self._lock:
            self._write()
            self._give_up()

    def _write(self) -> None:
        rows = [
            (subject, key, zlib.crc32(subject + key + value), value)
            for subject, values in self._unwritten.items()
            for key, value in values.items()
        ]
        deleted = [(each,) for each in self._undeleted]
        self._unwritten, self._unwritten_bytes, self._undeleted = {}, 0, set()
        if not (self._is_usable and (rows or self._connection)):
            return
        with self._tolerating():
            with self._database() as database:
                database.executemany("DELETE FROM entries WHERE subject = ?", deleted)
                database.executemany("INSERT OR REPLACE INTO entries VALUES (NULL, ?, ?, ?, ?)", rows)
            self._trim(database)

    def _trim(self, database: sqlite3.Connection) -> None:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        oldest = (
            "rowid IN (SELECT rowid FROM entries ORDER BY rowid LIMIT (SELECT 1 + count(*) / 4 FROM entries))"
        )
        while database.execute(size).fetchone()[0] > self._most_bytes:
            dropped = database.execute(f"DELETE FROM entries WHERE {oldest}").rowcount
            database.executescript("PRAGMA incremental_vacuum")
            if not dropped:
                break

    def _database(self) -> sqlite3.Connection:
        if self._connection is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self._path, _WAIT_SECONDS, check_same_thread=False)
            self._connection.executescript(_SCHEMA)
            [[self._last_earlier]] = self._connection.execute("SELECT max(number) FROM entries").fetchall()
        return self._connection

    @contextlib.contextmanager
    def _tolerating(self) -> Iterator[None]:
        """After a failure this run does without the file. A damaged one is removed, so that the next run has a new one."""
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._give_up()
            if getattr(error, "sqlite_errorname", "").startswith(
                ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
            ):
                with contextlib.suppress(OSError):
                    for path in self._path.parent.glob(f"{self._path.name}*"):
                        path.unlink()

    def _give_up(self) -> None:
        self._is_usable = False
        if self._connection:
            self._connection.close()
