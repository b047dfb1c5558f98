"""The backends of a pytest process, started by its first case and kept to the end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from difftest._compare.known import Known
from difftest._data.errors import IncompleteError
from difftest._data.results import Result
from difftest._plan.selection import Plan, Unit
from difftest._run.assess import Assessor
from difftest._run.options import Options
from difftest._run.pipeline import chosen_devices, rules_for
from difftest._run.reference import Reference
from difftest._run.session import Session
from difftest._triage.grouping import Grouping
from difftest._triage.investigate import Dossier, investigate


@dataclass(frozen=True, eq=False)
class Subject:
    """A case, or a call file."""

    name: str
    plan: Plan


class Bench:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.session = Session(options)
        self.backends = dict(self.session.backends)
        self._rules = rules_for(options)
        self._subject: Subject | None = None
        self._units: dict[str, tuple[Unit, Reference]] = {}
        self._assessors: dict[tuple[str, str, str], Assessor] = {}
        self._results: dict[tuple[str, str], list[Result]] = {}

    def close(self) -> None:
        self.session.close()

    @cached_property
    def _described(self) -> dict[str, dict[str, Any]]:
        self.session.start()
        return {name: backend.describe() for name, backend in self.session.backends.items()}

    def results(self, subject: Subject, backend: str, mode: str, checks: Sequence[str]) -> list[Result]:
        """What is known of a subject is kept until another is asked for."""
        absent: list[str] = []
        devices = chosen_devices(self.options, self._described, absent)
        if absent or not {backend, self.options.reference} <= devices.keys():
            raise IncompleteError("; ".join([*self.session.problems, *absent]))
        if subject is not self._subject:
            self._units = {
                unit.id: (unit, Reference(self.session)) for unit in subject.plan.units(self.session.borrow)
            }
            self._subject, self._assessors, self._results = subject, {}, {}
        if (backend, mode) not in self._results:
            self._results[backend, mode] = [
                result
                for unit in self._units
                for device in devices[backend]
                for result in self._assess(unit, backend, device, mode, checks)
            ]
        return self._results[backend, mode]

    def _assess(
        self, unit_id: str, backend: str, device: str, mode: str, checks: Sequence[str]
    ) -> list[Result]:
        unit, reference = self._units[unit_id]
        key = (unit_id, backend, device)
        if key not in self._assessors:
            self._assessors[key] = Assessor(self.session.source(self.backends[backend], device), reference)
        try:
            return self._assessors[key].results(unit, mode, checks)
        finally:
            self._assessors[key].source.close()

    def marked(self, results: list[Result]) -> tuple[list[Result], dict[str, Any]]:
        """The results with the known ones marked, and the rules that they tested and used."""
        known = Known(self._rules, self._described)
        marked = [known.mark(result) for result in results]
        return marked, {
            "tested": {rule.origin: rule.reason for rule in known.stale()},
            "used": sorted(known.used),
        }

    def investigated(self, results: list[Result]) -> list[Dossier]:
        grouping = Grouping()
        for result in results:
            if result.new:
                grouping.add(result)
        return [
            investigate(self.session, self._units[result.unit][0], finding)
            for finding, result in grouping.findings()
        ]
