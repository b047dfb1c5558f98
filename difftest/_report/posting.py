"""A run as it is shown to others, without the absolute paths of its user's machine."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from difftest._data.folders import PathHider, key_of
from difftest._data.manifests import RunInfo, run_from_json, run_to_json
from difftest._data.options import Options
from difftest._store.run_reader import StoredRun


def folders_named(options: Options) -> Iterator[str]:
    """The folders that messages and tracebacks of a run with these options may mention."""
    files = [*options.selection, *options.cases, *options.known_files]
    given = [*map(os.path.dirname, files), options.baseline, options.against, options.out]
    given += [
        *map(_environment_of, options.python.values()),
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ]
    return filter(os.path.isabs, [*given, str(Path(__file__).parents[2])])


def _environment_of(python: str | None) -> str:
    folder = os.path.dirname(python or "")
    return os.path.dirname(folder) if os.path.basename(folder) == "bin" else folder


def hider_for(info: RunInfo, wildcard: str = "") -> PathHider:
    environments = (_environment_of(backend.python) for backend in info.backends.values())
    named = [*folders_named(info.options), *filter(os.path.isabs, environments)]
    return PathHider({**{key_of(folder): folder for folder in named}, **info.folders}, wildcard)


def for_posting(run: StoredRun, wildcard: str = "") -> StoredRun:
    """The same run, with a reader that takes those paths out of all that it reads."""
    hide = hider_for(run.info, wildcard).values
    return replace(run, info=run_from_json(hide(run_to_json(run.info))), treat=hide)
