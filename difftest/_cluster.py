"""`--scheduler`: a run's jobs on a Dask cluster. Each Dask worker starts backends of its own and keeps them for the run."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from difftest._data.errors import IncompleteError, UsageError
from difftest._data.options import Options
from difftest._data.outcomes import DEVICES, BackendInfo, Device
from difftest._plan.plan import Plan
from difftest._run.executors import Executor, Local
from difftest._run.job import Assess, Assignment, Job, Message
from difftest._run.recorded_plan import RecordedPlan
from difftest._run.session import Session

RESOURCES: dict[Device, str] = {"gpu": "GPU", "ascend": "ASCEND"}
_CONNECT_SECONDS = 15
_WORKER_SECONDS = 300

# On a Dask worker, each run's job and the backends that it started.
_jobs: dict[str, tuple[Job, dict[str, BackendInfo]]] = {}
_jobs_lock = threading.Lock()


def _job(run: str, options: Options, plan: Plan) -> tuple[Job, dict[str, BackendInfo]]:
    with _jobs_lock:
        if run not in _jobs:
            session = Session(options)
            # Dask decides what runs side by side, so no slot is spare.
            _jobs[run] = Job(session, plan, threading.Semaphore(0)), session.start()
        return _jobs[run]


def _same(plan: Plan) -> Plan:
    return plan


def _describe(run: str, options: Options, plan: Plan) -> tuple[dict[str, BackendInfo], list[str]]:
    job, described = _job(run, options, plan)
    return described, job.session.problems


def _carry_out(run: str, options: Options, plan: Plan, assignment: Assignment) -> list[Message]:
    job, described = _job(run, options, plan)
    for name in assignment.modes if isinstance(assignment, Assess) else ():
        if name not in described or options.reference not in described:
            raise IncompleteError(f"on one of the cluster's workers, {'; '.join(job.session.problems)}")
        if assignment.device not in described[name].devices:
            raise IncompleteError(
                f"a worker declares {RESOURCES[assignment.device]}, but {name} finds none there"
            )
    # The messages go back together, since Dask gives the whole assignment of a lost worker to another.
    messages: list[Message] = []
    job.carry_out(assignment, messages.append)
    return messages


def _close(run: str) -> None:
    if run in _jobs:
        _jobs.pop(run)[0].session.close()


def executor_for(options: Options, recording: RecordedPlan | None) -> Executor:
    return Cluster(options) if options.scheduler else Local(options, recording)


def resources_for(device: Device) -> dict[str, int] | None:
    return {RESOURCES[device]: 1} if device in RESOURCES else None


class Cluster(Executor):
    def __init__(self, options: Options) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs Dask: install ms-difftest with the extra `cluster`") from None
        super().__init__(options)
        self._dask, self._run = distributed, uuid.uuid4().hex
        self._client: Any = None
        self._running: set[Any] = set()  # Dask cancels a future to which nothing refers.

    def start(self, plan: Plan) -> dict[str, BackendInfo]:
        try:
            self._client = self._dask.Client(
                self.options.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False
            )
            self._client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise IncompleteError(f"no Dask cluster at {self.options.scheduler}: {error}") from None
        # As a task's result, the plan goes to each worker once, and outlasts the loss of any.
        self._plan = self._client.submit(_same, plan, pure=False)
        declared = {name for worker in self._workers().values() for name in worker["resources"]}
        devices = [device for device in DEVICES if device == "cpu" or RESOURCES[device] in declared]
        described: dict[str, BackendInfo] = {}
        for device in devices:
            backends, problems = self._submit(_describe, device).result()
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

    def carry_out(self, assignments: Iterable[Assignment]) -> Iterator[Message]:
        self.slots = 2 * max(1, sum(worker["nthreads"] for worker in self._workers().values()))
        return super().carry_out(assignments)

    def _submit(self, function: Callable[..., Any], device: Device, *arguments: Any) -> Any:
        return self._client.submit(
            function,
            self._run,
            self.options,
            self._plan,
            *arguments,
            resources=resources_for(device),
            pure=False,
        )

    def submit(self, assignment: Assignment) -> None:
        self._running.add(future := self._submit(_carry_out, assignment.device, assignment))
        future.add_done_callback(self._receive)

    def _receive(self, future: Any) -> None:
        try:
            for message in future.result():
                self.inbox.put(message)
        except (self._dask.KilledWorker, self._dask.CancelledError, self._dask.comm.CommClosedError) as error:
            self.inbox.put(IncompleteError(f"the cluster lost some work; go on with --resume: {error}"))
        except Exception as error:
            self.inbox.put(error)
        self._running.discard(future)

    def close(self) -> None:
        if self._client:
            with contextlib.suppress(OSError, RuntimeError), self._client:
                self._client.run(_close, self._run, on_error="ignore")
            self._client = None
        super().close()
