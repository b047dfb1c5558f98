"""The parent of a backend's workers. It only imports the framework, and forks."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import pickle
import platform
import shutil
import signal
import socket
import sys
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recvfds
from typing import Any, NoReturn

from difftest._workers import openmp
from difftest.adapter import Adapter


def send(connection: Connection, message: Any) -> None:
    connection.send_bytes(pickle.dumps(message, protocol=4))


def receive(connection: Connection) -> Any:
    return pickle.loads(connection.recv_bytes())


def serve(setup: dict[str, Any]) -> None:
    control = Connection(setup["control"])
    _die_with_host(setup["lifeline"], setup["scratch"])
    # Collecting garbage is a third of the cost of importing and compiling. A worker that grows is replaced.
    gc.disable()
    adapter: Adapter | None = None
    try:
        module, _, name = setup["adapter"].partition(":")
        adapter = getattr(importlib.import_module(module), name)(setup["settings"])
        assert adapter
        versions = {**adapter.load(), "python": platform.python_version()}
        adapter.settings = {**adapter.settings, "versions": versions}
        from difftest._workers import execute
    except Exception as error:
        traceback.print_exc()
        send(control, {"failure": f"{type(error).__name__}: {error}", "versions": _installed(adapter)})
        return
    send(control, {"versions": versions, "processor": platform.machine(), "missing": adapter.missing_modes()})
    runtimes = openmp.loaded_runtimes()
    while True:
        request, argument = receive(control)
        if request == "wait":
            send(control, os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
            continue
        with socket.socket(fileno=os.dup(control.fileno())) as carrier:
            [channel] = recvfds(carrier, 1)
        adapter.preload(argument["mode"])
        gc.freeze()
        pid = os.fork()
        if not pid:
            control.close()
            if argument["tuned"]:
                openmp.use_one_thread(runtimes)
            _become_worker(execute.RequestHandler(adapter, argument), Connection(channel), argument["log"])
        os.close(channel)
        send(control, pid)


def _installed(adapter: Adapter | None) -> dict[str, str]:
    """The versions of what the adapter requires, for a framework that does not import and so cannot tell."""
    from importlib import metadata

    # A nightly is published under its package's name with "-dev" added.
    names = {name.removesuffix("-dev") for name in (adapter.requires if adapter else ())}
    found = ((name, metadata.distributions(name=name + suffix)) for name in names for suffix in ("", "-dev"))
    return {name: distribution.version for name, distributions in found for distribution in distributions}


def _die_with_host(lifeline: int, scratch: str) -> None:
    """A process waits for the host's end of a pipe to close, however the host ends, then ends the group."""
    group = os.getpgrp()
    if os.fork():
        os.close(lifeline)
        return
    os.setpgid(0, 0)
    os.closerange(0, lifeline)
    os.closerange(lifeline + 1, os.sysconf("SC_OPEN_MAX"))
    os.read(lifeline, 1)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _become_worker(executor: Any, connection: Connection, log: str | None) -> NoReturn:
    try:
        if log:
            descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(descriptor, 1)
            os.dup2(descriptor, 2)
        while True:
            method, arguments = receive(connection)
            for reply in getattr(executor, method)(*arguments):
                send(connection, reply)
    except (EOFError, BrokenPipeError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)
