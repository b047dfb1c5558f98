"""Reading the TOML files that users write, with line numbers for their errors."""

import re
import tomllib
from pathlib import Path
from typing import Any

from difftest._data.errors import UsageError, read_text


def parse_toml(path: Path) -> tuple[dict[str, Any], list[str]]:
    text = read_text(path)
    try:
        return tomllib.loads(text), text.splitlines()
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise UsageError(f"{path}:{line[1] if line else len(text.splitlines())}: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}:1: the file is nested too deeply") from None


def line_of(pattern: str, lines: list[str], start: int = 1) -> int:
    """The number of the first matching line from `start` on, or else `start`. tomllib itself keeps no positions."""
    matches = (number for number, line in enumerate(lines, 1) if number >= start and re.match(pattern, line))
    return next(matches, start)
