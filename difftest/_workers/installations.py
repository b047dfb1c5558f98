"""Tells one installed build of a framework from any other, inside its worker."""

from __future__ import annotations

import csv
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from importlib import metadata


def installed_build(packages: Sequence[str]) -> str:
    """A digest of their files' sizes and times. It is empty if one is editable, or was not installed from a wheel."""
    digest = hashlib.sha256(sys.version.encode())
    for name in packages:
        try:
            distribution, spec = metadata.distribution(name), importlib.util.find_spec(name)
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            root = os.fspath(distribution.locate_file(""))  # type: ignore[call-overload]
            paths = [
                os.path.join(root, row[0])
                for row in csv.reader((distribution.read_text("RECORD") or "").splitlines())
            ]
            # A source tree on the path may shadow the installed package.
            if not spec or spec.origin not in paths or (origin and not origin["url"].endswith(".whl")):
                return ""
            states = (os.stat(path) for path in paths if path.endswith((".py", "RECORD")) or ".so" in path)
            digest.update(repr([(state.st_size, state.st_mtime_ns) for state in states]).encode())
        except (metadata.PackageNotFoundError, LookupError, OSError, ValueError):
            return ""
    return digest.hexdigest()
