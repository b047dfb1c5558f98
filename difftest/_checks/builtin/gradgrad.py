"""The check `gradgrad`: gradients of gradients, as a penalty on a gradient or a Hessian product needs them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from difftest._checks.directional import Directional
from difftest._checks.sides import Reference
from difftest._data.arrays import Values
from difftest._data.calls import Call
from difftest._data.tasks import Task

# Training in float16 scales the loss, so that small gradients survive. Formulas must then not overflow on the way.
_LOSS_SCALE = 256


class SecondOrder(Directional):
    name = "gradgrad"
    order = 7
    form = "gradgrad"
    derivative = "second-order gradient"

    def prepared(self, task: Task, seed: int) -> Task:
        scaled = tuple(
            (path, weight.holding(weight.values * _LOSS_SCALE) if weight.dtype == "float16" else weight)
            for path, weight in task.cotangents
        )
        return super().prepared(replace(task, cotangents=scaled), seed)

    def underlying(
        self, task: Task, calls: Sequence[Call], reference: Reference
    ) -> list[list[Values] | None]:
        """The first gradients. A Hessian is symmetric, so their gradient is also their derivative along the tangents."""
        first = replace(task, form="grad", tangents=())
        return [
            [
                np.zeros(like.shape) if part is None else part.values
                for part, like in zip(outcome.value, task.tangents, strict=True)
            ]
            if outcome.ok
            else None
            for outcome in reference.side.runners["eager"].run([first.with_call(call) for call in calls])
        ]


CHECK = SecondOrder()
