"""The check `dynamic`: one compilation for unknown shapes, run on inputs of several sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from difftest._checks.assertions import Script
from difftest._checks.builtin.output import Output, ordinary_sample
from difftest._checks.judgement import Judgement, judged
from difftest._checks.sides import Answer
from difftest._compare.outputs import Mismatch
from difftest._compare.referee import Referee
from difftest._data.arrays import Array
from difftest._data.calls import Call, Dynamic
from difftest._data.case import Case, Context
from difftest._data.tasks import PlannedCall


class DynamicShapes(Output):
    name = "dynamic"
    order = 6
    modes = ("graph", "lax")
    batchable = asks_native = takes_plain_calls = False
    reference_mode = None

    def samples(self, case: Case, calls: Sequence[Call], context: Context) -> Iterator[Call]:
        call = ordinary_sample(calls)
        if not case.dynamic or not call or any(sample.dynamic for sample in calls):
            return
        then = tuple(tuple(_grown(given, more) for given in call.arrays) for more in (1, 3))
        dimensions = tuple((None,) * len(given.shape) for given in call.arrays)
        yield replace(call, id="unknown-dimensions", dynamic=Dynamic(dimensions, then))
        yield replace(call, id="unknown-rank", dynamic=Dynamic((None,) * len(call.arrays), then))

    def applies(self, planned: PlannedCall) -> bool:
        return planned.call.dynamic is not None and planned.call.vmap is None

    def compare(self, target: Answer, expected: Answer, referee: Referee | None) -> Judgement:
        judgement, capture = super().compare(target, expected, referee), target.outcome.capture
        if judgement.verdict == "agree" and capture and capture.graphs and capture.compiles > 1:
            message = f"compiled {capture.compiles} times for shapes that one compilation should serve"
            return judged(Mismatch("capture", message))
        return judgement

    def assertion(self, mismatch: Mismatch, script: Script) -> list[str]:
        if mismatch.kind == "capture":
            return [script.adapter.count_compiles(), "assert compiles == 1, f'compiled {compiles} times'"]
        return super().assertion(mismatch, script)


def _grown(given: Array, more: int) -> Array:
    """The array with `more` added to each dimension above 1, so operands that matched or broadcast still do."""
    return given.holding(np.resize(given.values, [size + more * (size > 1) for size in given.shape]))


CHECK = DynamicShapes()
