"""The releases of a backend that the package index offers."""

import re

from packaging.version import Version

from difftest._data.errors import IncompleteError, UsageError
from difftest._workers import environments
from difftest._workers.backends import Backend

MAX_RELEASES = 100
_RESOLVE = ("pip", "compile", "-", "--no-deps", "--no-header", "--no-annotate", "--prerelease=disallow")


def offered(backend: Backend) -> list[str]:
    """The stable releases that the backend's adapter drives and can build an environment for, oldest first."""
    environment = backend.adapter.environment(None)
    if environment is None or not backend.adapter.requires:
        raise UsageError(
            f"difftest builds no environment for {backend.name}, so name --releases and their --python"
        )
    package, specifier = next(iter(backend.adapter.requires.items()))
    version = environment.pythons[0]
    python = ["--python-version" if re.fullmatch(r"[\d.]+", version) else "--python", version]
    found: list[str] = []
    # uv cannot list versions, but it gives the newest that fits, from every index and folder that it would install from.
    with environments.lock("index"):
        while len(found) < MAX_RELEASES:
            bounds = filter(None, [specifier, *(f"!={release}" for release in found)])
            requirement = package + ",".join(bounds)
            done = environments.run_uv([*_RESOLVE, *python], {}, input=requirement, capture_output=True)
            if newest := re.search(r"==(\S+)", done.stdout):
                found.append(Version(newest[1]).public)
            elif found and "No solution found" in done.stderr:
                break
            else:
                cause = " ".join(done.stderr.split())
                raise IncompleteError(
                    f"cannot list the releases of {package}, so name --releases. uv says: {cause}"
                )
    return [release for release in sorted(found, key=Version) if backend.adapter.environment(release)]
