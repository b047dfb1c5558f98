"""Temporary folders that go when this process does, however it ends."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from difftest._data.files import writing

# `read` returns once the pipe closes. A worker that is being killed may still add a file, hence the second try.
_REMOVER = 'trap "" HUP INT TERM; read -r line; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A shell removes the folder, because a program that uses the Python API may die of a signal without unwinding."""
    with writing(Path("the temporary folder")):
        folder = tempfile.mkdtemp(prefix="difftest-")
    remover = subprocess.Popen(
        ["/bin/sh", "-c", _REMOVER, "sh", folder],
        cwd="/",
        env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield Path(folder)
    finally:
        remover.communicate(b"\n")
