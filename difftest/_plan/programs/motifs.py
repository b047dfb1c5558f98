"""Random programs, made of the patterns in which compilers have been found wrong."""

import contextlib
from collections.abc import Callable, Container
from dataclasses import replace

import numpy as np

from difftest._data.calls import PROGRAM, Again, Call
from difftest._data.errors import UsageError
from difftest._plan.programs import moves
from difftest._plan.programs.draft import Draft, Refused, Signature, Value
from difftest._plan.programs.editing import tidied

MOST_STEPS = 10
_TRIES = 10_000
_SHAPES = ((4,), (3, 2), (2, 3), (3, 3), (4, 3), (2, 3, 4), (2, 3, 2, 4))
# No other number of a program is one of these, so `again` changes it only where it is meant to.
_NUMBERS = (0.625, 1.375, 2.25, 0.125)
Motif = Callable[[Draft, Value], list[Value]]


def _alias_and_write(draft: Draft, x: Value) -> list[Value]:
    base = moves.compute(draft, x) if draft.chance(0.7) else x
    alias = moves.view(draft, base)
    alias = moves.view(draft, alias) if draft.chance(0.2) else alias
    # A value that was computed before the write must not see it, and is easily merged with one after.
    before = [moves.compute(draft, base)] if draft.chance(0.3) else []
    written, read = (alias, base) if draft.chance(0.6) else (base, alias)
    draft.pick(moves.put, moves.put, moves.update)(draft, written)
    return [*before, moves.compute(draft, read)]


def _write_between_reads(draft: Draft, x: Value) -> list[Value]:
    """A write with no alias at all, which only has to stay in its place."""
    base = moves.compute(draft, x) if draft.chance(0.5) else x
    before = draft.pick(moves.compute, moves.rearrange, moves.reduce)(draft, base)
    draft.pick(moves.put, moves.update)(draft, base)
    return [before, moves.compute(draft, base)]


def _view_of_an_intermediate(draft: Draft, x: Value) -> list[Value]:
    seen = moves.view(draft, draft.pick(moves.compute, moves.compute, moves.product, moves.scan)(draft, x))
    seen = moves.view(draft, seen) if draft.chance(0.3) else seen
    return [draft.pick(moves.compute, moves.compute, moves.reduce, moves.product)(draft, seen)]


def _gradient_past_a_step(draft: Draft, x: Value) -> list[Value]:
    """No gradient flows through a comparison or an integer, not even the NaN of what came before."""
    if draft.chance(0.6):
        discrete = moves.compare(draft, draft.pick(moves.outside_its_domain, moves.compute)(draft, x))
    else:
        discrete = moves.truncate(draft, moves.compute(draft, x) if draft.chance(0.6) else x)
    return [moves.gate(draft, x, discrete)]


def _fused_reductions(draft: Draft, x: Value) -> list[Value]:
    y = moves.compute(draft, x) if draft.chance(0.4) else x
    if draft.chance(0.3):
        return [moves.arithmetic(draft, y, moves.reduce(draft, y, keep=True))]
    return [draft.pick(moves.extreme, moves.extreme, moves.reduce)(draft, moves.reduce(draft, y))]


def _update_from_itself(draft: Draft, x: Value) -> list[Value]:
    """A fused kernel may read elements that it has already written."""
    base = moves.compute(draft, x) if draft.chance(0.3) else x
    if draft.chance(0.7):
        moves.put(draft, base, by_tensor=draft.chance(0.6))
    moves.update(draft, base, moves.rearrange(draft, base))
    return [moves.compute(draft, base)]


def _one_number_twice(draft: Draft, x: Value) -> list[Value]:
    """A number that is both an operand and, perhaps after some arithmetic, an option."""
    draft.number = k = _NUMBERS[0]
    option: Value | float = k
    if draft.chance(0.7):
        option = draft.pick(
            lambda: draft.add("Tensor.__add__", k + 0.5, k, 0.5),
            lambda: draft.add("Tensor.__mul__", k * 2, k, 2),
        )()
    if draft.chance(0.5):
        return [moves.with_option(draft, moves.arithmetic(draft, x, k), option)]
    return [moves.arithmetic(draft, moves.with_option(draft, x, option), k)]


# Each motif with its weight, and its weight where the compiler fuses kernels.
_MOTIFS: dict[Motif, tuple[int, int]] = {
    _alias_and_write: (8, 3),
    _write_between_reads: (2, 1),
    _view_of_an_intermediate: (4, 1),
    _gradient_past_a_step: (4, 1),
    _fused_reductions: (1, 6),
    _update_from_itself: (1, 5),
    _one_number_twice: (1, 4),
}


def generated(
    seed: int, number: int, fusing: bool, avoided: Container[Signature] = ()
) -> tuple[Call, list[Call]]:
    """The seed's program of that number, and each of its steps as a plain call."""
    rng = np.random.default_rng([seed, number])
    for _ in range(_TRIES):
        with contextlib.suppress(Refused), np.errstate(all="ignore"):
            draft = Draft(rng, avoided)
            return replace(_program(draft, fusing), id=f"program-{seed}-{number}"), draft.alone
    raise UsageError("nearly every op that programs are made of is wrong alone here; see `difftest run`")


def _program(draft: Draft, fusing: bool) -> Call:
    weights = np.array([pair[fusing] for pair in _MOTIFS.values()])
    layout = (
        draft.pick("", "transposed", "channels-last", "channels-last") if fusing or draft.chance(0.15) else ""
    )
    shapes = _SHAPES[-2:] if layout == "channels-last" else _SHAPES
    x, results = draft.fresh(draft.pick(*shapes), layout), list[Value]()
    for _ in range(draft.pick(1, 1, 2)):
        motif = list(_MOTIFS)[draft.rng.choice(len(weights), p=weights / weights.sum())]
        results += motif(draft, x)
        x = draft.pick(*(value for value in (x, *results) if value in draft.floats))
    returns = tuple(dict.fromkeys(result.ref for result in results))
    again = Again(draft.number, _NUMBERS[1:]) if draft.number else None
    program = tidied(
        Call("", PROGRAM, tuple(draft.inputs), again=again, steps=tuple(draft.steps), returns=returns)
    )
    if program is None or not 1 < len(program.steps) <= MOST_STEPS:
        raise Refused
    return program
