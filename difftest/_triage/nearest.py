"""Finds what triggers a bug: the calls that differ from a failing one in a single respect, and pass."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from difftest._data.arrays import Array, array, dtype_class, is_inexact
from difftest._data.calls import Call, is_layer, is_logical, is_optimizer
from difftest._data.details import Condition
from difftest._data.trees import map_leaves
from difftest._plan.edges import OF_ELEMENTS, has_ties
from difftest._plan.structure import keeps_structure
from difftest._source.array_source import FEW
from difftest._triage.arguments import arguments_of
from difftest._triage.edits import (
    contiguous,
    doubled,
    halved,
    in_dtype,
    operands,
    ordinary_values,
    with_operands,
    with_other_values,
    without_edge,
)

_LONG = 32  # elements
_MOST_CONDITIONS = 3
# A slight error comes and goes with the last bits of the inputs, so only these can be said to bring it on.
_OF_IMPRECISION = ("edge", "dtype", "size")


class Neighbour(NamedTuple):
    condition: Condition  # what the failing call has, and this one lacks
    call: Call


def passing_neighbours(
    call: Call,
    planned: Call,
    edge: str,
    names: Sequence[str],
    passes: Callable[[Call], bool],
    fails: Callable[[Call], bool],
    is_slight: bool,
) -> list[Neighbour]:
    """The few that tell most. `planned` is the call before shrinking, and `names` are those of the op's positional parameters."""
    if not call.is_plain or call.steps:
        return []
    found: dict[tuple[str, ...], Neighbour] = {}
    with np.errstate(all="ignore"):
        telling = sorted(_telling(call, names), key=lambda neighbour: _own_edge(neighbour) != edge)
        # Nearly any bug can be dodged by some other size or number, so those are tried only if nothing else explains it.
        for neighbours, most in ((iter(telling), _MOST_CONDITIONS), (_others(call, names), 1)):
            for condition, other in neighbours:
                is_wanted = len(found) < most and (not is_slight or condition[0] in _OF_IMPRECISION)
                if (
                    is_wanted
                    and tuple(condition) not in found
                    and other.digest != call.digest
                    and not _comes_from_shrinking(Neighbour(condition, other), call, planned)
                    and keeps_structure(call, other)
                    and passes(other)
                    and (most > 1 or _holds_for_other_values(call, other, passes, fails))
                ):
                    found[tuple(condition)] = Neighbour(condition, other)
        return [_qualified(neighbour, call, fails) for neighbour in _distinct(list(found.values()))]


def _own_edge(neighbour: Neighbour) -> str | None:
    """The edge of samples that the neighbour lacks."""
    sort, first, *_ = neighbour.condition
    return "scalar" if sort == "type" else first.removeprefix("negative ") if sort == "edge" else None


def _comes_from_shrinking(neighbour: Neighbour, call: Call, planned: Call) -> bool:
    """The planned call failed too, so a smallness that only the shrunk one has is not the trigger."""
    if neighbour.condition == ["edge", "one-element"]:
        return any(given.size > 1 for given in operands(planned))
    if neighbour.condition[0] == "rank":
        before, now, passing = (len(operands(own)[0].shape) for own in (planned, call, neighbour.call))
        return before > now < passing
    return False


def _holds_for_other_values(
    call: Call, other: Call, passes: Callable[[Call], bool], fails: Callable[[Call], bool]
) -> bool:
    """A bug that only some values meet is dodged by any change, which then says nothing of its trigger."""
    first, second = map(with_other_values, (call, other))
    return (
        first.digest == call.digest or not keeps_structure(call, first) or (fails(first) and passes(second))
    )


def _distinct(found: list[Neighbour]) -> list[Neighbour]:
    """A subnormal number is tiny too, and a sign, a tie or an axis hardly matters beside any other condition."""

    def subject(neighbour: Neighbour) -> object:
        return _own_edge(neighbour) or neighbour.condition[:2]

    is_0_d = any(neighbour.condition == ["edge", "0-d"] for neighbour in found)

    def is_minor(condition: Condition) -> bool:
        is_axis = condition[:2] in (["argument", "dim"], ["argument", "axis"])
        # A 0-d tensor has no axis, so there it matters that one is named.
        return condition[0] == "sign" or condition == ["edge", "ties"] or (is_axis and not is_0_d)

    # An argument that may be left out, but also be a float, is at fault for its type and not its value.
    typed = [["argument", own.condition[1]] for own in found if own.condition[0] == "type"]
    found = [neighbour for neighbour in found if neighbour.condition[:2] not in typed]
    return [
        neighbour
        for place, neighbour in enumerate(found)
        if not (place and is_minor(neighbour.condition))
        if all(
            neighbour.call.digest != earlier.call.digest and subject(neighbour) != subject(earlier)
            for earlier in found[:place]
        )
    ]


def _qualified(neighbour: Neighbour, call: Call, fails: Callable[[Call], bool]) -> Neighbour:
    """One failing number does not show that all of its sign fail."""
    if neighbour.condition[0] != "sign" or not is_inexact(call.dtype) or neighbour.condition[1] == "index":
        return neighbour

    def scaled(factor: float) -> Call:
        return with_operands(
            call, lambda given: given.holding(given.values * factor) if is_inexact(given.dtype) else given
        )

    is_general = all(fails(scaled(factor)) for factor in (0.4, 1.7))
    return neighbour if is_general else neighbour._replace(condition=[*neighbour.condition, "some"])


def _telling(call: Call, names: Sequence[str]) -> Iterator[Neighbour]:
    arrays = operands(call)
    yield from _by_shape(call)
    unsigned = with_operands(
        call, lambda given: given.holding(given.values + 0) if given.values.dtype.kind == "f" else given
    )
    yield Neighbour(["edge", "negative zero"], unsigned)
    for edge in OF_ELEMENTS:
        yield Neighbour(["edge", edge], without_edge(call, edge))
    if layout := next((given.layout for given in call.arrays if given.layout), ""):
        yield Neighbour(["layout", layout], contiguous(call))
    elif call.cotangent_layout:
        yield Neighbour(["layout", call.cotangent_layout, "cotangent"], contiguous(call))
    if call.refs:
        args, kwargs = call.arguments
        yield Neighbour(["edge", "shared"], replace(call, args=args, kwargs=kwargs))
    floating = {given.dtype for given in arrays if is_inexact(given.dtype) or call.edge == "mixed"}
    if len(floating) > 1:
        alike = with_operands(
            call,
            lambda given: given.holding(given.values.real, call.dtype) if given.dtype in floating else given,
        )
        yield Neighbour(
            ["dtypes", *dict.fromkeys(given.dtype for given in arrays if given.dtype in floating)], alike
        )
    elif call.dtype not in ("", "float32") and _fits_float32(call):
        yield Neighbour(["dtype", call.dtype], in_dtype(call, "float32"))
    if is_logical(call.op):
        yield Neighbour(["edge", "not bool"], in_dtype(call, "bool"))
    for argument in arguments_of(call, names):
        if argument.omitted:
            yield Neighbour(argument.condition("omitted"), argument.omitted)
        if type(argument.value) is float and not np.isfinite(argument.value):
            yield Neighbour(argument.condition(), argument.with_value(float(np.copysign(2, argument.value))))
        if type(argument.value) is int and is_inexact(call.dtype):
            yield Neighbour(["type", *argument.condition()[1:]], argument.with_value(float(argument.value)))
        if isinstance(argument.value, tuple) and None in argument.value and not argument.is_tensor:
            yield Neighbour(
                argument.condition(), argument.with_value(tuple(size or 1 for size in argument.value))
            )
        if argument.name == "training" and not argument.value:
            yield Neighbour(argument.condition(), argument.with_value(True))
    if call.edge == "scalar":
        tensors = map_leaves(
            lambda leaf: array(leaf, call.dtype) if type(leaf) in (int, float) else leaf, call.args
        )
        yield Neighbour(["edge", "scalar"], replace(call, args=tensors))
    yield from _by_values(call)


def _fits_float32(call: Call) -> bool:
    sizes = np.abs(np.concatenate([given.values.ravel() for given in call.arrays]).astype(complex))
    return (
        not (np.isfinite(sizes) & (sizes > 0) & ((sizes < 1e-37) | (sizes > 1e38))).any()
        or call.dtype != "float64"
    )


def _by_shape(call: Call) -> Iterator[Neighbour]:
    arrays = operands(call)

    def filled(given: Array) -> Array:
        shape = tuple(size or 2 for size in given.shape)
        values = ordinary_values(shape, given.dtype) if is_inexact(given.dtype) else np.zeros(shape)
        return given if given.size else given.holding(values)

    if not all(given.size for given in arrays):
        yield Neighbour(["edge", "empty"], with_operands(call, filled))
        return
    if arrays and not arrays[0].shape:
        yield Neighbour(
            ["edge", "0-d"], with_operands(call, lambda given: given.holding(np.atleast_1d(given.values)))
        )
    elif arrays and all(given.size == 1 for given in arrays):
        yield Neighbour(["edge", "one-element"], doubled(call))
    if max((given.size for given in arrays), default=0) > _LONG:
        yield from _shorter(call)
    with contextlib.suppress(ValueError):
        shape = np.broadcast_shapes(*(given.shape for given in arrays))
        if not is_layer(call.op) and not is_optimizer(call.op):
            yield Neighbour(
                ["edge", "broadcast" if len({given.shape for given in arrays} - {()}) > 1 else "0-d operand"],
                with_operands(call, lambda given: given.holding(np.broadcast_to(given.values, shape))),
            )


def _shorter(call: Call) -> Iterator[Neighbour]:
    size = max((given.size for given in operands(call)), default=0)
    return (Neighbour(["size", str(size)], shorter) for shorter in itertools.islice(halved(call), 1))


def _by_values(call: Call) -> Iterator[Neighbour]:
    def is_signed(given: Array) -> bool:
        return given.values.dtype.kind in "if" and given.dtype == call.dtype

    def is_index(given: Array) -> bool:
        return dtype_class(given.dtype) == "integer" and given.dtype != call.dtype

    def positive(chosen: Callable[[Array], bool], change: Callable[[Any], Any]) -> Call:
        return with_operands(
            call, lambda given: given.holding(change(given.values)) if chosen(given) else given
        )

    if has_ties(call) and (call.edge == "ties" or call.size <= FEW):
        spread = iter(range(len(call.arrays)))

        def apart(given: Array) -> Array:
            steps = np.arange(given.size).reshape(given.shape) + next(spread) * given.size
            return (
                given.holding(given.values + steps / (8 if is_inexact(given.dtype) else 1))
                if is_signed(given)
                else given
            )

        yield Neighbour(["edge", "ties"], with_operands(call, apart))
    yield Neighbour(["sign", "index"], positive(is_index, partial(np.maximum, 0)))
    yield Neighbour(["sign", "negative"], positive(is_signed, np.abs))


def _others(call: Call, names: Sequence[str]) -> Iterator[Neighbour]:
    arrays, arguments = operands(call), list(arguments_of(call, names))
    if arrays:
        yield from (Neighbour(["rank", str(len(arrays[0].shape))], other) for other in _of_other_ranks(call))
    for argument in (argument for argument in arguments if argument.name != "training"):
        yield from (
            Neighbour(argument.condition(), argument.with_value(value))
            for value in _other_values(argument.value)
        )
    if len(arrays) == 1 and arrays[0].values.dtype.kind in "if" and (arrays[0].values > 0).all():
        yield Neighbour(["sign", "positive"], with_operands(call, lambda given: given.holding(-given.values)))
    for size in dict.fromkeys(size for given in arrays for size in given.shape):

        def longer(given: Array, size: int = size) -> Array:
            return given.holding(np.resize(given.values, [own + (own == size) for own in given.shape]))

        yield Neighbour(["shape", *(str(given.shape) for given in arrays[:2])], with_operands(call, longer))
    if call.dtype == "float32":
        yield Neighbour(["dtype", "float32"], in_dtype(call, "float64"))


def _of_other_ranks(call: Call) -> Iterator[Call]:
    """With an axis more or less for the first operand, or for all of its rank."""
    first = operands(call)[0]

    def changed(index: Any, is_alone: bool, given: Array) -> Array:
        is_chosen = given is first if is_alone else len(given.shape) == len(first.shape)
        return given.holding(given.values[index]) if is_chosen else given

    for index, is_alone in itertools.product((None, 0, (..., 0)), (True, False)):
        with contextlib.suppress(IndexError):
            other = with_operands(call, partial(changed, index, is_alone))
            # A single element dodges most bugs, whatever its rank.
            if (fewer := operands(other)[0]).shape and (fewer.size > 1 or first.size <= 1):
                yield other


def _other_values(value: Any) -> list[Any]:
    if type(value) is bool:
        return [not value]
    if type(value) is int:
        return [1, 0, value + 1, value - 1, -value]
    if type(value) is float:
        return [0.5, 1.0, 2.0, abs(value), *([int(value)] if abs(value) < 2**31 else [])]
    if isinstance(value, list):
        return [tuple(value)]
    if isinstance(value, tuple) and all(type(item) is int for item in value):
        return [tuple(map(abs, value)), (1,) * len(value), value[:1], *(value[:1] or [0])]
    return []
