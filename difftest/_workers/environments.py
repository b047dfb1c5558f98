"""Environments that difftest builds with uv, and what it adds to them, in the user's cache folder."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from difftest._data.errors import IncompleteError
from difftest._workers import installer
from difftest.adapter import Environment

# This file is written last, so a folder without it is an interrupted build and is never used.
_MARKER = "difftest-environment.json"
_COMPLETE = "difftest-complete"  # the same for a folder that `cached` fills


def cache_folder() -> Path:
    return Path(os.environ.get("DIFFTEST_CACHE") or user_cache_path("difftest")).absolute()


def folder_of(name: str) -> Path:
    return cache_folder() / "environments" / name


def built() -> dict[str, dict[str, Any]]:
    markers = sorted(folder_of("").glob(f"*/{_MARKER}"))
    return {marker.parent.name: json.loads(marker.read_text(encoding="utf-8")) for marker in markers}


def python_of(environment: Environment) -> Path | None:
    """The environment's interpreter, if it is completely built with the packages that the adapter now asks for."""
    python = folder_of(environment.name) / "bin" / "python"
    requirements = built().get(environment.name, {}).get("requirements")
    return python if requirements == environment.packages and python.exists() else None


def build(environment: Environment, keep_downloads: bool = True) -> Path:
    """Returns the interpreter. Its files are links into uv's cache, so with `keep_downloads` removing it frees little."""
    folder = folder_of(environment.name)
    with lock(environment.name) as lock_fd:
        if python := python_of(environment):
            return python
        packages = ", ".join(environment.packages)
        say(f"Building the {environment.name} environment, once, in {folder}")
        _delete(folder)
        version = _create(folder, environment.pythons, lock_fd)
        python = folder / "bin" / "python"
        say(f"Installing {packages} and what they need: {environment.size}.")
        install = ["pip", "install", "--python", str(python), "--compile-bytecode"]
        install += [] if keep_downloads else ["--no-cache"]
        bare = environment.without_dependencies
        if uv([*install, *environment.requirements], lock_fd) or (
            bare and uv([*install, "--no-deps", *bare], lock_fd)
        ):
            _delete(folder)
            advice = environment.unavailable and f". {environment.unavailable}"
            raise IncompleteError(f"could not install {packages}; uv says why above{advice}")
        partial = folder / f"{_MARKER}.partial"
        partial.write_text(json.dumps({"requirements": environment.packages, "python": version}))
        partial.rename(folder / _MARKER)
        return python


def remove(name: str) -> None:
    with lock(name):
        _delete(folder_of(name))


def _delete(folder: Path) -> None:
    (folder / _MARKER).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def cached(kind: str, key: object, fill: Callable[[Path, int], None], refill: bool = False) -> Path:
    """The folder for `key`, filled once. One whose filling was interrupted is filled afresh."""
    name = f"{kind}-{hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]}"
    folder = cache_folder() / "exec" / name
    with lock(name) as lock_fd:
        if refill or not (folder / _COMPLETE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            try:
                folder.mkdir(parents=True)
                fill(folder, lock_fd)
                (folder / _COMPLETE).touch()
            except OSError as error:
                raise IncompleteError(f"cannot write {folder}: {error.strerror}") from None
    return folder


@contextlib.contextmanager
def lock(name: str) -> Iterator[int]:
    """Yields the lock's descriptor for uv to inherit: if a build is killed, the next waits for its uv to end."""
    try:
        folder_of("").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise IncompleteError(f"cannot use {cache_folder()}: {error.strerror}; set DIFFTEST_CACHE") from None
    with folder_of(f"{name}.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another build of the {name} environment")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def _create(folder: Path, pythons: tuple[str, ...], lock_fd: int) -> str:
    for version in pythons:
        # pyenv's shims answer only for an active version.
        if not uv(["venv", "--no-project", "--python", version, str(folder)], lock_fd, PYENV_VERSION=version):
            return version
        say(f"Python {version} is not to be had here.")
    raise IncompleteError(f"it needs Python {' or '.join(pythons)}; install one")


def uv(arguments: list[str], lock_fd: int, **variables: str) -> int:
    return run_uv(arguments, variables, stdout=2, pass_fds=[lock_fd]).returncode


def run_uv(arguments: list[str], variables: dict[str, str], **how: Any) -> "subprocess.CompletedProcess[str]":
    try:
        return installer.run(cache_folder() / "installer", arguments, variables, **how)
    except OSError as error:
        raise IncompleteError(f"cannot run uv in {cache_folder()}: {error}") from None


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
