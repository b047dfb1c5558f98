"""The lines of source behind a model: where a module is made, defined or called, and where an error is raised."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

_OURS = str(Path(__file__).parents[2])  # the package difftest


class Line(NamedTuple):
    file: str
    number: int
    code: str

    def __str__(self) -> str:
        return f"{self.file.removeprefix(os.getcwd() + os.sep)}:{self.number}"


def _is_a_program(file: str) -> bool:
    return file == "<string>" or os.path.basename(file).startswith(f"program_{os.getpid()}_")


@cache
def _is_the_users(file: str) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    is_difftest = file.startswith(_OURS + os.sep) or f"{os.sep}difftest_backends{os.sep}" in file
    is_standard = file.startswith(("<", sysconfig.get_path("stdlib")))
    return not (installed or is_difftest or is_standard or _is_a_program(file))


def users_line(places: Iterable[tuple[str, int | None]]) -> Line | None:
    """The first of these files and lines that is the user's."""
    for file, number in places:
        if number and _is_the_users(file):
            return Line(file, number, linecache.getline(file, number).strip()[:200])
    return None


def line_above(frame: FrameType, constructing: Any = None) -> Line | None:
    """The user's innermost line on the stack, outside the constructors of the module `constructing`."""
    frames = traceback.walk_stack(frame)
    outside = (
        pair for pair in frames if constructing is None or pair[0].f_locals.get("self") is not constructing
    )
    return users_line((outer.f_code.co_filename, number) for outer, number in outside)


def is_ours(error: BaseException) -> bool:
    """Whether difftest itself failed: neither the user's code, nor a program, nor a layer was running."""
    frames = traceback.extract_tb(error.__traceback__)
    # A model may be made of the framework's own layers alone, and then has no frame in the user's file.
    in_a_layer = any(frame.name in ("forward", "construct") for frame in frames)
    return not in_a_layer and not any(
        _is_the_users(frame.filename) or _is_a_program(frame.filename) for frame in frames
    )


def line_of_error(error: BaseException) -> Line | None:
    if isinstance(error, SyntaxError) and error.filename:
        return users_line([(error.filename, error.lineno)])
    frames = traceback.extract_tb(error.__traceback__)
    return users_line((frame.filename, frame.lineno) for frame in reversed(frames))


def line_of_function(function: Any) -> Line | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return users_line([(code.co_filename, code.co_firstlineno)]) if code else None


@contextlib.contextmanager
def recording_creation_lines(module_class: Any, creation_lines: dict[int, Line | None]) -> Iterator[None]:
    """Records the user's line that creates each module, by the module's id."""
    construct = module_class.__init__

    def recording(self: Any, *args: Any, **kwargs: Any) -> None:
        creation_lines[id(self)] = line_above(sys._getframe(1), constructing=self)
        construct(self, *args, **kwargs)

    module_class.__init__ = recording
    try:
        yield
    finally:
        module_class.__init__ = construct
