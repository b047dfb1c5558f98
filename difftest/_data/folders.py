"""The user's folders. What is made to be posted names them relative to the project, or not at all."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

PROJECT, HOME = "project", "home"  # the keys of the working folder and the home among a run's folders
_ELSEWHERE = "..."  # stands for a folder outside the project
_START = r"(?:(?<![\w.~/-])|(?<=\\[nt])|(?<=file://)|(?<=-[IL]))"
_END = r"(/|(?![\w-]|\.\w))"
_ROOT = re.compile(rf"{_START}/(?=\w)")
_MAX_PATH = 1000
# These may be another machine's, as in a recording, or another interpreter's.
_INSTALLED = re.compile(r"(?<![\w.~/-])[.~]*/(?:[^\s'\"/:]+/)*?(?=(?:site|dist)-packages/)")
_ANY_HOME = re.compile(rf"{_START}/(?:home|Users)/[^\s'\"/:,;)]+")
_CLIPPED = re.compile(r"(?:…|\.\.\.(?!/))")


def home() -> str:
    return os.path.abspath(os.path.expanduser("~"))


def key_of(folder: str) -> str:
    """Names a folder without giving it away."""
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]


def folders_here(others: Iterable[str]) -> dict[str, str]:
    """What a run that starts here stores as its folders."""
    return {**{key_of(folder): folder for folder in others}, PROJECT: os.getcwd(), HOME: home()}


def in_project(path: str, project: str, own_home: str) -> str | None:
    """The path relative to the project. None if the two have no more in common than the home, or a folder like /tmp."""
    shared = Path(os.path.commonpath([path, project]))
    is_near = len(shared.parts) > 2 and not Path(own_home).is_relative_to(shared)
    is_inside = shared == Path(project) and len(shared.parts) > 1
    return os.path.relpath(path, project) if is_inside or is_near else None


class PathHider:
    """Takes a run's folders out of texts. With a `wildcard`, that stands for every one of them."""

    def __init__(self, folders: Mapping[str, str], wildcard: str = "") -> None:
        known = {**folders_here([os.getcwd(), home()]), **folders}
        project, own_home, self._wildcard = known[PROJECT], known[HOME], wildcard
        names = {}
        for folder in [*known.values(), *map(str, Path(project).parents)]:
            name = in_project(folder, project, own_home)
            if folder != project and folder in (own_home, home()):
                name = "~"
            elif name is None and folder in known.values() and folder not in ("/usr", "/tmp"):
                name = _ELSEWHERE
            if name and folder != "/":
                names[folder] = name
        self._names = {
            spelling: name
            for folder, name in names.items()
            for path in (os.path.realpath(folder), folder)
            for spelling in _spellings(path)
        }
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile(f"{_START}({'|'.join(map(re.escape, longest_first)) or '(?!)'}){_END}")

    def text(self, text: str) -> str:
        if "/" not in text:
            return text
        text = self._pattern.sub(self._short, self._without_clipped(text))
        return _ANY_HOME.sub(self._wildcard or "~", _INSTALLED.sub(self._wildcard or f"{_ELSEWHERE}/", text))

    def values(self, value: Any) -> Any:
        """The same JSON value, with each of its texts treated."""
        if isinstance(value, dict):
            return {name: self.values(item) for name, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.values(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _short(self, match: re.Match[str]) -> str:
        name, slash = self._names[match[1]], match[2]
        return self._wildcard or ("" if slash and name == "." else name + slash)

    def _without_clipped(self, text: str) -> str:
        """A message that was clipped may end in the middle of a folder's name."""
        for end in reversed([match.start() for match in _CLIPPED.finditer(text)]):
            tail = text[max(0, end - _MAX_PATH) : end]
            begun = (tail[slash.start() :] for slash in _ROOT.finditer(tail))
            if part := next(
                (part for part in begun if any(name.startswith(part) for name in self._names)), ""
            ):
                text = text[: end - len(part)] + text[end:]
        return text


def _spellings(path: str) -> set[str]:
    """The path as it is, and as errors, JSON and logs may quote one that is not ASCII."""
    escaped = (quote(path)[1:-1] for quote in (repr, ascii, json.dumps))
    raw = path.encode("utf-8", "surrogateescape")
    blanked = "".join(character if character.isprintable() else " " for character in path)
    return {path, *escaped, repr(raw)[2:-1], raw.decode("utf-8", "replace"), blanked}
