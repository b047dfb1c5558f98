"""Writing files so that each is whole before and after, whether the disk fills or the process is killed."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from difftest._data.errors import IncompleteError, UsageError

DRAFTS = ".*.difftest-partial"  # matches the files that a killed process may leave
OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IncompleteError(f"cannot write to {path}: {error.strerror}") from None


def encoded(text: str | bytes) -> bytes:
    """Python reads a name that is not UTF-8 as lone surrogates, and those are written as escapes."""
    return text if isinstance(text, bytes) else text.encode("utf-8", "backslashreplace")


class Replacement:
    """Files that are replaced together, in the order of adding, once the `with` block has ended without an error."""

    def __init__(self) -> None:
        self._drafts: list[tuple[Path, Path]] = []

    def add(self, path: Path, chunks: Iterable[str | bytes]) -> None:
        """The new file gets the permissions of the old. A link is replaced, since a run may come from anyone."""
        draft = path.with_name(DRAFTS.replace("*", os.urandom(6).hex()))
        self._drafts.append((draft, path))
        with writing(path), draft.open("xb") as file:
            if path.is_file() and not path.is_symlink():
                old = path.stat()
                # Only root may give a file away, and some file systems have no permissions at all.
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
                with contextlib.suppress(OSError):
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.writelines(map(encoded, chunks))

    def __enter__(self) -> Replacement:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            for draft, path in () if error else self._drafts:
                with writing(path):
                    draft.replace(path)
        finally:
            for draft, _path in self._drafts:
                with contextlib.suppress(OSError):
                    draft.unlink()


def replace_file(path: Path, chunks: Iterable[str | bytes]) -> None:
    with Replacement() as files:
        files.add(path, chunks)


def append_lines(path: Path, lines: Iterable[str]) -> None:
    """Adds to a log. If not all the lines fit, none stays."""
    with writing(path):
        size = path.stat().st_size if path.exists() else 0
        try:
            with path.open("ab") as file:
                file.writelines(map(encoded, lines))
        except OSError:
            with contextlib.suppress(OSError):
                os.truncate(path, size)
            raise


def standard_stream(path: Path) -> TextIO | None:
    """Standard output or error, if the path is another name for it, as /dev/stdout is."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            if os.path.samestat(path.stat(), os.fstat(stream.fileno())):
                return stream
    return None


def is_stream(path: Path) -> bool:
    """Whether the path is a device, a pipe or a standard stream, which is written to and cannot be replaced."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or standard_stream(path) is not None


def destination(path: Path) -> Path:
    """The file that the user's path leads to, with its folder made. It is refused if it cannot be written."""
    target = Path(os.path.realpath(path))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Renaming would get past a file's own permissions, so it is opened first, which changes nothing.
        with contextlib.suppress(FileNotFoundError):
            os.close(os.open(target, os.O_WRONLY))
        if not os.access(target.parent, os.W_OK):
            raise PermissionError(errno.EACCES, "its folder is read-only")
    except OSError as error:
        kind = IncompleteError if error.errno in OUT_OF_SPACE else UsageError
        raise kind(f"cannot write {path}: {error.strerror}") from None
    return target


def write_output(path: Path, chunks: Iterable[str | bytes]) -> None:
    """Writes a file that the user has named. A link is followed, and a stream is written to."""
    if stream := standard_stream(path):
        stream.flush()
        stream.buffer.writelines(map(encoded, chunks))
    elif is_stream(path):
        with writing(path), path.open("wb") as file:
            file.writelines(map(encoded, chunks))
    else:
        replace_file(destination(path), chunks)
