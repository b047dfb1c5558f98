"""Makes the user's model on each backend, and pairs it with PyTorch's."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from difftest._data.errors import UsageError
from difftest._data.outcomes import Target
from difftest._models import stand_ins
from difftest._models.client import ModelClient
from difftest._models.options import ModelOptions
from difftest._models.pairing import Pairing, check_renames, pair
from difftest._models.preparation import load_or_refuse, prepare_model
from difftest._models.worker.records import FILE, LOSS, OPTIMIZER, Layout, Loading
from difftest._models.worker.trees import is_closed, parts_of
from difftest._report.text import shown_path, some
from difftest._workers.backends import Backend

MAX_ERRORS = 20  # weights that a message names
_FUNCTIONS = {LOSS: "loss(output)", OPTIMIZER: "make_optimizer(parameters)"}


class ModelSetup:
    """Making one refuses a model that does not run on PyTorch, and a port that does not load or pair.

    It holds workers, so close it.
    """

    def __init__(self, asked: ModelOptions, started: Mapping[str, Backend], scratch: Path) -> None:
        self.asked, self.backends, self.scratch = asked, started, scratch
        self._clients: list[ModelClient] = []
        reference = Target(asked.run.reference)
        try:
            self.prepared = prepare_model(partial(self._client, reference), self._loading(reference), scratch)
            self.layout = self.prepared.snapshot.reference.single.layout
            check_renames(asked.renames, self.layout)
            for name in asked.ports.keys() & started.keys() - asked.port_libraries.keys():
                self._check_port(name)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def connect(self, target: Target, wrong_kernels: tuple[str, ...] = ()) -> ModelClient:
        """`wrong_kernels` are ops that get their stand-ins though the device has kernels for them."""
        # Every backend is given PyTorch's inputs, so those that it makes itself are never read.
        return self._client(target, self._loading(target, wrong_kernels), str(self.scratch / "unread.arrays"))

    def pair(self, name: str, layout: Layout) -> Pairing:
        kit = self.backends[name].adapter.models
        assert kit
        renames = self.asked.renames if name in self.asked.ports else {}
        return pair(
            self.layout, layout, kit, renames, self.prepared.random_tensors, self.prepared.updated_buffers
        )

    def remarks(self) -> Iterator[str]:
        closed = {
            part.kind for part in parts_of(self.prepared.snapshot.model.result).values() if is_closed(part)
        }
        if names := some(sorted(closed), 5):
            yield f"Not compared, since it is neither a tensor nor a container: the {names} among the outputs."
        if names := some(sorted(name.removeprefix(f"{FILE}.") for name in self.prepared.random_tensors), 5):
            yield f"Drawn at random by the file, and copied to each backend that has them: {names}."

    def _client(self, target: Target, loading: Loading, inputs: str) -> ModelClient:
        client = ModelClient(self.backends[target.backend], target, loading, self.asked.run.timeout, inputs)
        self._clients.append(client)
        return client

    def _loading(self, target: Target, wrong_kernels: tuple[str, ...] = ()) -> Loading:
        asked, backend, port = self.asked, self.backends[target.backend], self.asked.ports.get(target.backend)
        is_generated = target.backend in asked.port_libraries if port else bool(asked.named)
        loading = Loading(
            port or asked.file, os.getcwd(), asked.run.seed, not port, is_generated=is_generated
        )
        if not (asked.stand_ins and backend.adapter.models and backend.adapter.models.stand_ins):
            return loading
        lacking = stand_ins.lacking(backend, target.device, asked.run.timeout)
        return replace(loading, stand_ins=(*lacking, *wrong_kernels))

    def _check_port(self, name: str) -> None:
        with closing(self.connect(Target(name))) as client:
            layout, _ = load_or_refuse(client)
        port, model = shown_path(self.asked.ports[name]), shown_path(self.asked.file)
        for path, function in _FUNCTIONS.items():
            if (path in layout.modules) != (path in self.layout.modules):
                has, lacks = (port, model) if path in layout.modules else (model, port)
                raise UsageError(f"{lacks}: it defines no function {function}, and {has} does")
        if errors := self.pair(name, layout).errors:
            listed = "".join(f"\n  {error}" for error in errors[:MAX_ERRORS])
            more = f"\n  and {len(errors) - MAX_ERRORS} more" * (len(errors) > MAX_ERRORS)
            hint = "Where only the paths differ, say so with --map PYTORCH_PATH=PORT_PATH."
            raise UsageError(f"{port}: the weights of {model} do not fit it:{listed}{more}\n{hint}")
