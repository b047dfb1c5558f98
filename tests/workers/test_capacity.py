import os
from types import SimpleNamespace

import psutil
import pytest

from difftest._workers.capacity import jobs_at_hand

GB = 2**30


@pytest.mark.parametrize(
    ("files", "jobs"),
    [
        ({}, 32),
        ({"cpu.max": "max 100000", "memory.max": "max"}, 32),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "800000 100000", "memory.max": 5 * GB}, 2),
        ({"memory.max": GB}, 1),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 32),
        ({"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        ({"memory/memory.limit_in_bytes": 9223372036854771712}, 32),
        ({"memory/memory.limit_in_bytes": 12 * GB}, 6),
    ],
)
def test_jobs_fit_the_machine_and_the_container(files, jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GB))
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert jobs_at_hand(tmp_path) == jobs
