"""Loads the model on PyTorch, gives it weights that hide no mistake, and finds what is random in it."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from difftest._compare.numbers import relative_rounding
from difftest._data.arrays import FLOATS, Values, array, is_inexact
from difftest._data.errors import IncompleteError, UsageError
from difftest._models.client import ModelClient
from difftest._models.errors import distances, largest
from difftest._models.pairing import pair
from difftest._models.sides import Bundle, ModelSide
from difftest._models.snapshots import ReferenceModel, Snapshot
from difftest._models.worker.program import can_be_isolated
from difftest._models.worker.records import (
    Layout,
    Leaf,
    Loading,
    ModuleCall,
    OverriddenPass,
    Reply,
    state_key,
)

_SPREAD = 0.2
# Ops that draw random numbers. Code that seeds them itself repeats on PyTorch, but another framework draws others.
_DRAWING = re.compile(r"rand\w*|(bernoulli|normal|uniform|multinomial|poisson|exponential)_?")
# Layer drop draws one number even in eval mode, and then does not use it.
_ONE_DRAW = "rand_scalar"
# Given the model's layout, and its calls once they are known, this refuses a model that is too large.
CheckSize = Callable[[Layout, Iterable[ModuleCall]], None]


@dataclass(frozen=True)
class PreparedModel:
    snapshot: Snapshot
    inputs: Bundle  # kept, since its file would otherwise be deleted
    has_more_batches: bool  # than the run has steps for
    random_tensors: frozenset[str]  # drawn by the file, and kept outside the model's state
    updated_buffers: frozenset[str]  # buffers that a forward pass changes
    # These modules cannot be overridden, since their callers rely on what they do in place.
    not_overridable: frozenset[str]
    random_in_eval_mode: frozenset[str]  # any such module makes the model incomparable
    _changed: dict[Any, "PreparedModel"] = field(default_factory=dict, init=False)

    @cached_property
    def in_eval_mode(self) -> Snapshot | None:
        """The same weights in eval mode, unless the model is in it already."""
        flags = self.snapshot.training
        in_eval_mode = replace(self.snapshot, training=dict.fromkeys(flags, False), label="eval")
        return in_eval_mode if any(flags.values()) else None

    def changed(self, **fields: Any) -> "PreparedModel":
        """The same model with other values in these fields of its snapshot."""
        if all(getattr(self.snapshot, name) == value for name, value in fields.items()):
            return self
        other = replace(self, snapshot=replace(self.snapshot, **fields))
        return self._changed.setdefault(tuple(fields.items()), other)


def load_or_refuse(client: ModelClient) -> Layout:
    layout: Layout = _or_refuse(client, client.load(), "making the model")
    return layout


def _or_refuse(client: ModelClient, reply: Reply, doing: str) -> Any:
    """The reply's value. If the user's file failed to give one, the run is refused."""
    if lacking := missing_package(reply, client):
        raise IncompleteError(lacking)
    outcome, file = reply.outcome, client.loading.file
    where = reply.line or file
    if outcome.error_type == UsageError.__name__:
        raise UsageError(f"{file}: {outcome.message}")
    if outcome.status == "raised":
        raise UsageError(f"{where}: {doing} raises on {client.target.backend}: {outcome.error}")
    if not outcome.ok:
        raise IncompleteError(f"{file}: the model did not load on {client.target.backend}: {outcome.error}")
    return outcome.value


def missing_package(reply: Reply, client: ModelClient) -> str:
    """A message if the model needs a package that `--with` could add. No package supplies a missing `torch.foo`."""
    name, where = str(reply.outcome.value or ""), reply.line or client.loading.file
    if reply.outcome.error_type != "ModuleNotFoundError" or not name or "." in name:
        return ""
    return f"{where}: the environment of {client.target.backend} has no module {name}; add its package with --with"


def prepare_model(
    connect: Callable[[Loading], ModelClient],
    loading: Loading,
    batch_count: int,
    folder: Path,
    check_size: CheckSize,
) -> PreparedModel:
    """`connect` makes a client on the reference."""
    inputs, single = Bundle(folder), connect(loading)
    layout = load_or_refuse(single)
    check_size(layout, ())
    batches, has_more = _or_refuse(
        single, single.ask("batches", batch_count, inputs.path), "reading the batches"
    )
    for batch in itertools.filterfalse(can_be_isolated, batches):
        which = f", and batch {batch.batch + 1} has something else" * (len(batches) > 1)
        raise UsageError(
            f"{loading.file}: make_inputs() returns only tensors, numbers and text, in tuples, lists and dicts{which}"
        )
    given = _dumped(single, list(layout.distinct_tensors), folder)
    random_tensors = _random_tensors(
        connect(replace(loading, seed=loading.seed + 1, reseeded=True)), layout, given, folder
    )
    weights = given, Bundle(folder, _perturbed(layout, given, np.random.default_rng(loading.seed)))
    binding = pair(layout, layout, single.kit, {}, random_tensors, layout.tensors).binding
    double = connect(replace(loading, float64=True))
    load_or_refuse(double)
    for client in (single, double):
        client.bind(binding)
    narrow, wide = (ModelSide(client, layout, binding, folder) for client in (single, double))
    reference = ReferenceModel(single.target.backend, narrow, wide, batches, loading.seed)
    training = {path: module.training for path, module in layout.modules.items()}
    snapshot = Snapshot(reference, weights, training, frozenset(), loading.seed)
    check_size(layout, snapshot.calls.values())
    snapshot, not_overridable, still_random = _made_repeatable(snapshot)
    _check_outputs(snapshot)
    updated = _changed(binding.buffers, snapshot.tensor, snapshot.recording[1])
    return PreparedModel(snapshot, inputs, has_more, random_tensors, updated, not_overridable, still_random)


def _changed(names: Iterable[str], before: Callable[[str], Values], after: Bundle) -> frozenset[str]:
    keys = {name: state_key(name) for name in names}
    return frozenset(name for name, key in keys.items() if not np.array_equal(before(key), after[key], True))


def _made_repeatable(snapshot: Snapshot) -> tuple[Snapshot, frozenset[str], frozenset[str]]:
    """Puts random modules in eval mode. Also returns the modules that cannot be overridden, and those still random."""
    if differing := _not_repeating(snapshot):
        snapshot = replace(snapshot, forced_to_eval=frozenset(differing))
        differing = _not_repeating(snapshot)
    # A module that differs with the same seed too is not random. It relies on a child's write in place, which the
    # override of that child loses.
    dependent = _not_repeating(snapshot, same_seed=True) if differing else {}
    children = [child for call in dependent.values() for child in snapshot.children_of(call)]
    writers = [child for child in children if child.writes_input] or children
    if dependent:
        snapshot = replace(snapshot, forced_to_eval=snapshot.forced_to_eval - dependent.keys())
    still_random = frozenset(differing.keys() - dependent.keys())
    return snapshot, frozenset(child.path for child in writers), still_random


def _check_outputs(snapshot: Snapshot) -> None:
    file = snapshot.reference.single.client.loading.file
    shapes = [leaf.shape for leaf in snapshot.whole.outputs.values()]
    if not snapshot.model.outputs:
        raise UsageError(f"{file}: the model returns no tensor, so there is nothing to compare")
    if snapshot.whole.then_loss and [math.prod(shape) for shape in shapes] != [1]:
        raise UsageError(
            f"{file}: loss(output) returns one number as a tensor, not tensors of the shapes {list(map(list, shapes))}"
        )


def _dumped(client: ModelClient, names: list[str], folder: Path) -> Bundle:
    values = Bundle(folder)
    if not (outcome := client.ask("dump", names, values.path).outcome).ok:
        raise IncompleteError(f"{client.loading.file}: its weights cannot be read: {outcome.error}")
    return values


def _random_tensors(reseeded: ModelClient, layout: Layout, values: Bundle, folder: Path) -> frozenset[str]:
    """The plain tensors that change with the seed, such as labels. They are copied, as another framework draws others."""
    names = [name for name, tensor in layout.distinct_tensors.items() if tensor.role == "attribute"]
    if not names:
        return frozenset()
    others = _dumped(reseeded, names, folder)
    reseeded.close()
    return _changed(names, values.__getitem__, others)


def _perturbed(layout: Layout, given: Bundle, rng: np.random.Generator) -> Iterator[tuple[str, Values]]:
    """Adds noise to a weight that is all zeros or all ones, as many start, since it would hide a mistake in its use."""
    for name, tensor in layout.distinct_tensors.items():
        is_statistic = tensor.role == "buffer" and name.rpartition(".")[2].startswith("running_")
        if (tensor.role in ("weight", "frozen") or is_statistic) and tensor.dtype in FLOATS:
            values = given[key := state_key(name)]
            if any((values == number).all() for number in (0, 1)):
                yield key, array(values + rng.uniform(-_SPREAD, _SPREAD, values.shape), tensor.dtype).values


def _not_repeating(snapshot: Snapshot, same_seed: bool = False) -> dict[str, ModuleCall]:
    """The modules whose own code does not give its recorded values again, when all modules are overridden."""
    reference, (calls, recorded) = snapshot.reference, snapshot.recording
    paths = frozenset(call.path for call in calls.values())
    again = snapshot.reseeded(snapshot.seed + (not same_seed))
    answer = again.run(reference.single, OverriddenPass(paths))
    reference.require(answer.reply)

    def differs(leaf: Leaf) -> bool:
        if leaf.name not in answer.values:
            return False
        first, second = recorded[leaf.name], answer.values[leaf.name]
        allowed = relative_rounding(leaf.dtype) * largest(first) if is_inexact(leaf.dtype) else 0
        return first.shape != second.shape or bool((distances(second, first) > allowed).any())

    found = {}
    for call in calls.values():
        caller = snapshot.caller_among(paths, call)
        is_training = snapshot.training.get(call.path) and call.path not in snapshot.forced_to_eval
        ops = (op for op in call.ops if is_training or op != _ONE_DRAW)
        draws = not same_seed and any(map(_DRAWING.fullmatch, ops))
        has_raised = call.key in answer.outcome.value.raised
        if draws or has_raised or any(map(differs, call.outputs.values())):
            found[call.path] = call
        if caller and any(map(differs, call.inputs.values())):
            found[caller.path] = caller
    return found
