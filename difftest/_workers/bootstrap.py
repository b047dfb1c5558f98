"""A backend's first process. It finds our packages by location, so the host's site-packages stay off its path."""

from __future__ import annotations

import json
import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


class LocatedPackages:
    def __init__(self, folders: dict[str, str]) -> None:
        self.folders = folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self.folders[name]]) if name in self.folders else None


if __name__ == "__main__":
    setup = json.loads(sys.argv[1])
    exec(setup["adding_packages"], {})
    sys.meta_path.insert(0, LocatedPackages(setup["packages"]))
    # Ascend's toolkit, CANN, has its Python packages on PYTHONPATH or in the user's site, and `-I` drops both.
    sys.path += [folder for folder in setup["last_on_path"] if folder not in sys.path]
    if not os.environ.get("PYTHONNOUSERSITE") and site.getusersitepackages() not in sys.path:
        site.addsitedir(site.getusersitepackages())

    from difftest._workers.server import serve

    serve(setup)
