"""Runs a step with the framework's log switched on, to see which primitives it starts."""

import re

from difftest._data.outcomes import Device, Probe, Target
from difftest._data.steps import Step
from difftest._workers.client import Worker, WorkerLost
from difftest._workers.pool import Pool, Role

_MAX_LOG = 2**24  # bytes; a small call logs some 10,000


def probe(pool: Pool, backend: str, device: Device, step: Step, limit: float) -> Probe:
    """Runs the step in eager mode, in a worker that serves only probes, so that no verdict depends on the log."""
    role: Role = (Target(backend, device), "probe", "tuned")
    with pool.using(role, 0, pool.idle(role, 0)) as worker:
        found = _probe(pool, backend, worker, step, limit)
    if worker.alive:
        pool.give_back(role, worker)
    return found


def _probe(pool: Pool, backend: str, worker: Worker, step: Step, limit: float) -> Probe:
    log = worker.traits.scratch / f"primitives-{worker.pid}.log"
    log.write_bytes(b"")
    documentation, parameters, outcome = "", (), None
    try:
        worker.request("probe", step, str(log))
        documentation, parameters = worker.reply(pool.timeout)
        outcome = worker.reply(limit)
    except WorkerLost:
        pass  # The log then ends with the primitive that crashed or hung.
    with log.open("rb") as file:
        text = file.read(_MAX_LOG).decode(errors="replace")
    log.unlink()
    adapter = pool.backends[backend].adapter
    if outcome is None or outcome.matches(adapter.fatal_messages):
        worker.close()
    else:
        worker.steps_done += 1
        worker.pause()
    names = re.findall(adapter.primitive_line, text) if adapter.primitive_line else []
    return Probe(
        tuple(names),
        bool(outcome and outcome.ok),
        outcome.site if outcome else "",
        documentation,
        tuple(parameters),
    )
