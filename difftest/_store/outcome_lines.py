"""An outcome as a line of a recording."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from difftest._data import syntax
from difftest._data.callfile import decode_call, encode_call
from difftest._data.encoding import decode, encode
from difftest._data.outcomes import Batch, Capture, Outcome, Placement, Unreadable
from difftest._data.steps import Step
from difftest._data.trees import map_leaves


def encode_outcome(outcome: Outcome) -> dict[str, Any]:
    fields = {**vars(outcome), "value": _encode_output(outcome.value), "changed": encode(outcome.changed)}
    fields["capture"] = outcome.capture and asdict(outcome.capture)
    if batch := outcome.batch:
        steps = [
            {**vars(step), "call": encode_call(step.call), "cotangents": encode(step.cotangents)}
            for step in batch.steps
        ]
        fields["batch"] = {**vars(batch), "steps": steps, "outcome": encode_outcome(batch.outcome)}
    del fields["output"], fields["returns_input"]  # Only batching reads these two.
    return {name: value for name, value in fields.items() if name == "value" or value}


def decode_outcome(fields: dict[str, Any], folder: Path, format: int) -> Outcome:
    value = _decode_output(fields.get("value"), folder)
    if format == 1:
        # Format 1 holds an output that could not be read as its type's name in angle brackets.
        value = map_leaves(
            lambda leaf: Unreadable(leaf[1:-1]) if re.fullmatch(r"<\w+>", str(leaf)) else leaf, value
        )
    decoded = {"value": value, "changed": decode(fields.get("changed", {"tuple": []}), folder)}
    decoded["capture"] = Capture(**fields["capture"]) if "capture" in fields else None
    decoded["memory"] = tuple(
        Placement(shares, tuple(strides)) for shares, strides in fields.get("memory", ())
    )
    if not all(
        re.fullmatch(r"(x\d+|result(\[(\d+|'\w*')\])*)?", placement.shares) for placement in decoded["memory"]
    ):
        raise ValueError("its memory names no input or output")
    syntax.parse(fields.get("expression", ""))
    if batch := fields.get("batch"):
        syntax.parse("\n".join(batch["expressions"]))
        steps = tuple(
            Step(
                decode_call(step["call"], folder),
                step["form"],
                step["spelling"],
                cotangents=decode(step["cotangents"], folder),
                with_output=step["with_output"],
            )
            for step in batch["steps"]
        )
        outcome = decode_outcome(batch["outcome"], folder, format)
        decoded["batch"] = Batch(steps, tuple(batch["expressions"]), batch["index"], outcome)
    return Outcome(**{**fields, **decoded})


def _encode_output(value: Any) -> Any:
    """`encode`, with two things that only outputs hold: keys that are numbers, and what could not be read."""
    if isinstance(value, tuple):
        return {"tuple": [_encode_output(item) for item in value]}
    if isinstance(value, dict):
        return {"items": [[key, _encode_output(item)] for key, item in value.items()]}
    return {"unreadable": value.what} if isinstance(value, Unreadable) else encode(value)


def _decode_output(value: Any, folder: Path) -> Any:
    match value:
        case {"tuple": [*items]}:
            return tuple(_decode_output(item, folder) for item in items)
        case {"items": [*pairs]}:
            return {key: _decode_output(item, folder) for key, item in pairs}
        case {"unreadable": str(what)}:
            return Unreadable(what)
    return decode(value, folder)
