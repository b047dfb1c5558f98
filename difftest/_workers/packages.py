"""The packages that `--with` adds to an interpreter. They lie in a folder of the cache, and never in its environment."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from difftest._data.errors import IncompleteError, UsageError
from difftest._workers import environments, stub_wheels

_SITE = "site-packages"  # by this name, reports tell a library's lines from the user's
_INSPECT = """\
import importlib.metadata as m, json, os, sys
found = {d.metadata['Name']: d for d in list(m.distributions())[::-1] if d.metadata['Name']}
installed = [[name, d.version, d.requires or []] for name, d in found.items()]
print(json.dumps([os.path.realpath(sys.prefix), sys.version, installed]))
"""


@dataclass(frozen=True)
class Interpreter:
    path: str
    prefix: str
    version: str
    installed: dict[str, str]  # each package's version
    requires: dict[str, list[str]]  # each package's requirements

    def has(self, package: str) -> bool:
        if os.path.isabs(package):
            return False
        requested = Requirement(package)
        version = self.installed.get(name_of(package))
        plain = not requested.extras and not requested.url
        return plain and version is not None and requested.specifier.contains(version, prereleases=True)


def requirement(text: str) -> str:
    """A `--with` value as a requirement or an absolute path, since uv runs in another folder."""
    if is_path(text):
        return os.path.abspath(text)
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise UsageError(
            f"--with {text!r} is neither a path nor a requirement like 'torch==2.13.0'"
        ) from None


def is_path(text: str) -> bool:
    return (os.sep in text or text.startswith(".") or text.endswith(".whl")) and os.path.exists(text)


def name_of(package: str) -> str:
    """The name in a requirement. A path stands for itself."""
    try:
        return canonicalize_name(Requirement(package).name)
    except InvalidRequirement:
        return package


def inspect(python: str) -> Interpreter:
    try:
        command = [python, "-I", "-c", _INSPECT]
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
        prefix, version, installed = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, subprocess.CalledProcessError, ValueError, IndexError):
        raise IncompleteError(f"{python} does not run as Python 3.9 or later") from None
    versions = {str(canonicalize_name(name)): number for name, number, _ in installed}
    requires = {str(canonicalize_name(name)): lines for name, _, lines in installed}
    return Interpreter(python, prefix, version, versions, requires)


def provide(
    interpreter: Interpreter,
    packages: Sequence[str],
    *,
    install: bool,
    framework: Collection[str] | None = None,
    excluded: Collection[str] = (),
    preferred: Mapping[str, str] | None = None,
) -> Path | None:
    """The folder of the packages that the interpreter lacks, if it lacks any.

    They must fit the installed versions, unless the packages of the `framework` are named. Then only those are kept
    at any cost, and the folder may hold another version of the rest, so it must come first on the path.
    `excluded` packages are not installed even where they are required. `preferred` versions are taken where they fit.
    """
    missing = sorted({package for package in packages if not interpreter.has(package)})
    if not missing:
        return None
    interpreter = _with_nightlies(interpreter, framework or ())
    installed, listed = interpreter.installed, ", ".join(missing)
    # Each attempt is what to resolve, and the packages that must keep their versions.
    attempts = [(missing, sorted(installed))]
    if framework is not None:
        kept = sorted(installed.keys() & {*framework})
        # The framework's own requirements hold even where no requested package requires it.
        others = installed.keys() - kept
        needs = [line for name in kept for line in interpreter.requires[name] if name_of(line) in others]
        attempts.append((sorted({*packages, *needs}), kept))

    local = install and any(map(os.path.isabs, missing))  # its files may have changed

    def fill(folder: Path, lock_fd: int) -> None:
        if not install:
            raise IncompleteError(f"{listed} must be installed, which --no-install forbids")
        environments.say(f"Installing {listed}{'' if local else ', once,'} in {folder}")
        for requested, pinned in attempts:
            resolution = _resolve(interpreter, requested, pinned, excluded, preferred or {}, folder)
            if not resolution.returncode:
                break
        else:
            environments.say(resolution.stderr.rstrip())
        if resolution.returncode or _fetch(interpreter, folder, lock_fd):
            raise IncompleteError(f"could not install {listed} beside the environment; uv says why above")

    key = [vars(interpreter), attempts, sorted(excluded), preferred, _SITE]
    return environments.cached("packages", key, fill, refill=local) / _SITE


def _with_nightlies(interpreter: Interpreter, framework: Collection[str]) -> Interpreter:
    """A nightly is published under its framework's name with "-dev" added, and a package requires the plain name."""
    nightlies = {name: f"{name}-dev" for name in framework if f"{name}-dev" in interpreter.installed}
    versions = {name: interpreter.installed[nightly] for name, nightly in nightlies.items()}
    requires = {name: interpreter.requires[nightly] for name, nightly in nightlies.items()}
    return replace(
        interpreter, installed=versions | interpreter.installed, requires=requires | interpreter.requires
    )


def _resolve(
    interpreter: Interpreter,
    requested: Sequence[str],
    pinned: Sequence[str],
    excluded: Collection[str],
    preferred: Mapping[str, str],
    folder: Path,
) -> "subprocess.CompletedProcess[str]":
    """Lists in the folder's resolved.txt all that the requested packages need."""
    installed = interpreter.installed
    wanted = [Path(package).as_uri() if os.path.isabs(package) else package for package in requested]
    command = ["pip", "compile", f"--python={interpreter.path}", "--no-header", "--no-annotate"]
    # Each line must be one requirement, whatever the user's uv.toml asks for.
    command += ["--no-generate-hashes", "--no-emit-index-url", "--no-emit-find-links"]
    # uv remembers a wheel's metadata by its path, and the stubs differ from one attempt to the next.
    links = Path(tempfile.mkdtemp(prefix="installed-", dir=folder))
    stubs = stub_wheels.write(links, installed, interpreter.requires, pinned)
    # uv takes one address for a package, so one that the user gives by address is pinned by its version alone.
    located = _names([line for line in wanted if "://" in line], command, folder)
    pins = (
        f"{name}=={installed[name]}" if name in located else f"{name} @ {stubs[name].as_uri()}"
        for name in pinned
        if name in stubs
    )
    # uv drops a requirement that is overridden by one for no platform.
    dropped = (f"{name}; sys_platform == 'none'" for name in excluded)
    # uv prefers the versions that its output file already has.
    versions = {**preferred, **{name: installed[name] for name in stubs}}
    preferences = (f"{name}=={version}" for name, version in versions.items())
    command += [_written(folder / "requested.txt", wanted), "-c", _written(folder / "pins.txt", pins)]
    command += ["--override", _written(folder / "excluded.txt", dropped)]
    command += ["-o", _written(folder / "resolved.txt", preferences)]
    return environments.run_uv(command, {"UV_FIND_LINKS": links.as_uri()}, capture_output=True)


def _names(addresses: list[str], command: list[str], folder: Path) -> set[str]:
    """The names of the packages at these addresses. A project's is known only from its metadata."""
    if not addresses:
        return set()
    listed = _written(folder / "located.txt", addresses)
    lines = environments.run_uv([*command, "--no-deps", listed], {}, capture_output=True).stdout
    return set(re.findall(r"^([\w.-]+) @", lines, re.MULTILINE))


def _fetch(interpreter: Interpreter, folder: Path, lock_fd: int) -> int:
    """Installs what was resolved, but for the packages that the interpreter has in those versions."""

    def is_new(line: str) -> bool:
        return not interpreter.has(line) and not stub_wheels.is_one(line)

    resolved = (folder / "resolved.txt").read_text("utf-8").splitlines()
    new = list(filter(is_new, resolved))
    command = ["pip", "install", f"--python={interpreter.path}", "--no-deps", "--compile-bytecode"]
    command += ["-r", _written(folder / "new.txt", new)]
    # uv would take a project's wheel from its cache until pyproject.toml changes, whatever else was edited.
    command += [f"--reinstall-package={line.split()[0]}" for line in new if " @ file:" in line]
    return environments.uv([*command, f"--target={folder / _SITE}"], lock_fd)


def _written(path: Path, lines: Iterable[str]) -> str:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return str(path)
