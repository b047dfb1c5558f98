"""A model that is loaded on one target, and the kinds of pass that it can run."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from difftest._data.outcomes import Outcome
from difftest._models.client import ModelClient
from difftest._models.worker.bundles import StoredArrays, save
from difftest._models.worker.program import can_be_isolated
from difftest._models.worker.records import Binding, Layout, ModuleCall, OverriddenPass, Reply

_KEPT_ANSWERS = 4
_SERIAL = itertools.count()


class Bundle(StoredArrays):
    """A new file of arrays, which is deleted when nothing refers to it."""

    def __init__(self, folder: Path, values: Iterable[tuple[str, Any]] | None = None) -> None:
        super().__init__(str(folder / f"{next(_SERIAL)}.arrays"))
        self.folder = folder
        weakref.finalize(self, Path(self.path).unlink, missing_ok=True)
        if values is not None:
            save(self.path, values)


@dataclass(frozen=True)
class IsolatedPass:
    """One module call by itself, on PyTorch's inputs, with nothing overridden inside it."""

    call: ModuleCall
    differentiate: bool = False


@dataclass(frozen=True)
class GenerationPass:
    """The user's `generate`, with nothing overridden."""

    differentiate: bool = False


ModelPass = IsolatedPass | OverriddenPass | GenerationPass


@dataclass(frozen=True)
class ModelAnswer:
    reply: Reply
    values: Bundle  # readable only if the outcome is ok
    running: str = ""  # the key of the call in which an overridden pass crashed or hung

    @property
    def outcome(self) -> Outcome:
        return self.reply.outcome


@dataclass(eq=False)
class ModelSide:
    client: ModelClient
    layout: Layout
    binding: Binding
    folder: Path
    # By batch and key, as the backend's own code makes them.
    calls: dict[tuple[int, str], ModuleCall] = field(default_factory=dict)
    # The most by which its kernels' rounding has passed a module's tolerance, as a multiple of that.
    excess: float = 1
    keeps_its_weights: bool = False  # it has loaded a checkpoint, and is given none of PyTorch's
    _widened: dict[str, ModelSide | None] = field(default_factory=dict)
    _answers: dict[tuple[ModelPass, object], ModelAnswer] = field(default_factory=dict)

    @property
    def tolerance_factor(self) -> float:
        """What a kernel's rounding was allowed in one module goes on into the result of all that are around it."""
        return 2 * self.excess - 1

    def own(self, call: ModuleCall) -> ModuleCall:
        """The call with PyTorch's tensors, but with the backend's own order of arguments, keywords and dtypes."""
        made = self.calls.get((call.batch, call.key)) if call.path else None
        return replace(call, args=made.args, kwargs=made.kwargs, inputs=made.inputs) if made else call

    def can_isolate(self, call: ModuleCall) -> bool:
        is_paired = call.path in self.binding.modules
        return is_paired and can_be_isolated(call) and can_be_isolated(self.own(call))

    def widened(self, dtype: str) -> ModelSide | None:
        """The same model in that wider dtype, if the backend can make it."""
        if dtype not in self._widened:
            client = self.client.widened(dtype) if self.client.target.mode == "eager" else None
            self._widened[dtype] = (
                ModelSide(client, self.layout, self.binding, self.folder, self.calls) if client else None
            )
        return self._widened[dtype]

    def another(self) -> ModelSide:
        """The same model in a fresh worker."""
        return ModelSide(
            self.client.another(), self.layout, self.binding, self.folder, self.calls, self.excess
        )

    def ask(self, method: str, *arguments: Any) -> ModelAnswer:
        """Sends a request whose last argument is a new bundle, which the worker fills."""
        values = Bundle(self.folder)
        return ModelAnswer(self.client.ask(method, *arguments, values.path), values)

    def remembered(self, key: tuple[ModelPass, object], compute: Callable[[], ModelAnswer]) -> ModelAnswer:
        """Only the latest few answers are kept, since a bundle may take gigabytes of disk."""
        if key not in self._answers:
            self._answers[key] = compute()
            if len(self._answers) > _KEPT_ANSWERS:
                del self._answers[next(iter(self._answers))]
        return self._answers[key]

    def forget(self, snapshot: object) -> None:
        self._answers = {key: answer for key, answer in self._answers.items() if key[1] is not snapshot}
        for widened in filter(None, self._widened.values()):
            widened.forget(snapshot)

    def close(self) -> None:
        self._answers.clear()
        self.client.close()
        for widened in filter(None, self._widened.values()):
            widened.close()
        self._widened.clear()
