"""A spelling may name a module of the user's, such as `mykernels.rms_norm`. Its program then imports that."""

from __future__ import annotations

import ast
import builtins
import copy
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from difftest._data import syntax
from difftest._data.case import signature
from difftest._data.steps import Step
from difftest._source.locating import locate, respelling
from difftest.adapter import Adapter


def with_own_modules(adapter: Adapter, modules: Iterable[str]) -> Adapter:
    """A copy of the adapter that knows which of the user's modules the program calls, so its compiler can inline them."""
    informed = copy.copy(adapter)
    informed.settings = {**adapter.settings, "own_modules": list(dict.fromkeys(modules))}
    return informed


def own_names(step: Step, adapter: Adapter) -> list[tuple[str, ...]]:
    """The dotted names in the spelling that start with neither a name that the preamble binds nor an argument."""
    if not step.folder:
        return []
    # Which names a preamble binds depends on neither the device, the mode nor the check.
    bound = {*_bound_by(adapter.preamble("cpu", "eager", "output")), *signature(step.params).parameters}
    return [path for path in _dotted_names(step.spelling) if path[0] not in bound]


def import_lines(step: Step, adapter: Adapter) -> str:
    """Source that imports the step's own modules, from the backend's packages or else from beside the case's file."""
    paths = own_names(step, adapter)
    if not paths:
        return ""
    lines = [_extending_path(step.folder), *respelling(step.folder).splitlines()]
    lines += [f"import {root}" for root in dict.fromkeys(path[0] for path in paths)]
    for root, *inner in (path[:-1] for path in paths if len(path) > 2):
        # A package need not import its own submodules. MindSpore's parser fails on one that has no file.
        lines.append(
            f"pkgutil.resolve_name({'.'.join([root, *inner])!r}); {root}.__file__ = {root}.__file__ or ''"
        )
    return "\n".join(lines)


def _extending_path(folder: str) -> str:
    return f"import pkgutil, sys; sys.path += [{folder!r}] * ({folder!r} not in sys.path)"


def for_a_script(source: str, steps: Sequence[Step], adapter: Adapter) -> str:
    """The steps' program, changed so that it finds their own modules without an absolute path."""
    spelled = [inner for step in steps for inner in (step, *step.inner)]
    for folder in dict.fromkeys(step.folder for step in spelled):
        roots = {name[0] for step in spelled if step.folder == folder for name in own_names(step, adapter)}
        patterns = (root + suffix for root in sorted(roots) for suffix in ("", ".py", "*.so"))
        line = "import pkgutil"  # This is enough for modules that are installed.
        if module := next((path for pattern in patterns for path in Path(folder).glob(pattern)), None):
            located = locate(str(module))
            own = f"str(project / {str(Path(located.name).parent)!r})".replace(" / '.'", "")
            line = f"{located.source}{line}; sys.path.append({own})"
        source = source.replace(_extending_path(folder), line)
    return source


@cache
def _dotted_names(spelling: str) -> list[tuple[str, ...]]:
    nodes = list(ast.walk(syntax.parse_expression(spelling or "None")))
    inner = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    texts = (ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute) and id(node) not in inner)
    paths = (tuple(text.split(".")) for text in texts)
    known = {*local, "np", *vars(builtins)}
    return [path for path in paths if all(map(str.isidentifier, path)) and path[0] not in known]


@cache
def _bound_by(source: str) -> frozenset[str]:
    names = set()
    for node in ast.walk(syntax.parse(source)):
        if isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return frozenset(names)
