"""Differential testing of tensor ops across MindSpore, mindtorch and PyTorch.

The public interface is this module's names, and those of `difftest.families`, `difftest.adapter` and `difftest.plugins`.
Importing this module needs only the standard library, because the frameworks' interpreters import it too.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from difftest._api import Run, assert_model_agrees, model, run
    from difftest._capture import assert_executed_by_graph_mode
    from difftest._data.arrays import DType, array
    from difftest._data.case import Captures, Case, Raises, Spelling
    from difftest._data.causes import Cause
    from difftest._data.errors import UsageError
    from difftest._data.findings import Finding
    from difftest._data.results import Result

# The module of each public name. It is imported when the name is first used.
_MODULES = {
    **dict.fromkeys(("Captures", "Case", "Raises", "Spelling"), "_data.case"),
    **dict.fromkeys(("DType", "array"), "_data.arrays"),
    **dict.fromkeys(("Run", "assert_model_agrees", "model", "run"), "_api"),
    "Cause": "_data.causes",
    "Finding": "_data.findings",
    "Result": "_data.results",
    "UsageError": "_data.errors",
    "assert_executed_by_graph_mode": "_capture",
}
__all__ = [
    "Captures",
    "Case",
    "Cause",
    "DType",
    "Finding",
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
    if name not in _MODULES:
        raise AttributeError(f"module 'difftest' has no attribute {name!r}")
    return getattr(importlib.import_module(f"difftest.{_MODULES[name]}"), name)
