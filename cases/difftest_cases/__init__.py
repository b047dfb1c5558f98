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


def sharing(op: str) -> str:
    """The `sharing` of each case of the op that declares none, a user's own included."""
    # Nothing promises that dropout hands back its input, though PyTorch's does in eval mode.
    if "dropout" in op.lower():
        return "optional"
    # PyTorch documents that these return a view or a copy, and that code must not depend on which.
    is_either = op.rpartition(".")[2].strip("_") in ("reshape", "reshape_as", "flatten", "ravel")
    return "unspecified" if is_either else ""


def stops_gradient(source: str) -> bool:
    """Whether a function's source, or the op of a program's step, cuts a tensor off from the gradient.

    The gradient of that function or program is then not meant to be its derivative.
    """
    return "detach" in source
