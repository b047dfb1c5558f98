"""What `difftest exec` does inside the backend's interpreter: its start-up hook, and a pytest plugin.

It runs on Python 3.9 with only the standard library. PYTEST_DONT_REWRITE: it is imported before pytest.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import site
import sys
from importlib.machinery import PathFinder
from typing import Any

PRELUDE_MODULE = "_difftest_prelude"
UPSTREAM_MARKS = {
    "level0": "a test of the first tier",
    "env_onecard": "needs one device",
    "platform_x86_cpu": "runs on an x86 CPU",
    "platform_x86_gpu_training": "runs on a GPU of an x86 machine",
}


class _PreludeTrigger:
    """Runs the prelude just before the framework's import, so that other programs do not pay for it."""

    def __init__(self, framework: str) -> None:
        self.framework = framework

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == self.framework:
            importlib.import_module(PRELUDE_MODULE)


def enter(folder: str, prefix: str, additions: str, framework: str) -> None:
    """Called by the `sitecustomize` in `folder`, so by each Python that the command starts."""
    # The command may start other interpreters too, for which the additions were not built.
    if os.path.realpath(sys.prefix) == prefix:
        if additions:
            site.addsitedir(additions)  # last on the path, so that it shadows nothing
        if framework:
            sys.meta_path.insert(0, _PreludeTrigger(framework))
    _run_shadowed_sitecustomize(folder)


def _run_shadowed_sitecustomize(folder: str) -> None:
    later = sys.path[sys.path.index(folder) + 1 :] if folder in sys.path else []
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def pytest_configure(config: Any) -> None:
    for name, meaning in UPSTREAM_MARKS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
