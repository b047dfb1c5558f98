"""An optimizer's settings, where it keeps them for each group of parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def over_groups(groups: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A number that varies becomes its distinct values in order, since a port may list its groups in another order.

    Any other setting that varies is left out.
    """
    settings = {}
    for name, first in groups[0].items():
        values = [group.get(name) for group in groups]
        if all(type(value) in (int, float) for value in values):
            settings[name] = first if len(set(values)) == 1 else tuple(sorted(set(values)))  # type: ignore[type-var]
        elif name != "params" and len(set(map(repr, values))) == 1:
            settings[name] = first
    return settings
