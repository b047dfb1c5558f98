"""The lines of source behind a model: where a module is made, defined or called, and where an error is raised.

A line is the user's, a library's, or of no interest. A library is any installed package but the framework's own.
"""

from __future__ import annotations

import contextlib
import glob
import inspect
import itertools
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple

_OURS = str(Path(__file__).parents[2])  # the package difftest
_CALLED_BACK = (
    "forward",
    "construct",
    "backward",
    "bprop",
)  # the methods in which a framework enters a library
_MAX_DECORATOR_LINES = 40
_framework: set[str] = set()


@dataclass(frozen=True)
class Line:
    file: str  # a library's is relative to the folder that it is installed in
    number: int
    code: str
    in_library: bool = False
    users: Line | None = None  # for a library's line, the user's that leads to it

    def __str__(self) -> str:
        return f"{self.file.removeprefix(os.getcwd() + os.sep)}:{self.number}"

    @property
    def of_the_user(self) -> Line | None:
        return self.users if self.in_library else self


class _Place(NamedTuple):
    file: str
    number: int | None
    function: str = ""


def set_framework(packages: Iterable[str]) -> None:
    """Names the installed packages that are the framework. Until then, no package counts as a library."""
    _framework.clear()
    _framework.update(packages)
    _author.cache_clear()


def _is_a_program(file: str) -> bool:
    return file == "<string>" or os.path.basename(file).startswith(f"program_{os.getpid()}_")


@cache
def _installed_name(file: str) -> str:
    """The file's path within the folder that it is installed in. It is empty if the file is not installed."""
    path = Path(file)
    for folder in path.parents:
        # Packages that are installed with `--target`, as those of `--with` are, lie in a folder of any name.
        is_target = folder != path.parent and str(folder) in sys.path
        records = f"{glob.escape(str(folder))}/*.dist-info"
        if folder.name in ("site-packages", "dist-packages") or (is_target and glob.glob(records)):
            return str(path.relative_to(folder))
    return ""


@cache
def _author(file: str) -> Literal["user", "library", "framework", "other"]:
    is_difftest = file.startswith(_OURS + os.sep) or f"{os.sep}difftest_backends{os.sep}" in file
    if is_difftest or file.startswith("<") or _is_a_program(file):
        return "other"
    if installed := _installed_name(file):
        package = installed.split(os.sep)[0]
        return "framework" if not _framework or package in (*_framework, "numpy") else "library"
    return "other" if file.startswith(sysconfig.get_path("stdlib")) else "user"


def _innermost(places: Iterable[_Place]) -> Line | None:
    """Of a stack, outermost first: the last line that is the user's or a library's."""
    users, library, in_framework = None, None, False
    packages: set[str] = set()
    for place in places:
        author = _author(place.file)
        if author == "user" and place.number:
            users, library, in_framework = place, None, False
        elif author == "framework":
            in_framework = True
        elif author == "library":
            package = _installed_name(place.file).split(os.sep)[0]
            # A package that the framework calls for its own ends is no part of the model.
            if not in_framework or place.function in _CALLED_BACK or package in packages:
                library, in_framework = place, False
                packages.add(package)
    own = Line(users.file, users.number or 0, _code(users)) if users else None
    return (
        Line(_installed_name(library.file), library.number or 0, _code(library), True, own)
        if library
        else own
    )


def _code(place: _Place) -> str:
    return linecache.getline(place.file, place.number or 0).strip()[:200]


def _places(frames: Iterable[tuple[FrameType, int]]) -> Sequence[_Place]:
    return [_Place(frame.f_code.co_filename, number, frame.f_code.co_name) for frame, number in frames]


def line_above(frame: FrameType, constructing: Any = None) -> Line | None:
    """The innermost line on the stack, outside the constructors of the module `constructing`."""
    frames = traceback.walk_stack(frame)
    outside = _places(
        pair for pair in frames if constructing is None or pair[0].f_locals.get("self") is not constructing
    )
    # What started the worker, such as a profiler, is not the user's model.
    inside = itertools.dropwhile(lambda place: not place.file.startswith(_OURS + os.sep), reversed(outside))
    # A library's own `__call__` only hands the call on to the module.
    return _innermost(
        place for place in inside if (place.function, _author(place.file)) != ("__call__", "library")
    )


def is_ours(error: BaseException) -> bool:
    """Whether difftest itself failed: neither the user's code, nor a program, nor a layer was running."""
    # A model may be made of the framework's own layers alone, and then has no frame in the user's file.
    return not any(
        place.function in ("forward", "construct")
        or _author(place.file) == "user"
        or _is_a_program(place.file)
        for place in _places(traceback.walk_tb(error.__traceback__))
    )


def line_of_error(error: BaseException) -> Line | None:
    places = _places(traceback.walk_tb(error.__traceback__))
    if isinstance(error, SyntaxError) and error.filename:
        places = [*places, _Place(error.filename, error.lineno)]
    return _innermost(places)


def line_of_function(function: Any) -> Line | None:
    if not (code := getattr(inspect.unwrap(function), "__code__", None)):
        return None
    place = _Place(code.co_filename, code.co_firstlineno)
    # Python counts a function from its first decorator.
    if _code(place).startswith("@"):
        below = (place._replace(number=code.co_firstlineno + down) for down in range(_MAX_DECORATOR_LINES))
        place = next((lower for lower in below if _code(lower).startswith("def ")), place)
    return _innermost([place])


def line_of_module(entry: Any, created: Line | None) -> Line | None:
    """Where the module's method `entry` is defined, or for one of the framework's layers, where it was `created`."""
    defined = line_of_function(entry)
    if defined and defined.in_library and created:
        return replace(defined, users=created.of_the_user)
    return defined or created


@contextlib.contextmanager
def recording_creation_lines(module_class: Any, creation_lines: dict[int, Line | None]) -> Iterator[None]:
    """Records the line that creates each module, by the module's id."""
    construct = module_class.__init__

    def recording(self: Any, *args: Any, **kwargs: Any) -> None:
        creation_lines[id(self)] = line_above(sys._getframe(1), constructing=self)
        construct(self, *args, **kwargs)

    module_class.__init__ = recording
    try:
        yield
    finally:
        module_class.__init__ = construct
