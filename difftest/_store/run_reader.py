"""Reading a run's folder."""

from __future__ import annotations

import codecs
import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from difftest._data.causes import Cause
from difftest._data.commands import quoted
from difftest._data.errors import UsageError, read_text
from difftest._data.findings import Finding
from difftest._data.manifests import RUN_FORMAT, RunInfo, run_from_json
from difftest._data.records import Record, from_fields
from difftest._data.results import VERDICTS, Result
from difftest._store.ownership import ANSWERS
from difftest._store.seals import seal_of_file, seal_of_run

MAX_TEXT = 1_000_000  # bytes of a script or a call file that a report shows


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except RecursionError:
        raise UsageError(f"{path}: the file is damaged: it is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}:{error.lineno}: the file is damaged: {error.msg}") from None


def read_manifest(path: Path, what: str, newest: int) -> dict[str, Any]:
    if not path.is_file():
        raise UsageError(f"{path.parent} is not a {what}: it has no {path.name}")
    manifest = read_json(path)
    if not isinstance(manifest, dict) or type(manifest.get("format")) is not int:
        raise UsageError(f"{path}: the file is damaged: it names no format")
    if manifest["format"] > newest:
        raise UsageError(
            f"{path}: this {what} has format {manifest['format']}, newer than the {newest} that this "
            "difftest reads; upgrade difftest"
        )
    return manifest


@contextlib.contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Reports JSON that lacks the fields or the types of its record."""
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"{path}: the file is damaged: {error!r}") from None


def _checked(result: Result) -> Result:
    if result.verdict not in VERDICTS or not all(type(part) is str for part in result.key):
        raise ValueError(result)
    return result


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    info: RunInfo
    treat: Callable[[Any], Any] = lambda value: value  # is applied to each text and JSON value that is read

    @classmethod
    def open(cls, folder: Path) -> StoredRun:
        """Refuses a finished run that is no longer whole."""
        run = cls.open_unchecked(folder)
        run.check_whole()
        return run

    @classmethod
    def open_unchecked(cls, folder: Path) -> StoredRun:
        """Only run.json is read, and checked against its own checksum."""
        path = folder / "run.json"
        stored = read_manifest(path, "run", RUN_FORMAT)
        with refusing_damage(path):
            info = run_from_json(stored)
            if info.state not in ("running", "interrupted", "finished"):
                raise UsageError(f"{path}: the file is damaged: a run has no state {info.state!r}")
            if info.seals and info.seals.get("run.json") != seal_of_run(info):
                raise UsageError(f"{path}: the file is damaged, or was changed after the run wrote it")
        return cls(folder, info)

    def check_whole(self) -> None:
        if self.info.state != "finished":
            return
        for name in ("results.jsonl", "findings.json", *ANSWERS.values()):
            self.check_sealed(name)
        if not self.info.seals and self.info.exit is not None and not self._has_its_failures():
            raise self.damaged("results.jsonl")

    def damage(self) -> str:
        """Why the run is not whole, for a reader that can still use what is there. It is empty if the run is."""
        try:
            self.check_whole()
        except UsageError as error:
            return str(error)
        return ""

    def _has_its_failures(self) -> bool:
        """For a run without seals: whether its results have as many failures as its findings and exit status imply."""
        known = [result.known for result in self.results() if result.failing]
        lacks_new = self.info.exit == 1 and not self.info.lost and all(known)
        return len(known) >= sum(finding.count for finding in self.findings()) and not lacks_new

    def check_sealed(self, name: str) -> None:
        path = self.folder / name
        if name in self.info.seals and not (path.is_file() and seal_of_file(path) == self.info.seals[name]):
            # Reading the results raises an error that names the damaged line, which helps more than a checksum.
            for _ in self.results() if name == "results.jsonl" else ():
                pass
            raise self.damaged(name)

    def damaged(self, name: str) -> UsageError:
        command = self.resume_command(str(self.folder))
        mend = f"`{command}` makes again what is missing" if command else "make the run again"
        return UsageError(
            f"{self.folder / name} is missing, cut short or changed since the run ended; {mend}"
        )

    def resume_command(self, shown_folder: str) -> str:
        """The command that continues the run. It is empty for a run that `--resume` refuses, such as a search."""
        is_resumable = self.info.kind == "ops" and not self.info.is_rerun
        return f"difftest run --resume --out {quoted(shown_folder)}" if is_resumable else ""

    def results(self) -> Iterator[Result]:
        """Streams the results, which may be hundreds of thousands."""
        path = self.folder / "results.jsonl"
        if not path.is_file():
            raise UsageError(f"{self.folder} has no results.jsonl")
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.removeprefix(codecs.BOM_UTF8).strip():
                        yield _checked(Result.from_json(self.treat(json.loads(line))))
                except (ValueError, TypeError, AttributeError):
                    # A killed run may have been cut in the middle of its last line.
                    if line.endswith(b"\n") or self.info.state == "finished":
                        raise UsageError(f"{path}:{number}: this line is not a result") from None

    def findings(self) -> list[Finding]:
        return self.records("findings.json", Finding.from_json)

    def causes(self) -> list[Cause]:
        return self.records("causes.json", partial(from_fields, Cause))

    def records(self, name: str, from_json: Callable[[Any], Record]) -> list[Record]:
        """The entries of one of the run's JSON lists. There are none if the file is absent."""
        path = self.folder / name
        with refusing_damage(path):
            return list(map(from_json, self.treat(read_json(path)))) if path.exists() else []

    def holds(self, relative: str) -> bool:
        """Whether a path that the run names stays inside its folder, which may have come from elsewhere."""
        return (self.folder / relative).resolve().is_relative_to(self.folder.resolve())

    def text_of(self, relative: str) -> str:
        """The whole of one of the run's files. It is empty if the file is absent, or larger than `MAX_TEXT`."""
        path = self.folder / relative
        with contextlib.suppress(OSError, ValueError):
            if self.holds(relative) and path.is_file() and path.stat().st_size <= MAX_TEXT:
                return str(self.treat(path.read_text(encoding="utf-8", errors="replace")))
        return ""
