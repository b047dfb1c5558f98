"""Loads the model on PyTorch, gives it weights that hide nothing, and stills what is random in it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from difftest._data.arrays import FLOATS, Values, epsilon
from difftest._data.errors import IncompleteError, UsageError
from difftest._models.client import ModelClient
from difftest._models.errors import distances, largest
from difftest._models.pairing import pair
from difftest._models.pinning import caller_among
from difftest._models.probes import is_dropout
from difftest._models.scenes import ReferenceModel, Scene
from difftest._models.sides import Bundle, ModelSide, Pinned
from difftest._models.worker.program import stands_alone
from difftest._models.worker.records import Layout, Loading, Reply, Visit, held

_SPREAD = 0.2
# Code that seeds these itself repeats its numbers on PyTorch, but another framework draws others.
_DRAWING = re.compile(r"rand\w*|(bernoulli|normal|uniform|multinomial|poisson|exponential)_?")
_SAME_ULPS = 100  # two runs of PyTorch may differ by this much without being random
# Given how to load the model, and a file for its inputs, this makes a client on the reference.
Connect = Callable[[Loading, str], ModelClient]


@dataclass(frozen=True)
class Stage:
    scene: Scene
    evaluation: Scene | None  # the same in eval mode, unless the model is in it already
    inputs: Bundle
    drawn: frozenset[str]  # tensors that the file draws at random, and keeps outside the model's state
    changing: frozenset[str]  # buffers that a forward pass changes
    # These modules cannot be pinned, since their callers rely on what they do in place.
    entangled: frozenset[str]
    still_random: frozenset[str]  # modules that are random even in eval mode


def loaded(client: ModelClient) -> tuple[Layout, Visit]:
    """A file that does not load is the user's to mend."""
    reply = client.load()
    if lacking := missing_package(reply, client):
        raise IncompleteError(lacking)
    outcome, file = reply.outcome, client.loading.file
    where = reply.line or file
    if outcome.error_type == UsageError.__name__:
        raise UsageError(f"{file}: {outcome.message}")
    if outcome.status == "raised":
        raise UsageError(f"{where}: making the model raises on {client.target.backend}: {outcome.error}")
    if not outcome.ok:
        raise IncompleteError(f"{file}: the model did not load on {client.target.backend}: {outcome.error}")
    layout, start = outcome.value
    return layout, start


def missing_package(reply: Reply, client: ModelClient) -> str:
    """A missing submodule, such as `torch.foo` on mindtorch, is no package that could be added."""
    name, where = str(reply.outcome.value or ""), reply.line or client.loading.file
    if reply.outcome.error_type != "ModuleNotFoundError" or not name or "." in name:
        return ""
    return f"{where}: the environment of {client.target.backend} has no module {name}; add its package with --with"


def staged(connect: Connect, loading: Loading, folder: Path) -> Stage:
    inputs, spare = Bundle(folder), Bundle(folder)
    single = connect(loading, inputs.path)
    layout, start = loaded(single)
    if not stands_alone(start):
        raise UsageError(
            f"{loading.file}: make_inputs() returns only tensors, numbers and text, in tuples, lists and dicts"
        )
    values = _dumped(single, [name for name, each in layout.tensors.items() if each.first == name], folder)
    drawn = _drawn(
        connect(replace(loading, seed=loading.seed + 1, reseeded=True), spare.path), layout, values, folder
    )
    rng = np.random.default_rng(loading.seed)
    kept = {name: each for name, each in layout.tensors.items() if each.role != "attribute" or name in drawn}
    firsts = {
        name: _unsettled(name, layout, values[held(name)], rng)
        for name, each in kept.items()
        if each.first == name
    }
    weights = Bundle(folder, {held(name): each for name, each in firsts.items()})
    del firsts, values
    assert single.backend.adapter.models
    binding = pair(layout, layout, single.backend.adapter.models, {}, drawn, layout.tensors).binding
    double = connect(replace(loading, float64=True), spare.path)
    loaded(double)
    for client in (single, double):
        client.bind(binding)
    dtypes = [each.dtype for each in kept.values()] + [each.dtype for each in start.inputs.values()]
    coarsest = max((epsilon(each) for each in dtypes if each in FLOATS), default=epsilon("float32"))
    narrow, wide = (ModelSide(client, layout, binding, folder) for client in (single, double))
    reference = ReferenceModel(single.target.backend, narrow, wide, start, coarsest, loading.seed)
    training = {path: module.training for path, module in layout.modules.items()}
    dropouts = frozenset(path for path, module in layout.modules.items() if is_dropout(module.kind))
    scene = Scene(reference, (weights,), training, dropouts, seed=loading.seed)
    if astray := _astray(scene):
        scene = replace(scene, in_eval_mode=dropouts | astray.keys())
        astray = _astray(scene)
    return _with_remainder(scene, inputs, drawn, astray, dropouts)


def _with_remainder(
    scene: Scene, inputs: Bundle, drawn: frozenset[str], astray: dict[str, Visit], dropouts: frozenset[str]
) -> Stage:
    """What strays with the same seed too is not random, but undone by the pins."""
    undone = _astray(scene, same_seed=True) if astray else {}
    inside = [inner for visit in undone.values() for inner in scene.calls_of(visit)]
    entangled = frozenset(inner.path for inner in [each for each in inside if each.writes_input] or inside)
    if undone.keys() - dropouts:
        scene = replace(scene, in_eval_mode=scene.in_eval_mode - (undone.keys() - dropouts))
    recorded, buffers = scene.recording[1], scene.reference.single.binding.buffers
    changing = {
        name for name in buffers if not np.array_equal(recorded[held(name)], scene.held(held(name)), True)
    }
    _check_outputs(scene)
    at_rest = replace(scene, training=dict.fromkeys(scene.training, False), label="eval")
    evaluation = at_rest if any(scene.training.values()) else None
    return Stage(
        scene,
        evaluation,
        inputs,
        drawn,
        frozenset(changing),
        entangled,
        frozenset(astray.keys() - undone.keys()),
    )


def _check_outputs(scene: Scene) -> None:
    file = scene.reference.single.client.loading.file
    shapes = [leaf.shape for leaf in scene.whole.outputs.values()]
    if not scene.model.outputs:
        raise UsageError(f"{file}: the model returns no tensor, so there is nothing to compare")
    if scene.whole.then_loss and [math.prod(shape) for shape in shapes] != [1]:
        raise UsageError(
            f"{file}: loss(output) returns one number as a tensor, not tensors of the shapes {list(map(list, shapes))}"
        )


def _dumped(client: ModelClient, names: list[str], folder: Path) -> Bundle:
    values = Bundle(folder)
    if not (outcome := client.ask("dump", names, values.path).outcome).ok:
        raise IncompleteError(f"{client.loading.file}: its weights cannot be read: {outcome.error}")
    return values


def _drawn(reseeded: ModelClient, layout: Layout, values: Bundle, folder: Path) -> frozenset[str]:
    """Labels for a loss, say. Another framework would draw other ones, so they are copied like weights."""
    names = [name for name, each in layout.tensors.items() if each.role == "attribute" and each.first == name]
    if not names:
        return frozenset()
    others = _dumped(reseeded, names, folder)
    reseeded.close()
    return frozenset(
        name for name in names if not np.array_equal(values[held(name)], others[held(name)], True)
    )


def _unsettled(name: str, layout: Layout, values: Values, rng: np.random.Generator) -> Values:
    """A weight that is all zeros or all ones, as many start, would hide a slip in how it is used."""
    tensor = layout.tensors[name]
    counts = tensor.role in ("weight", "frozen") or name.rpartition(".")[2].startswith("running_")
    is_constant = any((values == number).all() for number in (0, 1))
    if not (counts and tensor.dtype in FLOATS and is_constant):
        return values
    return np.asarray(values + rng.uniform(-_SPREAD, _SPREAD, values.shape), values.dtype)


def _astray(scene: Scene, same_seed: bool = False) -> dict[str, Visit]:
    """The modules whose own code does not give its recorded values again, when all the others are pinned."""
    reference, (visits, recorded) = scene.reference, scene.recording
    paths = frozenset(visit.path for visit in visits.values())
    again = scene.reseeded(scene.seed + (not same_seed))
    answer = reference.single.run(Pinned(paths), again)
    reference.require(answer.reply)

    def strays(name: str) -> bool:
        if name not in answer.values:
            return False
        first, second = recorded[name], answer.values[name]
        allowed = _SAME_ULPS * reference.epsilon * largest(first)
        return first.shape != second.shape or bool((distances(second, first) > allowed).any())

    found = {}
    for visit in visits.values():
        caller = caller_among(paths, visit, scene)
        draws = not same_seed and any(map(_DRAWING.fullmatch, visit.ops))
        has_raised = visit.key in answer.outcome.value.raised
        if draws or has_raised or any(strays(leaf.name) for leaf in visit.outputs.values()):
            found[visit.path] = visit
        if caller and any(strays(leaf.name) for leaf in visit.inputs.values()):
            found[caller.path] = caller
    return found
