"""Differential testing of tensor ops across MindSpore, mindtorch and PyTorch.

The public interface is this module's names, `difftest.families` and `difftest.adapter`.
Importing it needs only the standard library, because other interpreters import it too.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from difftest._api import Run, assert_model_agrees, model, run
    from difftest._capture import assert_executed_by_graph_mode
    from difftest._data.arrays import DType, array
    from difftest._data.case import Captures, Case, Raises, Spelling
    from difftest._data.errors import UsageError
    from difftest._data.results import Result

# The module of each public name. It is imported when the name is first used.
_HOMES = {
    **dict.fromkeys(("Captures", "Case", "Raises", "Spelling"), "_data.case"),
    **dict.fromkeys(("DType", "array"), "_data.arrays"),
    **dict.fromkeys(("Run", "assert_model_agrees", "model", "run"), "_api"),
    "Result": "_data.results",
    "UsageError": "_data.errors",
    "assert_executed_by_graph_mode": "_capture",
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
    "assert_model_agrees",
    "model",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'difftest' has no attribute {name!r}")
    return getattr(importlib.import_module(f"difftest.{_HOMES[name]}"), name)
