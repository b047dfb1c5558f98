"""What the reference makes of the calls that a plan tries, before it chooses their shapes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from difftest._data.arrays import Array, is_inexact
from difftest._data.calls import Call
from difftest._data.case import Case
from difftest._data.outcomes import Outcome
from difftest._data.tasks import PlannedCall, Unit
from difftest._data.trees import arrays_in
from difftest._plan.frameworks import Frameworks

_OVERFLOWING, _VANISHING = 1e12, 1e-30


class Trial(NamedTuple):
    """What the reference made of a call. Unlike the outcome, it is small enough to keep."""

    ok: bool
    outputs: int  # how many
    size: int  # of the largest output
    has_integers: bool
    is_in_range: bool  # no output overflows or vanishes, as a long product does

    @classmethod
    def of(cls, outcome: Outcome) -> "Trial":
        outputs = arrays_in(outcome.value)
        has_integers = any(given.values.dtype.kind in "iu" for given in outputs)
        is_in_range = bool(outputs) and all(map(_is_in_range, outputs))
        return cls(
            outcome.ok, len(outputs), max([1, *(given.size for given in outputs)]), has_integers, is_in_range
        )


class Trials:
    """Tries calls of one case on the reference. `known` keeps the answers, since triage makes a plan several times."""

    def __init__(self, case: Case, frameworks: Frameworks, known: dict[bytes, Any]) -> None:
        self._case, self._frameworks, self._known = case, frameworks, known

    def of(self, calls: Sequence[Call]) -> list[Trial]:
        if new := [call for call in calls if call.digest not in self._known]:
            outcomes = self._outcomes(new, measured=False)
            self._known.update((call.digest, Trial.of(own)) for call, own in zip(new, outcomes, strict=True))
        return [self._known[call.digest] for call in calls]

    def largest_intermediate(self, call: Call) -> int:
        """The elements of the largest tensor that the call or its gradient makes, or 0 if the reference does not tell."""
        if (key := b"measured " + call.digest) not in self._known:
            [outcome] = self._outcomes([call], measured=True)
            self._known[key] = outcome.value if type(outcome.value) is int else 0
        return int(self._known[key])

    def _outcomes(self, calls: Sequence[Call], measured: bool) -> list[Outcome]:
        case = self._case
        planned = (PlannedCall(case, replace(call, op=case.op), measured=measured) for call in calls)
        return self._frameworks.outputs(Unit(f"{case.name}#shapes", tuple(planned)))


def _is_in_range(output: Array) -> bool:
    sizes = np.abs(output.values.astype("complex128"))
    has_vanished = is_inexact(output.dtype) and (
        ((sizes > 0) & (sizes < _VANISHING)).any() or not sizes.any()
    )
    return bool((sizes < _OVERFLOWING).all() and not has_vanished)
