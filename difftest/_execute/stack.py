"""Puts the runners of one backend and device together."""

from collections.abc import Container

from difftest._data.outcomes import MODES, Device, Mode, Target
from difftest._execute.batching import Alike, Batching
from difftest._execute.caching import BackendCache, Cached
from difftest._execute.on_workers import Compiling, OnWorkers
from difftest._execute.runner import Remembering, Runner
from difftest._execute.vectorising import Vectorising
from difftest._workers.pool import Pool


def runners_for(
    pool: Pool,
    backend: str,
    device: Device,
    fresh: Container[Mode],
    alike: Alike | None = None,
    eager: Runner | None = None,
    backend_cache: BackendCache | None = None,
    under_test: bool = True,
) -> dict[Mode, Runner]:
    """A runner for each mode. Tasks are batched if `alike` is given, and cached if `backend_cache` is.

    Compiled modes look at what eager mode does. They ask `eager`, if it is given, since that has the answers already.
    """
    workers: dict[str, OnWorkers] = {
        mode: OnWorkers(pool, Target(backend, device, mode), fresh=mode in fresh, under_test=under_test)
        for mode in MODES
    }

    def remembering(runner: Runner, mode: Mode) -> Runner:
        return Remembering(Cached(runner, backend_cache, mode) if backend_cache else runner)

    runners: dict[Mode, Runner] = {mode: remembering(workers[mode], mode) for mode in MODES}
    if alike and not eager:
        plain = runners["eager"]
        runners["eager"] = Remembering(Vectorising(plain, workers["eager"], plain, alike))
    runners["eager"] = eager = eager or runners["eager"]
    started = pool.backends[backend]
    for mode in MODES:
        if mode != "eager" and mode not in started.missing_modes:
            lenient = workers.get(started.adapter.lenient_modes.get(mode, ""))
            runner: Runner = Compiling(workers[mode], eager, lenient)
            if alike:
                runner = Batching(runner, workers[mode], eager, alike)
                runner = Vectorising(runner, workers[mode], eager, alike)
            runners[mode] = remembering(runner, mode)
    return runners
