"""Finds the classes that the user's names and globs select."""

import difflib
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from difftest._data.errors import IncompleteError, UsageError
from difftest._data.outcomes import Outcome
from difftest._models.client import ask_once
from difftest._models.libraries import NamedModels, entry_points
from difftest._models.options import ModelOptions
from difftest._report.text import some
from difftest._workers.backends import Backend

_SERVER = "difftest._models.worker.library:LibraryServer"


def ask_library(asked: ModelOptions, backend: Backend, method: str, *arguments: Any) -> Outcome:
    assert asked.named
    library = entry_points()[asked.named.prefix].value
    return ask_once(backend, "cpu", asked.run.timeout, method, library, *arguments, server=_SERVER)


def selected(asked: ModelOptions, backends: Mapping[str, Backend]) -> dict[str, set[str]]:
    """Each selected class, with the backends whose library of ports lacks it. A glob takes only what some backend has."""

    def answer(backend: str, method: str, *arguments: Any) -> Any:
        if not (outcome := ask_library(asked, backends[backend], method, *arguments)).ok:
            raise IncompleteError(f"cannot list the architectures on {backend}: {outcome.error}")
        return outcome.value

    named = asked.named
    assert named
    known: dict[str, Sequence[str]] = answer(asked.run.reference, "architectures")
    libraries = {name: port for name, port in asked.port_libraries.items() if name in backends}
    ported = {name: set(answer(name, "ported", port, list(known))) for name, port in libraries.items()}
    tested = backends.keys() - {asked.run.reference}
    lacking = {name: {backend for backend in ported if name not in ported[backend]} for name in known}
    chosen: list[str] = []
    for pattern in named.patterns:
        found = matching(pattern, known, named)
        if not (present := [name for name in found if lacking[name] != tested or not tested]):
            raise UsageError(
                f"{' and '.join(sorted(set(libraries.values())))} has no port of {some(found, 5)}"
            )
        chosen += present
    chosen = list(dict.fromkeys(chosen))
    for what in ["--pretrained"] * bool(named.pretrained) + ["a port's file"] * bool(asked.ports):
        if len(chosen) > 1:
            raise UsageError(f"{what} is for one class, so name one of {some(chosen, 10)}")
    return {name: lacking[name] for name in chosen}


def _plain(name: str) -> str:
    """Model types are spelled with either of the two."""
    return name.lower().replace("-", "_")


def matching(pattern: str, known: Mapping[str, Sequence[str]], named: NamedModels) -> list[str]:
    """`known` has each class with its other names. Letter case does not count."""
    found = [
        name
        for name in sorted(known, key=str.lower)
        if any(fnmatchcase(_plain(own), _plain(pattern)) for own in (name, *known[name]))
    ]
    if not found:
        spellings = {_plain(own): own for name, others in known.items() for own in (name, *others)}
        nearest = difflib.get_close_matches(_plain(pattern), spellings, n=3)
        hint = f" Did you mean {' or '.join(f'{named.prefix}:{spellings[name]}' for name in nearest)}?"
        raise UsageError(f"no architecture is called {named.prefix}:{pattern}.{hint * bool(nearest)}")
    return found
