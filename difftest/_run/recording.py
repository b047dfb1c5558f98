"""Recordings: calls and outcomes in a portable folder, to be judged on another machine.

recording.json is written last and holds each part's checksum. A part is one unit's calls, or one
backend's outcomes for them, as JSON lines. Nothing in a recording runs as code.
"""

from __future__ import annotations

import ast
import hashlib
import json
from collections.abc import Container, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from difftest._data.callfile import decode_call, encode_call, read_lines
from difftest._data.encoding import decode, encode
from difftest._data.errors import UsageError
from difftest._data.outcomes import Capture, Outcome
from difftest._plan.catalogue import Catalogue
from difftest._plan.selection import Borrow, Item, Unit, group_of
from difftest._run.assess import checks_of, jobs_for
from difftest._run.gather import Job, Source
from difftest._run.options import Options
from difftest._store.stored_run import read_manifest
from difftest._workers import backends
from difftest._workers.backends import Backend

FORMAT = 1
MANIFEST = "recording.json"


def calls_part(unit: Unit) -> bytes:
    lines = (
        {
            "call": encode_call(item.call),
            "from_file": item.from_file,
            "compiled": item.compiled,
            "captured": item.captured,
        }
        for item in unit.items
    )
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def outcomes_part(unit: Unit, source: Source, modes: Sequence[str], options: Options) -> bytes:
    """Whatever a judge may later ask for, since no reference is here to say what matters."""
    lines = []
    try:
        for mode in dict.fromkeys(("eager", *modes)):
            checks = checks_of(
                replace(options, checks=options.checks and ("output", *options.checks)), source.backend, mode
            )
            chosen = {check: jobs_for(unit, source.backend, mode, check) for check in checks}
            source.anticipate(mode, chosen.get("grad", []))
            for check, jobs in chosen.items():
                jobs += [twin for job in jobs if (twin := job.spelled_out(source.backend.kind))]
                for job, outcome in zip(jobs, source.outcomes(mode, check, jobs), strict=True):
                    lines.append({"key": [mode, check, *job.key], **_encode_outcome(outcome)})
    finally:
        source.close()
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def outcomes_name(number: int, backend: str, device: str) -> str:
    return f"outcomes/{number}-{backend}-{device}.jsonl"


def _encode_outcome(outcome: Outcome) -> dict[str, Any]:
    capture = asdict(outcome.capture) if outcome.capture else None
    fields = {
        **vars(outcome),
        "value": encode(outcome.value),
        "changed": encode(outcome.changed),
        "capture": capture,
    }
    for_batching = ("output", "returns_input")
    return {
        name: value for name, value in fields.items() if value not in (None, "") and name not in for_batching
    }


def _decode_outcome(line: dict[str, Any], folder: Path) -> Outcome:
    fields = {name: value for name, value in line.items() if name != "key"}
    fields |= {"value": decode(line.get("value"), folder), "changed": decode(line["changed"], folder)}
    ast.parse(line.get("expression", ""))
    return Outcome(**{**fields, "capture": Capture(**line["capture"]) if "capture" in line else None})


class Recording:
    """It is also the plan of a run against it."""

    def __init__(self, options: Options, catalogue: Catalogue, selected: Container[str] | None) -> None:
        self.folder, self.options, self.catalogue, self.selected = (
            Path(options.against),
            options,
            catalogue,
            selected,
        )
        if not (self.folder / MANIFEST).exists() and (self.folder / "calls").is_dir():
            raise UsageError(
                f"{self.folder} is truncated: it has no {MANIFEST}, so the recording or its copying did not finish"
            )
        manifest = read_manifest(self.folder / MANIFEST, "recording", FORMAT)
        try:
            self._read(manifest)
        except (KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{self.folder / MANIFEST}: the file is damaged: {error!r}") from None

    def _read(self, manifest: dict[str, Any]) -> None:
        for name, checksum in manifest["parts"].items():
            path = self.folder / name
            if not path.resolve().is_relative_to(self.folder.resolve()) or not path.is_file():
                raise UsageError(f"{self.folder} is truncated: {name} is missing; copy the recording again")
            if checksum_of(path.read_bytes()) != checksum:
                raise UsageError(f"{path} is truncated or damaged; copy the recording again")
        self.recorded = Options.from_json(manifest["options"])
        self._units: list[str] = manifest["units"]
        self._numbers = {unit: number for number, unit in enumerate(self._units)}
        self.size = len(self._units)
        self.digest = checksum_of(json.dumps(manifest["parts"]).encode())[:16]
        self.backends: dict[str, Backend] = {}
        self._entries: dict[str, tuple[str, dict[str, Any]]] = {}
        for recorded_name, entry in manifest["backends"].items():
            name = f"{recorded_name}@recorded" if recorded_name in self.options.backends else recorded_name
            backend = backends.find(
                entry["kind"], settings={"versions": entry["versions"], "inductor": self.recorded.inductor}
            )
            self.backends[name] = replace(
                backend,
                name=name,
                versions=entry["versions"],
                processor=entry["processor"],
                devices=entry["devices"],
            )
            self._entries[name] = recorded_name, entry

    def describe(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                **entry,
                "recorded": True,
                "modes": [mode for mode in entry["modes"] if self.options.wants("modes", mode)],
            }
            for name, (_, entry) in self._entries.items()
        }

    def units(self, borrow: Borrow, only: Container[str] | None = None) -> Iterator[Unit]:
        shard, shards = self.options.shard_numbers
        for number, unit in list(enumerate(self._units))[shard::shards]:
            if only is None or group_of(unit) in only:
                items = [item for item in self._items(number) if self._wanted(item)]
                if items:
                    yield Unit(unit, tuple(items))

    def _wanted(self, item: Item) -> bool:
        return (self.selected is None or item.case.name in self.selected) and self.options.wants(
            "dtypes", item.call.dtype or "float32"
        )

    def _items(self, number: int) -> Iterator[Item]:
        path = self.folder / f"calls/{number}.jsonl"
        for line_number, line in read_lines(path):
            try:
                call = self.catalogue.resolve(decode_call(line["call"], self.folder))
            except UsageError as error:
                raise UsageError(
                    f"{path}:{line_number}: {error} If the case is your own, name its file with --cases."
                ) from None
            yield Item(
                self.catalogue.case_of(call), call, line["from_file"], line["compiled"], line["captured"]
            )

    def source(self, unit: Unit, name: str, device: str) -> Source:
        path = self.folder / outcomes_name(self._numbers[unit.id], self._entries[name][0], device)
        outcomes = {}
        for number, line in read_lines(path):
            try:
                outcomes[tuple(line["key"])] = _decode_outcome(line, self.folder)
            except (KeyError, TypeError, SyntaxError, UsageError) as error:
                raise UsageError(f"{path}:{number}: this line is not an outcome: {error}") from None
        return _Replay(self.backends[name], device, outcomes)


def checksum_of(content: bytes) -> str:
    # A copy through Windows or git may have changed the line ends.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


class _Replay:
    def __init__(self, backend: Backend, device: str, outcomes: dict[tuple[Any, ...], Outcome]) -> None:
        self.backend, self.device, self._outcomes = backend, device, outcomes

    def outcomes(self, mode: str, check: str, jobs: Sequence[Job]) -> list[Outcome]:
        absent = Outcome("skipped", message="it is not in the recording")
        return [self._outcomes.get((mode, check, *job.key), absent) for job in jobs]

    def anticipate(self, mode: str, differentiated: Sequence[Job]) -> None:
        pass

    def close(self) -> None:
        pass
