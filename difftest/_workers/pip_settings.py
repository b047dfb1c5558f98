"""The settings that `pip install` would use, as pip itself reports them."""

import ast
import os
import re
import subprocess
import sys

from difftest._data.errors import IncompleteError

# `pip config` obeys these settings too, and would then print nothing, or only one file's part.
_NEUTRAL = {f"PIP_{name}": "0" for name in ("QUIET", "VERBOSE", "USER", "GLOBAL", "SITE")}
_SECTIONS = ("global", "install", ":env:")  # a later one wins
_SYNONYMS = {"default-timeout": "timeout", "pypi-url": "index-url"}


def read() -> dict[str, str]:
    # With -P, a pip.py in the user's folder is not taken for pip.
    command = [sys.executable, "-P", "-m", "pip", "config", "list"]
    variables = {**os.environ, **_NEUTRAL, "PYTHONIOENCODING": "utf-8:surrogateescape"}
    done = subprocess.run(
        command, env=variables, capture_output=True, encoding="utf-8", errors="surrogateescape"
    )
    if done.returncode:
        cause = " ".join((done.stdout + done.stderr).split())
        raise IncompleteError(f"pip's settings name the package index, and `pip config list` fails: {cause}")
    settings = {}
    for section in _SECTIONS:
        for name, literal in re.findall(rf"^{section}\.([\w-]+)=(.+)$", done.stdout, re.MULTILINE):
            if value := ast.literal_eval(literal).strip():
                settings[_SYNONYMS.get(name, name)] = value
    return settings
