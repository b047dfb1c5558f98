import contextlib

import pytest

from difftest._workers import backends


@pytest.fixture(scope="module")
def numpy():
    with contextlib.closing(backends.find("numpy")) as backend:
        backend.launch(install=False)
        backend.await_ready()
        yield backend
