"""Writing a run's folder, so that a run killed at any moment can be resumed."""

import contextlib
import itertools
import json
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from difftest._data.errors import UsageError
from difftest._data.files import DRAFTS, Replacement, append_lines, replace_file, writing
from difftest._data.manifests import RunInfo, run_to_json
from difftest._data.results import Result
from difftest._store.ledger import Ledger, numbered
from difftest._store.ownership import ANSWERS, MODEL_FILES, PAGE, files_of_run
from difftest._store.progress import Part, as_cut_short, line_for, whole_parts
from difftest._store.run_reader import StoredRun
from difftest._store.seals import SEALED, seal_of_file, seal_of_part, seal_of_run

RUNS = Path("difftest-runs")
_LOCK = ".difftest.lock"


def latest() -> Path:
    if not (RUNS / "latest").exists():
        raise UsageError(f"there is no earlier run in {RUNS}; name its folder with --out")
    return (RUNS / "latest").resolve()


def is_latest(folder: Path) -> bool:
    return folder.resolve() == (RUNS / "latest").resolve()


def _next_folder() -> Path:
    if (RUNS / "latest").exists() and not (RUNS / "latest").is_symlink():
        raise UsageError(
            f"{RUNS / 'latest'} is not difftest's link, and would be replaced; name a folder with --out"
        )
    with writing(RUNS):
        RUNS.mkdir(exist_ok=True)
        number = max((int(path.name) for path in RUNS.iterdir() if path.name.isdecimal()), default=0)
        while True:
            number += 1
            with contextlib.suppress(FileExistsError):
                (RUNS / str(number)).mkdir()
                break
    return (RUNS / str(number)).absolute()


def json_text(value: Any) -> str:
    return json.dumps(value, indent=1) + "\n"


def write_json(path: Path, value: Any) -> None:
    replace_file(path, [json_text(value)])


def as_lines(results: Iterable[Result]) -> Iterator[str]:
    return (json.dumps(result.to_json()) + "\n" for result in results)


def _manifest_text(info: RunInfo) -> str:
    info.seals["run.json"] = seal_of_run(info)
    return json_text(run_to_json(info))


class RunWriter:
    """Writes a run's files, and locks the folder until it is closed. No file changes before `start` or `resume`."""

    def __init__(self, folder: Path | None) -> None:
        is_numbered = folder is None
        self.folder = folder = folder.absolute() if folder else _next_folder()
        self._mutex = threading.Lock()
        self._open, self._is_numbered = True, is_numbered
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(folder / _LOCK)
            try:
                self._lock.acquire(timeout=0)
            except Timeout:
                raise UsageError(f"another run is writing to {folder}") from None

    def start(self, info: RunInfo, pending_calls: str = "") -> None:
        """Replaces the earlier run, if there is one. `pending_calls` is the found.jsonl that a rerun starts from."""
        found, findings = self.folder / "found.jsonl", self.folder / "findings"
        with writing(self.folder):
            own, users = self.ledger.split()
            earlier = [path for path in files_of_run(self.folder) if path.name not in users]
            earlier += [self.folder / name for name in own]
            earlier += [*self.folder.glob(DRAFTS), *findings.glob(f"*/{DRAFTS}")]
            self._copy_edited_records()
            with Replacement() as files:
                if info.is_rerun:
                    files.add(found, [pending_calls])
                # With progress.jsonl emptied first, a run that is killed here cannot resume with the earlier run's parts.
                files.add(self.folder / "progress.jsonl", [])
                files.add(self.folder / "run.json", [_manifest_text(info)])
            for path in earlier:
                if not (info.is_rerun and path == found):
                    path.unlink(missing_ok=True)
            for emptied in [
                *{path.parent for path in earlier} - {self.folder},
                findings,
                self.folder / MODEL_FILES,
            ]:
                with contextlib.suppress(OSError):
                    emptied.rmdir()
            self.ledger.clear()
            (self.folder / "results.jsonl").touch()
            self.link_as_latest()

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.folder)

    def _copy_edited_records(self) -> None:
        """A run needs the names of its JSON files, so one that the user has changed is kept as a copy."""
        with contextlib.suppress(UsageError):
            seals = StoredRun.open_unchecked(self.folder).info.seals
            for path in files_of_run(self.folder):
                is_changed = path.name in seals and seal_of_file(path) != seals[path.name]
                if path.name != PAGE and (is_changed or self.ledger.is_edited(path.name)):
                    stem, content = f"{path.stem}.edited", path.read_bytes()
                    names = (numbered(f"{stem}{path.suffix}", number) for number in itertools.count(1))
                    copy = next(name for name in names if not os.path.lexists(self.folder / name))
                    replace_file(self.folder / copy, [content])

    def link_as_latest(self) -> None:
        if self._is_numbered:
            link = RUNS / f"latest.{self.folder.name}"
            with writing(RUNS):
                link.symlink_to(self.folder.name)
                link.replace(RUNS / "latest")

    def resume(self, run: StoredRun, info: RunInfo) -> set[Part]:
        """Drops the results of parts that are not whole, and returns the others."""
        self.ledger.store()
        self._copy_edited_records()
        has_results = (self.folder / "results.jsonl").exists()
        whole = whole_parts(run) if has_results else {}
        replace_file(self.folder / "progress.jsonl", itertools.starmap(line_for, whole.items()))
        self.write_info(info)
        stored = as_cut_short(run).results() if whole else ()
        self.rewrite(result for result in stored if (result.unit, result.part) in whole)
        return set(whole)

    def add(self, unit: str, target: str, results: Sequence[Result]) -> None:
        with self._mutex:
            if self._open:
                append_lines(self.folder / "results.jsonl", as_lines(results))
                append_lines(
                    self.folder / "progress.jsonl", [line_for((unit, target), seal_of_part(results))]
                )

    def stop_adding(self) -> None:
        """Makes `add` do nothing. Call it before workers are ended, so that their deaths are not stored as crashes."""
        with self._mutex:
            self._open = False

    def rewrite(self, results: Iterable[Result]) -> None:
        replace_file(self.folder / "results.jsonl", as_lines(results))

    def amend(self, changed: Mapping[int, Result]) -> None:
        """Replaces the results at these positions. The other lines are copied, which is far quicker than parsing them."""
        path, lines = (
            self.folder / "results.jsonl",
            dict(zip(changed, as_lines(changed.values()), strict=True)),
        )
        with path.open("rb") as file:
            replace_file(path, (lines.get(position, line) for position, line in enumerate(file)))

    def write_info(self, info: RunInfo) -> None:
        replace_file(self.folder / "run.json", [_manifest_text(info)])

    def finish(self, info: RunInfo) -> None:
        """Writes run.json for the last time, with the seals of a run that has finished."""
        if info.state == "finished":
            names = (
                name for name in SEALED if name not in ANSWERS.values() or name == ANSWERS.get(info.kind)
            )
            info.seals = {name: seal_of_file(self.folder / name) for name in names}
        info.kept = self.users_files()
        self.write_info(info)

    def users_files(self) -> list[str]:
        return [*self.ledger.split()[1], *sorted(path.name for path in self.folder.glob("*.edited.json*"))]

    def close(self) -> None:
        self._lock.release()
        with contextlib.suppress(OSError):
            os.unlink(self.folder / _LOCK)
            if self._is_numbered:
                self.folder.rmdir()  # It is empty only if the run could not start.
