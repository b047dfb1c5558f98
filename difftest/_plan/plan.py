"""What every plan is: a stream of partitions, each of which can be made into units by itself."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from difftest._data.tasks import PlannedCall, Unit
from difftest._plan.catalogue import Catalogue
from difftest._plan.frameworks import Frameworks

CASE_UNIT = 250
UNIT_ELEMENTS = 2**20  # The referee keeps dozens of arrays for each call of a unit.


@dataclass(frozen=True)
class Partition:
    """What a job takes at a time: the units of one group, or only the one that `unit` names."""

    group: str
    content: Any = None  # plain data, from which a copy of the plan in another process makes the units
    unit: str = ""


class Plan(ABC):
    size: int  # about how many units there are
    digest: str  # changes when the inputs do
    catalogue: Catalogue
    thinned: bool  # whether the compiled modes leave some samples out
    is_search = False  # it goes on until its time is up, and so has no size

    @abstractmethod
    def partitions(self, only: Container[str] | None = None) -> Iterator[Partition]:
        """Yields the same partitions each time, or those in the groups that `only` names. It makes no sample."""

    @abstractmethod
    def units_of(self, partition: Partition, frameworks: Frameworks) -> Iterator[Unit]:
        """Yields the same units each time, whichever other partitions have been made."""

    def units(self, frameworks: Frameworks, only: Container[str] | None = None) -> Iterator[Unit]:
        for partition in self.partitions(only):
            yield from self.units_of(partition, frameworks)


class Narrowed(Plan):
    """The calls of a plan that `wanted` names by op and id."""

    def __init__(self, plan: Plan, wanted: Iterable[Sequence[str]]) -> None:
        self._plan, self._wanted = plan, {(op, sample) for op, sample in wanted}
        self.size, self.catalogue, self.thinned = plan.size, plan.catalogue, plan.thinned
        self.digest = hashlib.sha256(repr((plan.digest, sorted(self._wanted))).encode()).hexdigest()[:16]

    def partitions(self, only: Container[str] | None = None) -> Iterator[Partition]:
        return self._plan.partitions(only)

    def units_of(self, partition: Partition, frameworks: Frameworks) -> Iterator[Unit]:
        for unit in self._plan.units_of(partition, frameworks):
            if calls := tuple(planned for planned in unit.calls if planned.identity[:2] in self._wanted):
                yield Unit(unit.id, calls)


def chunks(group: str, calls: Iterable[PlannedCall], most: int) -> Iterator[Unit]:
    numbers = itertools.count()
    pending: list[PlannedCall] = []
    elements = 0
    for planned in calls:
        is_full = len(pending) == most or elements > UNIT_ELEMENTS
        # A unit has one reference.
        if pending and (is_full or pending[0].case.reference != planned.case.reference):
            yield Unit(f"{group}#{next(numbers)}", tuple(pending))
            pending, elements = [], 0
        pending.append(planned)
        elements += planned.call.size
    if pending:
        yield Unit(f"{group}#{next(numbers)}", tuple(pending))
