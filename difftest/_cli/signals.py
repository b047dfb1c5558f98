"""What the command does when it is told to stop, or loses its terminal."""

import math
import os
import signal
import time
from collections.abc import Iterable

_GRACE_SECONDS = 3


def discard_output(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def stop_on_signals() -> None:
    """Turns SIGTERM and SIGHUP into Ctrl-C, so that a job that is told to stop keeps its results and cleans up."""
    last = -math.inf
    terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

    def stop(number: int, frame: object) -> None:
        nonlocal last
        # A terminal that has hung up is one no longer, and every write to it fails.
        discard_output(descriptor for descriptor in terminals if not os.isatty(descriptor))
        # Supervisors and users often send a second signal at once, which would break the saving of results.
        if time.monotonic() - last > _GRACE_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    # nohup ignores SIGHUP so that the command goes on.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, stop)
