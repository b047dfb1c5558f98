"""What a plan asks of a run's frameworks while it makes its calls."""

from typing import Protocol

from difftest._data.calls import Call
from difftest._data.outcomes import Outcome
from difftest._data.tasks import Unit


class Frameworks(Protocol):
    def borrow(self, kind: str, database: str, op: str) -> list[Call]:
        """The op's calls in one of a backend's own databases."""
        ...

    def outputs(self, unit: Unit) -> list[Outcome]:
        """What the reference makes of each call, in eager mode."""
        ...


class NoFrameworks:
    """A plan that is made with this lacks the samples that need a framework."""

    was_asked_to_lend = False

    def borrow(self, kind: str, database: str, op: str) -> list[Call]:
        self.was_asked_to_lend = True
        return []

    def outputs(self, unit: Unit) -> list[Outcome]:
        return [Outcome("unsupported")] * len(unit.calls)
