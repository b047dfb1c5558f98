"""Reading a run's folder."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from difftest._data.errors import UsageError, read_text
from difftest._data.findings import Finding
from difftest._data.results import VERDICTS, Result

FORMAT = 1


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


def _checked(result: Result) -> Result:
    if result.verdict not in VERDICTS or not all(type(part) is str for part in result.key):
        raise ValueError(result)
    return result


@dataclass(frozen=True)
class StoredRun:
    """`info` is run.json.

    It holds `format`, `options`, `backends` (by name: `kind`, `python`, `versions`, `processor`, `devices`),
    `reference` and `targets` (such as "ms-cpu-eager"), `started`, `state` (running, interrupted or
    finished), `notes` and `problems` (lines for the user; a problem makes the run incomplete), `stale`
    (rules, each with `origin` and `reason`) and, once finished, `seconds` and `exit`.
    """

    folder: Path
    info: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> StoredRun:
        return cls(folder, read_manifest(folder / "run.json", "run", FORMAT))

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
                    if line.endswith(b"\n") or self.info.get("state") == "finished":
                        raise UsageError(f"{path}:{number}: this line is not a result") from None

    def findings(self) -> list[Finding]:
        path = self.folder / "findings.json"
        fields = Finding.__dataclass_fields__
        try:
            entries = read_json(path) if path.exists() else []
            return [Finding(**{name: entry[name] for name in entry if name in fields}) for entry in entries]
        except TypeError:
            raise UsageError(f"{path}: the file is damaged: it does not list findings") from None
