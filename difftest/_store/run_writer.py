"""Writing a run's folder, so that a run killed at any moment can be resumed."""

import contextlib
import itertools
import json
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from difftest._data.errors import IncompleteError, UsageError
from difftest._data.manifests import RunInfo, run_to_json
from difftest._data.results import Result
from difftest._source.scripts import DATA_FILE
from difftest._store.ownership import MODEL, files_of_run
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


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IncompleteError(f"cannot write to {path}: {error.strerror}") from None


def replace_file(path: Path, chunks: Iterable[str]) -> None:
    partial = path.with_name(f".{path.name}.difftest-partial")
    with writing(path):
        try:
            with partial.open("w", encoding="utf-8") as file:
                file.writelines(chunks)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    replace_file(path, [json.dumps(value, indent=1), "\n"])


def as_lines(results: Iterable[Result]) -> Iterator[str]:
    return (json.dumps(result.to_json()) + "\n" for result in results)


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
        found = self.folder / "found.jsonl"
        with writing(self.folder):
            earlier = list(files_of_run(self.folder))
            if info.is_rerun:
                replace_file(found, [pending_calls])
            # progress.jsonl is deleted first, so that a run that is killed here cannot resume with the earlier run's parts.
            (self.folder / "progress.jsonl").unlink(missing_ok=True)
            self.write_info(info)
            for path in earlier:
                if not (info.is_rerun and path == found):
                    path.unlink(missing_ok=True)
            for emptied in [*{path.parent for path in earlier} - {self.folder}, self.folder / "findings"]:
                with contextlib.suppress(OSError):
                    emptied.rmdir()
            (self.folder / "results.jsonl").touch()
            self.link_as_latest()

    def link_as_latest(self) -> None:
        if self._is_numbered:
            link = RUNS / f"latest.{self.folder.name}"
            link.symlink_to(self.folder.name)
            link.replace(RUNS / "latest")

    def resume(self, run: StoredRun, info: RunInfo) -> set[Part]:
        """Drops the results of parts that are not whole, and returns the others."""
        has_results = (self.folder / "results.jsonl").exists()
        whole = whole_parts(run) if has_results else {}
        replace_file(self.folder / "progress.jsonl", itertools.starmap(line_for, whole.items()))
        self.write_info(info)
        stored = as_cut_short(run).results() if whole else ()
        self.rewrite(result for result in stored if (result.unit, result.part) in whole)
        return set(whole)

    def add(self, unit: str, target: str, results: Sequence[Result]) -> None:
        with self._mutex, writing(self.folder):
            if not self._open:
                return
            with (self.folder / "results.jsonl").open("a", encoding="utf-8") as file:
                file.writelines(as_lines(results))
            with (self.folder / "progress.jsonl").open("a", encoding="utf-8") as file:
                file.write(line_for((unit, target), seal_of_part(results)))

    def stop_adding(self) -> None:
        """Makes `add` do nothing. Call it before workers are ended, so that their deaths are not stored as crashes."""
        with self._mutex:
            self._open = False

    def rewrite(self, results: Iterable[Result]) -> None:
        replace_file(self.folder / "results.jsonl", as_lines(results))

    def write_info(self, info: RunInfo) -> None:
        info.seals["run.json"] = seal_of_run(info)
        write_json(self.folder / "run.json", run_to_json(info))

    def finish(self, info: RunInfo) -> None:
        """Writes run.json for the last time, with the seals of a run that has finished."""
        if info.state == "finished":
            names = (name for name in SEALED if name != MODEL or info.kind == "model")
            info.seals = {name: seal_of_file(self.folder / name) for name in names}
        self.write_info(info)

    def write_files(self, subfolder: str, files: dict[str, bytes]) -> None:
        with writing(self.folder):
            (self.folder / subfolder).mkdir(parents=True, exist_ok=True)
            # A finding that is shrunk after all may no longer need the arrays that its first script did.
            (self.folder / subfolder / DATA_FILE).unlink(missing_ok=True)
            for name, content in files.items():
                (self.folder / subfolder / name).write_bytes(content)

    def close(self) -> None:
        self._lock.release()
        with contextlib.suppress(OSError):
            os.unlink(self.folder / _LOCK)
            if self._is_numbered:
                self.folder.rmdir()  # It is empty only if the run could not start.
