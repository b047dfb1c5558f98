"""Sets the number of threads of a worker's OpenMP code.

A runtime reads its variables once, as it is loaded. Set for the parent, they would bind its threaded workers too.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from pathlib import Path

# The path ends a line of the process's memory map, and may hold spaces.
_RUNTIME = re.compile(r"/.*/lib[gi]?omp[^/\s]*\.so\S*$", re.MULTILINE)


def loaded_runtimes() -> list[ctypes.CDLL]:
    """The OpenMP runtimes in this process. Wheels bring their own copies, so there may be several."""
    with contextlib.suppress(OSError):
        maps = Path("/proc/self/maps").read_text(errors="replace")
        libraries = map(ctypes.CDLL, set(_RUNTIME.findall(maps)))
        return [library for library in libraries if hasattr(library, "omp_set_num_threads")]
    return []


def use_threads(runtimes: list[ctypes.CDLL], count: int) -> None:
    """Gives the loaded runtimes that many threads, and through their variables those that are loaded later."""
    os.environ.update(OMP_NUM_THREADS=str(count), MKL_NUM_THREADS=str(count))
    for runtime in runtimes:
        runtime.omp_set_num_threads(count)
