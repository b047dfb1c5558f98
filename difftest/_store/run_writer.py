"""Writing a run's folder, so that a run killed at any moment can be resumed."""

import contextlib
import json
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from difftest._data.errors import IncompleteError, UsageError
from difftest._data.manifests import RunInfo, manifest_to_json
from difftest._data.results import Result
from difftest._store.run_reader import StoredRun

RUNS = Path("difftest-runs")
_OWN = (
    "results.jsonl",
    "progress.jsonl",
    "findings.json",
    "causes.json",
    "model.json",
    "found.jsonl",
    "report.html",
    "findings",
)
_LOCK = ".lock"


def latest() -> Path:
    if not (RUNS / "latest").exists():
        raise UsageError(f"there is no earlier run in {RUNS}; name its folder with --out")
    return (RUNS / "latest").resolve()


def is_latest(folder: Path) -> bool:
    return folder.resolve() == (RUNS / "latest").resolve()


def _next_folder() -> Path:
    with writing(RUNS):
        RUNS.mkdir(exist_ok=True)
        number = max((int(path.name) for path in RUNS.iterdir() if path.name.isdecimal()), default=0)
        while True:
            number += 1
            with contextlib.suppress(FileExistsError):
                (RUNS / str(number)).mkdir()
                break
        link = RUNS / f"latest.{number}"
        link.symlink_to(str(number))
        link.replace(RUNS / "latest")
    return (RUNS / str(number)).absolute()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IncompleteError(f"cannot write to {path}: {error.strerror}") from None


def replace_file(path: Path, chunks: Iterable[str]) -> None:
    partial = path.with_name(f"{path.name}.partial")
    with writing(path):
        try:
            with partial.open("w", encoding="utf-8") as file:
                file.writelines(chunks)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def as_lines(results: Iterable[Result]) -> Iterator[str]:
    return (json.dumps(result.to_json()) + "\n" for result in results)


def check_replaceable(folder: Path, inputs: Iterable[str] = ()) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out names a folder, and {folder} is a file")
    clashes = [name for name in _OWN if (folder / name).exists()]
    if clashes and not (folder / "run.json").exists():
        raise UsageError(
            f"{folder} is not difftest's, and its {clashes[0]} would be overwritten; choose another --out"
        )
    for path in inputs:
        if any(Path(path).resolve().is_relative_to(folder.resolve() / name) for name in _OWN):
            raise UsageError(f"this run would overwrite its own input {path}; choose another --out")


class RunWriter:
    """A part is one target's results for one unit. progress.jsonl lists the parts that are whole."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder = folder.absolute() if folder else _next_folder()
        self._mutex = threading.Lock()
        self._open = True
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(folder / _LOCK)
            try:
                self._lock.acquire(timeout=0)
            except Timeout:
                raise UsageError(f"another run is writing to {folder}") from None

    def start(self, info: RunInfo) -> None:
        with writing(self.folder):
            # The list of parts goes first, so that if the run is killed here, no old part passes for a new one.
            (self.folder / "progress.jsonl").unlink(missing_ok=True)
            self.write_info(info)
            shutil.rmtree(self.folder / "findings", ignore_errors=True)
            for name in _OWN[:-1]:
                (self.folder / name).unlink(missing_ok=True)
            (self.folder / "results.jsonl").touch()

    def resume(self, run: StoredRun) -> set[tuple[str, str]]:
        """Drops the results of parts that were cut short, and returns the whole parts."""
        progress = self.folder / "progress.jsonl"
        lines = progress.read_text(encoding="utf-8").splitlines(keepends=True) if progress.exists() else []
        whole = [line for line in lines if line.endswith("\n")]
        done = {(unit, target) for unit, target in map(json.loads, whole)}
        replace_file(progress, whole)
        self.rewrite(
            result for result in (run.results() if done else ()) if (result.unit, result.part) in done
        )
        return done

    def add(self, unit: str, target: str, results: Iterable[Result]) -> None:
        with self._mutex, writing(self.folder):
            if not self._open:
                return
            with (self.folder / "results.jsonl").open("a", encoding="utf-8") as file:
                file.writelines(as_lines(results))
            with (self.folder / "progress.jsonl").open("a", encoding="utf-8") as file:
                file.write(json.dumps([unit, target]) + "\n")

    def stop_adding(self) -> None:
        """Call this before workers are ended, so that their deaths are not stored as crashes."""
        with self._mutex:
            self._open = False

    def rewrite(self, results: Iterable[Result]) -> None:
        replace_file(self.folder / "results.jsonl", as_lines(results))

    def write_info(self, info: RunInfo) -> None:
        self.write_json("run.json", manifest_to_json(info))

    def write_json(self, name: str, value: Any) -> None:
        replace_file(self.folder / name, [json.dumps(value, indent=1), "\n"])

    def write_files(self, subfolder: str, files: dict[str, bytes]) -> None:
        with writing(self.folder):
            (self.folder / subfolder).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (self.folder / subfolder / name).write_bytes(content)

    def close(self) -> None:
        self._lock.release()
        with contextlib.suppress(OSError):
            os.unlink(self.folder / _LOCK)
