"""The checks, and the `Comparer` that runs them. Each file in `builtin` is a check, named like its file."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from difftest._checks.check import Check


def check_names() -> list[str]:
    """The name of every check. None is imported, so that `--help` and the start of every pytest run stay quick."""
    return [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("builtin"))])]


@cache
def checks() -> dict[str, "Check"]:
    """Every check by its name, in the order in which they run."""
    found = (importlib.import_module(f"{__name__}.builtin.{name}").CHECK for name in check_names())
    return {check.name: check for check in sorted(found, key=lambda check: check.order)}
