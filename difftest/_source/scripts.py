"""The opening lines of every script."""

from __future__ import annotations

import os
from pathlib import Path

from difftest._data.findings import what_its_script_does
from difftest._data.folders import PathHider, home, in_project
from difftest._data.outcomes import BackendInfo, Target
from difftest._source.locating import locate
from difftest.adapter import Adapter

SCRIPT, DATA_FILE = "repro.py", "arrays.npz"
# With this line the first thing that a script prints is its error or crash, and not warnings or a traceback.
_ERROR_FIRST = (
    'warnings.simplefilter("ignore"); faulthandler.enable(); sys.excepthook = lambda kind, error, trace: '
    'print(kind.__name__, ": ", str(error).strip("- \\n"), "\\n", *traceback.format_tb(trace), sep="", file=sys.stderr)'
)


def opening(
    adapter: Adapter, info: BackendInfo, target: Target, check: str, headline: str, label: str = ""
) -> list[str]:
    seen = f"Seen with {info.version_text} on {info.processor}."
    return [
        _comment(headline),
        _comment(f"{seen} {what_its_script_does(label).capitalize()}."),
        *([_adding_to_a_script(info.packages)] if info.packages else []),
        "import numpy as np; from numpy import inf, nan; import faulthandler, sys, traceback, warnings",
        "; ".join(filter(None, (adapter.quiet, _ERROR_FIRST))),
        adapter.prelude(),
        adapter.preamble(target.device, target.mode, check),
    ]


def _adding_to_a_script(folder: str) -> str:
    relative = in_project(folder, os.getcwd(), home())
    if relative and not Path(home()).is_relative_to(Path.cwd()):
        return locate(folder).source + _adding(f"os.path.join(project, {relative!r})")
    if Path(folder).is_relative_to(home()):
        return _adding(f"os.path.expanduser({os.path.join('~', os.path.relpath(folder, home()))!r})")
    return adding_packages(folder)


def adding_packages(folder: str) -> str:
    """Source that puts a folder after the standard library and before the installed packages. It must precede NumPy."""
    return _adding(repr(folder))


def _adding(folder: str) -> str:
    return (
        f"import os, site, sys; added = {folder}\n"
        'installed = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]\n'
        "sys.path.insert(min(installed, default=len(sys.path)), added); site.addsitedir(added)"
    )


def with_hidden_paths(script: bytes, hider: PathHider) -> bytes:
    """The script, whose first line may quote an error with the user's paths in it."""
    headline, newline, rest = script.partition(b"\n")
    return hider.text(headline.decode(errors="replace")).encode() + newline + rest


def _comment(text: str) -> str:
    # Python would take "coding:" in the first two lines for the name of the file's encoding.
    return "# " + "".join(char if char.isprintable() else " " for char in text).replace("coding", "coding ")
