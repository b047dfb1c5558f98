"""A run's options, from the user, the configuration and the defaults, in that order."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest._checks import check_names
from difftest._data.arrays import DTYPES
from difftest._data.errors import UsageError, choose, unknown
from difftest._data.options import Options, Trait
from difftest._data.outcomes import DEVICES, MODES
from difftest._plan.selection import is_file_name
from difftest._store.toml_files import line_of, parse_toml
from difftest._workers.backends import adapter_class, canonical_name, entry_points
from difftest._workers.capacity import jobs_at_hand

MAX_JOBS = 512
_DEFAULTS = Options()
_CHOICES = {"devices": DEVICES, "modes": MODES, "checks": check_names(), "dtypes": DTYPES}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_DAY = 86_400
_RANGES = {
    "seed": (0, 2**63),
    "jobs": (1, MAX_JOBS),
    "workers_per_card": (1, MAX_JOBS),
    "timeout": (0.001, _DAY),
    "shrink_seconds": (0, _DAY),
    "cache_gigabytes": (0.0001, 10_000),
}
_PATHS = _DEFAULTS.having(Trait.PATH).keys()


def resolve(given: Mapping[str, Any], base: Options | None = None) -> Options:
    """`base`, or else the configuration, overridden by what the user gave. `given` may hold None for what was left out."""
    options = base or configured()
    merged = {name: _converted(name, value, Path.cwd()) for name, value in given.items() if value is not None}
    for name in ("python", "adapters"):
        merged[name] = {**getattr(options, name), **merged.get(name, {})}
    merged["known_files"] = tuple(dict.fromkeys([*options.known_files, *merged.get("known_files", ())]))
    if base and "backends" in merged and base.reference not in merged["backends"]:
        merged.setdefault("reference", "")
    return _with_backends(replace(options, **merged))


def _with_backends(options: Options) -> Options:
    def canonical(name: str) -> str:
        return canonical_name(name, options.adapters)

    def role(name: str) -> str:
        base = name.partition("@")[0]
        return adapter_class(choose("backend", options.adapters.get(base, base), entry_points())).role

    backends = [canonical(name) for name in options.backends]
    if not backends:
        # Beside a recording, only the reference is needed.
        defaults = [name for name in entry_points() if adapter_class(name).default]
        backends = [name for name in defaults if not options.against or role(name) == "reference"]
        backends.sort(key=lambda name: (role(name) == "reference", len(name)))
    if options.reference:
        reference = canonical(options.reference)
    else:
        reference = next((name for name in backends if role(name) == "reference"), backends[0])
    return replace(
        options,
        backends=tuple(dict.fromkeys([*backends, reference])),
        reference=reference,
        python={canonical(name): path for name, path in options.python.items()},
        jobs=options.jobs or jobs_at_hand(),
    )


def _converted(name: str, value: Any, folder: Path) -> Any:
    if name not in vars(_DEFAULTS):
        raise unknown("option", name, vars(_DEFAULTS))
    default = getattr(_DEFAULTS, name)
    if isinstance(default, tuple):
        return _listed(name, value, folder)
    if isinstance(default, dict):
        pairs = value if isinstance(value, Mapping) else dict(map(_pair, _listed(name, value, folder)))
        # A bare name is looked for on PATH.
        return {
            key: _path(text, folder) if name == "python" and os.sep in str(text) else str(text)
            for key, text in pairs.items()
        }
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if type(value) is not type(default) and (type(value), type(default)) != (int, float):
        raise UsageError(f"{name} takes {_TYPE_NAMES[type(default)]}, not {value!r}")
    _check_range(name, value)
    return _path(value, folder) if name in _PATHS and value else value


def _check_range(name: str, value: Any) -> None:
    if name in _RANGES and not _RANGES[name][0] <= value <= _RANGES[name][1]:
        raise UsageError(f"{name} must be from {_RANGES[name][0]} to {_RANGES[name][1]}, not {value}")
    if name == "shard" and value:
        parts = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", value)
        if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
            raise UsageError(f"a shard is I/N with I from 1 to N, such as 2/4, not {value!r}")


def _listed(name: str, value: Any, folder: Path) -> tuple[str, ...]:
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    texts = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"{name} takes a list of names, not {value!r}")
    if name in _PATHS:
        return tuple(_path(text, folder) for text in texts)
    if name == "selection":
        return tuple(_path(text, folder) if is_file_name(text) else text.strip() for text in texts)
    if name == "python":
        return tuple(texts)
    names = [part.strip() for text in texts for part in text.split(",") if part.strip()]
    if texts and not names:
        raise UsageError(f"the list of {name} is empty")
    if name in _CHOICES:
        names = [choose(name[:-1], entry, _CHOICES[name]) for entry in names]
    return tuple(dict.fromkeys(names))


def _path(text: str, folder: Path) -> str:
    return os.path.abspath(folder / os.path.expanduser(text))


def _pair(text: str) -> tuple[str, str]:
    name, equals, path = text.partition("=")
    if not equals:
        raise UsageError(f"an interpreter is given as BACKEND=PATH, not {text!r}")
    return name.strip(), path.strip()


def configured() -> Options:
    """The options in the nearest difftest.toml, or pyproject.toml with [tool.difftest], here or above."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        for name in ("difftest.toml", "pyproject.toml"):
            if (folder / name).is_file():
                document, lines = parse_toml(folder / name)
                nested = document.get("tool", {}).get("difftest")
                if nested is not None or name == "difftest.toml":
                    return _from_table(document if nested is None else nested, folder / name, lines)
    return _DEFAULTS


def _from_table(table: dict[str, Any], path: Path, lines: list[str]) -> Options:
    values: dict[str, Any] = {}
    start = line_of(r"\s*\[tool\.difftest", lines)
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        try:
            if name == "backend":
                _add_named_backends(values, value, path.parent)
            elif name == "python":
                values[name] = {**values.get(name, {}), **_converted(name, value, path.parent)}
            else:
                values[name] = _converted(name, value, path.parent)
        except UsageError as error:
            line = line_of(rf"\s*(\[(tool\.difftest\.)?)?{re.escape(key)}\b", lines, start)
            raise UsageError(f"{path}:{line}: {error}") from None
    try:
        for name in (*values.get("backends", ()), *values.get("python", {})):
            canonical_name(name, values.get("adapters", {}))
    except UsageError as error:
        raise UsageError(f"{path}:{line_of(f'.*{re.escape(name)}', lines, start)}: {error}") from None
    return Options(**values)


def _add_named_backends(values: dict[str, Any], tables: Any, folder: Path) -> None:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError("a backend of your own is a table [backend.NAME], with adapter and python")
    for name, table in tables.items():
        for key in table.keys() - {"adapter", "python"}:
            raise unknown("backend field", key, ("adapter", "python"))
        if not re.fullmatch(r"[\w.-]+", name):
            raise UsageError(f"a backend's name has letters, digits, dots and dashes only, not {name!r}")
        adapter = choose("adapter", str(table.get("adapter", name)), entry_points())
        values.setdefault("adapters", {})[name] = adapter
        if "python" in table:
            values.setdefault("python", {}).update(_converted("python", {name: table["python"]}, folder))
