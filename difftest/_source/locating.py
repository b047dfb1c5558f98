"""Source by which a script finds the user's files, without holding an absolute path that would be posted with it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from difftest._data.folders import PROJECT, home, in_project, key_of

_LOCATE = """\
import json, sys
from pathlib import Path
# The run's manifest says where the user's files were.
here = Path(__file__).resolve()
manifest = here.parent / "../../run.json"
folders = json.loads(manifest.read_bytes()).get("folders", {{}}) if manifest.exists() else {{}}
places = [Path(place).absolute() for place in ({places}, *here.parents)]
project = next((place for place in places if (place / {name!r}).exists()), None)
if project is None:
    sys.exit({lacking})
"""
# Such an entry gets a stand-in that imports from the same folder. A module's `__file__` stays as it is.
_RESPELLING = """\
import importlib.machinery, importlib.util, linecache, os, pkgutil
# MindSpore cannot compile while sys.path, or the file name of a function, is not UTF-8.
def escaped(path):
    return str(path).encode(errors="backslashreplace").decode()
def get_code(loader, module):
    if escaped(loader.path) == loader.path:
        return super(importlib.machinery.SourceFileLoader, loader).get_code(module)
    name = escaped(loader.path.removeprefix(os.getcwd() + os.sep))
    text = importlib.util.decode_source(loader.get_data(loader.path))
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    return compile(text, name, "exec", dont_inherit=True)
importlib.machinery.SourceFileLoader.get_code = get_code
for entry in sys.path:
    if escaped(entry) != str(entry):
        sys.path_importer_cache[escaped(entry)] = pkgutil.get_importer(entry)
sys.path[:] = dict.fromkeys(map(escaped, sys.path))
"""


class Located(NamedTuple):
    source: str  # binds `project`, a folder's absolute `Path`, and the run's `folders`
    name: str  # the path relative to that folder
    in_project: bool  # whether that folder is the one in which difftest ran


def respelling(folder: str) -> str:
    """Source that must follow the adding of this folder to `sys.path`. For nearly every folder there is none."""
    return "" if folder.isprintable() else _RESPELLING


def locate(path: str) -> Located:
    """The script looks in its working folder, where its run found the file, and in the folders above itself."""
    relative = in_project(path, os.getcwd(), home())
    name = relative or Path(path).name
    # A file from outside the project is known by its last name alone, which the working folder may have too.
    stored = f'folders.get({PROJECT if relative else key_of(os.path.dirname(path))!r}, ".")'
    places = f'".", {stored}' if relative else f'{stored}, "."'
    advice = f"Run this script in the folder that has {name!a}, ", "or leave it in its run's folder."
    source = _LOCATE.format(places=places, name=name, lacking=" ".join(map(repr, advice)))
    return Located(source, name, bool(relative))
