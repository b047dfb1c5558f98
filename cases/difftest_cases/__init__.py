"""The op catalogue: a module for each family, and the known differences."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from difftest import Case


def fallback(op: str) -> Case:
    """The case for a PyTorch op that has none of its own."""
    from difftest_cases._opinfo import generic

    return generic(op)
