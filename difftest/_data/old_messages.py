"""Recovers the facts of a difference from the prose of a release that stored no fields for them.

Nothing else parses difftest's own messages. The patterns describe what those releases wrote, and so never change.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

_ERROR = r"(?:(?P<error_type>[\w.]+): )?(?P<error_text>.*)"
# Each group is named after the field of `Detail` that it fills.
_PATTERNS = {
    "raises": rf"^(?P<promised_device>its docstring lists this device, but: )?{_ERROR}",
    "accepts": rf"the reference rejects: {_ERROR}",
    "message": rf"^raises {_ERROR}, not the declared (?P<wanted>.*)",
    "structure": r"returns (?P<found>.*), not (?P<wanted>.*)",
    "dtype": r" is (?P<found>\w+), not (?P<wanted>\w+)",
    "mutation": r"input \d+ is (?P<change>not changed|changed otherwise|changed): ",
    "aliasing": r"has memory of its own(?P<found>), where",
    "default": r"spelling out (?P<defaults>.*?) mends it",
    "subnormal": r"(?P<flushes_inputs>takes subnormal inputs)",
}
_FLAGS = ("promised_device", "flushes_inputs")
_MODULE_STAGES = {
    "it": "forward",
    "its gradient": "backward",
    "making the model": "making",
    "on a small input, it": "probe",
}
_MODULE_ERROR = rf"^(?P<raised_in>{'|'.join(_MODULE_STAGES)}) raises {_ERROR}"
_WORST_ELEMENT = r"the worst, at (\[[\d, ]*\]), is (\S+), not (\S+)$"


def with_facts(record: dict[str, Any]) -> dict[str, Any]:
    """A stored result or finding, with the fields that its detail lacks."""
    if not (record.get("kind") or record.get("blame")):
        return record
    detail, recovered = record.get("detail") or {}, {}
    # The pattern for `raises` fits any text, so it must not see a record that has its fields.
    if "error_text" not in detail:
        recovered = dict(_facts(record.get("kind") or "", record.get("message", ""), "layer" in detail))
    if at_fault := record.get("blame", "").partition(":")[0]:
        recovered["at_fault"] = at_fault
    # A case's own reference was named like "numpy (helper 1)", by the order in which it started.
    backend = record["backend"].partition(" (helper ")[0]
    return {**record, "backend": backend, "detail": {**recovered, **detail}}


def _facts(kind: str, message: str, is_module: bool) -> Iterator[tuple[str, Any]]:
    pattern = _MODULE_ERROR if is_module else _PATTERNS.get(kind)
    if pattern and (match := re.search(pattern, message, re.DOTALL)):
        for name, text in match.groupdict().items():
            if text is not None:
                yield name, _MODULE_STAGES[text] if name == "raised_in" else name in _FLAGS or text
    if match := re.search(_WORST_ELEMENT, message):
        yield "elements", [[json.loads(match[1]), match[2], match[3]]]
