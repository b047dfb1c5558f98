"""A recording's folder: calls and outcomes from one machine, to be judged on another.

recording.json is written last and holds each part's checksum. A part is one unit's calls, or one
backend's outcomes for them, as JSON lines. Nothing in a recording runs as code.
"""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from difftest._data.callfile import decode_call, encode_call, read_lines
from difftest._data.calls import Call
from difftest._data.case import Case
from difftest._data.errors import UsageError
from difftest._data.files import Replacement, writing
from difftest._data.manifests import RECORDING_FORMAT, RecordingInfo, manifest_to_json, recording_from_json
from difftest._data.outcomes import Device
from difftest._data.tasks import PlannedCall, Tape, Unit
from difftest._store.ledger import checksum_of
from difftest._store.outcome_lines import decode_outcome, encode_outcome
from difftest._store.ownership import replaceable_parts
from difftest._store.run_reader import read_manifest, refusing_damage
from difftest._store.run_writer import json_text
from difftest._store.seals import seal_of_recording

_MANIFEST = "recording.json"
_SUBFOLDERS = ("calls", "outcomes")
_MALFORMED = (AttributeError, KeyError, RecursionError, SyntaxError, TypeError, UsageError, ValueError)
_FLAGS = ("from_file", "compiled", "captured", "by_backward", "further")


class RecordingWriter:
    def __init__(self, folder: Path) -> None:
        """Refuses a folder that holds something else. Nothing is changed until `replacing`."""
        self.folder = folder
        self._earlier = replaceable_parts(folder)
        self._files, self._written = Replacement(), set[Path]()

    @contextlib.contextmanager
    def replacing(self) -> Iterator[None]:
        """The block in which the recording is written. An earlier one stays whole unless the block ends well."""
        with writing(self.folder):
            for name in _SUBFOLDERS:
                (self.folder / name).mkdir(parents=True, exist_ok=True)
        with self._files:
            yield
        with writing(self.folder):
            for path in set(self._earlier) - self._written:
                path.unlink(missing_ok=True)

    def write_unit(self, number: int, unit: Unit, tapes: Mapping[tuple[str, Device], Tape]) -> dict[str, str]:
        """`tapes` has the outcomes of each backend and device. Returns the checksums of the files written."""
        calls = (
            {"call": encode_call(planned.call), **{name: getattr(planned, name) for name in _FLAGS}}
            for planned in unit.calls
        )
        parts: dict[str, Iterable[object]] = {f"calls/{number}.jsonl": calls}
        for (backend, device), tape in tapes.items():
            parts[f"outcomes/{number}-{backend}-{device}.jsonl"] = [
                {"key": key, **encode_outcome(outcome)} for key, outcome in tape.items()
            ]
        contents = {
            name: "".join(json.dumps(line) + "\n" for line in lines).encode() for name, lines in parts.items()
        }
        for name, content in contents.items():
            self._files.add(self.folder / name, [content])
            self._written.add(self.folder / name)
        return {name: checksum_of(content) for name, content in contents.items()}

    def finish(self, info: RecordingInfo) -> None:
        info.seal = seal_of_recording(info)
        self._files.add(self.folder / _MANIFEST, [json_text(manifest_to_json(info))])


class RecordingReader:
    def __init__(self, folder: Path) -> None:
        """Refuses a recording that is not whole."""
        self.folder = folder
        if not (folder / _MANIFEST).exists() and (folder / "calls").is_dir():
            cause = f"it has no {_MANIFEST}, so the recording or its copying did not finish"
            raise UsageError(f"{folder} is truncated: {cause}")
        stored = read_manifest(folder / _MANIFEST, "recording", RECORDING_FORMAT)
        with refusing_damage(folder / _MANIFEST):
            self.info = recording_from_json(stored)
            is_changed = self.info.seal and self.info.seal != seal_of_recording(self.info)
            if is_changed or self.info.parts.keys() != set(_parts_of(self.info)):
                raise UsageError(
                    f"{folder / _MANIFEST}: the file is damaged or changed; copy the recording again"
                )
            for name, checksum in self.info.parts.items():
                path = folder / name
                if not path.resolve().is_relative_to(folder.resolve()) or not path.is_file():
                    raise UsageError(f"{folder} is truncated: {name} is missing; copy the recording again")
                if checksum_of(path.read_bytes()) != checksum:
                    raise UsageError(f"{path} is truncated or damaged; copy the recording again")

    def calls(
        self, number: int, resolve: Callable[[Call], Call], case_of: Callable[[Call], Case]
    ) -> Iterator[PlannedCall]:
        path = self.folder / f"calls/{number}.jsonl"
        for line_number, line in read_lines(path):
            try:
                call = decode_call(line["call"], self.folder)
                # The spelling is not checked against today's catalogue, since the recording's release did run it.
                named = replace(call, op=call.case or call.op, spelling="") if not call.steps else call
                call = replace(resolve(named), spelling=call.spelling)
            except UsageError as error:
                hint = "If the case is your own, name its file with --cases."
                raise UsageError(f"{path}:{line_number}: {error} {hint}") from None
            # Format 1 has outcomes of `backward` for all that it compiled, and none of further derivatives.
            flags = {"by_backward": True, "further": False, **line}
            yield PlannedCall(case_of(call), call, *(flags[name] for name in _FLAGS))

    def tape(self, number: int, backend: str, device: str) -> Tape:
        path, tape = self.folder / f"outcomes/{number}-{backend}-{device}.jsonl", {}
        for line_number, line in read_lines(path):
            try:
                key = tuple(line.pop("key"))
                tape[key] = decode_outcome(line, self.folder, self.info.format)
            except _MALFORMED as error:
                raise UsageError(f"{path}:{line_number}: this line is not an outcome: {error}") from None
        return tape


def _parts_of(info: RecordingInfo) -> Iterator[str]:
    for number in range(len(info.units)):
        yield f"calls/{number}.jsonl"
        for name, backend in info.backends.items():
            yield from (f"outcomes/{number}-{name}-{device}.jsonl" for device in backend.devices)
