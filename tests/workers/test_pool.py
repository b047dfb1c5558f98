from dataclasses import replace

from difftest import array
from difftest._data.calls import Call
from difftest._data.outcomes import Target
from difftest._data.steps import Step
from difftest._workers import pool

PID = "x.size * __import__('os').getpid()"
HOARDING = f"setattr(np, 'hoard', x.repeat(2**25)) or {PID}"  # 128 MB


def served_by(workers, spelling):
    with workers.lease(Target("numpy")) as lease:
        [outcome] = lease.separately([Step(Call("a", "abs", (array([1]),)), spelling=spelling, params="x")])
    assert outcome.ok, outcome
    return outcome.value


def test_a_worker_is_kept_until_it_has_grown(numpy, monkeypatch):
    monkeypatch.setattr(pool, "MAX_GROWTH", 2**26)
    workers = pool.Pool({"numpy": numpy}, timeout=60)
    first, second, third = (served_by(workers, spelling) for spelling in (PID, HOARDING, PID))
    assert first == second != third


def test_a_worker_is_kept_until_it_has_done_its_share(numpy, monkeypatch):
    monkeypatch.setitem(pool.MAX_STEPS, "eager", 2)
    workers = pool.Pool({"numpy": numpy}, timeout=60)
    first, second, third = (served_by(workers, PID) for _ in range(3))
    assert first == second != third


def test_accelerators_are_shared_out_across_backends(numpy):
    with_two = replace(numpy, info=replace(numpy.info, devices={"gpu": 2}))
    workers = pool.Pool({"a": with_two, "b": with_two}, timeout=60)
    with workers.lease(Target("a", "gpu")) as first:
        with workers.lease(Target("b", "gpu")) as second:
            assert (first.index, second.index) == (0, 1)
        with workers.lease(Target("a", "gpu")) as third:
            assert third.index == 1
