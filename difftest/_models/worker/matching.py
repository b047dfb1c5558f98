"""Finds PyTorch's leaf for each tensor that a backend's module takes or returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Optional

from difftest._models.worker.records import Leaf, ModuleCall
from difftest._models.worker.trees import is_closed, items_of, leaves_of, parts_of, tensors_in

IsLeaf = Callable[[Any], object]
# A leaf for each place. None marks a tensor that PyTorch lacks. One that stands where PyTorch has an object that
# cannot be looked into, such as a cache, is left out.
Matches = dict[str, Optional[Leaf]]


def matched(value: Any, expected: Any, is_leaf: IsLeaf, place: str = "") -> Matches:
    """`expected` is the template of PyTorch's value. A port may nest the same tensors in other containers."""
    found = _by_structure(value, expected, is_leaf, place)
    leaves = leaves_of(expected)
    if None in found.values() and len(found) == len(leaves):
        return dict(zip(found, leaves))
    return found


def _by_structure(value: Any, expected: Any, is_leaf: IsLeaf, place: str) -> Matches:
    if is_closed(expected):
        return {}
    found: Matches = dict.fromkeys(tensors_in(value, is_leaf, place))
    if is_leaf(value) and isinstance(expected, Leaf):
        return {place: expected}
    # A lone tensor is matched like a container that holds only it.
    own = (
        {0: (place, value)}
        if is_leaf(value)
        else {key: (place + pick, item) for pick, key, item in items_of(value)}
    )
    parts = {0: expected} if isinstance(expected, Leaf) else parts_of(expected)
    for own_key, key in _paired_keys({key: item for key, (_, item) in own.items()}, parts, is_leaf):
        inner, item = own[own_key]
        for stale in tensors_in(item, is_leaf, inner) if is_closed(parts[key]) else ():
            del found[stale]
        found.update(_by_structure(item, parts[key], is_leaf, inner))
    return found


def _paired_keys(own: Mapping[Any, Any], parts: Mapping[Any, Any], is_leaf: IsLeaf) -> list[tuple[Any, Any]]:
    """Fields are paired by name, and the rest in order. A tuple may leave out what is None, and a cache."""
    named = [key for key in own if isinstance(key, str) and key in parts]
    first, second = ([key for key in side if key not in named] for side in (own, parts))
    if len(first) != len(second):
        first = [key for key in first if own[key] is not None]
        second = [key for key in second if parts[key] is not None]
    if len(first) < len(second):
        second = [key for key in second if not is_closed(parts[key])]
    if len(first) != len(second):
        first = [key for key in first if tensors_in(own[key], is_leaf)]
        second = [key for key in second if leaves_of(parts[key]) or is_closed(parts[key])]
    return [*zip(named, named), *zip(first, second)]


def matched_arguments(
    arguments: tuple[Sequence[Any], Mapping[str, Any]],
    names: Sequence[str],
    call: ModuleCall,
    is_tensor: IsLeaf,
) -> dict[str, Leaf]:
    """The places are those within `arguments`. `names` are the parameters that the positional ones fill.

    A keyword is paired by its name. So is a positional argument if both sides have the same names, in whatever order.
    """
    own = {name: item for name, item in _by_name(arguments, names).items() if tensors_in(item[1], is_tensor)}
    theirs = {
        name: template for name, (_, template) in _by_name((call.args, call.kwargs), call.names).items()
    }
    # A cache may be an object on one side, and tensors on the other.
    for name in [name for name, template in theirs.items() if not leaves_of(template)]:
        if is_closed(theirs.pop(name)):
            own.pop(name, None)
    keywords = {*arguments[1], *call.kwargs}
    by_name_alone = own.keys() == theirs.keys() or len(own) != len(theirs)
    named = [name for name in own if name in theirs and (by_name_alone or name in keywords)]
    first, second = ([name for name in side if name not in named] for side in (own, theirs))
    pairs = [*zip(named, named), *(zip(first, second) if len(first) == len(second) else ())]
    return {
        place: leaf
        for own_name, name in pairs
        for place, leaf in matched(own[own_name][1], theirs[name], is_tensor, own[own_name][0]).items()
        if leaf
    }


def _by_name(
    arguments: tuple[Sequence[Any], Mapping[str, Any]], names: Sequence[str]
) -> dict[object, tuple[str, Any]]:
    """The place and value of each argument. One without a name goes by its position."""
    args, kwargs = arguments
    positional: dict[object, tuple[str, Any]] = {
        names[index] if index < len(names) else index: (f"[0][{index}]", value)
        for index, value in enumerate(args)
    }
    return {**positional, **{name: (f"[1][{name!r}]", value) for name, value in kwargs.items()}}
