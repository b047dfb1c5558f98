"""Runs work in threads, as many as there are free slots."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Protocol, TypeVar

# Python handles Ctrl-C only in the main thread, which must therefore not block for long.
WAKE_SECONDS = 0.1
_MOST_THREADS = 4096  # A thread is made only when it is needed, so the slots are the real limit.

Item = TypeVar("Item")
Value = TypeVar("Value")


class Slots(Protocol):
    """A semaphore, of threads or of processes. It counts the cores that nobody is using."""

    def acquire(self, blocking: bool = ..., /) -> bool: ...

    def release(self) -> None: ...


def map_unordered(
    function: Callable[[Item], Value], items: Iterable[Item], spare: Slots, urgent: deque[Item] | None = None
) -> Iterator[Value]:
    """The function's results, as they arrive. The first thread is the caller's own slot, and each further one takes a spare one.

    Items are taken only as threads come free, so that memory does not grow with the plan.
    What the caller puts in `urgent` meanwhile goes before the rest.
    """
    running, rest, threads = set[Future[Value]](), iter(items), ThreadPoolExecutor(_MOST_THREADS)
    try:
        while True:
            while not running or spare.acquire(False):
                if (item := urgent.popleft() if urgent else next(rest, None)) is not None:
                    running.add(threads.submit(function, item))
                elif running:
                    spare.release()
                    break
                else:
                    return
            for future in wait(running, WAKE_SECONDS, FIRST_COMPLETED).done:
                running.remove(future)
                if running:
                    spare.release()
                yield future.result()
    finally:
        threads.shutdown(wait=False)
