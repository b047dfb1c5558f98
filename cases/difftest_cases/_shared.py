"""Declarations that several files of the catalogue use."""

from __future__ import annotations

from difftest import Raises
from difftest.families import ALL_DTYPES, EDGES

REAL_DTYPES = tuple(dtype for dtype in ALL_DTYPES if not dtype.startswith("complex"))


def numpy_backed(name: str) -> list[Raises]:
    """mindtorch computes some ops in NumPy, and refuses their gradient under the op's short name."""
    message = f"[numpy backward issue.] For '{name}', it can not backward, please use other function instead."
    return [Raises("mindtorch", "RuntimeError", message, check="grad")]


def all_but(*kept: str) -> list[str]:
    """For `without`, where an op's further arguments need only a few of the edges again."""
    return [edge for edge in EDGES if edge not in kept]
