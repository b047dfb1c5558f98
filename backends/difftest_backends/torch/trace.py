"""Runs the user's script as Python would, and starts recording when the script imports torch."""

from __future__ import annotations

import atexit
import importlib.util
import os
import runpy
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _AfterTorchImport:
    """An import hook that starts the recording. An import of ours would precede settings such as OMP_NUM_THREADS."""

    def __init__(self, setup: dict[str, Any]) -> None:
        self.setup = setup
        self.searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_record(module: ModuleType) -> None:
            execute(module)
            sys.meta_path.remove(self)
            _start(self.setup)

        spec.loader.exec_module = execute_then_record
        return spec  # type: ignore[no-any-return]


def _start(setup: dict[str, Any]) -> None:
    from difftest_backends.torch.trace_mode import TraceMode

    mode = TraceMode(setup)
    mode.__enter__()
    mode.watch_layers_and_optimizers()
    # The trace is closed only at exit, since the script's own exit handlers may still use tensors.
    atexit.register(mode.finish)
    os.register_at_fork(after_in_child=mode.stop_in_fork)


def main(setup: dict[str, Any]) -> None:
    """`setup` holds `script`, `arguments`, `out`, `tally`, `keep`, `max_bytes`, and what `TraceMode` needs of the catalogue."""
    script = os.path.abspath(setup["script"])
    # Dynamo would compile the tracing mode along with the model.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    sys.argv = [script, *setup["arguments"]]
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    sys.meta_path.insert(0, _AfterTorchImport({**setup, "folder": os.getcwd()}))
    try:
        runpy.run_path(script, run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        # The traceback starts in the script, as it would without us.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
