"""Runs a user's script under a backend's tracer, which writes its tensor calls to a call file."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from difftest._data.callfile import data_files
from difftest._data.calls import Call, is_layer, is_optimizer
from difftest._data.commands import quoted
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.files import Replacement, destination, is_stream
from difftest._data.folders import PathHider, folders_here
from difftest._data.op_names import op_names
from difftest._plan.catalogue import Catalogue
from difftest._run.options import configured
from difftest._store import ownership
from difftest._store.run_reader import read_json
from difftest._store.run_writer import json_text
from difftest._store.scratch import scratch_folder
from difftest._trace.tally import TraceTally, tally_path
from difftest._workers import backends, bootstrap, parents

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
    # The tracer writes to a temporary folder, so that an earlier trace stays whole until this one is.
    with scratch_folder() as scratch:
        draft = scratch / out.name
        written = tally_path(draft)
        setup = {
            "bootstrap": bootstrap.__file__,
            "packages": parents.package_folders(backend.adapter),
            "tracer": backend.adapter.tracer,
            "script": str(script),
            "arguments": args,
            "out": str(draft),
            "tally": str(written),
            "keep": keep,
            "max_bytes": max_bytes,
            **_about_the_catalogue(),
        }
        status = _run([backend.provide(install and options.install), "-c", _START, json.dumps(setup)])
        if written.exists() and not written.stat().st_size:
            raise IncompleteError(f"cannot write to {scratch.parent}: it has no room for the trace")
        tally = TraceTally.read(written) if written.exists() else None
        if tally and tally.kept and not tally.failure:
            _store(draft, out, script)

    # The script has standard output to itself.
    for line in tally.lines() if tally and (tally.kept or tally.unrecorded) else []:
        print(line, file=sys.stderr)
    ending = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    if tally and tally.failure:
        raise IncompleteError(tally.failure)
    if not tally or not tally.kept:
        cause = f"{ending} before any tensor call" if status else "made no tensor call that can be recorded"
        raise IncompleteError(f"{script} {cause}, so {out} was not written")
    print(f"Kept {tally.kept} in {out}. Check them with: difftest run {quoted(str(out))}", file=sys.stderr)
    if status:
        raise IncompleteError(f"{script} {ending}; {out} has its calls up to then")


def _prepare(out: Path, inputs: list[Path]) -> None:
    """Makes the folder of `out`. It refuses, before the script runs, to replace anything but an earlier trace."""
    if {out.suffix, Path(os.path.realpath(out)).suffix} != {".jsonl"} or out.is_dir() or is_stream(out):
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
    for path in (out, tensors, tally_path(out)):
        destination(path)


def _store(draft: Path, out: Path, script: Path) -> None:
    """Moves the trace into place. It may be posted, so the lines of source that it names lose the user's folders."""
    hider = PathHider(folders_here([os.path.dirname(os.path.abspath(script))]))
    tensors, drafted = out.with_suffix(".tensors"), draft.with_suffix(".tensors")
    with Replacement() as files, draft.open("rb") as lines:
        if drafted.exists():
            with drafted.open("rb") as file:
                files.add(destination(tensors), iter(lambda: file.read(2**20), b""))
        # A script that was killed may have left half a line.
        calls = (json.loads(line) for line in lines if line.endswith(b"\n"))
        files.add(
            destination(out),
            (json.dumps({**call, "meta": hider.values(call["meta"])}) + "\n" for call in calls),
        )
        files.add(destination(tally_path(out)), [json_text(hider.values(read_json(tally_path(draft))))])
    if not drafted.exists():
        tensors.unlink(missing_ok=True)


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
    handlers: dict[int, Any] = {signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN)}
    for passed_on in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(passed_on) != signal.SIG_IGN:
            handlers[passed_on] = signal.signal(passed_on, lambda number, _: process.send_signal(number))
    try:
        return process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
