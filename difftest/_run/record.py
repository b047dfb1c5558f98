"""`difftest record`: runs the plan on the backends at hand, and judges nothing."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest._data.errors import IncompleteError, UsageError
from difftest._plan.selection import Selection, Unit
from difftest._run import recording
from difftest._run.executors import Local
from difftest._run.options import Options, configured, resolve
from difftest._run.pipeline import Progress, chosen_devices
from difftest._store.run_writer import replace_file, writing
from difftest._workers.backends import find


def options_at_hand(given: Mapping[str, Any]) -> Options:
    """Unless backends are named, those that need no download: the machine may have no network."""
    options = resolve(given)
    if "backends" in given or configured().backends:
        return options
    installed = [
        name for name in options.backends if find(name, options.python, options.adapters).interpreter()
    ]
    if not installed:
        raise IncompleteError("no framework is installed here; see `difftest doctor`")
    return replace(options, backends=tuple(installed), reference=installed[0])


def record(options: Options, progress: Progress) -> dict[str, Any]:
    """Returns the manifest, with the run's `problems` and `notes`."""
    folder, plan = Path(options.out), Selection(options)
    ours = (folder / recording.MANIFEST).exists() or {path.name for path in folder.glob("*")} <= {
        "calls",
        "outcomes",
    }
    if folder.is_file() or not ours:
        raise UsageError(f"{folder} exists and is not a recording; choose another --out")
    local = Local(options)
    try:
        described = local.start()
        devices = chosen_devices(options, described, local.problems)
        if not any(devices.values()):
            raise IncompleteError("; ".join(local.problems) or "there is no backend to record")
        with writing(folder):
            (folder / recording.MANIFEST).unlink(missing_ok=True)
            for name in ("calls", "outcomes"):
                shutil.rmtree(folder / name, ignore_errors=True)
                (folder / name).mkdir(parents=True)

        def record_unit(numbered: tuple[int, Unit]) -> tuple[int, str, dict[str, str]]:
            number, unit = numbered
            parts = {f"calls/{number}.jsonl": recording.calls_part(unit)}
            for name, backend in local.session.backends.items():
                for device in devices[name]:
                    source = local.session.source(backend, device)
                    part = recording.outcomes_part(unit, source, described[name]["modes"], options)
                    parts[recording.outcomes_name(number, name, device)] = part
            with writing(folder):
                for name, content in parts.items():
                    (folder / name).write_bytes(content)
            return number, unit.id, {name: recording.checksum_of(content) for name, content in parts.items()}

        progress.stage("Recording", plan.size)
        done = []
        for entry in local.each(record_unit, enumerate(plan.units(local.borrow))):
            done.append(entry)
            progress.advance(entry[1])
    finally:
        local.close()
    done.sort(key=lambda entry: entry[0])
    manifest = {
        "format": recording.FORMAT,
        "options": options.to_json(),
        "backends": {
            name: {**entry, "devices": dict.fromkeys(devices[name], 1)} for name, entry in described.items()
        },
        "units": [unit for _, unit, _ in done],
        "parts": {name: checksum for _, _, parts in done for name, checksum in parts.items()},
        "problems": local.problems,
        "notes": local.notes,
    }
    replace_file(folder / recording.MANIFEST, [json.dumps(manifest, indent=1), "\n"])
    return manifest
