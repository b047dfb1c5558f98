"""What a reference's outcomes depend on, besides their tasks: its build, the code that drives it, and the machine."""

import contextlib
import hashlib
import os
import platform
import re
from pathlib import Path

from difftest._workers.backends import Backend
from difftest._workers.client import WorkerLost
from difftest._workers.parents import package_folders

_ASKING_SECONDS = 60
# These variables set up the interpreter and its libraries, choose among their kernels, or set their threads.
_VARIABLES = re.compile(
    r"_?(PYTHON|TORCH|PYTORCH|FUNCTORCH)"
    r"|(AOT|AT|ATEN|BLIS|C10|CAFFE2|DNNL|DYLD|FBGEMM|GLIBC|GOMP|GOTO|KMP|LD|LRU|MALLOC|MKL|MKLDNN|MPMATH|NPY|NUMPY"
    r"|OMP|ONEDNN|OPENBLAS|SCIPY|SYMPY|VECLIB)_"
)
_PROCESSOR_LINES = re.compile(r"^(?:model name|flags|Features|CPU part)\b.*", re.MULTILINE)


def fingerprint(backend: Backend) -> str:
    """A digest for the cache's keys. It is empty for a backend whose outcomes must not be cached."""
    assert backend.parent
    build, packages = "", package_folders(backend.adapter)
    # What Inductor gives depends on the machine's C++ compiler too.
    if backend.adapter.cached_with and not backend.adapter.settings.get("inductor"):
        with contextlib.closing(backend.parent.fork()) as worker, contextlib.suppress(WorkerLost):
            build = worker.ask("build", list(packages), limit=_ASKING_SECONDS)
    if not build:
        return ""
    digest = hashlib.sha256(repr((backend.kind, build, backend.parent.traits.tuned, _machine())).encode())
    for package, folder in sorted(packages.items()):
        for path in sorted(Path(folder, package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _machine() -> list[object]:
    described = Path("/proc/cpuinfo")
    lines = _PROCESSOR_LINES.findall(described.read_text(errors="replace")) if described.exists() else []
    variables = sorted(item for item in os.environ.items() if _VARIABLES.match(item[0]))
    return [platform.machine(), platform.libc_ver(), os.cpu_count(), sorted(set(lines)), variables]
