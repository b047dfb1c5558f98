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
from types import FrameType, ModuleType
from typing import Any

from difftest._data.model_kit import ModelKit
from difftest._models.worker.records import FILE, LOSS, OPTIMIZER, Held, Layout, Line, Module, Role, joined
from difftest.adapter import Adapter

_OURS = os.path.dirname(os.path.dirname(__file__))
_NO_SETTINGS = ("training", "inplace")
_MAX_ITEMS = 8  # of a tuple that counts as a setting, or that is searched for tensors


def _is_a_program(file: str) -> bool:
    return file == "<string>" or os.path.basename(file).startswith(f"program_{os.getpid()}_")


@cache
def _is_the_users(file: str) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    is_difftest = file.startswith(_OURS + os.sep) or f"{os.sep}difftest_backends{os.sep}" in file
    return not (
        installed
        or _is_a_program(file)
        or is_difftest
        or file.startswith(("<", sysconfig.get_path("stdlib")))
    )


def users_line(places: Iterable[tuple[str, int | None]]) -> Line | None:
    """The first of these files and lines that is the user's."""
    for file, number in places:
        if number and _is_the_users(file):
            return Line(file, number, linecache.getline(file, number).strip()[:200])
    return None


def line_above(frame: FrameType, making: Any = None) -> Line | None:
    """The user's innermost line. The constructors of the module that is in the making do not count."""
    frames = traceback.walk_stack(frame)
    outside = (each for each in frames if making is None or each[0].f_locals.get("self") is not making)
    return users_line((each.f_code.co_filename, number) for each, number in outside)


def is_ours(error: BaseException) -> bool:
    """Whether difftest itself failed: neither the user's code, nor a program, nor a layer was running."""
    frames = traceback.extract_tb(error.__traceback__)
    # A model may be made of the framework's own layers alone, and then has no frame in the user's file.
    in_a_layer = any(each.name in ("forward", "construct") for each in frames)
    return not in_a_layer and not any(
        _is_the_users(each.filename) or _is_a_program(each.filename) for each in frames
    )


def line_of_error(error: BaseException) -> Line | None:
    if isinstance(error, SyntaxError) and error.filename:
        return users_line([(error.filename, error.lineno)])
    return users_line(
        (each.filename, each.lineno) for each in reversed(traceback.extract_tb(error.__traceback__))
    )


def _line_of_function(function: Any) -> Line | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return users_line([(code.co_filename, code.co_firstlineno)]) if code else None


@contextlib.contextmanager
def noting_births(module_class: Any, births: dict[int, Line | None]) -> Iterator[None]:
    """Notes the user's line that makes each module, by the module's id."""
    construct = module_class.__init__

    def noting(self: Any, *args: Any, **kwargs: Any) -> None:
        births[id(self)] = line_above(sys._getframe(1), making=self)
        construct(self, *args, **kwargs)

    module_class.__init__ = noting
    try:
        yield
    finally:
        module_class.__init__ = construct


def plain_settings(kit: ModelKit, holder: Any) -> dict[str, Any]:
    def is_plain(value: Any) -> bool:
        if type(value) in (tuple, list):
            return 0 < len(value) <= _MAX_ITEMS and all(type(item) in (int, float) for item in value)
        return type(value) in (bool, int, float, str)

    public = (each for each in kit.settings(holder).items() if not each[0].startswith("_"))
    return {name: value for name, value in public if is_plain(value) and name not in _NO_SETTINGS}


class LayoutReader:
    """A module that has several paths is listed under the first."""

    def __init__(self, adapter: Adapter, module_class: Any, births: dict[int, Line | None]) -> None:
        assert adapter.models
        self.adapter, self.kit, self.module_class, self.births = adapter, adapter.models, module_class, births
        self.modules: dict[str, Module] = {}
        self.tensors: dict[str, Held] = {}
        self._first_names: dict[int, str] = {}

    def layout(self, model: Any, user: ModuleType) -> Layout:
        self._add_module("", model)
        named = {name: value for name, value in vars(user).items() if not name.startswith("__")}
        self._add_attributes(FILE, named)
        if callable(loss := named.get("loss")):
            # A loss often hands its work to a layer that the file makes once, whose settings are then its own.
            used = getattr(getattr(loss, "__code__", None), "co_names", ())
            layers = [each for each in (loss, *map(named.get, used)) if isinstance(each, self.module_class)]
            settings = plain_settings(self.kit, layers[0]) if len(layers) == 1 else {}
            line = self.births.get(id(layers[0])) if len(layers) == 1 else None
            self.modules[LOSS] = Module("function", settings=settings, line=line or _line_of_function(loss))
        if callable(maker := named.get("make_optimizer")):
            self.modules[OPTIMIZER] = Module("optimizer", line=_line_of_function(maker))
        return Layout(self.modules, self.tensors)

    def _add_module(self, path: str, module: Any, inside: tuple[int, ...] = ()) -> None:
        if id(module) in inside:
            return
        # mindtorch's layers hold some of MindSpore's own cells, which answer to no PyTorch module.
        if self._first_names.setdefault(id(module), path) == path and isinstance(module, self.module_class):
            line = _line_of_function(getattr(module, self.kit.entry)) or self.births.get(id(module))
            settings, remarks = plain_settings(self.kit, module), self.kit.remarks(module)
            self.modules[path] = Module(type(module).__name__, bool(module.training), settings, remarks, line)
        children, parameters, buffers = self.kit.members(module)
        for name, tensor in {**buffers, **parameters}.items():
            is_weight = name not in buffers and tensor is not None and tensor.requires_grad
            self._add_tensor(
                joined(path, name),
                tensor,
                "buffer" if name in buffers else "weight" if is_weight else "frozen",
            )
        self._add_attributes(
            path, {name: each for name, each in vars(module).items() if not name.startswith("_")}
        )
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
            own = Held(tuple(tensor.shape), described[0], role, first)
            self.tensors[name] = replace(own, role=self.tensors.get(first, own).role)
