"""Asserting that a function was captured as one graph.

Users' tests import this in their frameworks' interpreters, so it needs only the standard library.
"""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
from typing import Any

from difftest._data.results import Result

__tracebackhide__ = True

# What the compilers call a function that they have taken.
_COMPILED_STATES = ("GRAPH_CALLABLE", "compiled")


def assert_executed_by_graph_mode(func: Any, *, call_count: int | None = None) -> None:
    """Fails unless `func` was compiled to a graph with no break, and was called `call_count` times, if given.

    `func` is a function jitted in this process, or a result of `difftest.run` in the mode `pijit`.
    """
    check_capture(func, "was not executed by graph mode", breaks=0, needs_graph=True, call_count=call_count)


def check_capture(
    func: Any,
    failure: str,
    *,
    breaks: int | None,
    needs_graph: bool,
    call_count: int | None,
    compile_count: int | None = None,
) -> None:
    """Raises an AssertionError that names each condition that does not hold. A count that is None may be any."""
    if isinstance(func, Result):
        name, stats = f"{func.op} [{func.sample}] on {func.target}", func.capture
    elif callable(func):
        name, stats = getattr(func, "__qualname__", type(func).__qualname__), _stats_of(func)
    else:
        raise TypeError(
            f"expected a jitted function or a result of difftest.run, found {type(func).__name__}"
        )

    if absence := _why_no_record(func, stats):
        raise AssertionError(f"{name} {failure}: {absence}\nstats: {_described(stats)}")
    assert stats
    unmet = []
    if stats["state"] not in _COMPILED_STATES:
        unmet.append(f"expected the state {' or '.join(_COMPILED_STATES)}, found {stats['state']}")
    if breaks is not None and stats["breaks"] != breaks:
        unmet.append(f"expected a graph break count of {breaks}, found {stats['breaks']}")
    if needs_graph and not stats["graphs"]:
        unmet.append("expected a compiled graph, found none")
    if call_count is not None and stats.get("calls") != call_count:
        found = "no count" if stats.get("calls") is None else stats["calls"]
        unmet.append(f"expected a call count of {call_count}, found {found}")
    if compile_count is not None and stats["compiles"] != compile_count:
        unmet.append(f"expected a compile count of {compile_count}, found {stats['compiles']}")
    if unmet:
        raise AssertionError(f"{name} {failure}: {'; '.join(unmet)}\nstats: {_described(stats)}")


def _why_no_record(func: Any, stats: dict[str, Any] | None) -> str:
    if isinstance(func, Result):
        if func.mode != "pijit":
            return f"expected a result of the mode pijit, found {func.mode}"
        if not stats and func.check != "capture":
            return f"expected a result of the check capture, found {func.check}"
        if not stats:
            return f"expected capture stats, found the verdict {func.verdict}. {func.message}".rstrip()
    if not stats:
        return "expected a PI-JIT record, found none: it was never jitted by bytecode capture"
    if stats["state"] == "never called":
        return "expected a PI-JIT record, found none: it is jitted, but was never called"
    return ""


def _described(stats: dict[str, Any] | None) -> str:
    shown = [f"{name} {value}" for name, value in (stats or {}).items() if value not in (None, "")]
    return ", ".join(shown) or "none"


def _stats_of(function: Any) -> dict[str, Any] | None:
    """Asks each backend's package that has a module `capture`.

    Entry points would not do: under `difftest exec`, no distribution of ours is installed.
    """
    package = importlib.util.find_spec("difftest_backends")
    folders = package.submodule_search_locations if package else None
    for backend in pkgutil.iter_modules(folders or [], "difftest_backends."):
        hook = f"{backend.name}.capture"
        capture = backend.ispkg and importlib.util.find_spec(hook)
        if capture and (stats := importlib.import_module(hook).stats_of(function)):
            return dict(vars(stats))
    return None
