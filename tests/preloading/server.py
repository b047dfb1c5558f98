"""Holds an imported framework, and forks a backend's parent for each request. It runs on Python 3.9."""

import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import tempfile


def serve(listener, bootstrap, adapter_name, packages, session):
    gc.disable()
    sys.meta_path.insert(0, runpy.run_path(bootstrap)["LocatedPackages"](packages))
    module, _, name = adapter_name.partition(":")
    adapter = getattr(importlib.import_module(module), name)({})
    adapter.settings = {"versions": adapter.load()}
    for mode in adapter.modes:
        adapter.preload(mode)
    # PyTorch has put its compiler's cache in our temporary folder. Each parent must find one in its own.
    os.environ.pop("TORCHINDUCTOR_CACHE_DIR", None)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(1)
    while _is_running(session):
        with contextlib.suppress(socket.timeout), listener.accept()[0] as connection:
            request, descriptors, *_ = socket.recv_fds(connection, 2**16, 3)
            if not os.fork():
                listener.close()
                _become_parent(connection, bootstrap, json.loads(request), *descriptors)
            for descriptor in descriptors:
                os.close(descriptor)


def _is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def _become_parent(connection, bootstrap, request, control, watchdog_pipe, log):
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        connection.sendall(str(os.getpid()).encode())
        connection.close()
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.chdir(request["setup"]["scratch"])
        os.environ.update(request["variables"])
        tempfile.tempdir = None
        sys.argv = [
            bootstrap,
            json.dumps({**request["setup"], "control": control, "watchdog_pipe": watchdog_pipe}),
        ]
        runpy.run_path(bootstrap, run_name="__main__")
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), *json.loads(sys.argv[2]))
