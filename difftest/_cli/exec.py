"""`difftest exec`: a command in a backend's environment."""

import os
import shutil
import signal
import sys
from typing import Annotated

import typer

from difftest._cli.flags import Names, option, switch
from difftest._data.errors import IncompleteError, UsageError


def exec(
    backend: Annotated[str, typer.Argument(help="Such as mindtorch or ms@2.7.0.")],
    command: Annotated[list[str], typer.Argument(help="After --, such as: -- pytest tests/")],
    packages: Annotated[
        Names, option("PACKAGE", "Also provide this package. Repeat it for more.", "--with")
    ] = None,
    python: Annotated[str | None, option("[BACKEND=]PATH", "The backend's interpreter.", "--python")] = None,
    no_install: Annotated[bool, switch("--no-install", "Download nothing.")] = False,
) -> None:
    """Run a command, such as your own tests, in a backend's environment."""
    from difftest._run.options import resolve
    from difftest._workers import backends, overlay
    from difftest._workers.packages import requirement

    options = resolve({"install": False if no_install else None})
    requirements = [requirement(package) for package in packages or []]
    name = backends.canonical_name(backend, options.adapters)
    pythons = dict(options.python)
    if python is not None:
        owner, equals, path = python.partition("=")
        named = bool(equals) and os.sep not in owner
        if named and backends.canonical_name(owner, options.adapters) != name:
            raise UsageError(f"--python names the interpreter of {owner}, but the command runs on {name}")
        pythons[name] = path if named else python
    chosen = backends.find(name, pythons, options.adapters)
    try:
        interpreter = chosen.provide(install=options.install)
        variables = overlay.variables(chosen.adapter, interpreter, requirements, install=options.install)
    except IncompleteError as error:
        raise IncompleteError(f"{name}: {error}") from None

    program = shutil.which(command[0], path=variables["PATH"])
    if program is None:
        raise UsageError(
            f"{command[0]!r} is not a command in the environment of {name}; --with can add a package"
        )
    sys.stdout.flush()
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        # The command takes this process's place, so signals reach it and its exit status is ours.
        os.execve(program, command, variables)
    except OSError as error:
        raise UsageError(f"cannot run {program}: {error.strerror}") from None
