"""The parent process of a backend's workers. It only imports the framework, and forks."""

from __future__ import annotations

import contextlib
import gc
import os
import pkgutil
import platform
import shutil
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, NoReturn

from difftest._workers import openmp
from difftest.adapter import Adapter


def serve(setup: dict[str, Any]) -> None:
    control = Connection(setup["control"])
    _start_watchdog(setup["watchdog_pipe"], setup["scratch"])
    # Collecting garbage is a third of the cost of importing and compiling. A worker that grows is replaced.
    gc.disable()
    adapter: Adapter | None = None
    try:
        adapter = pkgutil.resolve_name(setup["adapter"])(setup["settings"])
        assert adapter
        versions = {**adapter.load(), "python": platform.python_version()}
        adapter.settings = {**adapter.settings, "versions": versions}
        # What every worker of this run would import is imported here, once.
        exec(adapter.settings.get("imports", ""), {})
        from difftest._workers.handler import RequestHandler
    except Exception as error:
        traceback.print_exc()
        # PyTorch wraps the error of a device's plugin, such as torch_npu, in one that does not repeat it.
        cause = f" Caused by: {error.__cause__}" if error.__cause__ else ""
        control.send({"failure": f"{type(error).__name__}: {error}{cause}", "versions": _installed(adapter)})
        return
    control.send({"versions": versions, "processor": platform.machine(), "missing": adapter.missing_modes()})
    runtimes = openmp.loaded_runtimes()
    while True:
        try:
            request, argument = control.recv()
        except (EOFError, OSError):
            os._exit(0)
        if request == "wait":
            control.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
            continue
        channel = recv_handle(control)
        adapter.preload(argument["mode"])
        gc.freeze()
        pid = os.fork()
        if not pid and request == "split":
            control.close()
            control = Connection(channel)
            control.send(os.getpid())
            continue
        if not pid:
            control.close()
            if threads := 1 if argument["tuned"] else argument["threads"]:
                openmp.use_threads(runtimes, threads)
            _become_worker(RequestHandler(adapter, argument), Connection(channel), argument["log"])
        os.close(channel)
        control.send(pid)


def _installed(adapter: Adapter | None) -> dict[str, str]:
    """The versions of what the adapter requires, for a framework that does not import and so cannot tell."""
    from importlib import metadata

    # A nightly is published under its package's name with "-dev" added.
    names = {name.removesuffix("-dev") for name in (adapter.requires if adapter else ())}
    found = ((name, metadata.distributions(name=name + suffix)) for name in names for suffix in ("", "-dev"))
    return {name: distribution.version for name, distributions in found for distribution in distributions}


def _start_watchdog(pipe: int, scratch: str) -> None:
    """Forks a process that kills this process group once the host's end of the pipe closes, however the host ends."""
    group = os.getpgrp()
    if os.fork():
        os.close(pipe)
        return
    os.setpgid(0, 0)
    os.closerange(0, pipe)
    os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
    os.read(pipe, 1)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _become_worker(handler: Any, connection: Connection, log: str | None) -> NoReturn:
    try:
        if log:
            descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(descriptor, 1)
            os.dup2(descriptor, 2)
        while True:
            method, arguments = connection.recv()
            for reply in getattr(handler, method)(*arguments):
                connection.send(reply)
    except (EOFError, BrokenPipeError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)
