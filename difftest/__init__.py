"""Differential testing of tensor ops across MindSpore, mindtorch and PyTorch.

The public interface is this module's names, `difftest.families` and `difftest.adapter`.
Importing it needs only the standard library, because other interpreters import it too.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from difftest._api import Run, run
    from difftest._capture import assert_executed_by_graph_mode
    from difftest._data.arrays import DType, array
    from difftest._data.case import Captures, Case, Raises, Spelling
    from difftest._data.errors import UsageError
    from difftest._data.results import Result

_HOMES = {
    "Captures": "_data.case",
    "Case": "_data.case",
    "DType": "_data.arrays",
    "Raises": "_data.case",
    "Result": "_data.results",
    "Run": "_api",
    "Spelling": "_data.case",
    "UsageError": "_data.errors",
    "array": "_data.arrays",
    "assert_executed_by_graph_mode": "_capture",
    "run": "_api",
}
__all__ = [
    "Captures",
    "Case",
    "DType",
    "Raises",
    "Result",
    "Run",
    "Spelling",
    "UsageError",
    "array",
    "assert_executed_by_graph_mode",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'difftest' has no attribute {name!r}")
    return getattr(importlib.import_module(f"difftest.{_HOMES[name]}"), name)
