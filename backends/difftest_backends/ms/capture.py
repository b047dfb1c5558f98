"""The hook through which `difftest.assert_executed_by_graph_mode` reads PI-JIT's records."""

from __future__ import annotations

import inspect
import sys
from typing import Any

from difftest.adapter import Capture
from difftest_backends.ms import pijit


def stats_of(function: Any) -> Capture | None:
    """The stats of what `jit` returned, of what it was given, or of a Cell. None if PI-JIT knows nothing of it."""
    if "mindspore" not in sys.modules:
        return None
    function = getattr(function, "construct", function)
    # Other decorators may lie over the one of `jit`.
    function = inspect.unwrap(function, stop=lambda layer: pijit.capture_of(layer) is not None)
    if capture := pijit.capture_of(function):
        return capture
    # After `jit(f)(x)` the wrapper is gone, but the record stays with the code of `f`.
    record = pijit.record_of(function)
    return pijit.capture_from(record) if record else None
