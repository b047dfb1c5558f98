import contextlib
import os
import subprocess

import pytest

from difftest._workers.cores import own_core

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux has affinities")


def test_busy_workers_get_a_core_each_while_there_are_any():
    allowed = os.sched_getaffinity(0)
    with contextlib.ExitStack() as running:
        workers = [
            running.enter_context(subprocess.Popen("cat", stdin=subprocess.PIPE))
            for _ in range(len(allowed) + 1)
        ]
        *confined, spare = (worker.pid for worker in workers)
        with contextlib.ExitStack() as busy:
            for worker in workers:
                busy.enter_context(own_core(worker.pid))
            assert sorted(sorted(os.sched_getaffinity(pid)) for pid in confined) == [
                [core] for core in sorted(allowed)
            ]
            assert os.sched_getaffinity(spare) == allowed
        with own_core(spare):
            assert len(os.sched_getaffinity(spare)) == 1
    assert os.sched_getaffinity(0) == allowed
