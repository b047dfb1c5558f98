"""Covering arrays: few rows, in which every pair or triple of levels meets at least once."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

Level = tuple[str, int]  # a factor's name, and the place of one of its levels


def covering(
    factors: Mapping[str, Sequence[Any]], strength: int = 2, apart: Collection[tuple[Level, Level]] = ()
) -> list[dict[str, Any]]:
    """Rows with a level of each factor. The two levels of a pair in `apart` never meet."""
    sizes = tuple((name, len(levels)) for name, levels in factors.items())
    rows = _rows(sizes, min(strength, len(sizes)), frozenset(apart))
    return [{name: levels[row[name]] for name, levels in factors.items()} for row in rows]


@cache
def _rows(
    sizes: tuple[tuple[str, int], ...], strength: int, apart: frozenset[tuple[Level, Level]]
) -> list[dict[str, int]]:
    import covertable

    def excluding(first: str, second: str) -> dict[str, Any]:
        def holds(row: Mapping[str, int]) -> bool:
            return ((first, row[first]), (second, row[second])) not in apart

        return {"operator": "fn", "requires": [first, second], "evaluate": holds}

    constraints = [excluding(*names) for names in sorted({(first[0], second[0]) for first, second in apart})]
    factors = {name: list(range(size)) for name, size in sizes}
    return list(covertable.make(factors, strength=strength, constraints=constraints))
