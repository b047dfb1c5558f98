"""Jobs as forks of the first process. They inherit its plan, cases and adapters, and so start at once."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import ClassVar

from difftest._data.errors import IncompleteError
from difftest._plan.plan import Plan
from difftest._run.job import Assignment, Job, Message, Send
from difftest._run.session import Session
from difftest._workers.sharing import SharedBackends

_SAFE_TO_FORK = ("numpy", "scipy", "mpmath")


def can_fork(session: Session) -> bool:
    """A fork has only one thread, and would wait for ever for a lock of another, such as a framework's."""
    try:
        multiprocessing.get_context("fork").Lock()
    except OSError:
        return False  # Some containers have no shared memory, which a pool's semaphores need.
    frameworks = (name for backend in session.manager.backends.values() for name in backend.adapter.requires)
    has_framework = any(name in sys.modules for name in frameworks if name not in _SAFE_TO_FORK)
    return (
        threading.active_count() == 1 and not has_framework and not multiprocessing.current_process().daemon
    )


class JobProcesses:
    _carry_out_here: ClassVar[Callable[[Assignment], None]]  # set in each job's process

    def __init__(self, session: Session, plan: Plan, count: int, receive: Send) -> None:
        context = multiprocessing.get_context("fork")
        self.spare, self._sending = context.Semaphore(0), context.Lock()
        self._messages, self._sender = context.Pipe(duplex=False)
        # The jobs end when this pipe closes, however the first process ends.
        self._watched, self._held = context.Pipe(duplex=False)
        # A backend's fingerprint takes a fraction of a second, which each job would spend otherwise.
        self._shared = SharedBackends(session.manager, session.cache.backend_cache)
        session.cache.backend_cache(session.manager.backends[session.options.reference])
        self._pool = ProcessPoolExecutor(count, context, self._become_job, (session, plan))
        # The pool forks all its processes for its first task, before it starts a thread.
        self._pool.submit(int)
        self._sender.close()
        self._shared.serve()
        threading.Thread(target=self._forward, args=(receive,), daemon=True).start()

    def submit(self, assignment: Assignment) -> Future[None]:
        try:
            return self._pool.submit(_carry_out, assignment)
        except BrokenProcessPool as error:
            raise self.explained(error) from None

    @staticmethod
    def explained(error: BaseException) -> BaseException:
        cause = "a job's process was ended, as the system does when memory runs out; go on with --resume"
        return IncompleteError(cause) if isinstance(error, BrokenProcessPool) else error

    def close(self) -> None:
        self._held.close()
        self._pool.shutdown(cancel_futures=True)
        self._watched.close()
        self._shared.close()

    def _forward(self, receive: Send) -> None:
        with self._messages, contextlib.suppress(EOFError, OSError):
            while True:
                receive(self._messages.recv())

    def _become_job(self, session: Session, plan: Plan) -> None:
        # A terminal signals the whole process group, and the first process decides what is kept.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        self._held.close()
        threading.Thread(target=self._end_with_the_first_process, daemon=True).start()
        # Collecting what was inherited would copy its pages.
        gc.freeze()
        self._shared.use_in_fork()
        JobProcesses._carry_out_here = partial(Job(session, plan, self.spare).carry_out, send=self._send)

    def _end_with_the_first_process(self) -> None:
        self._watched.poll(None)
        os._exit(0)

    def _send(self, message: Message) -> None:
        # After its last message a job may end without unwinding, which would lose what the user's families have printed.
        if sys.stdout:
            sys.stdout.flush()
        with self._sending:
            self._sender.send(message)


def _carry_out(assignment: Assignment) -> None:
    JobProcesses._carry_out_here(assignment)
