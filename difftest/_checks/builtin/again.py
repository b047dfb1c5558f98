"""The check `again`: one compiled function, called again with other Python numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from difftest._checks.builtin.output import Output
from difftest._data.calls import Again, Call, is_layer, is_optimizer
from difftest._data.case import Case, Context, is_random
from difftest._data.tasks import PlannedCall
from difftest._data.trees import leaves

# A compiler may take the first number for a constant and the second for a variable, so a third and a fourth
# are needed to show that it has gone stale. Smaller numbers keep a chance or a rate in its range.
_FACTORS = (0.75, 0.5, 0.25)


class CalledAgain(Output):
    name = "again"
    order = 9
    modes = ("graph", "lax", "pijit")
    batchable = asks_native = takes_plain_calls = False
    reference_mode = None

    def samples(self, case: Case, calls: Sequence[Call], context: Context) -> Iterator[Call]:
        """One sample for a float, and one for an integer that the case's samples give in several values."""
        if not context.deep or is_layer(case.op) or is_optimizer(case.op):
            return
        usable = [
            call
            for call in calls
            if call.is_plain and call.edge in ("", "scalar") and call.dtype == "float32"
            if not is_random(case, call)
        ]
        floats = ((call, leaf) for call in usable for leaf in _numbers(call, float) if 0 < abs(leaf) < 1e6)
        for call, value in islice(floats, 1):
            yield replace(
                call, id="again-float", again=Again(value, tuple(value * factor for factor in _FACTORS))
            )
        forms: dict[str, list[Call]] = {}
        for call in usable:
            if len(_numbers(call, int)) == 1:
                shapes = call.mapped(lambda leaf: "k" if type(leaf) is int else getattr(leaf, "shape", leaf))
                forms.setdefault(repr((shapes.args, shapes.kwargs)), []).append(call)
        for alike in forms.values():
            first, *others = dict.fromkeys(_numbers(call, int)[0] for call in alike)
            if others:
                yield replace(alike[0], id="again-int", again=Again(first, (*others[:2], first)))
                break

    def applies(self, planned: PlannedCall) -> bool:
        return planned.call.again is not None


def _numbers(call: Call, kind: type) -> list[Any]:
    return [leaf for _, leaf in leaves((call.args, call.kwargs)) if type(leaf) is kind]


CHECK = CalledAgain()
