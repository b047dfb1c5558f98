"""`difftest record`: runs the plan on the backends at hand, and judges nothing."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from threading import Semaphore
from typing import Any

from difftest._checks.comparer import run_unjudged
from difftest._data.errors import IncompleteError
from difftest._data.manifests import RECORDING_FORMAT, RecordingInfo
from difftest._data.options import Options
from difftest._data.outcomes import Device, Mode, Outcome
from difftest._data.tasks import Tape, Unit
from difftest._execute.runner import Recorder
from difftest._plan.frameworks import NoFrameworks
from difftest._report.progress import Progress
from difftest._run.options import configured, resolve
from difftest._run.scope import chosen_devices, selection_for
from difftest._run.session import Session
from difftest._run.threads import map_unordered
from difftest._store.recordings import RecordingWriter
from difftest._workers.backends import find, with_role


def recording_options(given: Mapping[str, Any]) -> Options:
    """The options, with only the installed backends unless others are named, since the machine may have no network."""
    options = resolve(given)
    if "backends" in given or configured().backends:
        return options
    installed = [
        name for name in options.backends if find(name, options.python, options.adapters).interpreter()
    ]
    if not installed:
        raise IncompleteError("no framework is installed here; see `difftest doctor`")
    return replace(options, backends=tuple(installed), reference=installed[0])


class _Recording(Session):
    def outputs(self, unit: Unit) -> list[Outcome]:
        """A backend that is under test may take any shapes, so only the later reference can tell which are valid."""
        kind = unit.calls[0].case.reference or with_role("reference")
        if kind and (backend := self.manager.helper(kind)):
            return self.outputs_on(backend, unit)
        if (note := f"{kind} is not installed, so the samples with long axes are left out") not in self.notes:
            self.notes.append(note)
        return NoFrameworks().outputs(unit)


def record(options: Options, progress: Progress) -> RecordingInfo:
    plan, writer = selection_for(options), RecordingWriter(Path(options.out))
    # A recording has no reference, so no backend may be left out as one.
    with ExitStack() as stack, closing(_Recording(replace(options, self_check=True))) as local:
        described = local.start()
        devices = chosen_devices(options, described, local.problems)
        if not any(devices.values()):
            raise IncompleteError("; ".join(local.problems) or "there is no backend to record")
        stack.enter_context(writer.replacing())

        def record_unit(numbered: tuple[int, Unit]) -> tuple[int, str, dict[str, str]]:
            number, unit = numbered
            places = [(name, device) for name in described for device in devices[name]]
            tapes = {place: _tape(local, unit, *place, described[place[0]].modes) for place in places}
            return number, unit.id, writer.write_unit(number, unit, tapes)

        progress.stage("Recording", plan.size)
        done = []
        for entry in map_unordered(record_unit, enumerate(plan.units(local)), Semaphore(options.jobs - 1)):
            done.append(entry)
            progress.advance(entry[1])
        done.sort(key=lambda entry: entry[0])
        backends = {
            name: replace(backend, devices=dict.fromkeys(devices[name], 1))
            for name, backend in described.items()
        }
        units = [unit for _, unit, _ in done]
        parts = {name: checksum for _, _, checksums in done for name, checksum in checksums.items()}
        info = RecordingInfo(RECORDING_FORMAT, options, backends, units, parts, local.problems, local.notes)
        writer.finish(info)
    return info


def _tape(session: Session, unit: Unit, name: str, device: Device, modes: list[Mode]) -> Tape:
    tape: Tape = {}
    with closing(session.side_for_unit(name, device)) as side:
        recorded = replace(
            side, runners={mode: Recorder(runner, mode, tape) for mode, runner in side.runners.items()}
        )
        # Eager mode is always recorded, since it tells whether a difference comes from compiling.
        run_unjudged(recorded, unit, "eager", session.options.checks)
        for mode in modes:
            if mode != "eager":
                run_unjudged(recorded, unit, mode, session.options.checks)
    return tape
