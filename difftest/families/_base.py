"""What a family is: a function from a `Context` to calls."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest._data.calls import Call, Dynamic, Vmap


@dataclass(frozen=True)
class Context:
    """What a family knows while it makes a case's samples."""

    name: str  # the case's
    op: str
    seed: int
    thorough: bool
    # (backend, source, name) to the calls in that backend's own database; none if it is not to be had.
    borrow: Callable[[str, str, str], list[Call]]

    def rng(self, *labels: object) -> np.random.Generator:
        """Seeded by the run's seed, the case and the labels alone, so that nothing else changes a sample."""
        digest = hashlib.sha256(repr((self.seed, self.name, *labels)).encode()).digest()
        return np.random.default_rng(int.from_bytes(digest[:8], "little"))


Samples = Callable[[Context], Iterable[Call]]


def sample(
    *args: Any,
    id: str = "given",
    edge: str = "",
    vmap: Vmap | None = None,
    dynamic: Dynamic | None = None,
    **kwargs: Any,
) -> list[Samples]:
    """One call, as given. Families are lists, so that `+` joins them."""
    return [lambda context: [Call(id, context.op, args, kwargs, edge, vmap=vmap, dynamic=dynamic)]]
