"""Looks into a model inside a worker: its modules and its tensors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

from difftest._models.worker.lines import Line, line_of_function, line_of_module
from difftest._models.worker.records import (
    CLIPPING,
    FILE,
    GENERATE,
    LOSS,
    OPTIMIZER,
    SCHEDULER,
    Layout,
    Module,
    Role,
    TensorInfo,
    joined,
)
from difftest._models.worker.signatures import accepts
from difftest.adapter import Adapter

_NO_SETTINGS = ("training", "inplace")
_MAX_ITEMS = 8  # of a tuple that counts as a setting, or that is searched for tensors
# The name of each, and how many arguments it gets. A function of that name with other parameters is not meant for difftest.
_FUNCTIONS = {SCHEDULER: ("make_scheduler", 1), CLIPPING: ("clip_gradients", 1), GENERATE: ("generate", 2)}


def plain_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    def is_plain(value: Any) -> bool:
        if type(value) in (tuple, list):
            return 0 < len(value) <= _MAX_ITEMS and all(
                item is None or type(item) in (int, float) for item in value
            )
        return value is None or type(value) in (bool, int, float, str)

    public = (item for item in settings.items() if not item[0].startswith("_"))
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

    def layout(self, model: Any, user: ModuleType, forward_only: bool) -> Layout:
        self._add_module("", model)
        named = {name: value for name, value in vars(user).items() if not name.startswith("__")}
        self._add_attributes(FILE, named)
        if not forward_only:
            self._add_functions(named)
        return Layout(self.modules, self.tensors, self.kit.mixed_dtype(model))

    def _add_functions(self, named: dict[str, Any]) -> None:
        if callable(loss := named.get("loss")):
            # A loss function often just calls a layer that the file defines. That layer's settings and line are then used.
            used = getattr(getattr(loss, "__code__", None), "co_names", ())
            layers = [
                value for value in (loss, *map(named.get, used)) if isinstance(value, self.module_class)
            ]
            settings = plain_settings(self.kit.settings(layers[0])) if len(layers) == 1 else {}
            line = self.creation_lines.get(id(layers[0])) if len(layers) == 1 else None
            self.modules[LOSS] = Module("function", settings=settings, line=line or line_of_function(loss))
        if callable(maker := named.get("make_optimizer")):
            self.modules[OPTIMIZER] = Module("optimizer", line=line_of_function(maker))
        for path, (name, count) in _FUNCTIONS.items():
            if accepts(named.get(name), count):
                self.modules[path] = Module("function", line=line_of_function(named[name]))

    def _add_module(self, path: str, module: Any, inside: tuple[int, ...] = ()) -> None:
        if id(module) in inside:
            return
        outermost = module
        while inner := self.kit.wrappers.get(type(module).__name__):
            module = getattr(module, inner)
        # mindtorch's layers hold some of MindSpore's own cells, which have no partner in PyTorch and are not listed.
        if self._first_names.setdefault(id(module), path) == path and isinstance(module, self.module_class):
            line = line_of_module(getattr(module, self.kit.entry), self.creation_lines.get(id(module)))
            self.modules[path] = Module(
                type(module).__name__,
                bool(module.training),
                plain_settings(self.kit.settings(module)),
                self.kit.remarks(module),
                line,
                bool(self.kit.backward_entry(module)),
            )
        children, parameters, buffers = self.kit.members(module)
        for name, tensor in {**buffers, **parameters}.items():
            is_weight = name not in buffers and tensor is not None and tensor.requires_grad
            role: Role = "buffer" if name in buffers else "weight" if is_weight else "frozen"
            self._add_tensor(joined(path, name), tensor, role)
        public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
        self._add_attributes(path, public)
        for name, child in children.items():
            if child is not None:
                self._add_module(joined(path, name), child, (*inside, id(outermost)))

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
            own = TensorInfo(tuple(tensor.shape), described[0], role, first, self.kit.checkpoint_name(tensor))
            self.tensors[name] = replace(own, role=self.tensors.get(first, own).role)
