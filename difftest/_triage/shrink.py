"""Makes a failing call smaller and plainer, for as long as it fails in the same way."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from difftest._compare.closeness import significant
from difftest._data.arrays import Array, is_inexact
from difftest._data.calls import Call, is_layer, is_optimizer
from difftest._data.trees import map_arrays
from difftest._plan.structure import keeps_structure
from difftest._source.array_source import FEW, MAX_LISTED, evaluated, expressions_like, values_source
from difftest._triage.arguments import arguments_of
from difftest._triage.edits import contiguous, doubled, halved, operands, with_operands, without_edge

Candidates = Callable[[Call], Iterator[Call]]


def shrink(call: Call, worst: Sequence[int], fails: Callable[[Call], bool], seconds: float) -> Call:
    """The smallest failing call that is found in time. `worst` is the index of the output's worst element, if any."""
    if call.vmap or call.dynamic:
        return call
    deadline, tried, original = time.monotonic() + seconds, {call.digest}, call

    def is_the_same_bug(candidate: Call) -> bool:
        # Kernels treat a single element apart, and may have another bug there.
        is_new = _largest(candidate) == 1 < _largest(original)
        return fails(candidate) and (
            not is_new or is_optimizer(call.op) or fails(doubled(candidate)) or _is_fixed(candidate)
        )

    def first_failing(candidates: Iterator[Call], is_urgent: bool = False) -> Call | None:
        for candidate in candidates:
            if time.monotonic() > deadline and not is_urgent:
                break
            if candidate.digest not in tried:
                tried.add(candidate.digest)
                if not candidate.lacks_its_number and is_the_same_bug(candidate):
                    return candidate
        return None

    def exhausted(call: Call, *kinds: Candidates) -> Call:
        while smaller := first_failing(itertools.chain.from_iterable(kind(call) for kind in kinds)):
            call = smaller
        return call

    call = first_failing(iter([contiguous(call)])) or call
    # A program's values were chosen to keep clear of ties and kinks, and its steps have been cut down already.
    if call.steps:
        return call
    call = first_failing(_one_element(call, worst)) or call
    call = exhausted(call, _shorter_lists, _fewer_arguments, _narrower_layer, halved, _fewer_axes)
    for edge in ("nan", "inf", "zero", "subnormal", "tiny", "large", "limits"):
        if keeps_structure(call, plainer := without_edge(call, edge)):
            call = first_failing(iter([plainer])) or call
    # A script that needs a file of arrays cannot be pasted, so this much is tried even after the deadline.
    needs_a_file = any(not values_source(given.values) for given in call.arrays)
    call = first_failing(_generated(call, range(len(call.arrays))), needs_a_file) or call
    for place in range(len(call.arrays)):
        call = first_failing(_generated(call, [place])) or call
    call = first_failing(_rounded(call)) or call
    return exhausted(call, _plainer_numbers, _fewer_arguments)


def _largest(call: Call) -> int:
    return max((given.size for given in operands(call)), default=0)


def _is_fixed(call: Call) -> bool:
    """Whether the call's sizes are tied to its other arguments, so that it has no valid double."""
    return is_layer(call.op) or any(len(given.shape) > 1 for given in call.arrays)


def _one_element(call: Call, worst: Sequence[int]) -> Iterator[Call]:
    try:
        shape = np.broadcast_shapes(*(given.shape for given in call.arrays))
        picked = [np.broadcast_to(given.values, shape)[tuple(worst)] for given in call.arrays]
    except (ValueError, IndexError):
        return
    if worst and len(worst) == len(shape) and not is_layer(call.op):
        yield call.with_arrays(
            given.holding([value]) if given.shape else given
            for given, value in zip(call.arrays, picked, strict=True)
        )


def _fewer_arguments(call: Call) -> Iterator[Call]:
    return (argument.omitted for argument in arguments_of(call) if argument.omitted)


def _shorter_lists(call: Call) -> Iterator[Call]:
    if is_optimizer(call.op):
        start, steps = call.args
        first = map_arrays(
            lambda given: given.holding(given.values.reshape(-1)[:1]),
            ([start[0]], [own[:1] for own in steps[:2]]),
        )
        yield replace(call, args=first)
        yield replace(call, args=(start, steps[:-1] or steps))
        for place in range(len(start)):
            yield replace(call, args=([start[place]], [[gradients[place]] for gradients in steps]))
        return
    for argument in arguments_of(call) if not call.refs else ():
        items = argument.value
        if (
            isinstance(items, (tuple, list))
            and len(items) > 1
            and all(isinstance(item, Array) for item in items)
        ):
            yield from (argument.with_value(part) for part in (items[:-1], items[1:]))


def _narrower_layer(call: Call) -> Iterator[Call]:
    """A layer with one feature where it had several. Its gates or heads may stack up to four times as many."""
    for argument in arguments_of(call) if is_layer(call.op) else ():
        if argument.position is not None and type(width := argument.value) is int and width > 1:
            for most in (1, 4):
                kept = {width * count: count for count in range(1, most + 1)}
                narrow = argument.with_value(1)
                yield narrow.with_arrays(
                    given.holding(given.values[tuple(slice(kept.get(size)) for size in given.shape)])
                    for given in narrow.arrays
                )


def _fewer_axes(call: Call) -> Iterator[Call]:
    """It leaves no 0-d tensor, and no image without its batch axis, since a framework may refuse those too."""
    most = 2 if call.op.startswith("nn.") else math.inf
    for axis in (0, -1):

        def squeezed(given: Array, axis: int = axis) -> Array:
            is_spare = 1 < len(given.shape) <= most and given.shape[axis] == 1
            return given.holding(given.values.squeeze(axis)) if is_spare else given

        yield with_operands(call, squeezed)


def _generated(call: Call, places: Sequence[int]) -> Iterator[Call]:
    """The call with values that one expression makes, for those of its arrays at these places that are not short."""

    def made(place: int) -> list[Array]:
        given = call.arrays[place]
        values = (evaluated(text, given.values) for text in expressions_like(given.values, place))
        # An expression's values that bfloat16 has rounded could no longer be written as that expression.
        arrays = (new for own in values if (new := given.holding(own)).data == own.tobytes())
        alone = replace(call, args=(given,), kwargs={})
        return [new for new in arrays if keeps_structure(alone, alone.with_arrays([new]), of_values=True)]

    options = {place: made(place) for place in places if call.arrays[place].size > FEW}
    for index in range(max(map(len, options.values()), default=0)):
        yield call.with_arrays(
            own[min(index, len(own) - 1)] if (own := options.get(place)) else given
            for place, given in enumerate(call.arrays)
        )


def _rounded(call: Call) -> Iterator[Call]:
    """Values that an expression makes are left as they are."""

    def is_listed(place: int, given: Array) -> bool:
        made = (evaluated(text, given.values) for text in expressions_like(given.values, place))
        return given.size <= FEW or (
            given.size <= MAX_LISTED and not any(np.array_equal(own, given.values) for own in made)
        )

    listed = [is_inexact(given.dtype) and is_listed(place, given) for place, given in enumerate(call.arrays)]
    for digits in (1, 2, 3, 5):
        yield call.with_arrays(
            given.holding(significant(given.values, digits)) if is_rounded else given
            for given, is_rounded in zip(call.arrays, listed, strict=True)
        )


def _plainer_numbers(call: Call) -> Iterator[Call]:
    for argument in arguments_of(call):
        if type(value := argument.value) is float:
            yield argument.with_value(float(f"{value:.1g}" if np.isfinite(value) else np.copysign(2, value)))
