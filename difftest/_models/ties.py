"""Weights that are one tensor on one side, and several on the other."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from difftest._models.report import Phase
from difftest._models.sides import ModelSide
from difftest._models.worker.records import Layout, enclosing_paths
from difftest._report.text import some


class OneSidedTie(NamedTuple):
    names: list[str]  # PyTorch's
    in_pytorch: bool
    backend: str

    def __str__(self) -> str:
        tied, untied = ("in PyTorch", f"on {self.backend}")[:: 1 if self.in_pytorch else -1]
        return f"{self.names[0]} is tied to {some(self.names[1:], 3)} {tied}, and not {untied}"

    def explains(self, path: str, phase: Phase, side: ModelSide) -> bool:
        """Whether a fault of the module at `path` may come from this tie.

        Weights that the backend leaves untied all get PyTorch's values, so only their gradients go wrong. Weights that
        only the backend ties overwrite each other, which shows in the output of a module that holds one.
        """
        paired = (
            [parent for parent in enclosing_paths(name) if parent in side.binding.modules]
            for name in self.names
        )
        if phase == "forward":
            return not self.in_pytorch and any(parents[:1] == [path] for parents in paired)
        return any(path in parents for parents in paired)


def one_sided_ties(reference: Layout, side: ModelSide) -> Iterator[OneSidedTie]:
    """Buffers are left out: it is harmless to share a constant one."""
    firsts = {
        name: (reference.tensors[name].first, side.layout.tensors[own].first)
        for name, own in side.binding.tensors.items()
        if reference.tensors[name].role in ("weight", "frozen")
    }
    for in_pytorch in (True, False):
        # For each tensor of the side that ties, a name for each of the other side's tensors.
        partners: dict[str, dict[str, str]] = defaultdict(dict)
        for name, pair in firsts.items():
            tensor, partner = pair if in_pytorch else pair[::-1]
            partners[tensor].setdefault(partner, name)
        for names in partners.values():
            if len(names) > 1:
                yield OneSidedTie(list(names.values()), in_pytorch, side.client.target.backend)


def tie_notes(reference: Layout, side: ModelSide) -> Iterator[str]:
    """A note for each direction in which weights are tied on one side only."""
    found = list(one_sided_ties(reference, side))
    for in_pytorch in (True, False):
        if ties := [tie for tie in found if tie.in_pytorch == in_pytorch]:
            more = f" The same holds for {some((tie.names[0] for tie in ties[1:]), 3)}." if ties[1:] else ""
            yield f"{ties[0]}.{more}"
