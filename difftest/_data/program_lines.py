"""A program's steps as JSON. The names that a file gives to values are replaced, and so never reach source."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest._data.arrays import Array
from difftest._data.calls import ALIAS, Call, Ref
from difftest._data.encoding import decode, encode, require_names
from difftest._data.errors import UsageError, unknown

MAX_STEPS = 256
_STEP_FIELDS = ("name", "op", "args", "kwargs", "case")


def encode_program(call: Call) -> dict[str, Any]:
    steps = [
        {
            "name": f"v{index}",
            "op": step.op,
            "args": encode(list(step.args)),
            **({"kwargs": encode(step.kwargs)["dict"]} if step.kwargs else {}),
            **({"case": step.case} if step.case else {}),
        }
        for index, step in enumerate(call.steps)
    ]
    return {"steps": steps, "returns": [ref.name for ref in call.returns]}


def decode_program(inputs: Call, steps: Any, returns: Any, folder: Path) -> Call:
    """`inputs` has the line's own `args`. An array that a step holds itself is added to them."""
    if not isinstance(steps, list) or not 0 < len(steps) <= MAX_STEPS:
        raise UsageError(f"steps is a list of 1 to {MAX_STEPS} steps")
    if not all(isinstance(arg, Array) for arg in inputs.args):
        raise UsageError("a program's args are arrays; other values go in its steps")
    arrays = list(inputs.args)
    names = {f"x{index}": Ref(f"x{index}") for index in range(len(arrays))}

    def bound(leaf: Any) -> Any:
        if isinstance(leaf, Array):
            arrays.append(leaf)
            return Ref(f"x{len(arrays) - 1}")
        if isinstance(leaf, Ref) and leaf.name not in names:
            raise unknown("input or earlier step", leaf.name, names)
        return names[leaf.name] if isinstance(leaf, Ref) else leaf

    decoded = []
    for index, fields in enumerate(steps):
        try:
            step = _decode_step(fields, index, folder)
            decoded.append(replace(step.mapped(bound), id=""))
        except UsageError as error:
            raise UsageError(f"step {index + 1}: {error}") from None
        names[step.id] = Ref(f"v{index}")
    listed = [returns] if isinstance(returns, str) else [step.id] if returns is None else returns
    if not isinstance(listed, list) or not listed or not all(isinstance(name, str) for name in listed):
        raise UsageError("returns is a list of the names of steps or inputs")
    returned = tuple(bound(Ref(name.strip())) for name in listed)
    return replace(inputs, args=tuple(arrays), steps=tuple(decoded), returns=returned)


def _decode_step(fields: Any, index: int, folder: Path) -> Call:
    if not isinstance(fields, dict):
        raise UsageError("a step is an object with op and args")
    for name in fields.keys() - _STEP_FIELDS:
        raise unknown("field", name, _STEP_FIELDS)
    if not isinstance(fields.get("op"), str) or not isinstance(fields.get("args"), list):
        raise UsageError("a step needs op, as a string, and args, as a list")
    name, case, kwargs = fields.get("name", f"v{index}"), fields.get("case", ""), fields.get("kwargs") or {}
    if not isinstance(name, str) or not isinstance(case, str) or not isinstance(kwargs, dict):
        raise UsageError("name and case are strings, and kwargs is an object of names and values")
    require_names(kwargs)
    args = tuple(decode(fields["args"], folder))
    step = Call(name.strip(), fields["op"].strip(), args, decode({"dict": kwargs}, folder), case=case)
    if step.op == ALIAS and (kwargs or [type(arg) for arg in args] != [Ref]):
        raise UsageError(f"the op {ALIAS} takes one ref")
    return step
