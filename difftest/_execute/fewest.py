"""Finds the few calls, among many, that a failure needs."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def fewest(items: list[T], fails: Callable[[list[T]], bool], seconds: float) -> list[T]:
    """Delta debugging: drops ever smaller runs of the items, as long as what is left still fails."""
    deadline = time.monotonic() + seconds
    # The latest few are tried first: they are the likeliest cause, and a fault may need an exact number of calls.
    lengths = (length for length in (1, 2, 3, 4, 8, 16) if length < len(items))
    items = next((items[-length:] for length in lengths if fails(items[-length:])), items)
    stretch = max(len(items) // 2, 1)
    while stretch:
        start = 0
        while start < len(items) and time.monotonic() < deadline:
            rest = items[:start] + items[start + stretch :]
            if rest and fails(rest):
                items = rest
            else:
                start += stretch
        stretch //= 2
    return items
