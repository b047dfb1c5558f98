"""The op catalogue: a module for each family, and the known differences."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from difftest import Case
    from difftest.families import Samples


def fallback(op: str) -> Case:
    """The case for a PyTorch op that has none of its own."""
    from difftest_cases._opinfo import generic

    return generic(op)


def deep_samples(op: str) -> list[Samples]:
    """Deep samples that cannot be derived from the samples of the op's case."""
    from difftest_cases._long import long_inputs

    return long_inputs(op)
