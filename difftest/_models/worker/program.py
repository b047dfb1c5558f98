"""A model's source. A worker runs it after the backend's preamble, and a faulty module's script is made of it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from difftest._data.folders import PROJECT
from difftest._data.model_kit import ModelKit
from difftest._data.trees import leaves, map_leaves
from difftest._models.worker.records import FILE, LOSS, Binding, Leaf, Loading, ModelState, ModuleCall, Opaque
from difftest._source.literals import literal, tuple_of
from difftest._source.locating import locate, respelling
from difftest._source.own_modules import with_own_modules
from difftest.adapter import Adapter, Gradient

STAND_INS = "stand_ins"  # the name under which workers and scripts import a backend's stand-ins
_USE_STAND_INS = """\
import os, sys
# These stand in for kernels that the device lacks.
sys.path.append(os.path.join(os.path.dirname(__file__), "stand_ins.zip"))
import stand_ins
stand_ins.install()
stand_ins.use({!r})
"""
_LOAD = """\
import importlib.machinery, os, sys, types
os.chdir({folder})
sys.argv = [{file}]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
{respelling}user = sys.modules["user_model"] = types.ModuleType("user_model")
user.__file__ = sys.argv[0]
importlib.machinery.SourceFileLoader("user_model", sys.argv[0]).exec_module(user)
"""
_UNWRAPPING = """\
            while type(found).__name__ in {wrappers}:
                found = getattr(found, {wrappers}[type(found).__name__])
"""
_MAKE_MODEL = """\
model = user.make_model()
def find(path):
    found = model
    for part in filter(None, path.split(".")):
        if part == {file!r}:
            found = user
        elif isinstance(found, (list, tuple, dict)):
            found = found[part if isinstance(found, dict) else int(part)]
        else:
{unwrapping}            found = getattr(found, part)
    return found
"""
_GENERATE = """\
import functools
outputs, step = [], model.{entry}
@functools.wraps(step)
def recorded(*args, **kwargs):
    outputs.append(step(*args, **kwargs))
    return outputs[-1]
vars(model)[{entry!r}] = recorded
try:
    result = user.generate(model, {inputs})
finally:
    del vars(model)[{entry!r}]
"""
# A mask depends on nothing but the shape and the rate, so it is the same on every backend, and in a module that
# runs alone. The draws are spread evenly, so that even a small tensor loses its share.
_MASKS = """\
import functools
# Dropout gets the masks that PyTorch had.
dropout = dict(by_axis=False, seed=0, used=[], drawn=set())
@functools.lru_cache(16)
def dropout_draws(shape, by_axis, seed):
    def spread(size):
        return (np.random.default_rng([seed, size]).permutation(size) + 0.37) / size
    if by_axis:
        axes = (spread(size) * (size > 1) for size in shape)
        return sum(np.meshgrid(*axes, indexing="ij", sparse=True), 0.5) % 1
    return spread(int(np.prod(shape))).reshape(shape)
def dropout_factors(shape, p, shared_axes):
    varying = tuple(shape)[: len(shape) - shared_axes] + (1,) * shared_axes
    return np.asarray(dropout_draws(varying, dropout["by_axis"], dropout["seed"]) >= p) / (1 - p or 1)
"""


def making_source(kit: ModelKit) -> str:
    """Binds `model`, and `find`, which looks up a backend's path. A path leaves out the wrappers of modules."""
    return _MAKE_MODEL.format(
        file=FILE, unwrapping=_UNWRAPPING.format(wrappers=dict(kit.wrappers)) * bool(kit.wrappers)
    )


def seeding(kit: ModelKit, seed: int) -> str:
    small = seed % 2**31
    return f"import random; random.seed({small}); np.random.seed({small}); {kit.seed.format(small)}"


def masks_source(kit: ModelKit) -> str:
    return _MASKS + kit.dropout


def preparing_source(kit: ModelKit, loading: Loading, masks: bool) -> str:
    """What precedes the seeding, and the import of the user's file."""
    stand_ins = "" if loading.stand_ins is None else _USE_STAND_INS.format(list(loading.stand_ins))
    parts = [stand_ins, kit.setup, kit.overrides, masks_source(kit) * masks, kit.reseeding * loading.reseeded]
    return "".join(part.rstrip("\n") + "\n" for part in parts if part)


def loading_source(kit: ModelKit, loading: Loading, masks: bool = True, posted: bool = False) -> str:
    """Imports the user's file as `user`. With `masks`, its dropout uses the masks that all backends share.

    Source that may be `posted` has no absolute path, and looks for the file.
    """
    locating, folder, file = "", repr(loading.folder), repr(loading.file)
    if posted and loading.is_generated:
        folder, file = (
            '"."',
            f"os.path.join(os.path.dirname(os.path.abspath(__file__)), {os.path.basename(loading.file)!r})",
        )
    elif posted:
        locating, name, in_project = locate(loading.file)
        folder = "project" if in_project else f'folders.get({PROJECT!r}, ".")'
        file = f"os.path.normpath(project / {name!r})"
    parts = [
        locating,
        preparing_source(kit, loading, masks),
        seeding(kit, loading.seed),
        _LOAD.format(folder=folder, file=file, respelling=respelling(loading.file)),
    ]
    return "".join(part.rstrip("\n") + "\n" for part in parts if part)


def training_source(kit: ModelKit, state: ModelState) -> str:
    return "".join(f"find({path!r}).{kit.set_training}({flag})\n" for path, flag in state.training)


def masking_source(state: ModelState) -> str:
    return f"dropout.update(by_axis={state.masks_by_axis}, seed=0, used=[], drawn=set())\n"


@dataclass(frozen=True)
class ModuleProgram:
    """A program that runs one module call by itself. It leaves `result`, or `grads`."""

    definitions: str
    call: str  # this may run again and again, and compiles only once
    inputs: dict[str, Leaf]
    cotangents: dict[str, Leaf]  # each name holds the gradient of that output
    sources: list[Leaf | str]  # the input, or the name of the weight, for each of `grads`
    # A script builds a plainer program from these: the lines before `f`, its outputs after `y = called`, and `grad`'s names.
    preliminaries: tuple[str, ...] = ()
    called: str = ""
    outputs: tuple[str, ...] = ()
    gradient: Gradient | None = None


def can_be_isolated(call: ModuleCall) -> bool:
    return not any(isinstance(leaf, Opaque) for _, leaf in leaves((call.args, call.kwargs, call.labels)))


class _Name(str):
    """A string that `literal` writes as a variable's name, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _source(value: object, names: Mapping[Leaf, _Name], adapter: Adapter) -> str:
    named = map_leaves(lambda leaf: names[leaf] if isinstance(leaf, Leaf) else leaf, value)
    return literal(named, iter(()), adapter.dtype_source)


def _names(call: ModuleCall) -> dict[Leaf, _Name]:
    return {leaf: _Name(f"x{index}") for index, leaf in enumerate(dict.fromkeys(call.inputs.values()))}


def generating(batch: ModuleCall, adapter: Adapter) -> ModuleProgram:
    """It leaves what `generate` returns in `result`, and what the model gave it at each step in `outputs`."""
    assert adapter.models
    names = _names(batch)
    call = _GENERATE.format(entry=adapter.models.entry, inputs=_source(batch.result, names, adapter))
    return ModuleProgram("", call, {str(name): leaf for leaf, name in names.items()}, {}, [])


def isolated(
    call: ModuleCall, binding: Binding, adapter: Adapter, mode: str, outputs: Mapping[str, Leaf] | None = None
) -> ModuleProgram:
    """If `outputs` says where this backend's result has each output, the program differentiates them."""
    adapter = with_own_modules(adapter, ["user_model"])
    names = _names(call)
    # A compiler needs at least one tensor among the arguments.
    inputs = {str(name): leaf for leaf, name in names.items()} or {"x0": Leaf("", (), "float32")}
    source = partial(_source, names=names, adapter=adapter)
    given = [*map(source, call.args), *(f"{name}={source(value)}" for name, value in call.kwargs.items())]
    called = f"module({', '.join(given)})"
    lines = ["module = user.loss" if call.path == LOSS else f"module = find({binding.modules[call.path]!r})"]
    lines += ["loss = user.loss"] * call.then_loss
    called = f"loss({', '.join([called, *map(source, call.labels)])})" if call.then_loss else called
    parts = tuple(lines), called
    lines += [f"def f({', '.join(inputs)}):", f"    y = {called}"]
    if outputs is None:
        lines += ["    return y", adapter.compile("f", mode)]
        return ModuleProgram(
            "\n".join(lines) + "\n", f"result = run({', '.join(inputs)})\n", inputs, {}, [], *parts
        )
    differentiable = {place: leaf for place, leaf in outputs.items() if leaf.requires_grad}
    cotangents = {f"w{index}": leaf for index, leaf in enumerate(differentiable.values())}
    wrt = [name for name, leaf in inputs.items() if leaf.requires_grad]
    weights = binding.trainable_in(call.path)
    own = [f"find({binding.tensors[name]!r})" for name in weights]
    returned = [f"y{place}" for place in differentiable]
    gradient = Gradient(list(inputs), wrt, own, list(cotangents), False)
    lines += [f"    return {tuple_of(returned)}", *adapter.grad(gradient, mode).splitlines()]
    end = 1 + next(index for index, line in enumerate(lines) if line.startswith("run = "))
    definitions, invocation = ("\n".join(part) + "\n" for part in (lines[:end], lines[end:]))
    sources: list[Leaf | str] = [*(inputs[name] for name in wrt), *weights]
    return ModuleProgram(
        definitions, invocation, inputs, cotangents, sources, *parts, tuple(returned), gradient
    )
