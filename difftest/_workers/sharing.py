"""Lets forks of the host use its backends, so that each framework is imported once however many jobs there are."""

import contextlib
import socket
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from difftest._data.errors import IncompleteError
from difftest._workers.backend_manager import BackendManager
from difftest._workers.backends import Backend
from difftest._workers.client import Control
from difftest._workers.parents import SharedParent


class SharedBackends:
    """Make it before the forks. Then the host calls `serve`, and each fork `use_in_fork`."""

    def __init__(self, manager: BackendManager, prepare: Callable[[Backend], object]) -> None:
        """`prepare` does in the host what each fork would otherwise do with a helper."""
        self._manager, self._prepare = manager, prepare
        # A request is one end of a new connection, so that the forks' requests and replies cannot mix.
        self._requests, self._address = socket.socketpair(type=socket.SOCK_DGRAM)

    def serve(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with self._address, contextlib.suppress(OSError):
            self._address.send(b".")

    def _accept(self) -> None:
        with self._requests:
            while descriptors := socket.recv_fds(self._requests, 1, 1)[1]:
                # Starting a helper takes seconds, and other requests need not wait for it.
                threading.Thread(target=self._answer, args=descriptors, daemon=True).start()

    def _answer(self, descriptor: int) -> None:
        # If this fails the connection closes, which the fork takes for the backend's end.
        with Connection(descriptor) as connection, contextlib.suppress(EOFError, OSError, IncompleteError):
            match connection.recv():
                case ("control", name, mode):
                    parent = self._manager.launched[name].parent
                    assert parent
                    parent.control(mode).split(mode, descriptor)
                case ("helper", kind, python):
                    if helper := self._manager.helper(kind, python):
                        self._prepare(helper)
                    traits = helper and helper.parent and helper.parent.traits
                    connection.send(helper and (replace(helper, parent=None), traits))

    def use_in_fork(self) -> None:
        # Dropping the host's own objects would have Python wait for processes that are not this one's children.
        self._inherited = [backend.parent for backend in self._manager.launched.values()]
        for backend in self._manager.launched.values():
            if backend.parent:
                backend.parent = SharedParent(backend.parent.traits, partial(self._control, backend.name))
        self._manager.start_helper = self._helper

    def _ask(self, *request: object) -> tuple[Any, Connection]:
        ours, theirs = socket.socketpair()
        connection = Connection(ours.detach())
        try:
            with theirs:
                socket.send_fds(self._address, [b"?"], [theirs.fileno()])
            connection.send(request)
            return connection.recv(), connection
        except (EOFError, OSError):
            raise IncompleteError("a backend's parent process has ended") from None

    def _control(self, name: str, mode: str) -> Control:
        return Control(*self._ask("control", name, mode))

    def _helper(self, kind: str, python: str | None) -> Backend | None:
        reply, connection = self._ask("helper", kind, python)
        connection.close()
        if reply is None:
            return None
        helper, traits = reply
        helper.parent = SharedParent(traits, partial(self._control, helper.name))
        self._manager.launched[helper.name] = helper
        return self._manager.launched[helper.name]
