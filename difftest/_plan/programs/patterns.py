"""Random programs, made of the patterns in which compilers have been found wrong."""

import contextlib
from collections.abc import Callable, Container
from dataclasses import replace

import numpy as np

from difftest._data.calls import PROGRAM, Again, Call
from difftest._data.errors import UsageError
from difftest._plan.programs import steps
from difftest._plan.programs.builder import ProgramBuilder, Refused, Signature, Value
from difftest._plan.programs.editing import tidied

MOST_STEPS = 10
_TRIES = 10_000
_TRIES_WITH_AN_OVERLAP = 100
_SHAPES = ((4,), (3, 2), (2, 3), (3, 3), (4, 3), (2, 3, 4), (2, 3, 2, 4))
# No other number of a program is one of these, so `again` changes it only where it is meant to.
_NUMBERS = (0.625, 1.375, 2.25, 0.125)
Pattern = Callable[[ProgramBuilder, Value], list[Value]]


def _alias_and_write(builder: ProgramBuilder, x: Value) -> list[Value]:
    base = steps.compute(builder, x) if builder.chance(0.7) else x
    alias = steps.view(builder, base)
    alias = steps.view(builder, alias) if builder.chance(0.2) else alias
    # A value that is computed before the write must not see it, yet a compiler may merge it with one computed after.
    before = [steps.compute(builder, base)] if builder.chance(0.3) else []
    written, read = (alias, base) if builder.chance(0.6) else (base, alias)
    builder.pick(steps.put, steps.put, steps.update)(builder, written)
    return [*before, steps.compute(builder, read)]


def _write_between_reads(builder: ProgramBuilder, x: Value) -> list[Value]:
    """A write between two reads, without an alias. A compiler must only keep their order."""
    base = steps.compute(builder, x) if builder.chance(0.5) else x
    before = builder.pick(steps.compute, steps.rearrange, steps.reduce)(builder, base)
    builder.pick(steps.put, steps.update)(builder, base)
    return [before, steps.compute(builder, base)]


def _view_of_an_intermediate(builder: ProgramBuilder, x: Value) -> list[Value]:
    made = builder.pick(steps.compute, steps.compute, steps.product, steps.scan)(builder, x)
    seen = steps.view(builder, made)
    seen = steps.view(builder, seen) if builder.chance(0.3) else seen
    return [builder.pick(steps.compute, steps.compute, steps.reduce, steps.product)(builder, seen)]


def _gradient_past_a_step(builder: ProgramBuilder, x: Value) -> list[Value]:
    """No gradient flows through a comparison or an integer, not even the NaN of what came before."""
    if builder.chance(0.6):
        discrete = steps.compare(builder, builder.pick(steps.outside_its_domain, steps.compute)(builder, x))
    else:
        discrete = steps.truncate(builder, steps.compute(builder, x) if builder.chance(0.6) else x)
    return [steps.gate(builder, x, discrete)]


def _fused_reductions(builder: ProgramBuilder, x: Value) -> list[Value]:
    y = steps.compute(builder, x) if builder.chance(0.4) else x
    if builder.chance(0.3):
        return [steps.arithmetic(builder, y, steps.reduce(builder, y, keep=True))]
    return [builder.pick(steps.extreme, steps.extreme, steps.reduce)(builder, steps.reduce(builder, y))]


def _update_from_itself(builder: ProgramBuilder, x: Value) -> list[Value]:
    """A fused kernel may read elements that it has already written."""
    base = steps.compute(builder, x) if builder.chance(0.3) else x
    if builder.chance(0.7):
        steps.put(builder, base, by_tensor=builder.chance(0.6))
    steps.update(builder, base, steps.rearrange(builder, base))
    return [steps.compute(builder, base)]


def _one_number_twice(builder: ProgramBuilder, x: Value) -> list[Value]:
    """A number that is both an operand and, perhaps after some arithmetic, an option."""
    builder.number = k = _NUMBERS[0]
    option: Value | float = k
    if builder.chance(0.7):
        option = builder.pick(
            lambda: builder.add("Tensor.__add__", k + 0.5, k, 0.5),
            lambda: builder.add("Tensor.__mul__", k * 2, k, 2),
        )()
    if builder.chance(0.5):
        return [steps.with_option(builder, steps.arithmetic(builder, x, k), option)]
    return [steps.arithmetic(builder, steps.with_option(builder, x, option), k)]


# Each pattern with its weight, and its weight where the compiler fuses kernels.
_PATTERNS: dict[Pattern, tuple[int, int]] = {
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
    """The program with this seed and number, and each of its steps as a plain call."""
    rng = np.random.default_rng([seed, number])
    for _ in range(_TRIES):
        with contextlib.suppress(Refused), np.errstate(all="ignore"):
            builder = ProgramBuilder(rng, avoided)
            return replace(_program(builder, fusing), id=f"program-{seed}-{number}"), builder.alone
    raise UsageError("nearly every op that programs are made of is wrong alone here; see `difftest run`")


def with_an_overlap(seed: int, number: int, avoided: Container[Signature] = ()) -> Call | None:
    """A program that writes to one input and reads another. None if the backends do not let it write to an input."""
    rng = np.random.default_rng([seed, number, 2])
    for _ in range(_TRIES_WITH_AN_OVERLAP):
        with contextlib.suppress(Refused), np.errstate(all="ignore"):
            builder = ProgramBuilder(rng, avoided)
            written, read = builder.overlapping(builder.pick(*_SHAPES))[:: builder.pick(1, -1)]
            before = [builder.pick(steps.compute, steps.rearrange)(builder, read)] * builder.chance(0.5)
            builder.pick(steps.put, steps.update)(builder, written)
            after = builder.pick(steps.compute, steps.reduce)(builder, read)
            return replace(_finished(builder, [*before, after]), id=f"overlap-{seed}-{number}")
    return None


def _program(builder: ProgramBuilder, fusing: bool) -> Call:
    weights = np.array([pair[fusing] for pair in _PATTERNS.values()])
    has_layout = fusing or builder.chance(0.15)
    layout = builder.pick("", "transposed", "channels-last", "channels-last") if has_layout else ""
    shapes = _SHAPES[-2:] if layout == "channels-last" else _SHAPES
    x, results = builder.fresh(builder.pick(*shapes), layout), list[Value]()
    for _ in range(builder.pick(1, 1, 2)):
        pattern = list(_PATTERNS)[builder.rng.choice(len(weights), p=weights / weights.sum())]
        results += pattern(builder, x)
        x = builder.pick(*(value for value in (x, *results) if value in builder.floats))
    return _finished(builder, results)


def _finished(builder: ProgramBuilder, results: list[Value]) -> Call:
    returns = tuple(dict.fromkeys(result.ref for result in results))
    again = Again(builder.number, _NUMBERS[1:]) if builder.number else None
    inputs, made = tuple(builder.inputs), tuple(builder.steps)
    whole = Call("", PROGRAM, inputs, again=again, steps=made, returns=returns)
    program = tidied(replace(whole, overlaps_later=builder.overlaps))
    if program is None or not 1 < len(program.steps) <= MOST_STEPS:
        raise Refused
    return program
