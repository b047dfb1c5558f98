"""Finding a backend's adapter and interpreter, and starting it."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from difftest._data.errors import IncompleteError, UsageError, choose
from difftest._data.outcomes import BackendInfo
from difftest._workers import environments
from difftest._workers.cards import missing, visible
from difftest._workers.client import WorkerLost
from difftest._workers.parents import Parent, ParentProcess
from difftest.adapter import Adapter

_DETECTION_LIMIT = 300


@cache
def entry_points() -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group="difftest.backends")}


def adapter_class(name: str) -> type[Adapter]:
    found: type[Adapter] = entry_points()[name].load()
    return found


@cache
def with_role(role: str) -> str | None:
    return next((name for name in entry_points() if adapter_class(name).role == role), None)


@dataclass(eq=False)
class Backend:
    """An adapter with its interpreter and, once launched, its parent process.

    `name` is the user's, such as `ms@2.7.0`; `kind` is the adapter's, which cases and rules use.
    """

    name: str
    kind: str
    adapter: Adapter
    version: str | None = None
    python: str | None = None
    info: BackendInfo = field(default_factory=BackendInfo)  # filled in when the backend has started
    missing_modes: dict[str, str] = field(default_factory=dict)
    parent: Parent | None = None
    packages: str = ""  # a folder of added packages, which is set before the launch
    fingerprint: str | None = None  # for the cache's keys, once it has been asked for

    def interpreter(self) -> str | None:
        """The interpreter that the user named, else this one if it has the framework, else a managed one if it is built."""
        if self.python:
            return self.python
        if self._installed_here():
            return sys.executable
        environment = self.adapter.environment(self.version)
        python = environments.python_of(environment) if environment else None
        return str(python) if python else None

    def provide(self, install: bool) -> str:
        """The interpreter. If there is none, this builds a managed environment, provided that `install` allows it."""
        self.python = self.interpreter()
        if self.python is None:
            environment = self.adapter.environment(self.version)
            if environment is None:
                raise IncompleteError(f"install {', '.join(self.adapter.requires)}, or name --python")
            if not install:
                raise IncompleteError(f"it is not installed; run `difftest env build {self.name}`")
            self.python = str(environments.build(environment))
        return self.python

    def launch(self, *, install: bool, tuned: bool = True, verbose: bool = False) -> None:
        python = self.provide(install)
        self.adapter.settings = {**self.adapter.settings, "tuned": tuned}
        try:
            self.parent = ParentProcess(
                self.adapter, python, tuned=tuned, verbose=verbose, packages=self.packages
            )
        except OSError as error:
            raise IncompleteError(f"cannot run {python}: {error.strerror}") from None

    def await_ready(self) -> None:
        assert isinstance(self.parent, ParentProcess)
        greeting = self.parent.greeting()
        versions = greeting["versions"]
        faults = [*self._wrong_versions(versions), greeting.get("failure")]
        if any(faults):
            raise IncompleteError("; ".join(filter(None, faults)))
        self.missing_modes = greeting["missing"]
        self.adapter.settings = {**self.adapter.settings, "versions": versions}
        try:
            with contextlib.closing(self.parent.fork()) as worker:
                counts, reasons = worker.ask("devices", limit=_DETECTION_LIMIT)
        except WorkerLost as lost:
            raise IncompleteError(f"while looking for devices: {lost.message}") from None
        self.info = BackendInfo(
            self.kind,
            self.python,
            versions,
            greeting["processor"],
            visible(counts),
            packages=self.packages,
            missing_devices=missing(counts, reasons),
        )

    def close(self) -> None:
        if isinstance(self.parent, ParentProcess):
            self.parent.close()

    def _wrong_versions(self, versions: Mapping[str, str]) -> Iterator[str]:
        """What has started is checked however its interpreter came, since a build or a path can bring another version."""
        for position, (required, specifier) in enumerate(self.adapter.requires.items()):
            name = required.removesuffix("-dev")
            with contextlib.suppress(InvalidVersion, KeyError):
                found, has = Version(versions[name]), f"{self.python} has {name} {versions[name]}"
                if self.version and not position:
                    if not _is_release(found, Version(self.version)):
                        yield f"{has}, and {self.name} asks for {self.version}{self._remedy()}"
                # A build from source, or a nightly, counts as the release that it leads to.
                elif not SpecifierSet(specifier).contains(found.base_version):
                    yield f"{has}, and the adapter drives only {required}{specifier}{self._remedy()}"

    def _remedy(self) -> str:
        environment = self.adapter.environment(self.version)
        is_managed = environment and self.python == str(environments.python_of(environment))
        return f"; `difftest env remove {self.name}` has it built again" if is_managed else ""

    def _installed_here(self) -> bool:
        requires = dict(self.adapter.requires)
        if self.version and requires:
            requires[next(iter(requires))] = f"=={self.version}"
        try:
            return all(
                SpecifierSet(specifier).contains(metadata.version(name), prereleases=True)
                for name, specifier in requires.items()
            )
        except metadata.PackageNotFoundError:
            return False


def _is_release(found: Version, asked: Version) -> bool:
    """A build may say more of itself than was asked, as 2.13.0+cpu does, or only its release."""
    if asked.local and found.local:
        return found == asked
    release, publics = Version(asked.base_version), {Version(found.public), Version(asked.public)}
    return Version(found.base_version) == release and len(publics - {release}) <= 1


def canonical_name(name: str, aliases: Mapping[str, str]) -> str:
    base, at, version = (part.strip() for part in name.partition("@"))
    base = choose("backend", base, [*entry_points(), *aliases])
    try:
        return f"{base}@{Version(version)}" if at else base
    except InvalidVersion:
        raise UsageError(f"{version!r} in {name!r} is not a version; write one like {base}@2.7.0") from None


def find(
    name: str,
    pythons: Mapping[str, str] | None = None,
    aliases: Mapping[str, str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Backend:
    """The backend of this name, not yet launched. `aliases` gives the adapter of each backend that the configuration names."""
    name = canonical_name(name, aliases or {})
    base, _, version = name.partition("@")
    kind = choose("backend", (aliases or {}).get(base, base), entry_points())
    python = (pythons or {}).get(name)
    if python is not None:
        located = shutil.which(os.path.expanduser(python))
        if located is None:
            raise UsageError(f"the interpreter for {name}, {python}, is not an executable file")
        # Links are not resolved, since a virtual environment's python is that environment only under its own name.
        python = os.path.abspath(located)
    return Backend(name, kind, adapter_class(kind)(settings), version or None, python)
