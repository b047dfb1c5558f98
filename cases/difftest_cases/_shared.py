"""Declarations that several files of the catalogue use."""

from __future__ import annotations

from difftest import Raises
from difftest.families import ALL_DTYPES, EDGES

REAL_DTYPES = tuple(dtype for dtype in ALL_DTYPES if not dtype.startswith("complex"))


def numpy_backed(name: str) -> list[Raises]:
    """The error with which mindtorch refuses the gradient of an op that it computes in NumPy, by the op's short name."""
    message = f"[numpy backward issue.] For '{name}', it can not backward, please use other function instead."
    return [Raises("mindtorch", "RuntimeError", message, check="grad")]


def all_but(*kept: str) -> list[str]:
    """Every edge but these, as a family's `without` takes them."""
    return [edge for edge in EDGES if edge not in kept]
