"""The check `vmap`: a vectorised call, against the reference's loop over the batch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from difftest._checks.builtin.output import Output, ordinary_sample
from difftest._data.arrays import Array
from difftest._data.calls import Call, Vmap
from difftest._data.case import Case, Context
from difftest._data.outcomes import Outcome
from difftest._data.tasks import PlannedCall
from difftest._data.trees import leaves, map_leaves


class Vectorised(Output):
    name = "vmap"
    order = 5
    batchable = asks_native = takes_plain_calls = False
    reference_mode = None

    def samples(self, case: Case, calls: Sequence[Call], context: Context) -> Iterator[Call]:
        """Batches of three. Each member is a shuffle of one sample's values, so it stays in the op's domain."""
        if not case.vmap or any(sample.vmap for sample in calls) or not (call := ordinary_sample(calls)):
            return
        rng = context.rng("vmap")
        for in_axis, out_axis in ((0, 0), (1, 0), (0, -1)):
            members = [[rng.permutation(given.values) for _ in range(3)] for given in call.arrays]
            batched = call.with_arrays(
                map(Array.holding, call.arrays, (np.stack(shuffles, in_axis) for shuffles in members))
            )
            yield replace(
                batched, id=f"vmap-{in_axis}-to-{out_axis}", vmap=Vmap((in_axis,) * len(members), out_axis)
            )

    def applies(self, planned: PlannedCall) -> bool:
        return planned.call.vmap is not None

    def joined(self, call: Call, parts: list[Outcome]) -> Outcome:
        assert call.vmap
        columns = list(zip(*([leaf for _, leaf in leaves(part.value)] for part in parts), strict=False))
        axes = call.vmap.out_axes
        try:
            pairs = zip(columns, [axes] * len(columns) if isinstance(axes, int) else axes, strict=True)
            stacked = [own[0].holding(np.stack([part.values for part in own], axis)) for own, axis in pairs]
        except (AttributeError, ValueError) as error:
            message = f"its outputs do not stack along out_axes: {error}"
            return Outcome("raised", message=message, error_type="ValueError")
        return replace(parts[0], value=map_leaves(lambda _: stacked.pop(0), parts[0].value))


CHECK = Vectorised()
