"""A model on one target, and the trials that it can be put to."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from difftest._data.arrays import Values
from difftest._data.outcomes import Outcome
from difftest._models.client import ModelClient
from difftest._models.pairing import training_modes
from difftest._models.worker.records import Binding, Layout, ModelState, Reply, Visit

if TYPE_CHECKING:
    from difftest._models.scenes import Scene

_KEPT_ANSWERS = 4
_SERIAL = itertools.count()


class Bundle(Mapping[str, Values]):
    """A file of arrays, which is deleted when nothing refers to it. Each array is read when it is asked for."""

    def __init__(self, folder: Path, values: Mapping[str, Any] | None = None) -> None:
        self.path = str(folder / f"{next(_SERIAL)}.npz")
        weakref.finalize(self, Path(self.path).unlink, missing_ok=True)
        self._names: dict[str, None] | None = None
        if values is not None:
            np.savez(self.path, **values)

    def __getitem__(self, name: str) -> Values:
        with np.load(self.path) as arrays:
            return np.asarray(arrays[name])

    def _listed(self) -> dict[str, None]:
        if self._names is None:
            with np.load(self.path) as arrays:
                self._names = dict.fromkeys(arrays.files)
        return self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed())

    def __contains__(self, name: object) -> bool:
        return name in self._listed()

    def __len__(self) -> int:
        return len(self._listed())


@dataclass(frozen=True)
class Alone:
    """One visit by itself on PyTorch's inputs, with nothing pinned inside it."""

    visit: Visit
    differentiate: bool = False


@dataclass(frozen=True)
class Pinned:
    """The whole model, with PyTorch's values pinned to these modules. A `skipped` visit does not run at all."""

    paths: frozenset[str]
    skipped: frozenset[str] = frozenset()
    differentiate: bool = False


Trial = Alone | Pinned


@dataclass(frozen=True)
class ModelAnswer:
    reply: Reply
    values: Bundle  # it can be read only if the outcome is ok
    running: str = ""  # the visit in which a pinned trial crashed or hung

    @property
    def outcome(self) -> Outcome:
        return self.reply.outcome

    @classmethod
    def of(cls, values: Bundle) -> ModelAnswer:
        return cls(Reply(Outcome("ok")), values)


@dataclass(eq=False)
class ModelSide:
    client: ModelClient
    layout: Layout
    binding: Binding
    folder: Path
    _answers: OrderedDict[tuple[object, ...], ModelAnswer] = field(default_factory=OrderedDict)

    def state(self, scene: Scene, nudge: float = 0.0) -> ModelState:
        modes = training_modes(scene.training, scene.in_eval_mode, self.binding)
        return ModelState(tuple(each.path for each in scene.weights), modes, nudge, scene.seed)

    def run(self, trial: Trial, scene: Scene, nudge: float = 0.0) -> ModelAnswer:
        key = (trial, scene, nudge)
        if key not in self._answers:
            state = self.state(scene, nudge)
            answer = (
                self._alone(trial, scene, state)
                if isinstance(trial, Alone)
                else self._pinned(trial, scene, state)
            )
            if nudge:
                return answer
            self._answers[key] = answer
            if len(self._answers) > _KEPT_ANSWERS:
                self._answers.popitem(last=False)
        return self._answers[key]

    def _alone(self, trial: Alone, scene: Scene, state: ModelState) -> ModelAnswer:
        places, cotangents, values = None, "", Bundle(self.folder)
        if trial.differentiate:
            # Only the forward call tells where in its result this backend has each output.
            forward = self.run(replace(trial, differentiate=False), scene)
            if not forward.outcome.ok:
                return forward
            places, cotangents = forward.outcome.value, scene.cotangents_of(trial.visit).path
        return ModelAnswer(
            self.client.ask("alone", state, trial.visit, places, cotangents, values.path), values
        )

    def _pinned(self, trial: Pinned, scene: Scene, state: ModelState) -> ModelAnswer:
        values, whereabouts = Bundle(self.folder), self.folder / "whereabouts"
        whereabouts.write_text("")
        cotangents = scene.cotangents.path if trial.differentiate else ""
        what = (
            scene.start,
            list(scene.visits.values()),
            sorted(trial.paths),
            sorted(trial.skipped),
            cotangents,
        )
        reply = self.client.ask("pinned", state, *what, str(whereabouts), values.path)
        return ModelAnswer(reply, values, whereabouts.read_text(encoding="utf-8"))

    def update(self, scene: Scene, gradients: Bundle, afresh: bool) -> ModelAnswer:
        values = Bundle(self.folder)
        return ModelAnswer(
            self.client.ask("update", self.state(scene), gradients.path, afresh, values.path), values
        )

    def close(self) -> None:
        self._answers.clear()
        self.client.close()
