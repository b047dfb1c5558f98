"""The start-up hook and launchers that `difftest exec` adds to an environment. They live in the cache folder."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from difftest._data.errors import IncompleteError
from difftest._workers import environments, shell
from difftest._workers.packages import Interpreter, inspect, provide
from difftest._workers.parents import package_folders, users_path
from difftest.adapter import Adapter

# `shell` is linked under this name, because pytest warns if the package `difftest` is imported before it starts.
_SHELL_MODULE = "_difftest_shell"


def variables(adapter: Adapter, python: str, packages: Sequence[str], *, install: bool) -> dict[str, str]:
    """The environment variables under which a command runs in `python`, with `packages` and pytest."""
    interpreter = inspect(python)
    additions = _additions(interpreter, packages, install)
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


def _additions(interpreter: Interpreter, packages: Sequence[str], install: bool) -> Path | None:
    """The folder of the packages that the interpreter lacks. Failing to install only pytest is no error."""
    try:
        return provide(interpreter, [*packages, "pytest"], install=install)
    except IncompleteError as error:
        if not all(map(interpreter.has, packages)):
            raise
        environments.say(f"Going on without pytest: {error}")
        return None


def _overlay(adapter: Adapter, interpreter: Interpreter, additions: Path | None) -> Path:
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

    return environments.cached(
        "overlay", [interpreter.path, prelude, packages, arguments, _SHELL_MODULE], fill
    )
