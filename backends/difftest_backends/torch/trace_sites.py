"""Where in the user's code, and in which of their modules, a call was made."""

from __future__ import annotations

import linecache
import os
import sysconfig
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import Any

import torch

_NOT_THE_USERS = tuple(
    folder + os.sep
    for folder in (sysconfig.get_path("stdlib"), os.path.dirname(torch.__file__), os.path.dirname(__file__))
)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@cache
def _is_the_users(path: str) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return not (installed or path.startswith(("<", *_NOT_THE_USERS)))


def site_of(caller: FrameType, script: str) -> tuple[str, int]:
    """The innermost line that is not a library's."""
    for frame in _outwards(caller):
        if frame.f_code.co_filename == script or _is_the_users(frame.f_code.co_filename):
            return frame.f_code.co_filename, frame.f_lineno or 0
    return caller.f_code.co_filename, caller.f_lineno or 0


def describe(site: tuple[str, int], folder: str) -> dict[str, Any]:
    path, line = site
    shown = path.removeprefix(os.path.join(folder, ""))
    return {"source": f"{shown}:{line}", "code": linecache.getline(path, line).strip()[:200]}


def module_path(caller: FrameType) -> str:
    """Such as `Net.blocks.0.norm`: the innermost running module, named from the outermost that holds it."""
    entry = torch.nn.Module._call_impl.__code__
    running = [frame.f_locals["self"] for frame in _outwards(caller) if frame.f_code is entry]
    for root in reversed(running):
        for name, module in root.named_modules(prefix=type(root).__name__):
            if module is running[0]:
                return str(name)
    return ""
