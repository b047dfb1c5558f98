"""PI-JIT's records, read as capture stats."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

from difftest.adapter import Capture


def record_of(code: Any) -> dict[str, Any] | None:
    from mindspore._c_expression import get_code_extra

    record: dict[str, Any] | None = get_code_extra(code)
    return record


def capture_of(jitted: Any) -> Capture | None:
    """None if the function is not jitted by PI-JIT."""
    original = getattr(jitted, "__wrapped__", None)
    wrapper = getattr(jitted, "__code__", None)
    if original is None or wrapper is None or "pijit" not in wrapper.co_filename:
        return None
    record = record_of(original)
    if record is None:
        return Capture("never called", calls=0)
    records = list(_with_parts(record))
    return Capture(
        state=record["stat"],
        graphs=sum(bool(each.get("code", {}).get("phase_")) for each in records),
        breaks=record["break_count_"],
        compiles=record["compile_count_"],
        calls=record.get("code", {}).get("call_count_"),
    )


def _with_parts(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """After a break, the graphs hang on code objects among the constants of the rewritten code."""
    yield record
    rewritten = record.get("code", {}).get("compiled_code_")
    for constant in getattr(rewritten, "co_consts", ()):
        if isinstance(constant, types.CodeType) and (part := record_of(constant)):
            yield from _with_parts(part)
