"""What a user's function takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any


def positional(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]


def required(function: Callable[..., Any]) -> list[str]:
    """The names of its positional parameters that have no default."""
    try:
        return [parameter.name for parameter in positional(function) if parameter.default is parameter.empty]
    except ValueError:  # A built-in function has no signature.
        return []


def accepts(function: Any, count: int) -> bool:
    """Whether it can be called with that many positional arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True
