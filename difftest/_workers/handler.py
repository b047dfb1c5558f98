"""Answers the host's requests, inside a worker."""

from __future__ import annotations

import contextlib
import gc
import inspect
import os
import pkgutil
import resource
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from difftest._data.arrays import array
from difftest._data.outcomes import Outcome
from difftest._data.steps import Step
from difftest._source.spelling import look_up
from difftest._workers.execute import ProgramRunner
from difftest._workers.import_path import import_state
from difftest._workers.installations import installed_build
from difftest.adapter import Adapter


class RequestHandler:
    """Each public generator answers a request of the host's, with a stream of replies."""

    def __init__(self, adapter: Adapter, role: dict[str, Any]) -> None:
        self.adapter, self._runner = adapter, ProgramRunner(adapter, role)
        self._servers: dict[str, Any] = {}

    def devices(self) -> Iterator[tuple[dict[str, int], dict[str, str]]]:
        yield self.adapter.devices(), self.adapter.missing_devices()

    def build(self, own_packages: Sequence[str]) -> Iterator[str]:
        """What the worker's outcomes depend on in its interpreter. It is empty if that cannot be told."""
        build, imports = installed_build(self.adapter.cached_with), import_state(own_packages)
        # Many warnings are given once in a process, so as errors they depend on the calls before.
        raises_warnings = any(option.strip().startswith("e") for option in sys.warnoptions)
        yield repr((build, imports)) if build and imports and not raises_warnings else ""

    def samples(self, source: str, name: str) -> Iterator[list[dict[str, Any]] | str]:
        try:
            yield self.adapter.samples(source, name)
        except Exception as error:
            yield f"{type(error).__name__}: {error}"

    def each(self, steps: Sequence[Step]) -> Iterator[Outcome]:
        """A reply for each step as it ends, so that the first one missing names the call that crashed."""
        for step in steps:
            yield self._runner.run([step])[0]

    def together(self, steps: Sequence[Step]) -> Iterator[list[Outcome]]:
        yield self._runner.run(steps)

    def probe(self, step: Step, log: str) -> Iterator[tuple[str, list[str]] | Outcome]:
        """The op's documentation and parameters, then the step's outcome. Its primitives are named in the file `log`."""
        if not self._runner.namespace:
            self._runner.prepare()
            # A release may lack what the adapter uses for this. Causes are then joined without primitives.
            with contextlib.suppress(AttributeError, ImportError, OSError):
                self.adapter.log_primitives()
        function = look_up(self._runner.spell([step])[0][0], self._runner.namespace)
        yield (self.adapter.documentation(function), _positional_names(function)) if function else ("", [])
        with open(log, "ab") as file:
            os.dup2(file.fileno(), 2)
        yield self._runner.run([step])[0]

    def script(self, path: str, observed: str) -> Iterator[Outcome]:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        sys.dont_write_bytecode = True
        # These two are as in a process of the script's own.
        gc.enable()
        sys.path.insert(0, os.path.dirname(path))
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as error:
            yield Outcome("raised", message=str(error), error_type="SystemExit")
        except Exception as error:
            failed = Outcome("raised", message=self._runner.message(error), error_type=type(error).__name__)
            frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            with contextlib.suppress(Exception):
                names = next(frame.f_globals for frame in frames if frame.f_code.co_filename == path)
                values = np.asarray(eval(observed, names))
                failed = replace(failed, value=array(values, values.dtype.name))
            yield failed
        else:
            yield Outcome("ok")

    def serve(self, server: str, method: str, *arguments: Any) -> Iterator[Any]:
        """Hands a request to a feature's own server. `server` names its class, as "module:Class"."""
        if server not in self._servers:
            server_class = pkgutil.resolve_name(server)
            self._runner.prepare()
            self._servers[server] = server_class(
                self.adapter, self._runner.device, self._runner.mode, self._runner
            )
        yield self._servers[server].answer(method, *arguments)

    def spell(self, steps: Sequence[Step]) -> Iterator[list[tuple[str, str]]]:
        """The spellings and expressions of a program that killed its worker, and so never reported them."""
        self._runner.prepare()
        yield self._runner.spell(steps)


def _positional_names(function: Any) -> list[str]:
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    return []
