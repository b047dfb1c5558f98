"""What every script opens with: its heading, its imports, and the settings that its bug needs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from difftest._data.findings import NOT_SHOWN, UNSTABLE
from difftest._data.folders import home, in_project
from difftest._data.outcomes import BackendInfo, Target
from difftest._source.formatting import comment
from difftest._source.locating import locate
from difftest.adapter import Adapter

SCRIPT, DATA_FILE = "repro.py", "arrays.npz"
LOAD_DATA = f"from pathlib import Path\ndata = np.load(Path(__file__).with_name({DATA_FILE!r}))"
_DEVICES = {"cpu": "CPU", "gpu": "GPU", "ascend": "Ascend"}
_WARNINGS = {UNSTABLE: "It does not fail on every run.", NOT_SHOWN: "This script does not show it."}
_ADDING = """\
import os, site, sys
# These packages come after the standard library, and before the installed ones.
added = {}
installed = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
sys.path.insert(min(installed, default=len(sys.path)), added)
site.addsitedir(added)
"""


def heading(headline: str, adapter: Adapter, info: BackendInfo, target: Target, label: str = "") -> str:
    (package, version), *others = info.versions.items() or [(target.backend, "")]
    below = "".join(f" on {name} {release}" for name, release in others[-2::-1][:1] if name != "numpy")
    mode = adapter.scripts.mode_names.get(target.mode, f"{target.mode} mode")
    seen = f"{adapter.title or package} {version}{below}, {_DEVICES[target.device]}, {mode}."
    lines = comment(f"{headline}."), comment(f"{seen} {_WARNINGS.get(label, '')}")
    one = comment(f"{headline}. {seen} {_WARNINGS.get(label, '')}")
    return ("\n".join(lines) if "\n" in one else one) + "\n"


def opening(adapter: Adapter, info: BackendInfo, target: Target, check: str, omitted: Iterable[str]) -> str:
    """The worker's preamble, without the settings that are `omitted`."""
    preamble = adapter.preamble(target.device, target.mode, check)
    for setting in omitted:
        preamble = preamble.replace(setting, "")
    packages = _adding_to_a_script(info.packages) if info.packages else ""
    return "\n".join(
        part.rstrip() for part in (packages, "import numpy as np", adapter.prelude(), preamble) if part
    )


def needed_settings(settings: Sequence[str], shows: Callable[[Sequence[str]], bool]) -> Sequence[str] | None:
    """The fewest of the settings with which a script shows its bug. None if even all of them do not help."""
    likeliest = next(filter(shows, dict.fromkeys([(), tuple(settings[:1])])), None)
    if likeliest is not None or len(settings) < 2 or not shows(settings):
        return likeliest
    if single := next(filter(shows, zip(settings[1:])), None):
        return single
    for setting in reversed(settings):
        fewer = [other for other in settings if other != setting]
        settings = fewer if len(fewer) > 1 and shows(fewer) else settings
    return settings


def _adding_to_a_script(folder: str) -> str:
    relative = in_project(folder, os.getcwd(), home())
    if relative and not Path(home()).is_relative_to(Path.cwd()):
        return locate(folder).source + _ADDING.format(f"str(project / {relative!r})")
    if Path(folder).is_relative_to(home()):
        return _ADDING.format(f"os.path.expanduser({os.path.join('~', os.path.relpath(folder, home()))!r})")
    return adding_packages(folder)


def adding_packages(folder: str) -> str:
    """Source that puts a folder after the standard library and before the installed packages. It must precede NumPy."""
    return _ADDING.format(repr(folder))
