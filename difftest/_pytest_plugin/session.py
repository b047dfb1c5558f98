"""The backends of a pytest process, started by its first case and kept to the end."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

from difftest._checks.check import Check
from difftest._checks.comparer import Comparer
from difftest._data.case import Case
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.folders import PathHider, folders_here
from difftest._data.manifests import RunInfo
from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo, Device, Mode, Target
from difftest._data.results import Result
from difftest._data.tasks import Unit
from difftest._plan.catalogue import Catalogue
from difftest._plan.plan import Plan
from difftest._report.posting import folders_named
from difftest._report.text import printable
from difftest._run.scope import baseline_for, chosen_devices, rule_warnings, rules_for
from difftest._run.session import Session
from difftest._triage.grouping import Grouping
from difftest._triage.investigate import TriageReport, TriageRequest
from difftest._triage.known import Known


class PluginSession:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.session = Session(options)
        self._rules, self._baseline = rules_for(options), baseline_for(options)
        if self._baseline and self._baseline.damage:
            raise UsageError(f"the baseline's {self._baseline.damage}")
        self.collected: list[Case] = []
        self._current: Plan | None = None
        self._units: dict[str, Unit] = {}
        self._comparers: dict[tuple[str, str, Device], Comparer] = {}
        self._results: dict[tuple[str, Mode], list[Result]] = {}

    @cached_property
    def _described(self) -> dict[str, BackendInfo]:
        return self.session.start()

    def results(self, plan: Plan, backend: str, mode: Mode, checks: Sequence[Check]) -> list[Result]:
        """The plan's results on every device of the backend. They are kept until another plan is asked for."""
        absent: list[str] = []
        devices = chosen_devices(self.options, self._described, absent)
        if absent or not {backend, self.options.reference} <= devices.keys():
            raise IncompleteError("; ".join([*self.session.problems, *absent]))
        if plan is not self._current:
            self._units = {unit.id: unit for unit in plan.units(self.session)}
            self._current, self._results = plan, {}
            references = {name: self.session.reference(unit) for name, unit in self._units.items()}
            self._comparers = {
                (unit.id, name, device): self.session.comparer(unit, name, device, references[unit.id])
                for unit in self._units.values()
                for name in devices
                for device in devices[name]
            }
        if (backend, mode) not in self._results:
            results = []
            for unit, device in itertools.product(self._units.values(), devices[backend]):
                with closing(self._comparers[unit.id, backend, device]) as comparer:
                    results += self.session.judged(comparer, unit, mode, checks)
            self._results[backend, mode] = results
        return self._results[backend, mode]

    def marked(self, results: list[Result]) -> tuple[list[Result], dict[str, Any]]:
        """The results with the known ones marked, and the rules that they tested and used."""
        known = Known(self._rules, self._described)
        marked = [known.mark(result) for result in results]
        tested = {self.posted(rule.origin): rule.reason for rule in known.stale()}
        marked = self._baseline.mark(marked) if self._baseline else marked
        return marked, {
            "tested": tested,
            "used": sorted(map(self.posted, known.used)),
            "warnings": self._warnings,
        }

    @cached_property
    def _warnings(self) -> list[str]:
        return [self.posted(warning) for warning in rule_warnings(self._rules, Catalogue(self.collected))]

    def posted(self, text: str, *folders: str) -> str:
        """The text without the user's paths, and without what xdist cannot send or XML cannot hold."""
        return printable(PathHider(folders_here([*folders_named(self.options), *folders])).text(text))

    def lost(self, backend: str, mode: Mode, check: Check) -> list[str]:
        """What the baseline compared of the current plan, and this test no longer does."""
        if self._baseline is None:
            return []
        results = [result for result in self._results[backend, mode] if result.check == check.name]
        targets = [
            str(Target(backend, device, mode)) for _, name, device in self._comparers if name == backend
        ]
        options = replace(self.options, checks=(check.name,))
        info = RunInfo(options=options, targets=targets, reference=str(Target(options.reference)))
        calls = {planned.identity for unit in self._units.values() for planned in unit.calls}
        return self._baseline.lost(lambda: results, info, calls)

    def investigated(self, results: list[Result]) -> list[TriageReport]:
        grouping = Grouping()
        for result in results:
            if result.new:
                grouping.add(result)
        found = grouping.findings()
        return [
            self.session.triaged(TriageRequest(self._units[result.unit], finding, "shrink"))
            for finding, result in found
        ]
