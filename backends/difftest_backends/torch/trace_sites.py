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

_TORCH, _OURS = (os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_NOT_THE_USERS = (sysconfig.get_path("stdlib") + os.sep, _TORCH, _OURS)
_CALL = torch.nn.Module._call_impl.__code__
_LAYERS, _OPTIMIZERS = (os.path.join(_TORCH, *parts, "") for parts in (("nn", "modules"), ("optim",)))
_MAKING = ("__init__", "reset_parameters", "_load_from_state_dict", "_apply")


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


def library_site(caller: FrameType, script: str) -> tuple[str, int] | None:
    """The innermost installed line between the user's line and the call. Any other package comes before PyTorch."""
    in_torch = None
    for frame in _outwards(caller):
        file = frame.f_code.co_filename
        if file == script or _is_the_users(file):
            break
        if "-packages" + os.sep in file and not file.startswith(_OURS):
            if not file.startswith(_TORCH):
                return file, frame.f_lineno or 0
            if not in_torch and not _only_forwards(file):
                in_torch = file, frame.f_lineno or 0
    return in_torch


def library_line(site: tuple[str, int]) -> str:
    file, line = site
    return f"{file.rpartition('-packages' + os.sep)[2]}:{line}: {linecache.getline(file, line).strip()[:200]}"


def _only_forwards(file: str) -> bool:
    """Whether the file is one of those of PyTorch's that only hand a call on."""
    return file.startswith(_TORCH) and not file.startswith(
        (os.path.join(_TORCH, "nn", "utils"), os.path.join(_TORCH, "nn", "init"))
    )


def is_internal(caller: FrameType) -> bool:
    """Whether PyTorch makes the call to build one of its layers, or inside one of its optimizers. A backend has its own."""
    for frame in _outwards(caller):
        file = frame.f_code.co_filename
        if not file.startswith((_TORCH, _OURS)):
            return False
        if file.startswith(_OPTIMIZERS) or (file.startswith(_LAYERS) and frame.f_code.co_name in _MAKING):
            return True
    return False


def is_in_a_step(caller: FrameType) -> bool:
    """Whether the call is made inside the user's own optimizer, or while gradients are clipped."""
    files = (frame.f_code.co_filename for frame in _outwards(caller))
    return any(file.startswith(_OPTIMIZERS) or file.endswith("clip_grad.py") for file in files)


def describe(site: tuple[str, int], folder: str) -> dict[str, Any]:
    path, line = site
    shown = path.removeprefix(os.path.join(folder, ""))
    return {"source": f"{shown}:{line}", "code": linecache.getline(path, line).strip()[:200]}


def module_path(caller: FrameType, layer: Any) -> str:
    """Such as `Net.blocks.0.norm`: the innermost running module, named from the outermost that holds it."""
    running = [layer] * (layer is not None) + [
        frame.f_locals["self"] for frame in _outwards(caller) if frame.f_code is _CALL
    ]
    for root in reversed(running):
        for name, module in root.named_modules(prefix=type(root).__name__):
            if module is running[0]:
                return str(name)
    return ""
