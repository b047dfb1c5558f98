"""The errors that difftest expects. Users see each as one message, without a traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from pathlib import Path

from difftest._data.limitations import Lack


class UsageError(Exception):
    """Wrong usage or input. The command exits with 2."""


class IncompleteError(Exception):
    """Something that the run needs is not to be had. The command exits with 3."""


class Unsupported(Exception):
    """The backend has no way to make this call. `lacks` says what it is missing."""

    def __init__(self, *args: object, lacks: Lack = "op") -> None:
        super().__init__(*args)
        self.lacks = lacks


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    names = sorted(set(known))
    nearest = difflib.get_close_matches(name, names, n=3)
    hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    choices = f" Choose from {', '.join(names)}." if 0 < len(names) <= 20 else ""
    return UsageError(f"unknown {what} {name!r}.{hint}{choices}")


def choose(what: str, name: str, known: Iterable[str]) -> str:
    """The known name that the user means, whatever the letter case and the spaces around it."""
    names = list(known)
    if name in names:
        return name
    for candidate in names:
        if candidate.lower() == name.strip().lower():
            return candidate
    raise unknown(what, name.strip(), names)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
