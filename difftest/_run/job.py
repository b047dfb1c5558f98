"""What a job does with one partition of the plan, in whichever process or on whichever machine it runs."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from difftest._data.findings import Finding
from difftest._data.outcomes import Device, Mode, Target
from difftest._data.results import Result
from difftest._data.tasks import Unit
from difftest._plan.plan import Partition, Plan
from difftest._run.session import Session, Stage, Work
from difftest._run.threads import Slots, map_unordered
from difftest._store.call_names import CallIdentity
from difftest._store.progress import Part
from difftest._triage.investigate import TriageDepth, TriageReport, TriageRequest


@dataclass(frozen=True)
class Assess:
    """Plan the partition, and compare its units on one device."""

    partition: Partition
    device: Device
    modes: Mapping[str, Sequence[Mode]]  # of each backend
    done: frozenset[Part] = frozenset()  # what a resumed run has stored already


@dataclass(frozen=True)
class Investigate:
    """Triage findings of the partition on one device."""

    partition: Partition
    device: Device
    findings: Sequence[tuple[str, Finding, TriageDepth]]  # each with its unit's id


class Planned(NamedTuple):
    unit: str
    ops: set[str]
    calls: list[CallIdentity]


class Judged(NamedTuple):
    unit: str
    target: Target
    results: list[Result]


class Finished(NamedTuple):
    """The last message of an assignment, with what the job's session has gathered."""

    notes: list[str]
    cached: Counter[bool]  # outcomes, by whether they came from the cache


Assignment = Assess | Investigate
Message = Planned | Judged | TriageReport | Finished
Send = Callable[[Message], None]


class Job:
    """Carries out assignments. It takes further threads while `spare` has slots, so a run of one op uses every core."""

    def __init__(self, session: Session, plan: Plan, spare: Slots) -> None:
        self.session, self._plan, self._spare = session, plan, spare
        self._planning = threading.Lock()

    def carry_out(self, assignment: Assignment, send: Send) -> None:
        # A case's families are the user's code, which may draw from a global generator, so one runs at a time.
        with self._planning:
            units = list(self._plan.units_of(assignment.partition, self.session))
        if isinstance(assignment, Assess):
            self._assess(units, assignment, send)
        else:
            by_id = {unit.id: unit for unit in units}
            requests = (
                TriageRequest(by_id[unit], finding, depth)
                for unit, finding, depth in assignment.findings
                if unit in by_id
            )
            for report in map_unordered(self.session.triaged, requests, self._spare):
                send(report)
        send(Finished(list(self.session.notes), self.session.cache.take_counts()))

    def _assess(self, units: Sequence[Unit], assignment: Assess, send: Send) -> None:
        def advance(item: Work | tuple[str, Stage]) -> list[tuple[str, Stage]]:
            """Runs one stage, and returns those that have waited for it."""
            (unit, stage), *later = (
                [(item.unit.id, stage) for stage in self.session.stages(item)]
                if isinstance(item, Work)
                else [item]
            )
            for target, results in stage():
                send(Judged(unit, target, results))
            return later

        begun: deque[Work | tuple[str, Stage]] = deque()
        for later in map_unordered(advance, self._works(units, assignment, send), self._spare, begun):
            begun.extend(later)

    def _works(self, units: Sequence[Unit], assignment: Assess, send: Send) -> Iterator[Work]:
        for unit in units:
            calls = [planned.identity for planned in unit.calls] if self.session.options.baseline else []
            send(Planned(unit.id, {planned.call.op for planned in unit.calls}, calls))
            reference = self.session.reference(unit)
            for name, modes in assignment.modes.items():
                parts = {mode: (unit.id, str(Target(name, assignment.device, mode))) for mode in modes}
                if left := tuple(mode for mode in modes if parts[mode] not in assignment.done):
                    yield Work(unit, reference, name, assignment.device, left)
