"""The host's end of a worker that holds a model."""

from typing import Any

from difftest._data.outcomes import Target
from difftest._models.worker.records import Binding, Loading, Reply
from difftest._workers.backends import Backend
from difftest._workers.client import Worker, WorkerLost
from difftest._workers.pool import outcome_of_loss

_SERVER = "difftest._models.worker.server:ModelServer"


class ModelClient:
    """A crash fails one request only: the next goes to a new worker, which loads the model again."""

    def __init__(
        self, backend: Backend, target: Target, loading: Loading, limit: float, inputs_bundle: str
    ) -> None:
        assert backend.adapter.models
        self.kit = backend.adapter.models
        self.backend, self.target, self.loading, self.limit = backend, target, loading, limit
        self.binding: Binding | None = None
        self._inputs_bundle = inputs_bundle
        self._worker: Worker | None = None

    def load(self) -> Reply:
        self.close()
        assert self.backend.parent
        self._worker = self.backend.parent.fork(self.target.device, self.target.mode)
        reply = self._send("load", self.loading, self._inputs_bundle)
        if not reply.outcome.ok:
            self.close()
        elif self.binding:
            self._send("bind", self.binding)
        return reply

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
        try:
            reply: Reply = self._worker.ask("serve", _SERVER, method, *arguments, limit=self.limit)
        except WorkerLost as lost:
            return Reply(outcome_of_loss(lost))
        return reply

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None
