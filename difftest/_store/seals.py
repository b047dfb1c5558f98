"""Checksums by which a run or a recording that was damaged is told from one that is whole.

They leave out whatever may change without harm: line ends, blank lines, a byte order mark, and the paths in a manifest.
"""

import codecs
import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from difftest._data.manifests import RecordingInfo, RunInfo
from difftest._data.options import Options, Trait
from difftest._data.results import Result

SEALED = ("results.jsonl", "findings.json", "found.jsonl", "model.json", "models.json")


def seal_of_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for line in file:
            digest.update(line.removeprefix(codecs.BOM_UTF8).strip())
    return digest.hexdigest()[:16]


def seal_of_part(results: Iterable[Result]) -> str:
    """A checksum of only the fields that stay the same when results.jsonl is rewritten with each result's finding."""
    return short_digest(
        [(*result.key, result.verdict, result.kinds, result.known, result.rejected) for result in results]
    )


def seal_of_run(info: RunInfo) -> str:
    stored = sorted(info.seals.keys() - {"run.json"})
    content = [_sealed_options(info.options), info.problems, info.lost, info.targets, info.is_rerun, stored]
    # Older releases stored neither list. Empty ones add nothing, so the seals of their runs still hold.
    return short_digest([*content, *info.unmet, *map(asdict, info.pending_findings)])


def seal_of_recording(info: RecordingInfo) -> str:
    backends = {name: [backend.kind, backend.modes] for name, backend in info.backends.items()}
    return short_digest([_sealed_options(info.options), info.problems, info.units, backends])


def _sealed_options(options: Options) -> list[object]:
    return list(options.having(Trait.SEALED).values())


def short_digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
