"""`python.py SOCKET FILE ARGUMENT...` runs the file as Python would, in a fork of a process that has made its imports.

`python.py --serve DESCRIPTOR PID MODULE...` is that process. It ends when the session does. A `MODULE:FUNCTION` is called.
"""

import contextlib
import json
import os
import signal
import socket
import sys

_LONGEST_REQUEST = 2**20


def ask(address, arguments):
    request = {"argv": arguments, "folder": os.getcwd(), "variables": dict(os.environ), "umask": os.umask(0)}
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(address)
        socket.send_fds(connection, [json.dumps(request).encode()], [0, 1, 2])
        status = int(connection.recv(32))
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(listener, session):
    """It returns only in a fork, with the request that this is to run."""
    listener.settimeout(1)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        try:
            os.kill(session, 0)
        except ProcessLookupError:
            sys.exit()
        with contextlib.suppress(TimeoutError), listener.accept()[0] as connection:
            request, descriptors, *_ = socket.recv_fds(connection, _LONGEST_REQUEST, 3)
            if not os.fork():
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                if pid := os.fork():
                    _report_end(pid, connection, descriptors)
                for number, descriptor in enumerate(descriptors):
                    os.dup2(descriptor, number)
                    os.close(descriptor)
                return json.loads(request)
            for descriptor in descriptors:
                os.close(descriptor)


def _report_end(pid, connection, descriptors):
    try:
        for descriptor in descriptors:
            os.close(descriptor)
        connection.sendall(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])).encode())
    finally:
        os._exit(0)


def main(first, *arguments):
    if first != "--serve":
        return ask(first, arguments)
    import gc
    import pkgutil
    import runpy
    import tempfile

    descriptor, session, *modules = arguments
    gc.disable()
    for module in modules:
        if callable(found := pkgutil.resolve_name(module)):
            found()
    gc.freeze()
    gc.enable()
    request = serve(socket.socket(fileno=int(descriptor)), int(session))
    # The server's own streams remember that they are files.
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    os.chdir(request["folder"])
    os.umask(request["umask"])
    os.environ.clear()
    os.environ.update(request["variables"])
    tempfile.tempdir, sys.argv = None, request["argv"]
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
