"""Steps of training inside a worker: the user's clipping, optimizer and scheduler. Each public method answers a request."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from difftest._data.arrays import Values
from difftest._data.errors import Unsupported
from difftest._models.worker import training_source
from difftest._models.worker.bundles import StoredArrays, save
from difftest._models.worker.hooks import ModuleHook
from difftest._models.worker.layout import plain_settings
from difftest._models.worker.loaded import LoadedModel
from difftest._models.worker.records import (
    CLIPPING,
    OPTIMIZER,
    SCHEDULER,
    ModelState,
    Module,
    ModuleCall,
    Rates,
    Stepping,
    Trainers,
    gradient_of,
    state_key,
)
from difftest._models.worker.signatures import accepts

_NO_SETTINGS_OF_A_SCHEDULER = ("last_epoch", "verbose", "base_lrs")


class Trainer:
    """The optimizer keeps its state from one request to the next."""

    def __init__(self, model: LoadedModel) -> None:
        self._model, self._scope = model, dict[str, Any]()

    def start(self, state: ModelState, stepping: Stepping) -> Trainers:
        """Makes the optimizer and its scheduler afresh."""
        model, kit, self._stepping = self._model, self._model.kit, stepping
        self.stop()
        with model.in_state(state):
            self._scope = model.execute(training_source.parameters(model.binding), model.scope)
            if OPTIMIZER not in model.layout.modules:
                return Trainers()
            self._scope = model.execute(training_source.optimizer(kit, stepping), self._scope)
            made = self._scope["optimizer"]
            # A scheduler changes the learning rate as soon as it is made.
            optimizer = Module(
                type(made).__name__, False, plain_settings(kit.settings(made)), kit.remarks(made)
            )
            if not (stepping.scheduled and SCHEDULER in model.layout.modules):
                return Trainers(optimizer)
            self._scope = model.execute(training_source.SCHEDULER, self._scope)
        made = self._scope["scheduler"]
        settings = {
            name: value for name, value in vars(made).items() if name not in _NO_SETTINGS_OF_A_SCHEDULER
        }
        scheduler = Module(type(made).__name__, settings=plain_settings(settings))
        return Trainers(optimizer, scheduler, takes_loss=not accepts(made.step, 0))

    def stop(self) -> None:
        """Frees the optimizer's state, which is several times the model's size."""
        parameters = self._scope.get("parameters", ())
        self._scope.clear()
        if self._model.is_large:
            self._model.kit.forget_optimizer(parameters)
            gc.collect()

    def clip(self, gradients: str, bundle: str) -> None:
        """Saves what the user's `clip_gradients` makes of these gradients."""
        grads = self._clipped(self._tensors(StoredArrays(gradients).items()))
        save(bundle, self._model.read_gradients(self._model.binding.trainable, grads))

    def update(self, state: ModelState, gradients: str, loss: float, bundle: str) -> Rates:
        """One step from that state, with no clipping. It saves the weights, and gives the rates that it used."""
        model, given = self._model, StoredArrays(gradients)
        names = model.binding.trainable
        with model.in_state(state):
            rates = self._step(
                lambda index: self._tensor(names[index], given[gradient_of(state_key(names[index]))]), loss
            )
        save(bundle, model.read_state(model.binding.trainable))
        return rates

    def train(
        self, state: ModelState, whole: ModuleCall, cotangents: str, steps: bool
    ) -> tuple[float, Rates]:
        """The loss at the weights that the model has now. If it `steps`, it then trains on that batch as a user would."""
        model, given, outputs = self._model, StoredArrays(cotangents), dict[str, Any]()

        def objective(_: Mapping[str, Any]) -> list[Any]:
            hook = ModuleHook(model)
            returned, own = hook.returned(model.run_hooked(hook, whole, {}), whole)
            moving = {
                leaf.name: (place, leaf) for place, leaf in returned.places.items() if leaf.requires_grad
            }
            outputs.update({name: own[place] for name, (place, _) in moving.items()})
            return [
                (own[place] * model.make(given[gradient_of(name)], leaf.dtype)).sum()
                for name, (place, leaf) in moving.items()
            ]

        with model.in_state(state):
            if steps:
                gradients = model.differentiate(objective, {}, model.binding.trainable)
            else:
                objective({})
        loss = float(
            sum(np.sum(model.read(own) * given[gradient_of(name)]).real for name, own in outputs.items())
        )
        outputs.clear()
        if not steps:
            return loss, ()
        # Each gradient is taken out as it is used, which frees its memory.
        pending = dict(enumerate(self._clipped(self._tensors(gradients))))
        return loss, self._step(pending.pop, loss)

    def _tensors(self, gradients: Iterable[tuple[str, Values]]) -> list[Any]:
        """The gradients of the weights in their order, as the backend's tensors."""
        names = {gradient_of(state_key(name)): name for name in self._model.binding.trainable}
        found = {names[key]: self._tensor(names[key], values) for key, values in gradients if key in names}
        return [found[name] for name in names.values()]

    def _tensor(self, name: str, gradient: Values) -> Any:
        model = self._model
        return model.make_like(
            model.scope["find"](model.binding.tensors[name]), model.rounded(gradient, name)
        )

    def _clipped(self, grads: list[Any]) -> list[Any]:
        model = self._model
        if CLIPPING not in model.layout.modules:
            return grads
        if "clipped" not in model.scope:
            model.scope = model.execute(model.kit.clip, model.scope)
        weights = [model.scope["find"](model.binding.tensors[name]) for name in model.binding.trainable]
        return list(model.scope["clipped"](model.scope["user"].clip_gradients, weights, grads))

    def _step(self, gradient_at: Callable[[int], Any], loss: float) -> Rates:
        model, scope = self._model, self._scope
        if not scope:
            raise Unsupported("its optimizer was lost when the process ended", lacks="kernel")
        model.loaded.clear()
        if "optimizer" not in scope:
            for index, weight in enumerate(scope["parameters"]):
                model.assign(
                    weight, model.read(weight) - self._stepping.descent * model.read(gradient_at(index))
                )
            return ()
        rates: Rates = eval(training_source.RATES, scope)
        # Compiled, MindSpore's AdamW holds every temporary of every weight at once, which is 14 times their size.
        with model.kit.as_plain_python(()) if model.is_large else contextlib.nullcontext():
            model.kit.take_step(
                scope["update"], scope["optimizer"], scope["parameters"], gradient_at, model.is_truth
            )
        if scheduler := scope.get("scheduler"):
            scheduler.step(*[] if accepts(scheduler.step, 0) else [loss])
        return rates
