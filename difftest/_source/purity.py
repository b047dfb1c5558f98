"""Whether a step's source can be shown to compute from its inputs alone, and to leave its process as it was.

Only listed names pass. Any other may lead to a file, a variable, a setting or a module of the user's.
"""

from __future__ import annotations

import ast
import re
import symtable
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from difftest._data import syntax
from difftest._data.arrays import DTYPES
from difftest._data.calls import ALIAS
from difftest._data.op_names import op_names
from difftest._data.steps import Step

_LIBRARIES = "torch Tensor np scipy special"
_BUILTINS = (
    "abs all any bool complex divmod enumerate float int isinstance len list map max min pow range reversed "
    "round slice sorted sum tuple zip"
)
# `inf` is for the defaults in `params`.
_GLOBALS = frozenset(f"{_LIBRARIES} {_BUILTINS} inf".split())
_STATEMENTS = (
    *(ast.FunctionDef, ast.Return, ast.Expr, ast.Assign, ast.AugAssign),
    *(ast.If, ast.For, ast.While, ast.Break, ast.Continue, ast.Pass),
)
# These ops draw from a generator, or give whatever was in memory.
_NONDETERMINISTIC = re.compile(
    r"^rand|empty|^(bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal|poisson|uniform)_?$"
)


def is_pure(step: Step) -> bool:
    if step.through and not _is_pure_source(f"lambda y: ({step.through}\n)"):
        return False
    if step.inner:
        return all(map(is_pure, step.inner))
    if step.function and step.spelling in ("", "op"):
        return _is_pure_source(step.function)
    if step.spelling:
        return _is_pure_source(f"lambda {step.params}: ({step.spelling}\n)")
    op = step.call.op
    return op in op_names() or op == ALIAS or _attributes().issuperset(op.split("."))


@cache
def _is_pure_source(source: str) -> bool:
    try:
        tree, scope = syntax.parse(source), symtable.symtable(source, "spelling", "exec")
    except SyntaxError:
        return False
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt) and not isinstance(node, _STATEMENTS):
            return False
        if isinstance(node, ast.Attribute) and not (
            isinstance(node.ctx, ast.Load) and node.attr in _attributes()
        ):
            return False
    return _GLOBALS.issuperset(_globals_read(scope))


def _globals_read(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _globals_read(inner)


@cache
def _attributes() -> frozenset[str]:
    lines = Path(__file__).with_name("pure_attributes.txt").read_text(encoding="utf-8").splitlines()
    listed = (name for line in lines if not line.startswith("#") for name in line.split())
    of_ops = (part for op in op_names() for part in op.split(".") if not _NONDETERMINISTIC.search(part))
    ufuncs = (name for name, value in vars(np).items() if isinstance(value, np.ufunc))
    return frozenset((*listed, *of_ops, *ufuncs, *DTYPES))
