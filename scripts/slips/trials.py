"""Makes the ports that are tried, sorts them by plain runs, and has difftest judge them."""

import ast
import itertools
import math
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass, replace
from importlib import import_module
from typing import NamedTuple

from slips.judging import Judgement, judging, started_backends
from slips.mutations import mutants_of
from slips.rewrites import rewrites_of
from slips.sources import DTYPES, sources_of

# In units of the right port's own error, as plain.py measures it: a mutant that moves a result by more than SLIP
# counts. One that moves it by more than FAINT is judged too, and reported apart. A rewrite must stay below FAINT.
SLIP, FAINT = 100, 10
_SLIPS_BESIDE_A_REWRITE = 2
_RIGHT_WITHIN = {"float32": 1e-5, "float16": 1e-2}


class Job(NamedTuple):
    """The trials that share one preparation of PyTorch's side."""

    model: str
    dtype: str
    share: float  # of the mutants and of the rewrites; 0 stands for the right port itself
    seed: int = 0


def jobs_for(models, dtypes, share, seeds):
    """The long ones come first, so that the cores finish together."""
    pairs = list(itertools.product(models, dtypes))
    changed = [Job(*pair, share) for pair in pairs if share]
    return changed + [Job(*pair, 0, seed) for seed in range(seeds) for pair in pairs]


@dataclass(frozen=True)
class Trial:
    model: str
    dtype: str
    sort: str  # "right", "rewrite", "slip", "slip beside a rewrite", "faint", or why a mutant is left out
    operator: str
    change: str
    source: str
    seed: int = 0
    module: str | None = None  # the one that should be the first guilty
    movement: float = 0.0
    judgement: Judgement | None = None


def _in_plain_process(function, *arguments):
    return getattr(import_module("slips.plain"), function)(*arguments)


class PlainProcess:
    """Keeps the frameworks out of this process, since a mutant may crash MindSpore."""

    def __init__(self):
        self._pool = None

    def ask(self, *question):
        if not self._pool:
            spawning = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(1, spawning, _in_plain_process, ("start",))
        return self._pool.submit(_in_plain_process, "ask", *question).result()

    def movement(self, model, dtype, source, trains):
        try:
            movement = self.ask(model, dtype, "movement", source, trains)
            if movement == "it raises" and not self.ask(model, dtype, "is_sound"):
                self.close()
            return movement
        except BrokenProcessPool:
            self.close()
            return "it crashes"

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None


def _module(mutant, owners):
    if mutant.function in ("loss", "make_optimizer"):
        return mutant.function.removeprefix("make_")
    owner = next((owners[line] for line in mutant.lines if line in owners), "")
    return f"{owner}.{mutant.layer}".strip(".")


def _sorted_by(trial, movement):
    if isinstance(movement, str):
        return replace(trial, sort=movement)
    if movement > FAINT:
        return replace(trial, sort="slip" if movement > SLIP else "faint", movement=movement)
    return replace(trial, sort="it changes only the rounding" if movement else "it changes nothing")


def _part(items, model, dtype, share):
    """The dtypes take from opposite ends of one shuffled list, so with a share of a half each item is taken once."""
    shuffled = random.Random(model).sample(items, len(items))
    return shuffled[:: 1 if dtype == DTYPES[0] else -1][: math.ceil(share * len(items))]


def _changed_ports(plain, model, dtype, share):
    port = sources_of(model, dtype)[1]
    if (error := plain.ask(model, dtype, "own_error")) > _RIGHT_WITHIN[dtype]:
        raise AssertionError(f"the port of {model} in {dtype} is not right: it is off by {error:.2g}")
    mutants, owners = list(mutants_of(port)), plain.ask(model, dtype, "owners")

    def planted(mutant, source):
        trial = Trial(
            model, dtype, "", mutant.operator, mutant.change, source, module=_module(mutant, owners)
        )
        return _sorted_by(trial, plain.movement(model, dtype, source, trial.module == "optimizer"))

    for mutant in _part(mutants, model, dtype, share):
        yield planted(mutant, mutant.source)
    port = ast.unparse(ast.parse(port)) + "\n"
    fitting = [(name, rewrite) for name, rewrite in rewrites_of(model).items() if rewrite(port) != port]
    for name, rewrite in _part(fitting, model, dtype, share):
        movement = plain.movement(model, dtype, rewrite(port), "optimizer" in name)
        if isinstance(movement, str) or movement > FAINT:
            raise AssertionError(f"{name} is not harmless to {model} in {dtype}: {movement}")
        yield Trial(model, dtype, "rewrite", name, name, rewrite(port))
        shuffled = random.Random(f"{model} {dtype} {name}").sample(mutants, len(mutants))
        both = (planted(one, source) for one in shuffled if (source := rewrite(one.source)) != one.source)
        slips = (trial for trial in both if trial.sort == "slip")
        for _, trial in zip(range(_SLIPS_BESIDE_A_REWRITE), slips, strict=False):
            yield replace(trial, sort="slip beside a rewrite", change=f"{trial.change}, with {name}")


def _judged(trial, judge):
    if trial.sort == "rewrite" or trial.module == "optimizer":
        return judge(trial.source)
    # Steps of training are half of the cost. They come last, so they cannot change a first guilty module.
    without_steps = judge(trial.source, steps=0)
    return without_steps if without_steps.guilty else judge(trial.source)


def trials(jobs):
    """Each trial of these jobs, with its judgement unless it is left out."""
    with started_backends() as backends, closing(PlainProcess()) as plain:
        for model, dtype, share, seed in jobs:
            net, port = sources_of(model, dtype)
            with judging(backends, net, port, seed) as judge:
                if not share:
                    yield Trial(
                        model, dtype, "right", "none", f"seed {seed}", port, seed, judgement=judge(port)
                    )
                    continue
                for trial in _changed_ports(plain, model, dtype, share):
                    is_judged = trial.movement or trial.sort == "rewrite"
                    yield replace(trial, judgement=_judged(trial, judge)) if is_judged else trial
