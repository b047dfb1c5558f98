"""Readies a run's backends for a model before they start, with the packages of `--with`."""

import contextlib
from collections.abc import Iterator, Mapping
from importlib import metadata

from difftest._data.errors import IncompleteError
from difftest._models.options import ModelOptions
from difftest._workers import packages
from difftest._workers.backend_manager import BackendManager
from difftest._workers.backends import Backend
from difftest._workers.packages import Interpreter, name_of


def provision(asked: ModelOptions, manager: BackendManager) -> None:
    """A backend whose packages cannot be installed does not start."""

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
        backend.adapter.settings = {**backend.adapter.settings, "models": True}
        if asked.packages_for(backend.name):
            with failing(backend.name):
                interpreters[backend] = packages.inspect(backend.provide(install))
    # Each backend should run the same code, so a package is added in the version that another already has.
    versions = {
        name: version
        for found in reversed(interpreters.values())
        for name, version in found.installed.items()
    }
    for backend, interpreter in interpreters.items():
        wanted = asked.packages_for(backend.name)
        with failing(backend.name):
            folder = packages.provide(
                interpreter,
                wanted,
                install=install,
                framework=[name + suffix for name in backend.adapter.requires for suffix in ("", "-dev")],
                excluded=_stood_in_for(backend, reference) - {*map(name_of, wanted)},
                preferred=_left_open(wanted, versions),
            )
            backend.packages = str(folder or "")
            added = metadata.distributions(path=[backend.packages]) if folder else ()
            versions = {name_of(package.name): package.version for package in added} | versions


def _stood_in_for(backend: Backend, reference: Backend) -> set[str]:
    """A backend that runs PyTorch's own code answers `import torch` itself, so no package needs the real one there."""
    kit = backend.adapter.models
    return set() if kit is None or kit.ported else {*reference.adapter.requires} - {*backend.adapter.requires}


def _left_open(wanted: list[str], versions: Mapping[str, str]) -> dict[str, str]:
    """The versions of those packages for which the user names none."""
    names = (name_of(package) for package in wanted if "==" not in package)
    return {name: versions[name] for name in names if name in versions}
