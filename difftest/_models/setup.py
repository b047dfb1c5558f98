"""Makes the user's model on each backend, and pairs it with PyTorch's."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from difftest._data.commands import command_line
from difftest._data.errors import UsageError
from difftest._data.outcomes import Target
from difftest._models import stand_ins
from difftest._models.client import ModelClient
from difftest._models.map_suggestions import suggested_renames
from difftest._models.options import ModelOptions
from difftest._models.pairing import Pairing, check_renames, pair
from difftest._models.preparation import load_or_refuse, prepare_model
from difftest._models.sizing import Needs, checked_needs, room_in
from difftest._models.worker.records import FILE, LOSS, OPTIMIZER, SCHEDULER, Layout, Loading, ModuleCall
from difftest._models.worker.trees import is_closed, parts_of
from difftest._report.progress import Progress
from difftest._report.text import shown_path, some
from difftest._workers.backends import Backend

MAX_ERRORS = 20  # weights that a message names
_FUNCTIONS = {LOSS: "loss(output)", OPTIMIZER: "make_optimizer(parameters)"}


class ModelSetup:
    """Making one refuses a model that does not run on PyTorch, and a port that does not load or pair.

    It holds workers, so close it.
    """

    def __init__(
        self, asked: ModelOptions, started: Mapping[str, Backend], scratch: Path, progress: Progress
    ) -> None:
        self.asked, self.backends, self.scratch, self.progress = asked, started, scratch, progress
        self._room, self.needs = room_in(scratch), Needs(0, 0)
        progress.stage("Loading the model", 1)
        self._clients: list[ModelClient] = []
        reference = Target(asked.run.reference)
        try:
            self.prepared = prepare_model(
                partial(self._client, reference),
                self._loading(reference),
                max(asked.steps, 1),
                scratch,
                self._check_size,
            )
            self.layout = self.prepared.snapshot.reference.single.layout
            _check_scheduler(self.layout, shown_path(asked.file))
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
        return self._client(target, self._loading(target, wrong_kernels))

    def pair(self, name: str, layout: Layout, suggested: Mapping[str, str] = {}) -> Pairing:
        kit = self.backends[name].adapter.models
        assert kit
        renames = {**suggested, **self.asked.renames} if name in self.asked.ports else {}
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
        if self.prepared.has_more_batches:
            count = len(self.prepared.snapshot.reference.batches)
            first = f"the first {count} batches were" if count > 1 else "the first batch was"
            yield f"Only {first} compared. Each of --steps takes one more."

    def _check_size(self, layout: Layout, calls: Iterable[ModuleCall]) -> None:
        self.needs = checked_needs(
            layout, calls, self.asked.forward_only, self.asked.steps, self.scratch, self._room
        )
        self.progress.stage(f"Loading the model, which will take {self.needs}", 1)

    def _client(self, target: Target, loading: Loading) -> ModelClient:
        client = ModelClient(
            self.backends[target.backend], target, loading, self.asked.run.timeout, self.progress
        )
        self._clients.append(client)
        return client

    def _loading(self, target: Target, wrong_kernels: tuple[str, ...] = ()) -> Loading:
        asked, backend, port = self.asked, self.backends[target.backend], self.asked.ports.get(target.backend)
        is_generated = target.backend in asked.port_libraries if port else bool(asked.named)
        loading = Loading(
            port or asked.file,
            os.getcwd(),
            asked.run.seed,
            not port,
            asked.forward_only,
            is_generated=is_generated,
        )
        if not (asked.stand_ins and backend.adapter.models and backend.adapter.models.stand_ins):
            return loading
        lacking = stand_ins.lacking(backend, target.device, asked.run.timeout)
        return replace(loading, stand_ins=(*lacking, *wrong_kernels))

    def _check_port(self, name: str) -> None:
        port, model = shown_path(self.asked.ports[name]), shown_path(self.asked.file)
        with closing(self.connect(Target(name))) as client:
            layout = load_or_refuse(client)
            for path, function in _FUNCTIONS.items():
                if (path in layout.modules) != (path in self.layout.modules):
                    has, lacks = (port, model) if path in layout.modules else (model, port)
                    raise UsageError(f"{lacks}: it defines no function {function}, and {has} does")
            _check_scheduler(layout, port)
            if errors := self.pair(name, layout).errors:
                listed = "".join(f"\n  {error}" for error in errors[:MAX_ERRORS])
                more = f"\n  and {len(errors) - MAX_ERRORS} more" * (len(errors) > MAX_ERRORS)
                hint = self._hint(client, layout)
                raise UsageError(f"{port}: the weights of {model} do not fit it:{listed}{more}\n{hint}")

    def _hint(self, client: ModelClient, layout: Layout) -> str:
        """How to pair the weights. Nothing is paired by a guess unless the user asks for it."""
        snapshot, given = self.prepared.snapshot, self.asked.renames
        theirs = list(dict.fromkeys(call.path for call in snapshot.calls.values()))
        own = client.ask("order_of_calls", snapshot.batch).outcome.value or ()
        if not (renames := suggested_renames(self.layout, layout, client.kit, given, (theirs, own))):
            return "Where only the paths differ, say so with --map PYTORCH_PATH=PORT_PATH."
        left = self.pair(client.target.backend, layout, renames).errors
        options = " \\\n".join(f"  {command_line(['--map', '='.join(pair)])}" for pair in renames.items())
        return (
            f"By their shapes and the order of their calls, these options would pair {'some of them' if left else 'them all'}. "
            f"Check them, and add those that are right:\n{options}"
        )


def _check_scheduler(layout: Layout, file: str) -> None:
    if SCHEDULER in layout.modules and OPTIMIZER not in layout.modules:
        raise UsageError(
            f"{file}: it defines make_scheduler(optimizer), and no function {_FUNCTIONS[OPTIMIZER]}"
        )
