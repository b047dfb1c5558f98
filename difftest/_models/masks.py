"""Dropout, which all sides apply with the same masks: ports that those do not fit, and how a port's dropout differs."""

from collections import Counter

import numpy as np

from difftest._models import overriding
from difftest._models.narrowing import ModuleIncomparable
from difftest._models.preparation import PreparedModel
from difftest._models.sides import ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.records import Dropout, OverriddenPass, PassLog, call_key


def with_fitting_masks(side: ModelSide, prepared: PreparedModel, paths: frozenset[str]) -> PreparedModel:
    """A port may draw its masks itself, or apply dropout to a tensor whose axes it has in another order."""
    snapshot = prepared.snapshot
    if not any(call.dropouts for call in snapshot.calls.values()):
        return prepared
    try:
        analysis = overriding.forward(side, snapshot, paths)
        dropping = _dropping(snapshot, analysis.request.paths)
        guilty = {fault.path for fault in analysis.faults}
        if not (suspects := dropping.keys() & {fault.path for fault in analysis.faults if fault.error}):
            return prepared
        if random := suspects & _random_on(side, snapshot, analysis.request):
            inside = {path for suspect in random for path in dropping[suspect]}
            return prepared.changed(forced_to_eval=snapshot.forced_to_eval | random | inside)
        by_axis = prepared.changed(masks_by_axis=True)
        still_guilty = {fault.path for fault in overriding.forward(side, by_axis.snapshot, paths).faults}
    except ModuleIncomparable:
        return prepared
    return by_axis if still_guilty < guilty else prepared


def _dropping(snapshot: Snapshot, paths: frozenset[str]) -> dict[str, set[str]]:
    """For each module that answers for some dropout, the paths of the modules that apply it."""
    found: dict[str, set[str]] = {}
    for call in snapshot.calls.values():
        caller = snapshot.caller_among(paths, call)
        # A dropout layer that gets its input in another layout makes its caller look wrong too.
        for answering in (call if call.path in paths else None, caller) if call.dropouts else ():
            if answering:
                found.setdefault(answering.path, set()).add(call.path)
    return found


def _random_on(side: ModelSide, snapshot: Snapshot, request: OverriddenPass) -> set[str]:
    """The modules whose own code gives the backend other values with another seed."""
    first, second = (other.run(side, request) for other in (snapshot, snapshot.reseeded(snapshot.seed + 1)))
    if not (first.outcome.ok and second.outcome.ok):
        return set()
    return {
        crossing.maker.path
        for crossing in snapshot.crossings(request.paths)
        if crossing.maker and (name := crossing.leaf.name) in first.values and name in second.values
        if not np.array_equal(first.values[name], second.values[name], equal_nan=True)
    }


def other_dropout(snapshot: Snapshot, log: PassLog, path: str) -> str:
    """How the dropout in a module's own code differs from PyTorch's, if it does."""
    if (key := call_key(path, 1)) not in log.returned:
        return ""
    paired = {call.path for call in log.calls.values()}
    theirs = [
        dropout
        for call in snapshot.calls.values()
        for dropout in call.dropouts
        if (call if call.path in paired else snapshot.caller_among(paired, call)) is snapshot.calls[key]
    ]
    own = log.dropouts.get(key, [])
    return (
        f"it applies {_in_words(own)}, and PyTorch's {_in_words(theirs)}"
        if Counter(own) != Counter(theirs)
        else ""
    )


def _in_words(dropouts: list[Dropout]) -> str:
    kinds = (
        f"dropout of {'channels' if dropout.by_channel else 'elements'} at {dropout.rate:g}"
        + f" {count} times" * (count > 1)
        for dropout, count in Counter(dropouts).items()
    )
    return " and ".join(kinds) or "no dropout"
