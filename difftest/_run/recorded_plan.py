"""The plan of a run `--against` a recording: the recording's own calls, and its backends as sides."""

import json
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path

from difftest._checks.sides import Side
from difftest._data.errors import choose
from difftest._data.options import Options
from difftest._data.outcomes import MODES, BackendInfo, Device
from difftest._data.tasks import PlannedCall, Unit, group_of
from difftest._execute.runner import Replayer
from difftest._plan.frameworks import Frameworks
from difftest._plan.plan import Partition, Plan
from difftest._plan.selection import Selection
from difftest._store.ledger import checksum_of
from difftest._store.recordings import RecordingReader
from difftest._workers import backends


class RecordedPlan(Plan):
    thinned = False

    def __init__(self, options: Options, selection: Selection) -> None:
        self._reader, self._selection = RecordingReader(Path(options.against)), selection
        self._selected = {case.name for case in selection.cases} if options.selection else None
        self.info, self.catalogue = self._reader.info, selection.catalogue
        self.size = len(self.info.units)
        self.digest = checksum_of(json.dumps(self.info.parts).encode())[:16]
        # A recorded backend gets a suffix if one of the same name runs here.
        self._recorded_names = {
            name + "@recorded" * (name in options.backends): name for name in self.info.backends
        }
        self.backends: dict[str, BackendInfo] = {}
        for name, recorded_name in self._recorded_names.items():
            info = self.info.backends[recorded_name]
            choose("backend", info.kind, backends.entry_points())
            modes = [mode for mode in info.modes if options.wants("modes", mode)]
            self.backends[name] = replace(info, recorded=True, modes=modes)

    def partitions(self, only: Container[str] | None = None) -> Iterator[Partition]:
        shard, shards = self._selection.sampling.shard
        for number, unit in list(enumerate(self.info.units))[shard::shards]:
            if only is None or group_of(unit) in only:
                yield Partition(group_of(unit), number, unit)

    def units_of(self, partition: Partition, frameworks: Frameworks) -> Iterator[Unit]:
        calls = self._reader.calls(partition.content, self.catalogue.resolve, self.catalogue.case_of)
        if taken := tuple(filter(self._is_selected, calls)):
            yield Unit(partition.unit, taken)

    def _is_selected(self, planned: PlannedCall) -> bool:
        is_named = self._selected is None or planned.case.name in self._selected
        return is_named and self._selection.sampling.takes(planned.call)

    def side(self, unit: Unit, name: str, device: Device) -> Side:
        tape = self._reader.tape(self.info.units.index(unit.id), self._recorded_names[name], device)
        runners = {mode: Replayer(mode, tape) for mode in MODES}
        info, recorded = self.backends[name], self.info.options
        settings = {"versions": info.versions, "inductor": recorded.inductor}
        adapter = backends.find(info.kind, settings=settings).adapter
        return Side(name, info, adapter, device, runners, recorded.seed)
