"""What a worker's interpreter has besides its installed packages: code that runs at start-up, and further folders."""

from __future__ import annotations

import os
import pkgutil
import site
import sys
from collections.abc import Collection
from importlib import metadata
from pathlib import Path


def import_state(own_packages: Collection[str]) -> list[object] | None:
    """A value that changes whenever an import could give something else. None if uninstalled code could take part.

    `own_packages` are difftest's and the adapter's, which the caller accounts for wherever they are.
    """
    sites = {os.path.realpath(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())}
    standard = os.path.realpath(os.path.dirname(os.__file__))
    folders = list(dict.fromkeys(map(os.path.realpath, sys.path)))
    installed = [
        folder for folder in folders if folder in sites or standard in (folder, os.path.dirname(folder))
    ]
    others = _modules_in([folder for folder in folders if folder not in installed])
    others -= {*own_packages, "__main__"}
    if others & {*sys.modules, *_modules_in(installed)}:
        return None
    entries = sorted(path for folder in sites & {*folders} for path in Path(folder).glob("*"))
    hooks = [path for path in entries if path.suffix == ".pth" and _runs_code(path)]
    if not all(map(_came_with_an_installer, hooks)):
        return None
    for name in ("sitecustomize", "usercustomize"):
        if name in sys.modules:
            # Debian's interpreter has a sitecustomize in its standard library. Any other is the user's.
            path = Path(getattr(sys.modules[name], "__file__", None) or "")
            if os.path.realpath(path.parent) != standard:
                return None
            hooks.append(path)
    # A framework imports other packages as it runs, and some only if they are there.
    distributions = [path.name for path in entries if path.suffix in (".dist-info", ".egg-info")]
    return [sorted(others), distributions, [path.read_bytes() for path in hooks]]


def _modules_in(folders: list[str]) -> set[str]:
    return {module.name for module in pkgutil.iter_modules(folders)}


def _runs_code(path: Path) -> bool:
    return any(line.startswith((b"import ", b"import\t")) for line in path.read_bytes().splitlines())


def _came_with_an_installer(path: Path) -> bool:
    """Whether a .pth file is the one that uv and virtualenv write, or is listed in a distribution's RECORD."""
    records = (found.read_text("RECORD") or "" for found in metadata.distributions(path=[str(path.parent)]))
    return path.name == "_virtualenv.pth" or any(f"\n{path.name}," in f"\n{record}" for record in records)
