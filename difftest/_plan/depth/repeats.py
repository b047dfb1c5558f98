"""Samples that make an ordinary call again: as it is, and with its cotangents in other layouts."""

from collections.abc import Iterator
from dataclasses import replace

from difftest._data.calls import COTANGENT_LAYOUTS, Call
from difftest._plan.depth.profile import CaseProfile


def called_again(profile: CaseProfile) -> Iterator[Call]:
    """A kernel may keep state between calls. So one call comes twice, and once more after another."""
    if profile.bases:
        first, other = profile.bases[0], profile.bases[-1]
        for number, call in enumerate((first, first, other, first), 1):
            yield replace(call, id=f"repeat-{number}")


def cotangent_layouts(profile: CaseProfile) -> Iterator[Call]:
    """The op that follows decides how a cotangent lies in memory: a transpose's is transposed, and a sum's expanded."""
    if profile.bases and profile.case.grad:
        # A layout tells least where the tensors have one axis, or a reduction leaves none.
        base = max(profile.bases, key=lambda call: (min(_rank(call), 3), len(call.args) > 1))
        for layout in COTANGENT_LAYOUTS:
            yield replace(base, id=f"cotangent-{layout}", edge="cotangent", cotangent_layout=layout)


def _rank(call: Call) -> int:
    return sum(size > 1 for size in call.arrays[0].shape)
