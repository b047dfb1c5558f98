"""Accelerator cards: which are visible, and how many workers each has."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from difftest._data.outcomes import Device
from difftest._workers.client import Worker

_VISIBILITY = {"gpu": "CUDA_VISIBLE_DEVICES", "ascend": "ASCEND_RT_VISIBLE_DEVICES"}
# A MindSpore process reserves nearly all the memory of an Ascend card. On a GPU it takes what it needs.
WORKERS_PER_CARD = {"gpu": 2, "ascend": 1}
Card = tuple[Device, int]


def visible(counts: Mapping[Device, int]) -> dict[Device, int]:
    """A framework may count the machine's cards, where only those that a variable lists can be used."""
    found = {}
    for device, count in counts.items():
        if (listed := os.environ.get(_VISIBILITY.get(device, ""))) is not None:
            # The drivers stop at the first entry that names no card, such as -1.
            entries = (entry.strip() for entry in listed.split(","))
            valid = itertools.takewhile(
                lambda entry: entry.isdecimal() or entry.startswith(("GPU-", "MIG-")), entries
            )
            count = min(count, len(set(valid)))
        if count > 0:
            found[device] = count
    return found


@dataclass(eq=False)
class _Seat:
    worker: Worker
    is_busy: bool = True


class Cards:
    """A worker holds memory on its card even while it waits, so the one that has waited longest is ended for a new one."""

    def __init__(self, most: int = 0) -> None:
        self._most = most
        self._seats: dict[Card, list[_Seat]] = defaultdict(list)
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def seated(self, card: Card, held: Worker | None, fork: Callable[[], Worker]) -> Iterator[Worker]:
        """The worker `held` if it still lives, or else a new one. No other thread ends it meanwhile."""
        if card[0] not in WORKERS_PER_CARD:
            yield held if held and held.alive else fork()
            return
        with self._changed:
            seat = self._seat(card, held, fork)
        try:
            yield seat.worker
        finally:
            with self._changed:
                seat.is_busy = False
                self._changed.notify_all()

    def _seat(self, card: Card, held: Worker | None, fork: Callable[[], Worker]) -> _Seat:
        seats, most = self._seats[card], self._most or WORKERS_PER_CARD[card[0]]
        self._changed.wait_for(lambda: sum(seat.is_busy for seat in seats) < most)
        seats[:] = [seat for seat in seats if seat.is_busy or (seat.worker.alive and seat.worker is not held)]
        if len(seats) >= most:
            longest = next(seat for seat in seats if not seat.is_busy)
            seats.remove(longest)
            longest.worker.close()
        seats.append(seat := _Seat(held if held and held.alive else fork()))
        return seat
