"""The tensors inside a module's arguments and outputs, whatever containers the user's code puts them in."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from difftest._data.arrays import DTYPES, DType
from difftest._data.encoding import MAX_DEPTH
from difftest._models.worker.records import Leaf, Opaque

_PLAIN = (type(None), type(...), bool, int, float, complex, str)
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)
_MOST_SINGLE_NUMBERS = 16  # a longer list of numbers is taken as one array


def is_number(value: Any) -> bool:
    """Whether it is a number or an array of numbers that belongs to no framework."""
    if type(value) is list and len(value) > _MOST_SINGLE_NUMBERS:
        return all(isinstance(item, _NUMBERS) for item in value)
    return isinstance(value, _NUMBERS) or (isinstance(value, np.ndarray) and value.dtype.name in DTYPES)


def items_of(value: Any) -> list[tuple[str, Any, Any]]:
    """For each item of a container: the source that picks it out, its key and itself."""
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", key, item) for key, item in value.items() if type(key) in (str, int)]
    if isinstance(value, (tuple, list)):
        keys = getattr(value, "_fields", range(len(value)))
        return [(f"[{index}]", key, item) for index, (key, item) in enumerate(zip(keys, value))]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [
            (f".{field.name}", field.name, getattr(value, field.name)) for field in dataclasses.fields(value)
        ]
    return []


def tensors_in(value: Any, is_tensor: Callable[[Any], object], place: str = "") -> dict[str, Any]:
    """By place, which is the source that picks each out of the value."""

    def walk(item: Any, place: str, depth: int) -> Iterator[tuple[str, Any]]:
        if is_tensor(item):
            yield place, item
        elif depth < MAX_DEPTH:
            for pick, _, inner in items_of(item):
                yield from walk(inner, place + pick, depth + 1)

    return dict(walk(value, place, 0))


def with_tensors(value: Any, replacements: Mapping[str, Any], place: str = "") -> Any:
    """A copy with other tensors at these places. A container with none of them stays the same object."""
    if place in replacements:
        return replacements[place]
    changed = {
        key: with_tensors(item, replacements, place + pick)
        for pick, key, item in items_of(value)
        if any(replaced.startswith(place + pick) for replaced in replacements)
    }
    if not changed:
        return value
    if isinstance(value, tuple):
        items = [changed.get(key, item) for _, key, item in items_of(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    copied = copy.copy(value)
    for key, item in changed.items():
        if isinstance(value, (Mapping, list)):
            copied[key] = item
        else:
            object.__setattr__(copied, key, item)
    return copied


def with_fields(fields: Mapping[Any, Any]) -> tuple[Any, ...]:
    """Stands in for an object. Its user may pick a field by position, by key or as an attribute."""

    class Fields(tuple[Any, ...]):
        _fields = tuple(fields)

        def __new__(cls, *items: Any) -> Fields:
            return super().__new__(cls, items)

        def __getitem__(self, key: Any) -> Any:
            return super().__getitem__(self._fields.index(key) if key in self._fields else key)

        def __getattr__(self, name: str) -> Any:
            if name not in self._fields:
                raise AttributeError(name)
            return self[name]

    return Fields(*fields.values())


def template(value: Any, leaves: Mapping[str, Leaf], place: str = "", depth: int = 0) -> Any:
    """The value as plain data, with a leaf at each of the given places."""
    if place in leaves:
        return leaves[place]
    if type(value) in _PLAIN:
        return value
    if type(value).__name__ == "dtype" and (name := str(value).rpartition(".")[2]) in DTYPES:
        return DType(name)
    items = items_of(value) if depth < MAX_DEPTH else []
    parts = {key: template(item, leaves, place + pick, depth + 1) for pick, key, item in items}
    if type(value) is dict and len(parts) == len(value):
        return parts
    if (type(value) in (tuple, list) or type(value).__name__ == "Size") and len(parts) == len(value):
        return list(parts.values()) if type(value) is list else tuple(parts.values())
    return Opaque(type(value).__name__, parts or None)


def parts_of(template: Any) -> dict[Any, Any]:
    """What a template holds, by key or index."""
    if isinstance(template, Opaque):
        return template.fields or {}
    if isinstance(template, (tuple, list)):
        return dict(enumerate(template))
    return template if isinstance(template, dict) else {}


def leaves_of(template: Any) -> list[Leaf]:
    if isinstance(template, Leaf):
        return [template]
    return [leaf for part in parts_of(template).values() for leaf in leaves_of(part)]


def is_closed(template: Any) -> bool:
    """Whether it stands for an object that cannot be looked into, such as a cache."""
    return isinstance(template, Opaque) and template.fields is None
