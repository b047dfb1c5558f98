"""Values as JSON, for call files and recordings."""

from __future__ import annotations

import keyword
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from difftest._data.arrays import ALL_LAYOUTS, COMPLEXES, DTYPES, FLOATS, Array, DType, Values, array, carrier
from difftest._data.calls import Ref
from difftest._data.errors import UsageError, choose, unknown

MAX_DEPTH = 32
MAX_RANK = 32
MAX_ELEMENTS = 2**26
_NONFINITE = ("nan", "inf", "+inf", "-inf", "infinity", "-infinity")
_TAGS = ("tuple", "slice", "ellipsis", "float", "complex", "type", "dict", "ref")
_ARRAY_FIELDS = ("dtype", "shape", "data", "file", "offset", "layout", "constant")

# Keeps an array's bytes elsewhere and returns the `file` and `offset` fields, or None for inline data.
Spill = Callable[[Array], "dict[str, Any] | None"]


def encode(value: Any, spill: Spill | None = None) -> Any:
    if isinstance(value, Array):
        return _encode_array(value, spill)
    if isinstance(value, list):
        return [encode(item, spill) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [encode(item, spill) for item in value]}
    if isinstance(value, dict):
        return {"dict": {key: encode(item, spill) for key, item in value.items()}}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    if isinstance(value, DType):
        return {"type": value.name}
    if isinstance(value, Ref):
        return {"ref": value.name}
    if isinstance(value, complex):
        return {"complex": _elements(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return {"ellipsis": True} if value is Ellipsis else value


def _encode_array(value: Array, spill: Spill | None) -> dict[str, Any]:
    held = (spill and spill(value)) or {"data": _elements(value.values.tolist())}
    optional = {name: getattr(value, name) for name in ("layout", "constant") if getattr(value, name)}
    return {"dtype": value.dtype, "shape": list(value.shape), **held, **optional}


def _elements(data: Any) -> Any:
    if isinstance(data, list):
        return [_elements(item) for item in data]
    if isinstance(data, complex):
        return [_elements(data.real), _elements(data.imag)]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data


def decode(value: Any, folder: Path, depth: int = 0) -> Any:
    """The value that the JSON stands for. `folder` is where the files that hold arrays lie."""
    if depth > MAX_DEPTH:
        raise UsageError(f"arguments are nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        return [decode(item, folder, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() & {"dtype", "shape", "data"}:
        return _decode_array(value, folder)
    if len(value) != 1:
        raise UsageError(f"an object is an array, or has one tag of {', '.join(_TAGS)}; found {list(value)}")
    [(tag, content)] = value.items()
    if tag not in _TAGS:
        raise unknown("tag", tag, _TAGS)
    if tag == "tuple" and isinstance(content, list):
        return tuple(decode(content, folder, depth))
    if tag == "dict" and isinstance(content, dict):
        return {key: decode(item, folder, depth + 1) for key, item in content.items()}
    if tag == "slice" and is_indices(content) and len(content) == 3:
        return slice(*content)
    if tag == "ellipsis" and content is True:
        return ...
    if tag == "float":
        return _real(content)
    if tag == "complex":
        return _element(content, "complex128")
    if tag == "type" and isinstance(content, str):
        return DType(choose("dtype", content, DTYPES))
    if tag == "ref" and isinstance(content, str):
        return Ref(content.strip())
    raise UsageError(f"{_brief(content)} is not a valid {tag}")


def is_indices(value: Any) -> bool:
    return isinstance(value, list) and all(item is None or type(item) is int for item in value)


def require_names(names: Iterable[str]) -> None:
    """Refuses a name that cannot stand in source as a keyword argument or an attribute."""
    for name in names:
        if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name) or "__" in name:
            raise UsageError(f"{name!r} is not the name of an argument")


def _decode_array(fields: dict[str, Any], folder: Path) -> Array:
    for name in fields.keys() - _ARRAY_FIELDS:
        raise unknown("array field", name, _ARRAY_FIELDS)
    if "dtype" not in fields or "shape" not in fields or ("data" in fields) == ("file" in fields):
        raise UsageError("an array needs dtype, shape, and either data or file")
    if "offset" in fields and "file" not in fields:
        raise UsageError("an array's offset goes with file, not with data")
    if fields.get("constant") not in (None, True, False):
        raise UsageError(f"constant is true or false, not {_brief(fields['constant'])}")
    dtype, shape = choose("dtype", str(fields["dtype"]), DTYPES), fields["shape"]
    if isinstance(shape, list):  # some writers have only one kind of number
        shape = [int(size) if type(size) is float and size.is_integer() else size for size in shape]
    if not is_indices(shape) or any(size is None or size < 0 for size in shape):
        raise UsageError(f"a shape is a list of whole numbers from 0, not {_brief(shape)}")
    if len(shape) > MAX_RANK or math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise UsageError(f"an array has at most {MAX_RANK} dimensions and {MAX_ELEMENTS} elements")
    if "file" in fields:
        flat: Any = _read_beside(folder, fields, carrier(dtype), math.prod(shape))
    else:
        flat = _flatten(fields["data"], shape)
        if dtype not in FLOATS or set(map(type, flat)) != {float}:
            flat = [_element(item, dtype) for item in flat]
    made = array(flat, dtype, constant=bool(fields.get("constant")))
    layout = choose("layout", str(fields["layout"]), ALL_LAYOUTS) if fields.get("layout") and shape else ""
    made = replace(made, shape=tuple(shape), layout=layout)
    if layout and not made.takes(layout):
        needs = "equal rows" if layout == "expanded" else "at least 3 dimensions"
        raise UsageError(f"an array of the layout {layout} needs {needs}")
    return made


def _read_beside(folder: Path, fields: dict[str, Any], dtype: str, count: int) -> Values:
    offset = fields.get("offset", 0)
    try:
        path = (folder / str(fields["file"])).resolve()
        beside = path.is_relative_to(folder.resolve()) and path.is_file()
    except (OSError, RuntimeError, ValueError):  # too long, a loop of links, a null character
        beside = False
    if not beside:
        raise UsageError(f"the data file {_brief(fields['file'])} is not beside this file")
    if type(offset) is not int or not 0 <= offset <= path.stat().st_size - count * np.dtype(dtype).itemsize:
        raise UsageError(f"{path.name} does not hold {count} elements at offset {_brief(offset)}")
    try:
        values = np.fromfile(path, np.dtype(dtype).newbyteorder("<"), count, offset=offset)
    except OSError as error:
        raise UsageError(f"cannot read {path.name}: {error.strerror}") from None
    # A bool that is neither 0 nor 1 is undefined behaviour in the frameworks.
    return values.view(np.uint8) != 0 if dtype == "bool" else values


def _flatten(data: Any, shape: list[int]) -> list[Any]:
    if data == [] and 0 in shape:
        return []
    level = [data]
    for size in shape:
        if not all(isinstance(item, list) and len(item) == size for item in level):
            raise UsageError(f"data is not nested like the shape {shape}")
        level = [inner for item in level for inner in item]
    return level


def _element(item: Any, dtype: str) -> Any:
    if dtype in FLOATS:
        return _real(item)
    if dtype in COMPLEXES:
        if isinstance(item, list) and len(item) == 2:
            return complex(_real(item[0]), _real(item[1]))
        raise UsageError(f"a complex element is [real, imaginary], not {_brief(item)}")
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not isinstance(item, (int, float)) or not low <= item <= high or item != int(item):
        raise UsageError(f"{_brief(item)} does not fit {dtype}")
    if isinstance(item, float) and abs(item) >= 2**53:
        raise UsageError(f"{item} may have lost digits; write it without a point or an exponent")
    return int(item)


def _real(item: Any) -> float:
    if type(item) is float or (type(item) is int and item.bit_length() < 1024):
        return float(item)
    if isinstance(item, str) and item.strip().lower() in _NONFINITE:
        return float(item)
    raise UsageError(f'{_brief(item)} is not a number, "nan", "inf" or "-inf"')


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
