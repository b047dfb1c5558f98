"""Readies a run's backends for a model before they start, with the packages of `--with` and of named architectures."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from importlib import metadata

from difftest._data.errors import IncompleteError
from difftest._models import stand_ins
from difftest._models.options import ModelOptions
from difftest._workers import packages
from difftest._workers.backend_manager import BackendManager
from difftest._workers.backends import Backend
from difftest._workers.packages import Interpreter, name_of


def provision(asked: ModelOptions, manager: BackendManager) -> dict[str, dict[str, str]]:
    """A backend whose packages cannot be installed does not start.

    For named architectures, it returns the versions of the libraries that each backend has.
    """

    @contextlib.contextmanager
    def failing(name: str) -> Iterator[None]:
        try:
            yield
        except IncompleteError as error:
            manager.failures[name] = error

    reference, install = manager.backends[asked.run.reference], asked.run.install
    interpreters: dict[Backend, Interpreter] = {}
    # The reference comes last, since a backend under test is the more particular about versions.
    for backend in sorted(manager.backends.values(), key=lambda backend: backend is reference):
        backend.adapter.settings = {
            **backend.adapter.settings,
            "models": True,
            "imports": _imports(asked, backend),
        }
        if asked.named or asked.packages_for(backend.name):
            with failing(backend.name):
                interpreters[backend] = packages.inspect(backend.provide(install))
    # Each backend should run the same code, so a package is added in the version that another already has.
    versions = {
        name: version
        for found in reversed(interpreters.values())
        for name, version in found.installed.items()
    }
    libraries: dict[str, dict[str, str]] = {}
    for backend, interpreter in interpreters.items():
        with failing(backend.name):
            wanted = asked.packages_for(backend.name)
            wanted += _libraries_to_add(asked, backend, interpreter, wanted, libraries)
            folder = packages.provide(
                interpreter,
                wanted,
                install=install,
                framework=[name + suffix for name in backend.adapter.requires for suffix in ("", "-dev")],
                excluded=_stood_in_for(backend, reference) - {*map(name_of, wanted)},
                preferred=_left_open(wanted, versions),
            )
            backend.packages = str(folder or "")
            found = metadata.distributions(path=[backend.packages]) if folder else ()
            added = {name_of(package.name): package.version for package in found}
            versions, own = added | versions, interpreter.installed | added
            names = map(name_of, _library_requirements(asked, backend))
            libraries[backend.name] = {name: own[name] for name in names if name in own}
    return libraries


def _library_requirements(asked: ModelOptions, backend: Backend) -> list[str]:
    """That of the backend's library of ports, if it has one, and then that of the library that is ported."""
    if not asked.named or backend.name in asked.ports:
        return []
    library, port = asked.named.library, asked.port_libraries.get(backend.name)
    return [*([library.ports[port].requirement] if port else []), library.requirement]


def _libraries_to_add(
    asked: ModelOptions,
    backend: Backend,
    interpreter: Interpreter,
    wanted: list[str],
    others: Mapping[str, Mapping[str, str]],
) -> list[str]:
    """What the user gives, or an interpreter has, is kept. But the reference must have the version that `others` have."""
    if not (requirements := _library_requirements(asked, backend)[:1]):
        return []
    name = name_of(requirements[0])
    if name in map(name_of, wanted) or any(map(os.path.isabs, wanted)):
        return []
    theirs = {other: found[name] for other, found in others.items() if name in found}
    if backend.name == asked.run.reference and theirs:
        if len({*theirs.values()}) > 1:
            listed = ", ".join(f"{version} on {other}" for other, version in theirs.items())
            raise IncompleteError(
                f"it can match only one version of {name}, and there are {listed}; run each by itself"
            )
        return [f"{name}=={min(theirs.values())}"]
    return [] if name in interpreter.installed else requirements


def _imports(asked: ModelOptions, backend: Backend) -> str:
    """Source that the backend's parent process runs, so that no worker repeats it."""
    kit, modules = backend.adapter.models, ["difftest._models.worker.server"]
    if asked.named and backend.name not in asked.ports:
        library, port = asked.named.library, asked.port_libraries.get(backend.name)
        modules += library.ports[port].imports if port else library.imports
    installing = stand_ins.installing_source(kit) if asked.stand_ins and kit and kit.stand_ins else ""
    return installing + "".join(f"import {module}\n" for module in modules)


def _stood_in_for(backend: Backend, reference: Backend) -> set[str]:
    """A backend that runs PyTorch's own code answers `import torch` itself, so no package needs the real one there."""
    kit = backend.adapter.models
    return set() if kit is None or kit.ported else {*reference.adapter.requires} - {*backend.adapter.requires}


def _left_open(wanted: list[str], versions: Mapping[str, str]) -> dict[str, str]:
    """The versions of those packages for which the user names none."""
    names = (name_of(package) for package in wanted if "==" not in package)
    return {name: versions[name] for name in names if name in versions}
