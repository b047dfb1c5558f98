"""A model that is loaded on one target, and the two kinds of pass that it can run."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from difftest._data.arrays import Values
from difftest._data.outcomes import Outcome
from difftest._models.client import ModelClient
from difftest._models.worker.records import Binding, Layout, ModuleCall, Reply

_KEPT_ANSWERS = 4
_SERIAL = itertools.count()


class Bundle(Mapping[str, Values]):
    """A file of arrays, which is deleted when nothing refers to it. Each array is read when it is asked for."""

    def __init__(self, folder: Path, values: Mapping[str, Any] | None = None) -> None:
        self.path = str(folder / f"{next(_SERIAL)}.npz")
        weakref.finalize(self, Path(self.path).unlink, missing_ok=True)
        if values is not None:
            np.savez(self.path, **values)

    def __getitem__(self, name: str) -> Values:
        with np.load(self.path) as arrays:
            return np.asarray(arrays[name])

    @cached_property
    def _names(self) -> dict[str, None]:
        with np.load(self.path) as arrays:
            return dict.fromkeys(arrays.files)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __len__(self) -> int:
        return len(self._names)


@dataclass(frozen=True)
class IsolatedPass:
    """One module call by itself, on PyTorch's inputs, with nothing overridden inside it."""

    call: ModuleCall
    differentiate: bool = False


@dataclass(frozen=True)
class OverriddenPass:
    """The whole model, with the inputs and outputs of the modules at `paths` overridden by PyTorch's.

    The calls whose keys are in `skipped` do not run at all.
    """

    paths: frozenset[str]
    skipped: frozenset[str] = frozenset()
    differentiate: bool = False


ModelPass = IsolatedPass | OverriddenPass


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
    _answers: dict[object, ModelAnswer] = field(default_factory=dict)

    def ask(self, method: str, *arguments: Any) -> ModelAnswer:
        """Sends a request whose last argument is a new bundle, which the worker fills."""
        values = Bundle(self.folder)
        return ModelAnswer(self.client.ask(method, *arguments, values.path), values)

    def remembered(self, key: object, compute: Callable[[], ModelAnswer]) -> ModelAnswer:
        """Only the latest few answers are kept, since a bundle may take gigabytes of disk."""
        if key not in self._answers:
            self._answers[key] = compute()
            if len(self._answers) > _KEPT_ANSWERS:
                del self._answers[next(iter(self._answers))]
        return self._answers[key]

    def close(self) -> None:
        self._answers.clear()
        self.client.close()
