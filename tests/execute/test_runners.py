import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from difftest import Case, array
from difftest._data.calls import Call, Vmap
from difftest._data.outcomes import Outcome
from difftest._data.tasks import PlannedCall, Task, Unit
from difftest._execute.runner import Recorder, Remembering, Replayer, Runner
from difftest._run.options import resolve
from difftest._run.session import Session, Work
from difftest._workers.parents import Parent
from difftest._workers.pool import Lease

CASE = Case("add")


def task(*args, id="a"):
    return Task(PlannedCall(CASE, Call(id, "add", args)), "")


class Counting(Runner):
    def __init__(self):
        self.runs = 0

    def run(self, tasks):
        self.runs += len(tasks)
        return [Outcome("ok", task.call.args) for task in tasks]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (1, 1.0),
        (1, True),
        (0.0, -0.0),
        (array([1]), array([2])),
        (array([1]), array([[1]])),
        (array([0], "int32"), array([0], "float32")),
        (array([1]), replace(array([1]), layout="strided")),
    ],
)
def test_an_outcome_is_remembered_by_its_tasks_content_and_not_by_its_name(first, second):
    inner = Counting()
    runner = Remembering(inner)
    runner.run([task(first), task(first)])
    outcomes = runner.run([task(second), task(first)])
    assert repr([outcome.value for outcome in outcomes]) == repr([(second,), (first,)])
    assert inner.runs == 2


def test_a_tape_replays_what_was_recorded_and_nothing_else():
    tape = {}
    recorded = Recorder(Counting(), "graph", tape).run([task(1)])
    assert Replayer("graph", tape).run([task(1)]) == recorded
    absent = Replayer("eager", tape).run([task(1)]) + Replayer("graph", tape).run([task(1, id="b")])
    assert [outcome.status for outcome in absent] == ["skipped", "skipped"]


def test_the_reference_runs_each_call_once_in_eager_mode_though_its_compiled_modes_need_it_too(monkeypatch):
    ran, separately = [], Lease.separately

    def counted(lease, steps, **options):
        ran.extend((step.call.id, step.form) for step in steps if lease.target.mode == "eager")
        return separately(lease, steps, **options)

    monkeypatch.setattr(Lease, "separately", counted)
    unit = Unit("add#0", tuple(task(array([1, 2]), array([3, 4]), id=name).planned for name in "ab"))
    with contextlib.closing(
        Session(resolve({"backends": "torch", "checks": "output,grad", "cache": False}))
    ) as session:
        session.start()
        parts = dict(session.results(Work(unit, session.reference(unit), "torch", "cpu", ("eager", "graph"))))
    assert [result.verdict for results in parts.values() for result in results] == ["agree"] * 4
    assert sorted(ran) == [("a", "grad"), ("a", "output"), ("b", "grad"), ("b", "output")]


@pytest.mark.parametrize(("backend", "mode"), [("ms", "eager"), ("mindtorch", "graph")])
def test_calls_that_agree_in_a_batch_are_not_compiled_again_alone(monkeypatch, backend, mode):
    alone, separately = [], Lease.separately

    def counted(lease, steps, **options):
        if lease.target.backend == backend:
            alone.extend(step.call.id for step in steps if step.call.vmap or lease.target.mode != "eager")
        return separately(lease, steps, **options)

    monkeypatch.setattr(Lease, "separately", counted)
    plain = Call("plain", "add", (array([[1, 2, 3], [4, 5, 6]]), array([[0.5, 1, 2], [3, 4, 8]])))
    mapped = [replace(plain, id=f"to-{axis}", vmap=Vmap((0, 0), axis)) for axis in (0, -1)]
    # Its output equals its input, but only by chance.
    positive = Call("positive", "abs", plain.args[:1])
    unit = Unit("add#0", tuple(PlannedCall(Case(call.op), call) for call in (plain, positive, *mapped)))
    options = resolve({"backends": f"{backend},torch", "checks": "output,grad,vmap"})
    with contextlib.closing(Session(options)) as session:
        session.start()
        [(_, results)] = session.results(Work(unit, session.reference(unit), backend, "cpu", (mode,)))
    assert ([result.verdict for result in results], alone) == (["agree"] * 6, [])


@pytest.mark.parametrize("backend", ["ms", "mindtorch"])
def test_no_batch_is_compiled_that_pijit_cannot_capture_whole(monkeypatch, backend):
    batches, together = [], Lease.together

    def noted(lease, steps):
        outcomes = together(lease, steps)
        if lease.target.mode == "pijit":
            first = outcomes[0]
            batches.append((len(steps), "whole" if first.ok and first.capture.whole else first))
        return outcomes

    monkeypatch.setattr(Lease, "together", noted)
    plain = [Call(str(n), "sin", (array([[n, 2], [4, 5]], "float32"),)) for n in range(31)]
    mapped = [replace(plain[0], id=f"to-{axis}", vmap=Vmap((0,), axis)) for axis in (0, -1)]
    unit = Unit("sin#0", tuple(PlannedCall(Case("sin"), call) for call in (*plain, *mapped)))
    options = resolve({"backends": f"{backend},torch", "checks": "output,grad,vmap"})
    expected = [(29, "whole"), (2, "whole")]
    # On rare runs the nightly's PI-JIT fails a batch that it otherwise captures. A batch that is too large always fails.
    for _ in range(2):
        batches.clear()
        with contextlib.closing(Session(options)) as session:
            session.start()
            list(session.results(Work(unit, session.reference(unit), backend, "cpu", ("pijit",))))
        if batches == expected:
            break
    assert batches == expected


def test_a_units_modes_share_one_eager_worker_which_ends_with_the_last_of_them(monkeypatch):
    workers, fork = [], Parent.fork

    def noted(parent, device="cpu", mode="eager", *rest):
        worker = fork(parent, device, mode, *rest)
        workers.extend([worker] if mode == "eager" and parent.traits.spins else [])
        return worker

    unit = Unit("add#0", tuple(task(array([n, 2]), array([3, 4]), id=str(n)).planned for n in range(2)))
    with contextlib.closing(Session(resolve({"backends": "ms,torch", "checks": "output,grad"}))) as session:
        session.start()
        monkeypatch.setattr(Parent, "fork", noted)
        first, *later = session.stages(
            Work(unit, session.reference(unit), "ms", "cpu", ("eager", "graph", "lax"))
        )
        parts = list(first())
        assert [worker.alive for worker in workers] == [True]
        with ThreadPoolExecutor(2) as threads:
            parts += [part for [part] in threads.map(lambda stage: list(stage()), later)]
        assert [worker.alive for worker in workers] == [False]
    assert [(target.mode, [result.verdict for result in results]) for target, results in parts] == [
        (mode, ["agree"] * 4) for mode in ("eager", "graph", "lax")
    ]
