"""Source that makes the user's optimizer and scheduler, for workers and for scripts."""

from __future__ import annotations

from difftest._data.model_kit import ModelKit
from difftest._models.worker.records import Binding, Stepping

SCHEDULER = "scheduler = user.make_scheduler(optimizer)\n"
# An optimizer without groups keeps its schedule inside, where reading the rate may advance it.
RATES = 'tuple(sorted(float(group["lr"]) for group in getattr(optimizer, "param_groups", ())))'


def parameters(binding: Binding) -> str:
    own = [binding.tensors[name] for name in binding.trainable]
    return f"parameters = [{', '.join(f'find({name!r})' for name in own)}]\n"


def optimizer(kit: ModelKit, stepping: Stepping) -> str:
    """Binds `update` and `optimizer`."""
    making, factor = f"{kit.update}optimizer = user.make_optimizer(list(parameters))\n", stepping.rate_factor
    return making if factor == 1 else f"{making}{kit.scale_rate}scale_rate(optimizer, {factor})\n"
