"""The same work on a Dask cluster. Each Dask worker starts backends of its own and keeps them for the run."""

from __future__ import annotations

import contextlib
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from difftest._data.calls import Call
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.findings import Finding
from difftest._data.outcomes import Target
from difftest._data.results import Result
from difftest._plan.selection import Unit
from difftest._run.executors import Deliver, Local, Work
from difftest._run.options import Options
from difftest._triage.investigate import Dossier

RESOURCES = {"gpu": "GPU", "ascend": "ASCEND"}
_CONNECT_SECONDS = 15
_WORKER_SECONDS = 300

_locals: dict[str, tuple[Local, dict[str, dict[str, Any]]]] = {}
_locals_lock = threading.Lock()


def _local(run: str, options: Options) -> tuple[Local, dict[str, dict[str, Any]]]:
    with _locals_lock:
        if run not in _locals:
            local = Local(options)
            _locals[run] = local, local.start()
        return _locals[run]


def _describe(run: str, options: Options) -> tuple[dict[str, dict[str, Any]], list[str]]:
    local, described = _local(run, options)
    return described, local.problems


def _assess(run: str, options: Options, work: Work) -> list[tuple[str, Target, list[Result]]]:
    local, described = _local(run, options)
    if work.backend not in described or options.reference not in described:
        raise IncompleteError(f"on one of the cluster's workers, {'; '.join(local.problems)}")
    if work.device not in described[work.backend]["devices"]:
        raise IncompleteError(
            f"a worker declares {RESOURCES[work.device]}, but {work.backend} finds none there"
        )
    parts = []
    local.assess_one(work, lambda *part: parts.append(part))
    return parts


def _investigate(run: str, options: Options, unit: Unit, finding: Finding) -> Dossier:
    return _local(run, options)[0].investigate_one(unit, finding)


def _borrow(run: str, options: Options, *request: str) -> tuple[list[Call], list[str]]:
    local = _local(run, options)[0]
    return local.borrow(*request), local.notes


def _close(run: str) -> None:
    if run in _locals:
        _locals.pop(run)[0].close()


def resources_for(device: str) -> dict[str, int] | None:
    return {RESOURCES[device]: 1} if device in RESOURCES else None


class Cluster:
    def __init__(self, options: Options) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs Dask: install ms-difftest with the extra `cluster`") from None
        self._dask = distributed
        self.options = options
        self.problems: list[str] = []
        self.notes: list[str] = []
        self._run = uuid.uuid4().hex
        self._client: Any = None

    def start(self) -> dict[str, dict[str, Any]]:
        try:
            self._client = self._dask.Client(
                self.options.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False
            )
            self._client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise IncompleteError(f"no Dask cluster at {self.options.scheduler}: {error}") from None
        declared = {name for worker in self._workers().values() for name in worker["resources"]}
        devices = ["cpu", *(device for device, resource in RESOURCES.items() if resource in declared)]
        described: dict[str, dict[str, Any]] = {}
        for device in devices:
            backends, problems = self._submit(_describe, device=device).result()
            self.problems += problems
            for name, backend in backends.items():
                entry = described.setdefault(name, {**backend, "devices": {}})
                # An accelerator counts only if Dask can send work to it.
                if device in backend["devices"]:
                    entry["devices"][device] = backend["devices"][device]
        return described

    def _workers(self) -> dict[str, Any]:
        workers: dict[str, Any] = self._client.scheduler_info(n_workers=-1)["workers"]
        return workers

    def _submit(self, function: Callable[..., Any], *arguments: Any, device: str = "cpu") -> Any:
        return self._client.submit(
            function, self._run, self.options, *arguments, resources=resources_for(device), pure=False
        )

    def borrow(self, kind: str, source: str, name: str) -> list[Call]:
        calls, notes = self._submit(_borrow, kind, source, name).result()
        self.notes += [note for note in notes if note not in self.notes]
        return list(calls)

    def assess(self, works: Iterable[Work], deliver: Deliver) -> None:
        for parts in self._completed(self._submit(_assess, work, device=work.device) for work in works):
            for part in parts:
                deliver(*part)

    def investigate(self, subjects: Iterable[tuple[Unit, Finding]]) -> Iterator[Dossier]:
        return self._completed(
            self._submit(_investigate, unit, finding, device=finding.device) for unit, finding in subjects
        )

    def _completed(self, futures: Iterator[Any]) -> Iterator[Any]:
        """Dask gives the work of a lost worker to another, and each result arrives once."""
        most = 2 * max(1, sum(worker["nthreads"] for worker in self._workers().values()))
        running = self._dask.as_completed(loop=self._client.loop)
        try:
            for future in futures:
                running.add(future)
                if running.count() >= most:
                    yield next(running).result()
            for future in running:
                yield future.result()
        except (self._dask.KilledWorker, self._dask.CancelledError, self._dask.comm.CommClosedError) as error:
            raise IncompleteError(f"the cluster lost some work; go on with --resume: {error}") from None

    def close(self) -> None:
        if self._client:
            with contextlib.suppress(OSError, RuntimeError), self._client:
                self._client.run(_close, self._run, on_error="ignore")
            self._client = None
