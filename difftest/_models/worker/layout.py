"""Looks into a model inside a worker: its modules, its tensors, and the user's lines behind them."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from difftest._data.model_kit import ModelKit
from difftest._models.worker.records import (
    FILE,
    LOSS,
    OPTIMIZER,
    Layout,
    Line,
    Module,
    Role,
    TensorInfo,
    joined,
)
from difftest.adapter import Adapter

_OURS = str(Path(__file__).parents[2])  # the package difftest
_NO_SETTINGS = ("training", "inplace")
_MAX_ITEMS = 8  # of a tuple that counts as a setting, or that is searched for tensors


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


def _line_of_function(function: Any) -> Line | None:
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


def plain_settings(kit: ModelKit, holder: Any) -> dict[str, Any]:
    def is_plain(value: Any) -> bool:
        if type(value) in (tuple, list):
            return 0 < len(value) <= _MAX_ITEMS and all(type(item) in (int, float) for item in value)
        return type(value) in (bool, int, float, str)

    public = (item for item in kit.settings(holder).items() if not item[0].startswith("_"))
    return {name: value for name, value in public if is_plain(value) and name not in _NO_SETTINGS}


class LayoutReader:
    """A module that has several paths is listed under the first."""

    def __init__(self, adapter: Adapter, module_class: Any, creation_lines: dict[int, Line | None]) -> None:
        assert adapter.models
        self.adapter, self.kit, self.module_class, self.creation_lines = (
            adapter,
            adapter.models,
            module_class,
            creation_lines,
        )
        self.modules: dict[str, Module] = {}
        self.tensors: dict[str, TensorInfo] = {}
        self._first_names: dict[int, str] = {}

    def layout(self, model: Any, user: ModuleType) -> Layout:
        self._add_module("", model)
        named = {name: value for name, value in vars(user).items() if not name.startswith("__")}
        self._add_attributes(FILE, named)
        if callable(loss := named.get("loss")):
            # A loss function often just calls a layer that the file defines. That layer's settings and line are then used.
            used = getattr(getattr(loss, "__code__", None), "co_names", ())
            layers = [
                value for value in (loss, *map(named.get, used)) if isinstance(value, self.module_class)
            ]
            settings = plain_settings(self.kit, layers[0]) if len(layers) == 1 else {}
            line = self.creation_lines.get(id(layers[0])) if len(layers) == 1 else None
            self.modules[LOSS] = Module("function", settings=settings, line=line or _line_of_function(loss))
        if callable(maker := named.get("make_optimizer")):
            self.modules[OPTIMIZER] = Module("optimizer", line=_line_of_function(maker))
        return Layout(self.modules, self.tensors)

    def _add_module(self, path: str, module: Any, inside: tuple[int, ...] = ()) -> None:
        if id(module) in inside:
            return
        # mindtorch's layers hold some of MindSpore's own cells, which have no partner in PyTorch and are not listed.
        if self._first_names.setdefault(id(module), path) == path and isinstance(module, self.module_class):
            line = _line_of_function(getattr(module, self.kit.entry)) or self.creation_lines.get(id(module))
            settings, remarks = plain_settings(self.kit, module), self.kit.remarks(module)
            self.modules[path] = Module(type(module).__name__, bool(module.training), settings, remarks, line)
        children, parameters, buffers = self.kit.members(module)
        for name, tensor in {**buffers, **parameters}.items():
            is_weight = name not in buffers and tensor is not None and tensor.requires_grad
            role: Role = "buffer" if name in buffers else "weight" if is_weight else "frozen"
            self._add_tensor(joined(path, name), tensor, role)
        public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
        self._add_attributes(path, public)
        for name, child in children.items():
            if child is not None:
                self._add_module(joined(path, name), child, (*inside, id(module)))

    def _add_attributes(self, path: str, named: dict[str, Any]) -> None:
        for name, value in named.items():
            if type(value) in (tuple, list, dict) and len(value) <= _MAX_ITEMS:
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    if isinstance(value, (tuple, list)) or (isinstance(key, str) and key.isidentifier()):
                        self._add_tensor(joined(path, f"{name}.{key}"), item, "attribute")
            self._add_tensor(joined(path, name), value, "attribute")

    def _add_tensor(self, name: str, tensor: Any, role: Role) -> None:
        described = self.adapter.describe(tensor)
        if described and name not in self.tensors:
            first = self._first_names.setdefault(id(tensor), name)
            own = TensorInfo(tuple(tensor.shape), described[0], role, first)
            self.tensors[name] = replace(own, role=self.tensors.get(first, own).role)
