"""Runs a user's script under a backend's tracer, which writes its tensor calls to a call file."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from difftest._data.callfile import data_files
from difftest._data.calls import Call, is_layer, is_optimizer
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.op_names import op_names
from difftest._plan.catalogue import Catalogue
from difftest._run.options import configured
from difftest._store import ownership
from difftest._trace.tally import TraceTally, tally_path
from difftest._workers import backends, bootstrap, client

# The interpreter is not isolated as a worker's is, because the script may need the user's PYTHONPATH and site-packages.
_START = """\
import importlib, json, runpy, sys
setup = json.loads(sys.argv[1])
sys.meta_path.insert(0, runpy.run_path(setup["bootstrap"])["LocatedPackages"](setup["packages"]))
importlib.import_module(setup["tracer"]).main(setup)
"""


def trace(
    script: Path, args: list[str], out: Path, python: str | None, keep: int, max_bytes: int, install: bool
) -> None:
    if not script.is_file():
        raise UsageError(f"{script}: there is no such script")
    _prepare(out, [script, *(Path(argument.rpartition("=")[2]) for argument in args)])
    name = next((name for name in backends.entry_points() if backends.adapter_class(name).tracer), None)
    if name is None:
        raise IncompleteError("no backend can trace a script")
    options = configured()
    backend = backends.find(name, {name: python.removeprefix(f"{name}=")} if python else options.python)
    with tempfile.TemporaryDirectory(prefix="difftest-") as scratch:
        written = Path(scratch) / "tally.json"
        setup = {
            "bootstrap": bootstrap.__file__,
            "packages": client.package_folders(backend.adapter),
            "tracer": backend.adapter.tracer,
            "script": str(script),
            "arguments": args,
            "out": os.path.abspath(out),
            "tally": str(written),
            "keep": keep,
            "max_bytes": max_bytes,
            **_about_the_catalogue(),
        }
        status = _run([backend.provide(install and options.install), "-c", _START, json.dumps(setup)])
        tally = TraceTally.read(written) if written.exists() else None
        if tally and tally.kept and not tally.failure:
            shutil.copyfile(written, tally_path(out))

    # The script has standard output to itself.
    for line in tally.lines() if tally and (tally.kept or tally.unrecorded) else []:
        print(line, file=sys.stderr)
    ending = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    if tally and tally.failure:
        raise IncompleteError(tally.failure)
    if not tally or not tally.kept:
        cause = f"{ending} before any tensor call" if status else "made no tensor call that can be recorded"
        raise IncompleteError(f"{script} {cause}, so {out} was not written")
    print(
        f"Kept {tally.kept} in {out}. Check them with: difftest run {shlex.quote(str(out))}", file=sys.stderr
    )
    if status:
        raise IncompleteError(f"{script} {ending}; {out} has its calls up to then")


def _prepare(out: Path, inputs: list[Path]) -> None:
    """Makes the folder of `out`. It refuses, before the script runs, to replace anything but an earlier trace."""
    if out.suffix != ".jsonl" or out.is_dir():
        raise UsageError(
            f"--out names a call file such as calls.jsonl, not {out}; put -- before the script's"
        )
    tensors = out.with_suffix(".tensors")
    for path in (out, tensors, tally_path(out)):
        if ownership.is_among(path, inputs):
            raise UsageError(
                f"the trace would overwrite {path}, the script or its input; choose another --out"
            )
    if ownership.is_stored(out):
        raise UsageError(f"{out} belongs to a run or a recording; choose another --out")
    if out.is_file() and not ownership.is_trace(out):
        raise UsageError(f"{out} exists and is not a trace; choose another --out")
    if tensors.exists() and not (out.is_file() and tensors in data_files(out)):
        raise UsageError(f"{out} would keep its tensors in {tensors}, which exists; choose another --out")
    if tally_path(out).exists():
        try:
            TraceTally.read(tally_path(out))
        except UsageError:
            raise UsageError(f"{tally_path(out)} exists and is not a trace's; choose another --out") from None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise UsageError(f"cannot write {out}: {error.strerror}") from None


def _about_the_catalogue() -> dict[str, Any]:
    """The ops that are not compared by value, the defaults that differ somewhere, and the optimizers that have a case."""
    catalogue = Catalogue()
    cases = {op: catalogue.case_of(Call("", op)) for op in sorted(op_names())}
    return {
        "random_ops": [op for op, case in cases.items() if case.compare == "random"],
        "explicit": {op: list(case.defaults) for op, case in cases.items() if is_layer(op)},
        "optimizers": list(filter(is_optimizer, catalogue.cases)),
    }


def _run(command: list[str]) -> int:
    try:
        process = subprocess.Popen(command)
    except OSError as error:
        raise IncompleteError(f"cannot run {command[0]}: {error.strerror}") from None
    # The terminal sends Ctrl-C to the script too, which may want to save its work first.
    handlers: dict[int, Any] = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number)),
    }
    try:
        return process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
