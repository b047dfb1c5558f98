"""PI-JIT's records, read as capture stats."""

from __future__ import annotations

import dis
import math
import types
from collections.abc import Iterator
from typing import Any

from difftest.adapter import Capture


def record_of(code: Any) -> dict[str, Any] | None:
    from mindspore._c_expression import get_code_extra

    record: dict[str, Any] | None = get_code_extra(code)
    return record


def capture_of(jitted: Any) -> Capture | None:
    """The function's capture stats, or None if it is not jitted by PI-JIT."""
    original = getattr(jitted, "__wrapped__", None)
    wrapper = getattr(jitted, "__code__", None)
    if original is None or wrapper is None or "pijit" not in wrapper.co_filename:
        return None
    record = record_of(original)
    return Capture("never called", calls=0) if record is None else capture_from(record)


def capture_from(record: dict[str, Any]) -> Capture:
    graphs = graphs_in(record)
    # PI-JIT counts no break where it can leave a call to Python after the graph, as for a named tuple.
    left_out = not record["break_count_"] and _calls_in(_rewritten(record)) > graphs
    return Capture(
        state=record["stat"],
        graphs=graphs,
        breaks=record["break_count_"],
        compiles=record["compile_count_"],
        reason="a call is left to Python" if left_out else "",
        calls=record.get("code", {}).get("call_count_"),
    )


def graphs_in(record: dict[str, Any], depth: float = math.inf) -> int:
    return sum(bool(part.get("code", {}).get("phase_")) for part in _with_parts(record, depth))


def _rewritten(record: dict[str, Any]) -> types.CodeType | None:
    code: types.CodeType | None = record.get("code", {}).get("compiled_code_")
    return code


def _calls_in(code: types.CodeType | None) -> int:
    return (
        sum(instruction.opname.startswith("CALL") for instruction in dis.get_instructions(code))
        if code
        else 0
    )


def _with_parts(record: dict[str, Any], depth: float) -> Iterator[dict[str, Any]]:
    """The record, and those of the parts after each break. The parts are constants of the rewritten code."""
    if depth < 1:
        return
    yield record
    for constant in getattr(_rewritten(record), "co_consts", ()):
        if isinstance(constant, types.CodeType) and (part := record_of(constant)):
            yield from _with_parts(part, depth - 1)
