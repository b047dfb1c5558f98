"""Which files are difftest's own. Only those are ever replaced or deleted.

A name proves nothing, since users have a run.json or a folder `findings` too. A manifest must hold what difftest
writes, and it then vouches for the files that go with it.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from difftest._data.callfile import data_files, read_lines
from difftest._data.calls import is_traced
from difftest._data.errors import UsageError, read_text
from difftest._data.files import DRAFTS
from difftest._data.manifests import RECORDING_FORMAT, RUN_FORMAT, RunKind, kind_of

PAGE = "report.html"
MODEL, MODELS = "model.json", "models.json"
MODEL_FILES = "models"  # the folder with the files of named architectures
ANSWERS: dict[RunKind, str] = {
    "model": MODEL,
    "models": MODELS,
}  # the further file that a run of each kind has
HISTORIES, TIMES = "bisect.json", "times.json"
_OF_EVERY_RUN = ("progress.jsonl", "results.jsonl", "findings.json", "found.jsonl")
LEDGER = ".difftest-checksums"
OF_A_FINDING = re.compile(r"(repro|report|cause|call|arrays)(\.\d+)?\.(py|md|jsonl|npz)")
FINDING = re.compile(r"\w*-[0-9a-f]{8}")
# For each folder of a recording, the names of its files and the fields that each of their lines has.
_PARTS = {
    "calls": (re.compile(r"\d+\.jsonl"), {"call", "from_file"}),
    "outcomes": (re.compile(r"\d+-.+-\w+\.jsonl"), {"key", "status"}),
}


def _json_in(path: Path) -> Any:
    with contextlib.suppress(UsageError, ValueError, RecursionError):
        return json.loads(read_text(path)) if path.is_file() else None
    return None


def _manifest(path: Path, newest: int, *fields: str) -> dict[str, Any] | None:
    """The manifest, if it is difftest's. None also for a later format, whose files this release cannot tell from the user's."""
    found = _json_in(path)
    is_ours = isinstance(found, dict) and {"options", "backends", *fields} <= found.keys()
    return found if is_ours and found.get("format") in range(1, newest + 1) else None


def _run_in(folder: Path) -> dict[str, Any] | None:
    return _manifest(folder / "run.json", RUN_FORMAT, "reference", "state")


def _recording_in(folder: Path) -> dict[str, Any] | None:
    return _manifest(folder / "recording.json", RECORDING_FORMAT, "units", "parts")


def is_page(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return b"<title>difftest: " in file.read(1000)
    return False


def files_of_run(folder: Path) -> Iterator[Path]:
    """The files of the run in the folder, if there is one, apart from run.json and those of its findings."""
    if (manifest := _run_in(folder)) is None:
        return
    own = {
        **dict.fromkeys(_OF_EVERY_RUN, True),
        # Older releases wrote none of the next files, so one that lies beside their run may be the user's.
        "causes.json": "seals" in manifest or _lists(folder / "causes.json", "topic", "findings"),
        HISTORIES: _lists(folder / HISTORIES, "history", "states"),
        TIMES: _lists(folder / TIMES, "reference_seconds", "interval"),
        **{name: kind_of(manifest) == kind for kind, name in ANSWERS.items()},
        PAGE: is_page(folder / PAGE),
    }
    yield from (folder / name for name, is_own in own.items() if is_own and (folder / name).is_file())


def is_of_its_run(path: Path) -> bool:
    """Whether the file belongs to the run in its folder. A user may have one of the same name there."""
    return path.exists() and path in files_of_run(path.parent)


def files_of_findings(folder: Path) -> list[Path]:
    """The files in the folders of a run's findings that have difftest's names. The user may have edited them."""
    paths = sorted(folder.glob("findings/*/*")) if _run_in(folder) else []
    return [
        path
        for path in paths
        if FINDING.fullmatch(path.parent.name) and OF_A_FINDING.fullmatch(path.name) and path.is_file()
    ]


def check_run_folder(
    folder: Path, inputs: Iterable[str | Path] = (), kind: RunKind = "ops", listed: Iterable[str] = ()
) -> None:
    """Refuses a folder in which a new run would replace anything but an earlier run's files, or those `listed` in its ledger."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out names a folder, and {folder} is a file")
    own = [*files_of_run(folder), *[folder / "run.json"] * bool(_run_in(folder))]
    own += [folder / name for name in listed if own]
    written = ["run.json", *_OF_EVERY_RUN, "causes.json", *([ANSWERS[kind]] if kind in ANSWERS else [])]
    written += ["findings", PAGE] * (not own)
    for path in (folder / name for name in written):
        if (path.exists() or path.is_symlink()) and path not in own:
            raise UsageError(f"{path} is not difftest's, and would be overwritten; choose another --out")
    for given in inputs:
        if is_among(Path(given), [*own, *files_of_findings(folder)]):
            raise UsageError(f"this run would overwrite its own input {given}; choose another --out")


def replaceable_parts(folder: Path) -> list[Path]:
    """The files that a new recording in the folder replaces. It refuses a folder that holds something else."""
    manifest = _recording_in(folder)
    found = [path for name in _PARTS for path in sorted(folder.glob(f"{name}/*"))]
    listed = manifest["parts"] if manifest else ()
    own = [
        path
        for path in found
        if path.relative_to(folder).as_posix() in listed or path.match(DRAFTS) or _is_part(path)
    ]
    own += folder.glob(DRAFTS)
    if manifest:
        clashes = [path for path in found if _PARTS[path.parent.name][0].fullmatch(path.name)]
    else:
        # A recording that was killed has its parts, and no manifest yet.
        clashes = [*found, *(path for path in folder.glob("*") if path.name not in _PARTS)]
    clashes += [
        path for path in (folder, *(folder / name for name in _PARTS)) if path.exists() and not path.is_dir()
    ]
    for path in sorted(set(clashes).difference(own)):
        raise UsageError(f"{folder} exists and is not a recording, as {path} shows; choose another --out")
    return own


def _is_part(path: Path) -> bool:
    name, fields = _PARTS[path.parent.name]
    with contextlib.suppress(UsageError):
        return bool(name.fullmatch(path.name)) and all(_has(line, *fields) for _, line in read_lines(path))
    return False


def is_trace(path: Path) -> bool:
    with contextlib.suppress(UsageError):
        return all(_has(line, "op", "meta") and is_traced(line["meta"]) for _, line in read_lines(path))
    return False


def is_stored(path: Path) -> bool:
    """Whether the path is, or would be taken for, a file of some run or recording other than its page."""
    path = Path(os.path.realpath(path))
    if _run_in(path.parent) and path.name in (
        "run.json",
        "causes.json",
        LEDGER,
        *ANSWERS.values(),
        HISTORIES,
        TIMES,
        *_OF_EVERY_RUN,
    ):
        return True
    if path.parent.parent.name == "findings" and _run_in(path.parents[2]):
        return bool(OF_A_FINDING.fullmatch(path.name))
    if path.parent.name in _PARTS:
        return bool(_recording_in(path.parents[1]))
    return path.name == "recording.json" and bool(_recording_in(path.parent))


def with_data_files(paths: Iterable[str]) -> Iterator[Path]:
    """The paths, and the files of tensors that the call files among them name."""
    for path in map(Path, paths):
        yield path
        with contextlib.suppress(UsageError):
            yield from data_files(path)


def is_among(path: Path, others: Iterable[Path]) -> bool:
    """Whether `path` is the same file as one of `others`. A link, symbolic or hard, is the same file."""
    # Unlike `Path.is_file`, `os.path.isfile` takes any text, as a script's argument may be.
    return os.path.isfile(path) and any(os.path.isfile(other) and path.samefile(other) for other in others)


def _lists(path: Path, *fields: str) -> bool:
    entries = _json_in(path)
    return isinstance(entries, list) and all(_has(entry, *fields) for entry in entries)


def _has(value: Any, *fields: str) -> bool:
    return isinstance(value, dict) and value.keys() >= set(fields)
