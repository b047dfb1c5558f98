"""Reading a run's folder."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from difftest._data.causes import Cause
from difftest._data.errors import UsageError, read_text
from difftest._data.findings import Finding
from difftest._data.manifests import MODEL_DIGEST, RUN_FORMAT, RunInfo, manifest_from_json
from difftest._data.model_report import MODEL_FORMAT, ModelReport
from difftest._data.records import from_fields
from difftest._data.results import VERDICTS, Result

MAX_TEXT = 1_000_000  # bytes of a script or a call file that a report shows


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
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
    except (KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path}: the file is damaged: {error!r}") from None


def _checked(result: Result) -> Result:
    if result.verdict not in VERDICTS or not all(type(part) is str for part in result.key):
        raise ValueError(result)
    return result


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    info: RunInfo

    @classmethod
    def open(cls, folder: Path) -> StoredRun:
        stored = read_manifest(folder / "run.json", "run", RUN_FORMAT)
        with refusing_damage(folder / "run.json"):
            return cls(folder, manifest_from_json(RunInfo, {"options": {}, "backends": {}, **stored}))

    def results(self) -> Iterator[Result]:
        """Streams the results, which may be hundreds of thousands."""
        path = self.folder / "results.jsonl"
        if not path.is_file():
            raise UsageError(f"{self.folder} has no results.jsonl")
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        yield _checked(Result.from_json(json.loads(line)))
                except (ValueError, TypeError, AttributeError):
                    # A killed run may have been cut in the middle of its last line.
                    if line.endswith(b"\n") or self.info.state == "finished":
                        raise UsageError(f"{path}:{number}: this line is not a result") from None

    def findings(self) -> list[Finding]:
        path = self.folder / "findings.json"
        with refusing_damage(path):
            return [from_fields(Finding, entry) for entry in read_json(path)] if path.exists() else []

    def causes(self) -> list[Cause]:
        path = self.folder / "causes.json"
        with refusing_damage(path):
            return [from_fields(Cause, entry) for entry in read_json(path)] if path.exists() else []

    def model(self) -> ModelReport | None:
        """The answer for a whole model, if that is what the run compared."""
        if self.info.digest != MODEL_DIGEST or not (path := self.folder / "model.json").exists():
            return None
        with refusing_damage(path):
            return ModelReport.from_json(read_manifest(path, "model's run", MODEL_FORMAT))

    def holds(self, relative: str) -> bool:
        """Whether a path that the run names stays inside its folder, which may have come from elsewhere."""
        return (self.folder / relative).resolve().is_relative_to(self.folder.resolve())

    def text_of(self, relative: str) -> str:
        """The whole of one of the run's files. It is empty if the file is absent, or larger than `MAX_TEXT`."""
        path = self.folder / relative
        with contextlib.suppress(OSError, ValueError):
            if self.holds(relative) and path.is_file() and path.stat().st_size <= MAX_TEXT:
                return path.read_text(encoding="utf-8", errors="replace")
        return ""
