"""Call files: one call a line. They may come from anyone, so nothing in them runs as code."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest._data.arrays import Array, overlap
from difftest._data.calls import (
    AUTOCAST_DTYPES,
    COTANGENT_LAYOUTS,
    PROGRAM,
    Again,
    Call,
    Dynamic,
    Ref,
    Vmap,
    is_layer,
    is_optimizer,
)
from difftest._data.encoding import Spill, decode, encode, is_indices, require_names
from difftest._data.errors import UsageError, choose, unknown
from difftest._data.files import replace_file
from difftest._data.program_lines import decode_program, encode_program
from difftest._data.trees import arrays_in, leaves

MAX_LINE = 2**27
_CHOICES = {"cotangent_layout": COTANGENT_LAYOUTS, "autocast": AUTOCAST_DTYPES}
_TEXT_FIELDS = ("edge", "case", "spelling", *_CHOICES)
_CALL_FIELDS = (
    "id",
    "op",
    "args",
    "kwargs",
    "meta",
    "vmap",
    "dynamic",
    "again",
    "overlaps_later",
    "steps",
    "returns",
    *_TEXT_FIELDS,
)
MAX_ROUNDS = 64
_MAX_META_DEPTH = 200  # Pickle, by which calls go to jobs, gives up at about 500.
_LAYER_KEYWORDS = {"init": (tuple, list), "options": (dict,), "state": (dict,), "training": (bool,)}


def encode_call(call: Call, spill: Spill | None = None) -> dict[str, Any]:
    line: dict[str, Any] = {"id": call.id, "op": call.op, "args": encode(list(call.args), spill)}
    if call.kwargs:
        line["kwargs"] = encode(call.kwargs, spill)["dict"]
    line.update({name: getattr(call, name) for name in _TEXT_FIELDS if getattr(call, name)})
    if call.meta is not None:
        line["meta"] = call.meta
    if call.vmap:
        line["vmap"] = vars(call.vmap)
    if call.dynamic:
        then = encode([list(arrays) for arrays in call.dynamic.then], spill)
        line["dynamic"] = {"shapes": call.dynamic.shapes, "then": then}
    if call.again:
        line["again"] = {"value": call.again.value, "then": call.again.then}
    if call.overlaps_later:
        line["overlaps_later"] = True
    if call.steps:
        del line["op"]
        line.update(encode_program(call))
    return line


def write_calls(path: Path, calls: Iterable[Call]) -> None:
    replace_file(path, (json.dumps(encode_call(call)) + "\n" for call in calls))


def read_calls(path: Path, resolve: Callable[[Call], Call] = lambda call: call) -> Iterator[Call]:
    """Streams the calls. What `resolve` refuses is reported with the file and line too."""
    first_lines: dict[str, int] = {}
    for number, line in read_lines(path):
        try:
            call = resolve(decode_call(line, path.parent, default_id=f"line-{number}"))
            if first_lines.setdefault(call.id, number) != number:
                raise UsageError(f"the id {call.id!r} is already used on line {first_lines[call.id]}")
        except UsageError as error:
            raise UsageError(f"{path}:{number}: {error}") from None
        yield call


def read_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """The JSON value on each line that is not blank, with the line's number."""
    number = 0
    try:
        with path.open(encoding="utf-8") as file:
            for number, text in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if len(text) > MAX_LINE:
                    raise UsageError(f"a line has at most {MAX_LINE} characters")
                # Files joined with `cat` have a byte order mark at the start of each.
                if content := text.removeprefix("\ufeff").strip():
                    yield number, json.loads(content, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{number}: this is not UTF-8 text; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at column {error.colno}"
        if not error.doc.startswith("{") or error.doc == "{":
            cause = f"it starts with {error.doc[:20]!r}; a call file has no comments, outer list or indenting"
        raise UsageError(f"{path}:{number}: each line must be one JSON object: {cause}") from None
    except RecursionError:
        raise UsageError(f"{path}:{number}: the line is nested too deeply") from None
    except (UsageError, ValueError) as error:
        raise UsageError(f"{path}:{number}: {error}") from None


def data_files(path: Path) -> set[Path]:
    """The files beside a call file that hold its tensors."""
    lines = (line for _, line in read_lines(path))
    named = (leaf for line in lines for place, leaf in leaves(line) if place[-1:] == ("file",))
    return {path.parent / name for name in named if isinstance(name, str) and name.isprintable()}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        raise UsageError(f"the field {max(names, key=names.count)!r} is given twice")
    return fields


def _meta(meta: Any) -> Any:
    level = [meta]
    for _ in range(_MAX_META_DEPTH + 1):
        containers = [item for item in level if isinstance(item, (list, dict))]
        if not containers:
            return meta
        level = [
            inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)
        ]
    raise UsageError(f"meta is nested more than {_MAX_META_DEPTH} deep")


def decode_call(line: Any, folder: Path, default_id: str = "") -> Call:
    if not isinstance(line, dict):
        raise UsageError("a call is a JSON object with id, op and args")
    for name in line.keys() - _CALL_FIELDS:
        raise unknown("field", name, _CALL_FIELDS)
    if "steps" in line:
        for name in line.keys() & {"op", "kwargs", "case", "spelling"}:
            raise UsageError(f"a program has steps, so {name} belongs to one of those")
        line = {"op": PROGRAM, "args": [], **line}
    elif "returns" in line:
        raise UsageError("returns goes with steps")
    for name, kind in (("op", str), ("args", list)):
        if not isinstance(line.get(name), kind):
            raise UsageError(f"a call needs {name}, as a {'string' if kind is str else 'list'}")
    sample, kwargs = line.get("id", default_id), line.get("kwargs")
    if type(sample) not in (str, int) or sample == "" or not str(sample).isprintable():
        raise UsageError("id is a string of printable characters")
    if not isinstance(kwargs, (dict, type(None))):
        raise UsageError("kwargs is an object of names and values")
    if not all(isinstance(line.get(name, ""), str) for name in _TEXT_FIELDS):
        raise UsageError(f"{', '.join(_TEXT_FIELDS)} are strings")
    args, kwargs = tuple(decode(line["args"], folder)), decode({"dict": kwargs or {}}, folder)
    require_names(kwargs)
    plain = Call(str(sample), line["op"].strip(), args, kwargs)
    if "steps" in line:
        plain = decode_program(plain, line["steps"], line.get("returns"), folder)
    for ref in set(plain.refs) - {Ref(f"x{index}") for index in range(len(plain.arrays))}:
        raise UsageError(
            f"a ref names one of the call's arrays, x0 being the first; there is no {ref.name!r}"
        )
    _check_overlaps(plain.arrays)
    again = _decode_again(line, plain) if "again" in line else None
    vmap = _decode_vmap(line["vmap"], plain.arrays) if "vmap" in line else None
    dynamic = _decode_dynamic(line["dynamic"], plain.arrays, folder) if "dynamic" in line else None
    texts = {name: line.get(name, "") for name in _TEXT_FIELDS}
    texts.update({name: choose(name, texts[name], known) for name, known in _CHOICES.items() if texts[name]})
    if texts["autocast"] and (not plain.arrays or is_optimizer(plain.op)):
        raise UsageError("autocast is for an op, a layer or a program that takes a tensor")
    call = replace(plain, vmap=vmap, dynamic=dynamic, again=again, meta=_meta(line.get("meta")), **texts)
    return replace(call, overlaps_later=_decode_overlap(line, plain))


def check_optimizer(call: Call) -> None:
    def are_alike(tensors: Any, others: Any) -> bool:
        is_list = isinstance(tensors, (list, tuple)) and all(isinstance(tensor, Array) for tensor in tensors)
        return (
            is_list
            and bool(tensors)
            and [tensor.shape for tensor in tensors] == [other.shape for other in others]
        )

    if not is_optimizer(call.op):
        return
    start, steps = call.args if len(call.args) == 2 and isinstance(call.args[1], (list, tuple)) else ((), ())
    if arrays_in(call.kwargs) or not all(are_alike(listed, start) for listed in (start, *steps)):
        raise UsageError(
            "an optimizer's args are a list of parameters, and a list of their gradients for each step"
        )


def check_layer(call: Call) -> None:
    """Refuses a malformed layer. Its option and state names are written into source, so they must be plain names."""
    if not is_layer(call.op):
        return
    for name, value in call.kwargs.items():
        if name not in _LAYER_KEYWORDS:
            raise unknown("layer keyword", name, _LAYER_KEYWORDS)
        if not isinstance(value, _LAYER_KEYWORDS[name]):
            raise UsageError(f"a layer's {name} is a {_LAYER_KEYWORDS[name][0].__name__}")
    state = call.kwargs.get("state", {})
    require_names([*call.kwargs.get("options", {}), *(part for name in state for part in name.split("."))])
    if not all(isinstance(value, Array) for value in state.values()):
        raise UsageError("a layer's state holds arrays only")
    if arrays_in([call.kwargs.get("init"), call.kwargs.get("options")]):
        raise UsageError("a layer's arrays go in its state, not in init or options")


def _check_overlaps(arrays: list[Array]) -> None:
    for previous, given in zip([None, *arrays], arrays):
        if given.layout == "overlapping" and not (previous and overlap(previous, given)):
            raise UsageError(
                "an overlapping array starts with the rows of the array before it, less the first"
            )


def _decode_again(line: dict[str, Any], plain: Call) -> Again:
    fields = line["again"]
    if line.keys() & {"vmap", "dynamic"} or is_layer(plain.op) or is_optimizer(plain.op):
        raise UsageError("again is for an op or a program, without vmap and dynamic")
    if not isinstance(fields, dict) or fields.keys() != {"value", "then"} or type(fields["then"]) is not list:
        raise UsageError("again is an object with a number as value, and a list of numbers as then")
    numbers = [fields["value"], *fields["then"]]
    if not 1 < len(numbers) <= MAX_ROUNDS or set(map(type, numbers)) - {int, float, bool}:
        raise UsageError(f"again takes from 2 to {MAX_ROUNDS} numbers, those of value and then together")
    again = Again(numbers[0], tuple(numbers[1:]))
    if replace(plain, again=again).lacks_its_number:
        raise UsageError(f"again changes the number {again.value!r}, which is not among the arguments")
    return again


def _decode_overlap(line: dict[str, Any], plain: Call) -> bool:
    later = line.get("overlaps_later", False)
    if not isinstance(later, bool):
        raise UsageError("overlaps_later is true or false")
    if later and (line.keys() & {"vmap", "dynamic", "again"} or is_layer(plain.op) or is_optimizer(plain.op)):
        raise UsageError("overlaps_later is for an op or a program, without vmap, dynamic and again")
    if replace(plain, overlaps_later=later).lacks_its_overlap:
        raise UsageError("overlaps_later needs an array in the layout overlapping")
    return later


def _decode_vmap(fields: Any, arrays: list[Array]) -> Vmap:
    if not isinstance(fields, dict) or fields.keys() - {"in_axes", "out_axes"}:
        raise UsageError("vmap is an object with in_axes and out_axes")
    in_axes, out_axes = fields.get("in_axes", 0), fields.get("out_axes", 0)
    in_axes = [in_axes] * len(arrays) if type(in_axes) is int else in_axes
    if not is_indices(in_axes) or len(in_axes) != len(arrays):
        raise UsageError(f"in_axes needs an axis or null for each of the call's {len(arrays)} arrays")
    if type(out_axes) is not int and (not is_indices(out_axes) or None in out_axes):
        raise UsageError("out_axes is an axis, or a list with an axis for each output")
    mapped = [(array.shape, axis) for array, axis in zip(arrays, in_axes) if axis is not None]
    in_range = all(-len(shape) <= axis < len(shape) for shape, axis in mapped)
    sizes = {shape[axis] for shape, axis in mapped} if in_range else set()
    if len(sizes) != 1 or 0 in sizes:
        raise UsageError("in_axes must name axes that exist and share one size above 0")
    return Vmap(tuple(in_axes), out_axes if isinstance(out_axes, int) else tuple(out_axes))


def _decode_dynamic(fields: Any, arrays: list[Array], folder: Path) -> Dynamic:
    if not isinstance(fields, dict) or fields.keys() - {"shapes", "then"}:
        raise UsageError("dynamic is an object with shapes and then")
    shapes, then = fields.get("shapes"), decode(fields.get("then", []), folder)
    valid = isinstance(shapes, list) and all(shape is None or is_indices(shape) for shape in shapes)
    if not valid or shapes is None or len(shapes) != len(arrays):
        raise UsageError(f"shapes needs a shape or null for each of the call's {len(arrays)} arrays")
    for given in [arrays, *then] if isinstance(then, list) else [None]:
        if not isinstance(given, list) or len(given) != len(arrays) or not all(map(_fits, given, shapes)):
            raise UsageError("the call's arrays, and each list of arrays in then, must fit shapes")
    return Dynamic(
        tuple(None if shape is None else tuple(shape) for shape in shapes), tuple(map(tuple, then))
    )


def _fits(value: Any, shape: list[int | None] | None) -> bool:
    if not isinstance(value, Array) or shape is None:
        return isinstance(value, Array)
    return len(shape) == len(value.shape) and all(
        want in (None, size) for want, size in zip(shape, value.shape)
    )
