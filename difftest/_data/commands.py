"""Commands for the user to paste into a shell."""

from __future__ import annotations

import shlex
from collections.abc import Iterable


def quoted(word: str) -> str:
    """The word for a shell. One that no terminal could show, such as a name in GBK, has its bytes as escapes."""
    if not any("\udc80" <= character <= "\udcff" for character in word):
        return shlex.quote(word)
    escapes = (
        f"\\x{ord(character) - 0xDC00:02x}" if "\udc80" <= character <= "\udcff" else character
        for character in word.replace("\\", "\\\\").replace("'", "\\'")
    )
    return f"$'{''.join(escapes)}'"


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(quoted, words))
