"""Source by which a script finds the user's files, without holding an absolute path that would be posted with it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from difftest._data.folders import PROJECT, home, in_project, key_of

_LOCATE = """\
import json, os, pathlib, sys; here = pathlib.Path(globals().get("__file__", "repro.py")).resolve(); manifest = here.parent / "../../run.json"
folders = json.loads(manifest.read_bytes()).get("folders", {{}}) if manifest.exists() else {{}}
project = next((os.path.abspath(f) for f in ({places}, *here.parents) if pathlib.Path(f, {name!r}).exists()), "") or sys.exit({lacking!r})
"""  # noqa: E501
# Such an entry gets a stand-in that imports from the same folder. A module's `__file__` stays as it is.
_RESPELLING = r"""# MindSpore cannot compile while sys.path, or the file name of a function, is not UTF-8.
import importlib.machinery, importlib.util, linecache, os, pkgutil
def respell(Loader=importlib.machinery.SourceFileLoader):
    escaped = lambda path: str(path).encode(errors="backslashreplace").decode()
    def get_code(loader, module):
        if escaped(loader.path) == loader.path: return super(Loader, loader).get_code(module)
        name, text = escaped(loader.path.removeprefix(os.getcwd() + os.sep)), importlib.util.decode_source(loader.get_data(loader.path))
        linecache.cache[name] = (len(text), None, text.splitlines(True), name)
        return compile(text, name, "exec", dont_inherit=True)
    sys.path_importer_cache.update({escaped(entry): pkgutil.get_importer(entry) for entry in sys.path if escaped(entry) != str(entry)})
    Loader.get_code, sys.path[:] = get_code, dict.fromkeys(map(escaped, sys.path))
respell()
"""  # noqa: E501


class Located(NamedTuple):
    source: str  # binds `project`, the absolute path of a folder, and the run's `folders`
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
    advice = f"Run this script in the folder that has {name!a}, or leave it in its run's folder."
    source = _LOCATE.format(places=places, name=name, lacking=advice)
    return Located(f"# {advice}\n{source}", name, bool(relative))
