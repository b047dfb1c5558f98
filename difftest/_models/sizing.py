"""Estimates the memory and the disk that a model's run takes, and refuses one that cannot fit."""

import math
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from difftest._data.errors import IncompleteError
from difftest._models.worker.records import OPTIMIZER, Layout, ModuleCall
from difftest._workers.capacity import memory_at_hand


class Needs(NamedTuple):
    """In bytes. The idle frameworks are not counted."""

    memory: int
    disk: int

    def __str__(self) -> str:
        return f"about {_gigabytes(self.memory)} of memory and {_gigabytes(self.disk)} of disk"


# For each element of the weights, by how far a run goes. `scripts/benchmark.py size` measures them.
_FORWARD, _BACKWARD, _TRAINING = Needs(16, 6), Needs(24, 50), Needs(38, 100)
# For each element of the tensors that pass between modules, which are kept for several passes.
_ACTIVATIONS = {True: Needs(20, 60), False: Needs(40, 90)}


def needs_of(layout: Layout, calls: Iterable[ModuleCall], forward_only: bool, steps: int) -> Needs:
    held = [tensor for tensor in layout.distinct_tensors.values() if tensor.role != "attribute"]
    deepest = _FORWARD if forward_only else _TRAINING if steps and OPTIMIZER in layout.modules else _BACKWARD
    counts = [
        *((tensor.shape, tensor.dtype, deepest if tensor.role == "weight" else _FORWARD) for tensor in held),
        *((leaf.shape, leaf.dtype, _ACTIVATIONS[forward_only]) for call in calls for leaf in call.leaves),
    ]
    memory, disk = (
        sum(math.prod(shape) * (1 + (dtype == "float64")) * costs[part] for shape, dtype, costs in counts)
        for part in range(2)
    )
    return Needs(memory, disk)


def checked_needs(
    layout: Layout, calls: Iterable[ModuleCall], forward_only: bool, steps: int, folder: Path, room: Needs
) -> Needs:
    """`room` is what was free before the model was loaded."""
    needs = needs_of(layout, calls := list(calls), forward_only, steps)
    if needs.memory <= room.memory and needs.disk <= room.disk:
        return needs
    count = sum(
        math.prod(tensor.shape) for tensor in layout.distinct_tensors.values() if tensor.role != "attribute"
    )
    advice = [f"With --forward-only it takes {needs_of(layout, calls, True, 0)}."] * (not forward_only)
    advice += ["A smaller first batch takes less."] * bool(calls)
    advice += ["Set TMPDIR to a folder with more room."] * (needs.disk > room.disk)
    raise IncompleteError(
        f"this model of {count:,} weights takes {needs}, and there is room for {_gigabytes(room.memory)} in memory "
        f"and {_gigabytes(room.disk)} in {folder.parent}. {' '.join(advice)}".rstrip()
    )


def room_in(folder: Path) -> Needs:
    return Needs(memory_at_hand(), shutil.disk_usage(folder).free)


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:,.{int(count < 1e10)}f} GB"
