"""Cases whose samples come from PyTorch's OpInfo database at run time, with our edge inputs on top."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from difftest import Case
from difftest.families import REALS, Call, Context, Samples, draw, edges
from difftest_cases import _chance as chance
from difftest_cases._shared import all_but

# A case with several of OpInfo's variants keeps about this many calls from all of them together.
_BORROWED = 28
_RANDOM = r"rand(?!__)|gumbel|bernoulli|binomial|multinomial|fractional|(poisson|normal|uniform|cauchy|exponential|geometric)_?$"
_MANY_DTYPES = ("float64", "float16", "bfloat16", "int64", "int32", "uint8", "bool", "complex64")


@dataclass(frozen=True)
class Extra:
    """The edges and dtypes to add to an op's samples: only those on which PyTorch defines its result."""

    edges: str
    dtypes: tuple[str, ...]


MOVED = Extra("nan zero limits noncontiguous", _MANY_DTYPES)
REDUCED = Extra("nan inf large ties limits noncontiguous empty one-element", _MANY_DTYPES)
MULTIPLIED = Extra("nan limits noncontiguous", ("float64", "float16", "int64", "int32", "complex64"))
FLOATING = Extra("nan large noncontiguous", ("float64", "float16"))
# For ops in which the algorithm decides how far a NaN spreads: convolutions, transforms, resampling.
FINITE = Extra("noncontiguous", ("float64", "float16"))
# For ops whose input must keep a structure, such as being a factor of a matrix.
STRUCTURED = Extra("noncontiguous", ("float64",))


@dataclass(frozen=True)
class _Drawn:
    shape: tuple[int, ...]
    dtype: str
    domain: tuple[float, float]


def drawn(*shape: int, dtype: str = "float32", domain: tuple[float, float] = REALS) -> _Drawn:
    """Stands, in `given`, for an array of ordinary values that follow the run's seed."""
    return _Drawn(shape, dtype, domain)


def given(*args: Any, id: str = "given", **kwargs: Any) -> list[Samples]:
    """A sample of our own. It needs no torch, and a case's first is the base of its edge inputs."""

    def make(context: Context) -> list[Call]:
        rng = context.rng(repr(args), repr(kwargs))

        def fill(value: Any) -> Any:
            if isinstance(value, (tuple, list)):
                return type(value)(map(fill, value))
            return draw(rng, value.shape, value.dtype, value.domain) if isinstance(value, _Drawn) else value

        return [Call(id, context.op, fill(args), {name: fill(value) for name, value in kwargs.items()})]

    return [make]


# A sample with an id of its own, so that adding it renumbers no `given` sample.
many = partial(given, id="many")


def borrowed(names: Sequence[str], keep: Callable[[Call], object] | None) -> list[Samples]:
    """The calls of these OpInfo entries that `keep` accepts."""

    def make(context: Context) -> Iterator[Call]:
        for position, name in enumerate(names):
            calls = [call for call in context.borrow("torch", "opinfo", name) if not keep or keep(call)]
            if len(names) > 1 and not context.thorough:
                calls = _thinned(calls, _BORROWED // len(names))
            prefix = f"{name.rpartition('.')[2]}-" if position else ""
            yield from (replace(call, id=prefix + call.id, op=context.op) for call in calls)

    return [make]


def _thinned(calls: list[Call], count: int) -> list[Call]:
    return calls if len(calls) <= count else [calls[index * len(calls) // count] for index in range(count)]


def op(
    name: str,
    extra: Extra | None,
    own: Sequence[Samples] = (),
    *,
    more: Sequence[Samples] = (),
    opinfo: str | None = None,
    keep: Callable[[Call], object] | None = None,
    **options: Any,
) -> Case:
    """A case of the wide catalogue. Other keywords are those of `Case`.

    `opinfo` lists the OpInfo entries to borrow from where they are not just `name`; ".x" is the op's variant
    x, and "." the op itself. `keep` rejects the calls whose result PyTorch leaves undefined or random.
    `more` comes last, so that it changes neither the base of the edge inputs nor what compiled modes take.
    """
    label = name.partition(":")[0]
    entries = ("." if opinfo is None else opinfo).split()
    names = [(label + entry).rstrip(".") if entry.startswith(".") else entry for entry in entries]
    samples = [*own, *borrowed(names, keep), *more]
    if extra:
        samples = edges(samples, dtypes=extra.dtypes, without=all_but(*extra.edges.split()))
    return Case(name, samples, quick=False, **options)


def moving(name: str, own: Sequence[Samples], **options: Any) -> Case:
    """An op that only moves elements, so that every bit must arrive."""
    return op(name, MOVED, own, compare="exact", **options)


def generic(name: str) -> Case:
    """For an op that the catalogue lacks: OpInfo's samples, and the op's own name on each backend."""
    if "empty" in name:
        return op(name, None, compare="random", promise=chance.shape_only)
    if re.search("dropout|rrelu", name, re.IGNORECASE):
        return op(name, None, compare="close", random=_may_be_training, promise=chance.untested)
    if re.search(_RANDOM, name, re.IGNORECASE):
        return op(name, None, compare="random", promise=chance.untested)
    return op(name, None)


def _may_be_training(*args: Any, **kwargs: Any) -> bool:
    return bool(kwargs.get("training", kwargs.get("train", True)))
