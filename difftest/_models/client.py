"""The host's end of a worker that holds a model."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from difftest._data.folders import folders_here
from difftest._data.outcomes import Outcome, Target
from difftest._models.worker.records import Binding, Loading, Reply
from difftest._report.progress import Progress
from difftest._workers.backends import Backend
from difftest._workers.client import Worker, WorkerLost
from difftest._workers.pool import outcome_of_loss
from difftest._workers.running_scripts import run_script

_SERVER = "difftest._models.worker.server:ModelServer"
_ACTIVITIES = {
    "load": "makes the model",
    "batches": "reads the batches",
    "record": "records its modules",
    "cotangents": "records its gradients",
    "overridden": "runs module by module",
    "isolated": "runs",
    "generate": "generates",
    "trainer.update": "updates its weights",
    "save_checkpoint": "writes the checkpoint",
    "load_checkpoint": "loads the checkpoint",
}


def _served(worker: Worker, server: str, limit: float, method: str, *arguments: Any) -> Reply:
    try:
        with worker.confined():
            reply: Reply = worker.ask("serve", server, method, *arguments, limit=limit)
    except WorkerLost as lost:
        return Reply(outcome_of_loss(lost))
    return reply


def ask_once(
    backend: Backend, device: str, limit: float, method: str, *arguments: Any, server: str = _SERVER
) -> Outcome:
    """Sends one request to a worker of its own, which has loaded no model."""
    assert backend.parent
    with closing(backend.parent.fork(device)) as worker:
        return _served(worker, server, limit, method, *arguments).outcome


class ModelClient:
    """A crash fails one request only: the next goes to a new worker, which loads the model again."""

    def __init__(
        self, backend: Backend, target: Target, loading: Loading, limit: float, progress: Progress
    ) -> None:
        assert backend.adapter.models
        self.kit = backend.adapter.models
        self.backend, self.target, self.loading, self.limit = backend, target, loading, limit
        self.binding: Binding | None = None
        self.progress = progress
        self._worker: Worker | None = None

    def load(self) -> Reply:
        self.close()
        assert self.backend.parent
        self._worker = self.backend.parent.fork(self.target.device, self.target.mode)
        reply = self._send("load", self.loading)
        if not reply.outcome.ok:
            self.close()
        elif self.binding:
            self._send("bind", self.binding)
        return reply

    def widened(self, dtype: str) -> "ModelClient | None":
        """A client of the same model with its weights in that dtype. None if it does not load so."""
        other = self.another(widened=dtype, makes_inputs=False)
        return other if other.load().outcome.ok else None

    def another(self, **changes: Any) -> "ModelClient":
        """A client with a worker of its own, which starts at the first request. `changes` are to how it loads."""
        other = ModelClient(
            self.backend, self.target, replace(self.loading, **changes), self.limit, self.progress
        )
        other.binding = self.binding
        return other

    def run_script(self, files: Mapping[str, bytes], observed: str) -> Outcome:
        assert self.backend.parent
        worker = self.backend.parent.fork(self.target.device, self.target.mode, kind="threaded")
        return run_script(
            worker, files, folders_here([os.path.dirname(self.loading.file)]), observed, self.limit
        )

    def bind(self, binding: Binding) -> None:
        self.binding = binding
        self.ask("bind", binding)

    def ask(self, method: str, *arguments: Any) -> Reply:
        if not (self._worker and self._worker.alive) and not (loaded := self.load()).outcome.ok:
            return loaded
        reply = self._send(method, *arguments)
        if reply.outcome.matches(self.backend.adapter.fatal_messages):
            self.close()
        return reply

    def _send(self, method: str, *arguments: Any) -> Reply:
        assert self._worker
        if activity := _ACTIVITIES.get(method):
            self.progress.doing(f"{self.target.backend}{' in float64' * self.loading.float64} {activity}")
        return _served(self._worker, _SERVER, self.limit, method, *arguments)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None
