"""The simplest family: one call, as it is given."""

from typing import Any

from difftest._data.calls import Call, Dynamic, Vmap
from difftest._data.case import Samples


def sample(
    *args: Any,
    id: str = "given",
    edge: str = "",
    vmap: Vmap | None = None,
    dynamic: Dynamic | None = None,
    **kwargs: Any,
) -> list[Samples]:
    """One call with exactly these arguments. Like every family it is a list, so that `+` joins it to others."""
    return [lambda context: [Call(id, context.op, args, kwargs, edge, vmap=vmap, dynamic=dynamic)]]
