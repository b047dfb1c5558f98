"""The `difftest` command, with its backends' parents forked from the session's servers where that is possible."""

import contextlib
import hashlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import filelock
import psutil

FOLDER_VARIABLE = "DIFFTEST_TESTS_PRELOADING"
_ADAPTERS = (
    "difftest_backends.torch.adapter:Torch",
    "difftest_backends.ms.adapter:MindSpore",
    "difftest_backends.mindtorch.adapter:MindTorch",
)
_Popen = subprocess.Popen


def describe_session(folder, search_paths):
    """Servers are for commands that have this process's environment, but for a PYTHONPATH among `search_paths`."""
    session = {"pid": os.getpid(), "variables": _read_at_import(os.environ), "search_paths": search_paths}
    (folder / "session.json").write_text(json.dumps(session))


def _read_at_import(variables):
    others = (FOLDER_VARIABLE, "PYTEST_", "PLANTED_", "TMPDIR", "PYTHONPATH", "OPENBLAS_", "LINES", "COLUMNS")
    return {name: value for name, value in variables.items() if not name.startswith(others)}


def _is_usual(variables):
    session = _session()
    search_path = variables.get("PYTHONPATH", "")
    return _read_at_import(variables) == session["variables"] and search_path in session["search_paths"]


def _session():
    return json.loads(Path(os.environ[FOLDER_VARIABLE], "session.json").read_text())


def _address(key, start):
    """The socket of the server with that key, which `start` is called to make if there is none."""
    address = Path(os.environ[FOLDER_VARIABLE], hashlib.sha256(repr(key).encode()).hexdigest()[:12])
    with filelock.FileLock(f"{address}.lock"):
        if not address.exists():
            start(address)
    return address


def python_with(modules, variables):
    """The words that run a file as `python -P` does. Where they can, they spare it the import of these modules."""
    if not _is_usual(variables):
        return [sys.executable, "-P"]
    program = str(Path(__file__).with_name("python.py"))

    def words(listener):
        return [sys.executable, "-P", program, "--serve", listener, str(_session()["pid"]), *modules]

    def start(address):
        _start_server(address, socket.SOCK_SEQPACKET, words, variables)

    return [sys.executable, "-IS", program, str(_address((modules, variables.get("PYTHONPATH")), start))]


class ForkedParent:
    """As much of a `Popen` as a backend's parent needs."""

    def __init__(self, pid):
        self.pid, self.returncode = pid, None

    def wait(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(self.pid).wait()
        self.returncode = 0  # Only its server could have read the real one.
        return self.returncode


class PreloadingPopen(_Popen):
    def __new__(cls, words, *arguments, **options):
        is_parent = isinstance(words, list) and len(words) == 4 and str(words[2]).endswith("bootstrap.py")
        return (is_parent and _forked(words, options["env"], options["stdout"])) or super().__new__(cls)


def _forked(words, variables, log):
    *interpreter, bootstrap, text = words
    setup = json.loads(text)
    module, _, name = setup["adapter"].partition(":")
    bases = (f"{base.__module__}:{base.__name__}" for base in getattr(sys.modules[module], name).__mro__)
    adapter = next((base for base in bases if base in _ADAPTERS), None)
    is_usual = _is_usual(variables) and not setup["adding_packages"]
    # Only mindtorch has an interpreter of its own, unless the test is about another.
    if not (adapter and is_usual and (interpreter[0] == sys.executable) != adapter.endswith("MindTorch")):
        return None
    packages = {name: path for name, path in setup["packages"].items() if name.startswith("difftest")}
    arguments = json.dumps([bootstrap, adapter, packages, _session()["pid"]])

    def server(listener):
        return [*interpreter, str(Path(__file__).with_name("server.py")), listener, arguments]

    key = interpreter, adapter, variables.get("PYTHONPATH", ""), variables.get("OPENBLAS_NUM_THREADS")
    address = _address(key, lambda address: _start_server(address, socket.SOCK_STREAM, server, variables))
    own = {name: value for name, value in variables.items() if name.startswith(("PLANTED_", "TMPDIR"))}
    descriptors = [setup["control"], setup["watchdog_pipe"], log if isinstance(log, int) else log.fileno()]
    # A server whose import failed is gone. The command's own interpreter then shows why.
    with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(address))
        socket.send_fds(connection, [json.dumps({"setup": setup, "variables": own}).encode()], descriptors)
        return ForkedParent(int(connection.recv(32)))
    return None


def _start_server(address, kind, words, variables):
    """`words` gives the command, from the descriptor that it is to listen on."""
    with socket.socket(socket.AF_UNIX, kind) as listener, open(f"{address}.log", "wb") as log:
        listener.bind(str(address))
        listener.listen(64)
        _Popen(
            words(str(listener.fileno())),
            cwd=address.parent,
            env={
                **{name: value for name, value in variables.items() if not name.startswith("PLANTED_")},
                "TMPDIR": str(address.parent),
            },
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )


if __name__ == "__main__":
    from difftest._cli.main import main

    subprocess.Popen = PreloadingPopen
    main()
