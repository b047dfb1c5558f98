"""Wording that the reports share."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from difftest._data.files import encoded
from difftest._data.findings import Finding

# Control characters drive terminals and XML cannot hold them, and UTF-8 cannot hold a lone surrogate.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """The text with each control character but tab and newline written as Python would escape it."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def blanked(text: str) -> str:
    """The text with a space for each control character, so that a file or a framework cannot steer the terminal."""
    escaped = encoded(text).decode()
    return "".join(
        character if character.isprintable() or character == "\n" else " " for character in escaped
    )


def shown_path(path: Path | str) -> str:
    absolute = Path(path).absolute()
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)


def clipped(text: object, limit: int) -> str:
    whole = str(text)
    return printable(whole if len(whole) <= limit else whole[: limit - 1] + "…")


def one_line(text: object, limit: int = 200) -> str:
    return clipped(" ".join(str(text).split()), limit)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[str], limit: int) -> str:
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(one_line(name, 80) for name in listed[:limit]) + more


class ShownValues(NamedTuple):
    """What the two sides gave. The texts are empty where they are too short to show the difference."""

    expected: str
    actual: str
    are_gradients: bool
    elements: list[tuple[str, str, str]]  # an index, the wrong value there and the right one


def shown_values(finding: Finding) -> ShownValues:
    detail = finding.detail
    expected, actual = (str(shown or "") for shown in (detail.get("expected"), detail.get("actual")))
    elements = [(str(index), str(wrong), str(right)) for index, wrong, right in detail.get("elements", ())]
    if expected == actual:
        expected = actual = ""
    return ShownValues(
        expected, actual, finding.in_gradient and finding.kind not in (None, "raises", "message"), elements
    )
