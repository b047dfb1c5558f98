"""One forward pass in which the modules are overridden, and what came of each tensor that passes between them."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from difftest._models.errors import Expectation, TensorError
from difftest._models.narrowing import ModuleIncomparable
from difftest._models.sides import Bundle, ModelSide
from difftest._models.snapshots import Crossing, Snapshot
from difftest._models.worker.records import LOSS, OverriddenPass, PassLog, Reply

_MAX_CRASHES = 10  # each costs a new worker


@dataclass(frozen=True)
class Observation:
    snapshot: Snapshot
    request: OverriddenPass
    values: Bundle
    log: PassLog
    failed: dict[str, Reply]  # the calls that raised, crashed or hung, by key

    @cached_property
    def crossings(self) -> list[Crossing]:
        return self.snapshot.crossings(self.request.paths)

    @cached_property
    def unreached(self) -> set[str]:
        """The paths of the modules that a failed call would have called."""
        calls, callers_of = self.snapshot.calls.values(), self.snapshot.callers_of
        return {call.path for call in calls for outer in callers_of(call) if outer.key in self.failed}

    @cached_property
    def miscounted(self) -> set[str]:
        """The paths of the modules that were not called as often as on PyTorch."""
        expected = Counter(call.path for call in self.snapshot.calls.values())
        judged = self.request.paths - self.unreached - {"", LOSS}
        return {path for path in judged if self.log.counts.get(path, 0) != expected[path]}

    @property
    def expectation(self) -> Expectation:
        # On the inputs that PyTorch really had, an override is what would have been there anyway.
        is_own = self.snapshot.size is None
        return self.snapshot.expectation(OverriddenPass(self.request.paths) if is_own else self.request)

    @cached_property
    def errors(self) -> dict[str, TensorError]:
        """By name, for the buffers and for each tensor that is overridden."""
        return self.expectation.errors(
            self.values, [name for name in self.values if name not in self.request.kept]
        )


def observed(side: ModelSide, snapshot: Snapshot, request: OverriddenPass) -> Observation:
    lost: dict[str, Reply] = {}  # the calls that crashed or hung, which the next try skips
    while not (answer := snapshot.run(side, request)).outcome.ok:
        if answer.running not in snapshot.calls or answer.running in lost or len(lost) == _MAX_CRASHES:
            raise ModuleIncomparable(answer.outcome.error)
        lost[answer.running] = answer.reply
        request = replace(request, skipped=request.skipped | {answer.running})
    return Observation(
        snapshot, request, answer.values, answer.outcome.value, lost | answer.outcome.value.raised
    )
