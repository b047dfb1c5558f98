"""`--scheduler`: a run's work on a Dask cluster. Each Dask worker starts backends of its own and keeps them for the run."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from difftest._data.calls import Call
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.options import Options
from difftest._data.outcomes import DEVICES, BackendInfo, Device, Outcome, Target
from difftest._data.results import Result
from difftest._data.tasks import Unit
from difftest._run.executors import Deliver, Executor, Local
from difftest._run.recorded_plan import RecordedPlan
from difftest._run.reference_cache import notes_on
from difftest._run.session import Session, Work
from difftest._triage.investigate import TriageReport, TriageRequest

RESOURCES: dict[Device, str] = {"gpu": "GPU", "ascend": "ASCEND"}
_CONNECT_SECONDS = 15
_WORKER_SECONDS = 300

# On a Dask worker, each run's session and the backends that it started.
_sessions: dict[str, tuple[Session, dict[str, BackendInfo]]] = {}
_sessions_lock = threading.Lock()


def _session(run: str, options: Options) -> tuple[Session, dict[str, BackendInfo]]:
    with _sessions_lock:
        if run not in _sessions:
            session = Session(options)
            _sessions[run] = session, session.start()
        return _sessions[run]


def _describe(run: str, options: Options) -> tuple[dict[str, BackendInfo], list[str]]:
    session, described = _session(run, options)
    return described, session.problems


def _assess(run: str, options: Options, work: Work) -> list[tuple[str, Target, list[Result]]]:
    session, described = _session(run, options)
    if work.backend not in described or options.reference not in described:
        raise IncompleteError(f"on one of the cluster's workers, {'; '.join(session.problems)}")
    if work.device not in described[work.backend].devices:
        raise IncompleteError(
            f"a worker declares {RESOURCES[work.device]}, but {work.backend} finds none there"
        )
    return [(work.unit.id, *part) for part in session.results(work)]


def _investigate(run: str, options: Options, request: TriageRequest) -> TriageReport:
    return _session(run, options)[0].triaged(request)


def _borrow(run: str, options: Options, *request: str) -> tuple[list[Call], list[str]]:
    session = _session(run, options)[0]
    return session.borrow(*request), session.notes


def _outputs(run: str, options: Options, unit: Unit) -> list[Outcome]:
    return _session(run, options)[0].outputs(unit)


def _close(run: str) -> tuple[int, int]:
    """Ends the run's session on this worker, and returns the counts of its cache."""
    if run not in _sessions:
        return 0, 0
    with contextlib.closing(_sessions.pop(run)[0]) as session:
        return session.cache.close()


def executor_for(options: Options, recording: RecordedPlan | None) -> Executor:
    return Cluster(options) if options.scheduler else Local(options, recording)


def resources_for(device: Device) -> dict[str, int] | None:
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

    def start(self) -> dict[str, BackendInfo]:
        try:
            self._client = self._dask.Client(
                self.options.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False
            )
            self._client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise IncompleteError(f"no Dask cluster at {self.options.scheduler}: {error}") from None
        declared = {name for worker in self._workers().values() for name in worker["resources"]}
        devices = [device for device in DEVICES if device == "cpu" or RESOURCES[device] in declared]
        described: dict[str, BackendInfo] = {}
        for device in devices:
            backends, problems = self._submit(_describe, device=device).result()
            self.problems += problems
            for name, backend in backends.items():
                entry = described.setdefault(name, replace(backend, devices={}))
                # An accelerator counts only if Dask can send work to it.
                if device in backend.devices:
                    entry.devices[device] = backend.devices[device]
        return described

    def _workers(self) -> dict[str, Any]:
        workers: dict[str, Any] = self._client.scheduler_info(n_workers=-1)["workers"]
        return workers

    def _submit(self, function: Callable[..., Any], *arguments: Any, device: Device = "cpu") -> Any:
        return self._client.submit(
            function, self._run, self.options, *arguments, resources=resources_for(device), pure=False
        )

    def borrow(self, kind: str, source: str, name: str) -> list[Call]:
        calls, notes = self._submit(_borrow, kind, source, name).result()
        self.notes += [note for note in notes if note not in self.notes]
        return list(calls)

    def outputs(self, unit: Unit) -> list[Outcome]:
        return list(self._submit(_outputs, unit).result())

    def assess(self, works: Iterable[Work], deliver: Deliver) -> None:
        for parts in self._completed(self._submit(_assess, work, device=work.device) for work in works):
            for part in parts:
                deliver(*part)

    def investigate(self, requests: Iterable[TriageRequest]) -> Iterator[TriageReport]:
        return self._completed(
            self._submit(_investigate, request, device=request.finding.device) for request in requests
        )

    def _completed(self, futures: Iterator[Any]) -> Iterator[Any]:
        """Yields results as they arrive, with few futures in flight. Dask gives the work of a lost worker to another."""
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
                counts = self._client.run(_close, self._run, on_error="ignore").values()
                self.notes += notes_on(sum(pair[0] for pair in counts), sum(pair[1] for pair in counts))
            self._client = None
