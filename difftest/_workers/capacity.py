"""How many jobs the machine has room for."""

import contextlib
import math
import os
from pathlib import Path

import psutil

MEMORY_PER_JOB = 2 * 2**30
_CGROUP = Path("/sys/fs/cgroup")


def jobs_at_hand(cgroup: Path = _CGROUP) -> int:
    """The number of jobs that fit. A container sees its host's cores and memory, so its cgroup's limits count too."""
    return max(1, min(cores_at_hand(cgroup), memory_at_hand(cgroup) // MEMORY_PER_JOB))


def memory_at_hand(cgroup: Path = _CGROUP) -> int:
    return min(
        [psutil.virtual_memory().available, *_numbers(cgroup, "memory.max", "memory/memory.limit_in_bytes")]
    )


def cores_at_hand(cgroup: Path = _CGROUP) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    match _numbers(cgroup, "cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        case [quota, period]:
            cores = min(cores, math.ceil(quota / period))
    return cores


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in those of the files that exist. A file without a limit holds "max" or -1, which are left out."""
    words: list[str] = []
    for name in names:
        with contextlib.suppress(OSError):
            words += (folder / name).read_text(encoding="ascii").split()
    return [int(word) for word in words if word.isdecimal()]
