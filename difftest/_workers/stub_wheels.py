"""Wheels of metadata alone, which tell uv's resolver what an interpreter has installed.

An installed package need not be on any index: it may be a local build, a vendor's wheel or a withdrawn release.
"""

import contextlib
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

_SUFFIX = "-0stub-py3-none-any.whl"  # the first part is a build tag


def write(
    folder: Path, versions: Mapping[str, str], requires: Mapping[str, Sequence[str]], kept: Collection[str]
) -> dict[str, Path]:
    """A wheel for each package with a valid version. One that is `kept` as it is requires only what its extras add."""
    wheels = {}
    for name, text in versions.items():
        try:
            version = Version(text)
        except (InvalidVersion, TypeError):
            continue
        needs = [need for need in _valid(requires[name]) if name not in kept or _extras(need)]
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += sorted({f"Provides-Extra: {extra}" for need in needs for extra in _extras(need)})
        lines += [f"Requires-Dist: {need}" for need in needs]
        stem = f"{name.replace('-', '_')}-{version}"
        wheels[name] = folder / f"{stem}{_SUFFIX}"
        with zipfile.ZipFile(wheels[name], "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "".join(f"{line}\n" for line in lines))
    return wheels


def is_one(requirement: str) -> bool:
    return requirement.endswith(_SUFFIX)


def _valid(lines: Sequence[str]) -> Iterator[Requirement]:
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            need = Requirement(line)
            need.url = None  # what it named is installed, and uv takes no address from an index's package
            yield need


def _extras(need: Requirement) -> list[str]:
    return re.findall(r'\bextra == "([^"]+)"', str(need.marker))
