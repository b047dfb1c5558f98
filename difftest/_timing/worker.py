"""Repeats a program's call under a clock, inside a worker."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import gc
import time
from typing import Any, Callable

from difftest._data.steps import Step
from difftest._workers.execute import ProgramRunner
from difftest.adapter import Adapter

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Stopwatch:
    def __init__(self, adapter: Adapter, device: str, mode: str, runner: ProgramRunner) -> None:
        self._adapter, self._device, self._runner = adapter, device, runner
        self._call: Callable[[], object] = lambda: None
        # A worker runs without the garbage collector, and the framework's users run with it.
        gc.enable()
        _keep_freed_memory()

    def answer(self, method: str, *arguments: Any) -> Any:
        return getattr(self, method)(*arguments)

    def load(self, step: Step) -> None:
        """Runs the step once, which also compiles it."""
        source, names = self._runner.names_after_step(step)
        code = compile(ast.Module(_repeated(ast.parse(source).body), []), "<timed>", "exec")
        self._call = lambda: exec(code, names)

    def seconds_per_call(self, least_seconds: float) -> float:
        """The mean over as many calls as take that long. One call before them wakes the threads and fills the caches."""
        self._seconds(1)
        count, seconds, batch = 0, 0.0, 1
        while seconds < least_seconds:
            seconds += self._seconds(batch)
            count += batch
            batch = max(1, min(4 * count, round((least_seconds - seconds) * count / seconds)))
        return seconds / count

    def _seconds(self, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            self._call()
        self._adapter.synchronize(self._device)
        return time.perf_counter() - start


def _keep_freed_memory() -> None:
    """By chance of its heap's layout, a process may fault in every large result anew, and take eight times as long."""
    with contextlib.suppress(AttributeError):  # Only glibc has these settings.
        for setting, size in ((_M_TRIM_THRESHOLD, 2**30), (_M_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(setting, size)


def _repeated(statements: list[ast.stmt]) -> list[ast.stmt]:
    """From the call of `run` to the statement that leaves the result or the gradients."""

    def names(statement: ast.stmt, context: type) -> set[str]:
        nodes = () if isinstance(statement, (ast.FunctionDef, ast.ClassDef)) else ast.walk(statement)
        return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}

    last = next(at for at, own in enumerate(statements) if names(own, ast.Store) & {"result", "grads"})
    first = next((at for at, own in enumerate(statements[:last]) if "run" in names(own, ast.Load)), last)
    return statements[first : last + 1]
