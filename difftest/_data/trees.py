"""Arguments and outputs are trees: tuples, lists and dicts, with arrays and literals as leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from difftest._data.arrays import Array

Path = tuple[Any, ...]


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(tree, (tuple, list, dict)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(item, (*path, key))
    else:
        yield path, tree


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(change, item) for key, item in tree.items()}
    if isinstance(tree, (tuple, list)):
        return type(tree)([map_leaves(change, item) for item in tree])
    return change(tree)


def map_arrays(change: Callable[[Array], Any], tree: Any) -> Any:
    return map_leaves(lambda leaf: change(leaf) if isinstance(leaf, Array) else leaf, tree)


def arrays_in(tree: Any) -> list[Array]:
    return [leaf for _, leaf in leaves(tree) if isinstance(leaf, Array)]


def subscript(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)
