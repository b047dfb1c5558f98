"""The packages and start-up hook that `difftest exec` adds to an environment. They live in the cache folder."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from difftest._data.errors import IncompleteError, UsageError
from difftest._workers import environments, shell
from difftest._workers.client import package_folders, users_path
from difftest.adapter import Adapter

_COMPLETE = "difftest-complete"
# `shell` is linked under this name, because pytest warns if the package `difftest` is imported before it starts.
_SHELL_MODULE = "_difftest_shell"
_INSPECT = """\
import importlib.metadata as m, json, os, sys
installed = {d.metadata['Name']: d.version for d in list(m.distributions())[::-1] if d.metadata['Name']}
print(json.dumps([os.path.realpath(sys.prefix), sys.version, installed]))
"""


@dataclass(frozen=True)
class _Interpreter:
    path: str
    prefix: str
    version: str
    installed: dict[str, str]

    def has(self, package: str) -> bool:
        if os.path.isabs(package):
            return False
        requested = Requirement(package)
        version = self.installed.get(canonicalize_name(requested.name))
        plain = not requested.extras and not requested.url
        return plain and version is not None and requested.specifier.contains(version, prereleases=True)


def requirement(text: str) -> str:
    """A `--with` value as a requirement or an absolute path, since uv runs in another folder."""
    if (os.sep in text or text.startswith(".") or text.endswith(".whl")) and os.path.exists(text):
        return os.path.abspath(text)
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise UsageError(
            f"--with {text!r} is neither a path nor a requirement like 'torch==2.13.0'"
        ) from None


def variables(adapter: Adapter, python: str, packages: Sequence[str], *, install: bool) -> dict[str, str]:
    """The environment variables under which a command runs in `python`, with `packages` and pytest."""
    interpreter = _inspect(python)
    additions = _additions(interpreter, packages, install, optional=["pytest"])
    overlay = _overlay(adapter, interpreter, additions)

    own, launchers = Path(python).parent, overlay / "bin"
    # A folder like /usr/bin holds several interpreters, and its `python` and `pytest` may be another's.
    is_venv = (own.parent / "pyvenv.cfg").exists()
    programs = [own, launchers] if is_venv else [launchers, own]
    programs += [additions / "bin"] if additions else []
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONHOME", "VIRTUAL_ENV")
    }
    return {
        **inherited,
        **({"VIRTUAL_ENV": str(own.parent)} if is_venv else {}),
        "PATH": os.pathsep.join([*map(str, programs), os.environ.get("PATH", os.defpath)]),
        "PYTHONPATH": os.pathsep.join([str(overlay / "site"), *users_path(python)]),
        "PYTEST_PLUGINS": ",".join(filter(None, [_SHELL_MODULE, os.environ.get("PYTEST_PLUGINS")])),
    }


def packages_folder(python: str, packages: Sequence[str], *, install: bool) -> Path | None:
    """The folder of those of the packages that `python` lacks, if it lacks any."""
    return _additions(_inspect(python), packages, install) if packages else None


def _inspect(python: str) -> _Interpreter:
    try:
        command = [python, "-I", "-c", _INSPECT]
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
        prefix, version, installed = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, subprocess.CalledProcessError, ValueError, IndexError):
        raise IncompleteError(f"{python} does not run as Python 3.9 or later") from None
    return _Interpreter(python, prefix, version, {canonicalize_name(k): v for k, v in installed.items()})


def _additions(
    interpreter: _Interpreter, packages: Sequence[str], install: bool, optional: Sequence[str] = ()
) -> Path | None:
    """The folder of the packages that the interpreter lacks. Failing to install only `optional` ones is no error."""
    asked = [package for package in packages if not interpreter.has(package)]
    missing = sorted({*asked, *(package for package in optional if not interpreter.has(package))})
    if not missing:
        return None

    def fill(folder: Path, lock_fd: int) -> None:
        if not install:
            raise IncompleteError(f"{', '.join(missing)} must be installed, which --no-install forbids")
        _install(interpreter, missing, folder, lock_fd)

    local = install and any(map(os.path.isabs, missing))  # its files may have changed
    try:
        return _cached("packages", [vars(interpreter), missing], fill, refill=local) / "packages"
    except IncompleteError as error:
        if asked:
            raise
        environments.say(f"Going on without {', '.join(optional)}: {error}")
        return None


def _install(interpreter: _Interpreter, packages: list[str], folder: Path, lock_fd: int) -> None:
    environments.say(f"Installing {', '.join(packages)}, once, in {folder}")
    requested, pins, resolved = folder / "requested.txt", folder / "pins.txt", folder / "resolved.txt"
    requested.write_text(
        "".join(f"{Path(p).as_uri() if os.path.isabs(p) else p}\n" for p in packages), "utf-8"
    )
    pins.write_text("".join(f"{name}=={version}\n" for name, version in interpreter.installed.items()))
    # Packages are resolved against the environment's own, and come without copies of them: a second NumPy
    # would break the framework, and a package built for another NumPy would not import.
    omitted = [f"--no-emit-package={name}" for name in interpreter.installed]
    python = f"--python={interpreter.path}"
    resolve = ["pip", "compile", python, str(requested), "-c", str(pins), "-o", str(resolved), *omitted]
    fetch = ["pip", "install", python, "--no-deps", f"--target={folder / 'packages'}", "-r", str(resolved)]
    if environments.uv(resolve, lock_fd) or environments.uv(fetch, lock_fd):
        raise IncompleteError(
            f"could not install {', '.join(packages)} beside the environment; uv says why above"
        )


def _overlay(adapter: Adapter, interpreter: _Interpreter, additions: Path | None) -> Path:
    """A folder with `site`, which has links to our packages and a start-up hook, and `bin`, which has launchers."""
    prelude, packages = adapter.prelude(), package_folders(adapter)
    framework = next(iter(adapter.requires), "").replace("-", "_") if prelude else ""
    arguments = (interpreter.prefix, str(additions or ""), framework)

    def fill(folder: Path, lock_fd: int) -> None:
        modules, programs = folder / "site", folder / "bin"
        modules.mkdir()
        programs.mkdir()
        for name, home in packages.items():
            entry = name if Path(home, name).is_dir() else f"{name}.py"
            (modules / entry).symlink_to(Path(home, entry))
        (modules / f"{_SHELL_MODULE}.py").symlink_to(shell.__file__)
        hook = f"from {_SHELL_MODULE} import enter\n\nenter{(str(modules), *arguments)!r}\n"
        (modules / "sitecustomize.py").write_text(hook, "utf-8")
        # The prelude is a real file, because a graph parser reads the source of what it defines.
        (modules / f"{shell.PRELUDE_MODULE}.py").write_text(prelude, "utf-8")
        for name in ("python", "python3", "pytest", "py.test"):
            command = shlex.quote(interpreter.path) + ("" if name.startswith("python") else " -m pytest")
            (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n', "utf-8")
            (programs / name).chmod(0o755)

    return _cached("overlay", [interpreter.path, prelude, packages, arguments, _SHELL_MODULE], fill)


def _cached(kind: str, key: object, fill: Callable[[Path, int], None], refill: bool = False) -> Path:
    """The folder for `key`, filled once. One whose filling was interrupted is filled afresh."""
    name = f"{kind}-{hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]}"
    folder = environments.cache_folder() / "exec" / name
    with environments.lock(name) as lock_fd:
        if refill or not (folder / _COMPLETE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            try:
                folder.mkdir(parents=True)
                fill(folder, lock_fd)
                (folder / _COMPLETE).touch()
            except OSError as error:
                raise IncompleteError(f"cannot write {folder}: {error.strerror}") from None
    return folder
