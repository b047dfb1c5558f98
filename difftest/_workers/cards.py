"""Accelerator cards: which are visible, and how many workers each has."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from difftest._data.outcomes import DEVICES, Device
from difftest._workers.client import Worker

_VISIBILITY = {"gpu": "CUDA_VISIBLE_DEVICES", "ascend": "ASCEND_RT_VISIBLE_DEVICES"}
_CARD_NAME = re.compile(r"\d+|(GPU|MIG)-.*")
# A MindSpore process reserves nearly all the memory of an Ascend card. On a GPU it takes what it needs.
WORKERS_PER_CARD = {"gpu": 2, "ascend": 1}
Card = tuple[Device, int]


def visible(counts: Mapping[Device, int]) -> dict[Device, int]:
    """The counts, less the cards that the drivers' variables hide. A framework may count all of the machine's."""
    found = {}
    for device, count in counts.items():
        if (listed := os.environ.get(_VISIBILITY.get(device, ""))) is not None:
            # The drivers stop at the first entry that names no card, such as -1.
            entries = (entry.strip() for entry in listed.split(","))
            valid = itertools.takewhile(_CARD_NAME.fullmatch, entries)
            count = min(count, len(set(valid)))
        if count > 0:
            found[device] = count
    return found


def missing(counts: Mapping[Device, int], reasons: Mapping[str, str]) -> dict[Device, str]:
    """Why each device is not `visible`, where that is known. `reasons` are the framework's own."""
    found = {}
    for device in (device for device in DEVICES if device not in visible(counts)):
        variable = _VISIBILITY.get(device, "")
        if device in reasons and not counts.get(device):
            found[device] = " ".join(reasons[device].split())
        elif device in counts and not visible({device: 1}):
            found[device] = f"{variable} lists no card"
        elif device in counts:
            found[device] = "the driver shows no card"
    return found


@dataclass(eq=False)
class _Slot:
    worker: Worker
    is_busy: bool = True


class Cards:
    """Limits the workers on each card. An idle one holds memory too, so the longest idle is ended to make room."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._slots: dict[Card, list[_Slot]] = defaultdict(list)
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def reserve(self, card: Card, held: Worker | None, fork: Callable[[], Worker]) -> Iterator[Worker]:
        """The worker `held` if it still lives, or else a new one. No other thread ends it meanwhile."""
        if card[0] not in WORKERS_PER_CARD:
            yield held if held and held.alive else fork()
            return
        with self._changed:
            slot = self._take_slot(card, held, fork)
        try:
            yield slot.worker
        finally:
            with self._changed:
                slot.is_busy = False
                self._changed.notify_all()

    def _take_slot(self, card: Card, held: Worker | None, fork: Callable[[], Worker]) -> _Slot:
        slots, most = self._slots[card], self._most or WORKERS_PER_CARD[card[0]]
        self._changed.wait_for(lambda: sum(slot.is_busy for slot in slots) < most)
        slots[:] = [slot for slot in slots if slot.is_busy or (slot.worker.alive and slot.worker is not held)]
        if len(slots) >= most:
            longest = next(slot for slot in slots if not slot.is_busy)
            slots.remove(longest)
            longest.worker.close()
        slots.append(slot := _Slot(held if held and held.alive else fork()))
        return slot
