"""The tensors inside a module's arguments and outputs, whatever containers the user's code puts them in."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from difftest._data.arrays import DTYPES, DType
from difftest._data.encoding import MAX_DEPTH
from difftest._models.worker.records import Opaque

_PLAIN = (type(None), type(...), bool, int, float, complex, str)


def _items(value: Any) -> list[tuple[str, Any, Any]]:
    """For each item of a container: the source that picks it out, its key and itself."""
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", key, item) for key, item in value.items() if type(key) in (str, int)]
    if isinstance(value, (tuple, list)):
        return [(f"[{index}]", index, item) for index, item in enumerate(value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [
            (f".{field.name}", field.name, getattr(value, field.name)) for field in dataclasses.fields(value)
        ]
    return []


def tensors_in(value: Any, is_tensor: Callable[[Any], object]) -> dict[str, Any]:
    def walk(item: Any, place: str, depth: int) -> Iterator[tuple[str, Any]]:
        if is_tensor(item):
            yield place, item
        elif depth < MAX_DEPTH:
            for pick, _, inner in _items(item):
                yield from walk(inner, place + pick, depth + 1)

    return dict(walk(value, "", 0))


def with_tensors(value: Any, replacements: Mapping[str, Any], place: str = "") -> Any:
    """A copy with other tensors at these places. A container with none of them stays the same object."""
    if place in replacements:
        return replacements[place]
    changed = {
        key: with_tensors(item, replacements, place + pick)
        for pick, key, item in _items(value)
        if any(replaced.startswith(place + pick) for replaced in replacements)
    }
    if not changed:
        return value
    if isinstance(value, tuple):
        items = [changed.get(index, item) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    copied = copy.copy(value)
    for key, item in changed.items():
        if isinstance(value, (Mapping, list)):
            copied[key] = item
        else:
            object.__setattr__(copied, key, item)
    return copied


def template(value: Any, stand_ins: Mapping[int, Any], depth: int = 0) -> Any:
    """The value as plain data. `stand_ins` has what stands for each tensor, by its id."""
    if id(value) in stand_ins:
        return stand_ins[id(value)]
    if type(value) in _PLAIN:
        return value
    is_keyed = type(value) is dict and all(type(key) in (str, int) for key in value)
    if depth < MAX_DEPTH and (is_keyed or type(value) in (tuple, list) or type(value).__name__ == "Size"):
        items = {key: template(item, stand_ins, depth + 1) for _, key, item in _items(value)}
        return items if is_keyed else list(items.values()) if type(value) is list else tuple(items.values())
    if type(value).__name__ == "dtype" and (name := str(value).rpartition(".")[2]) in DTYPES:
        return DType(name)
    return Opaque(type(value).__name__)
