"""Writes PyTorch's weights as the port's checkpoint, once a fresh port has loaded them and given PyTorch's outputs."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from difftest._data.errors import UsageError
from difftest._data.files import destination, replace_file, writing
from difftest._data.results import Result
from difftest._models.narrowing import ModuleIncomparable, isolated_fault
from difftest._models.report import Checkpoint
from difftest._models.setup import ModelSetup
from difftest._models.sides import Bundle, IsolatedPass, ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.records import FILE, state_key
from difftest._report.text import one_line, shown_path, some
from difftest._workers.environments import cache_folder

_CHUNK = 2**24


class _NotExported(Exception):
    """The text says why."""


def check_replaceable(path: Path) -> None:
    """MindSpore's files have no place for a mark that its loader would not report, so the cache has their checksums."""
    if path.exists() and not (path.is_file() and _mark_of(path).exists()):
        raise UsageError(
            f"{path} is not a checkpoint that difftest wrote, and would be overwritten; choose another --export"
        )


def _mark_of(path: Path) -> Path:
    with path.open("rb") as file:
        return cache_folder() / "checkpoints" / hashlib.file_digest(file, "sha256").hexdigest()


def export(setup: ModelSetup, examined: ModelSide | None, results: Iterable[Result]) -> Checkpoint:
    """`examined` is the port as it was compared in eager mode, if it could be, and `results` are those of all its targets."""
    path, backend = Path(setup.asked.export), setup.asked.exporting
    answer, failing = Checkpoint(shown_path(path), backend), [result for result in results if result.failing]
    draft = setup.scratch / f"checkpoint{path.suffix}"
    try:
        if examined is None:
            raise _NotExported("the port could not be examined")
        if any(result.new for result in failing):
            return replace(answer, problem="the port differs")
        setup.progress.stage(f"Exporting {answer.path}", 1)
        count = _written_and_checked(setup, examined, draft, differs=bool(failing))
        check_replaceable(path)
        target = destination(path)
    except (_NotExported, ModuleIncomparable, UsageError) as problem:
        return replace(answer, problem=str(problem))
    with writing(mark := _mark_of(draft)):
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    with draft.open("rb") as file:
        replace_file(target, iter(partial(file.read, _CHUNK), b""))
    return replace(answer, tensors=count, has_known_differences=bool(failing))


def _written_and_checked(setup: ModelSetup, examined: ModelSide, draft: Path, differs: bool) -> int:
    """Gives the number of tensors. Where the port `differs` in a known way, the fresh one may differ alike."""
    # Running statistics are used only in eval mode.
    in_eval_mode = setup.prepared.in_eval_mode or setup.prepared.snapshot
    snapshot = replace(in_eval_mode, weights=in_eval_mode.weights[:1])
    own, names = examined.layout.tensors, examined.binding.tensors.values()
    held = list(
        dict.fromkeys(
            own[name].first for name in names if own[name].checkpoint_name and not name.startswith(FILE)
        )
    )
    _check_names(examined, held)
    with ExitStack() as stack:
        writer, fresh = (stack.enter_context(closing(examined.another())) for _ in range(2))
        _asked(writer, "save_checkpoint", snapshot.state(writer), str(draft))
        written = _dumped(writer, held)
        if differs:
            snapshot.run(writer, IsolatedPass(snapshot.model))
        writer.client.close()
        fresh.keeps_its_weights = True
        if left := _asked(fresh, "load_checkpoint", str(draft)):
            raise _NotExported(f"{setup.asked.exporting}'s loader leaves out {some(left, 5)}")
        loaded = _dumped(fresh, held)
        keys = {name: state_key(name) for name in held}
        if changed := [
            name for name, key in keys.items() if not np.array_equal(written[key], loaded[key], True)
        ]:
            raise _NotExported(f"a fresh port that loads it has other values in {some(changed, 5)}")
        _check_outputs(fresh, snapshot, writer if differs else None)
    return len(held)


def _asked(side: ModelSide, method: str, *arguments: object) -> list[str]:
    if not (outcome := side.client.ask(method, *arguments).outcome).ok:
        raise _NotExported(f"{method} fails on {side.client.target.backend}: {one_line(outcome.error)}")
    return list(outcome.value or ())


def _dumped(side: ModelSide, names: list[str]) -> Bundle:
    _asked(side, "dump", names, (values := Bundle(side.folder)).path)
    return values


def _check_names(side: ModelSide, held: list[str]) -> None:
    paths = defaultdict(list)
    for path in held:
        paths[side.layout.tensors[path].checkpoint_name].append(path)
    for name, alike in paths.items():
        if len(alike) > 1:
            raise _NotExported(
                f"the port's parameters {some(alike, 3)} are all named {name}, and its loader goes by names"
            )


def _check_outputs(fresh: ModelSide, snapshot: Snapshot, writer: ModelSide | None) -> None:
    if fault := isolated_fault(fresh, snapshot, snapshot.model, "forward", eager=writer):
        own = fresh.layout.tensors
        plain = some((name for name in fresh.binding.tensors.values() if not own[name].checkpoint_name), 5)
        hint = f". No checkpoint holds {plain}; make each a Parameter" if plain else ""
        raise _NotExported(f"in a fresh port that loads it, {fault.message}{hint}")
