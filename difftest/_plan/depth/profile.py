"""What a case's own samples tell of its op."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from difftest._data.arrays import Array, Values, is_inexact
from difftest._data.calls import Call, is_layer, op_arguments
from difftest._data.case import Case, Context, is_random
from difftest._data.trees import arrays_in
from difftest.families._values import recast

_MOST_ELEMENTS = 4096
# Where an argument stands: its place among the positional ones, or its keyword.
Slot = int | str


@dataclass(frozen=True)
class CaseProfile:
    case: Case
    context: Context
    calls: Sequence[Call]  # the plain samples that are not random
    edges: frozenset[str]
    dtypes: tuple[str, ...]  # of the operands of the ordinary samples
    main: str  # the dtype that the others are derived from

    @classmethod
    def of(cls, case: Case, own: Sequence[Call], context: Context) -> "CaseProfile":
        calls = [call for call in own if call.is_plain and not is_random(case, call)]
        dtypes = tuple(dict.fromkeys(_dtype(call) for call in calls if not call.edge and call.arrays))
        main = "float32" if "float32" in dtypes or not dtypes else dtypes[0]
        return cls(case, context, calls, frozenset(call.edge for call in calls) - {""}, dtypes, main)

    @cached_property
    def ordinary(self) -> list[Call]:
        """The ordinary samples in the main dtype. Those with an operand of at least four elements come first."""
        usable = (
            call
            for call in self.calls
            if not call.edge and _dtype(call) in (self.main, "") and call.size <= _MOST_ELEMENTS
        )
        return sorted(
            usable, key=lambda call: not any(call.arrays[place].size >= 4 for place in self.operands(call))
        )

    @cached_property
    def bases(self) -> list[Call]:
        """The ordinary samples that have an operand."""
        return [call for call in self.ordinary if self.operands(call)]

    @cached_property
    def pointwise(self) -> Call | None:
        """The plainest sample of the family `elementwise`, if the case has that family. Its op takes any shape."""
        for call in self.bases:
            has_axis = (
                any(type(argument) is int for argument in call.args) and self.case.compare != "elementwise"
            )
            if (
                call.id.endswith("values")
                and not has_axis
                and len({given.shape for given in call.arrays}) == 1
            ):
                return call
        return None

    def in_dtype(self, call: Call, dtype: str) -> Call:
        """The call with each array of the main dtype cast to another."""
        return call.with_arrays(
            recast(given, dtype) if given.dtype == self.main != dtype else given for given in call.arrays
        )

    def in_shape(self, shape: tuple[int, ...], dtype: str) -> Call:
        """The pointwise sample in another shape. Its elements are drawn at random, so that no pattern repeats."""
        base = self.pointwise
        assert base
        # The case's own sample in this dtype keeps to the op's domain, which a cast may leave.
        own = (call for call in self.calls if call.id == base.id and _dtype(call) == dtype)
        source = next(own, None) or self.in_dtype(base, dtype)
        first = source.arrays[0].values.ravel()
        picks = self.context.rng("deep", shape).integers(first.size, size=shape)
        # The last element is the largest: one that a kernel skips often stays 0, which `relu` also gives for a small one.
        picks.flat[-1] = first.real.argmax()
        return source.with_arrays(given.holding(given.values.ravel()[picks]) for given in source.arrays)

    def operands(self, call: Call) -> list[int]:
        """The positions of the arrays that hold data, as opposed to an index, a mask, a statistic or a layer's weight."""
        arrays = arrays_in(call.args) if is_layer(call.op) else call.arrays
        return [
            place
            for place, given in enumerate(arrays)
            if given.dtype == self.main and given.size and not given.constant
        ]


def _dtype(call: Call) -> str:
    return next(
        (given.dtype for given in call.arrays if is_inexact(given.dtype) and not given.constant), call.dtype
    )


def changing(call: Call, places: Sequence[int], change: Callable[[Array], Array]) -> Call:
    return call.with_arrays(
        change(given) if place in places else given for place, given in enumerate(call.arrays)
    )


def settings(call: Call) -> Iterator[tuple[Slot, Any]]:
    """The arguments that hold no array. A layer's are those of its constructor."""
    args, kwargs = op_arguments(call)
    given: list[tuple[Slot, Any]] = [*enumerate(args), *kwargs.items()]
    return ((slot, value) for slot, value in given if not arrays_in(value))


def with_setting(call: Call, slot: Slot, value: Any) -> Call:
    args, kwargs = op_arguments(call)
    if isinstance(slot, int):
        args = (*args[:slot], value, *args[slot + 1 :])
    else:
        kwargs = {**kwargs, slot: value}
    if is_layer(call.op):
        return replace(call, kwargs={**call.kwargs, "init": args, "options": kwargs})
    return replace(call, args=args, kwargs=kwargs)


def name_of(slot: Slot) -> str:
    return f"arg{slot}" if isinstance(slot, int) else slot


def interchangeable(first: Array, second: Array) -> bool:
    """Whether two operands seem to have one domain. A loss's target may have to be a class or a probability."""

    def domain(values: Values) -> tuple[bool, ...]:
        are_whole = np.isfinite(values).all() and (values % 1 == 0).all()
        return bool((values < 0).any()), bool((np.abs(values) > 1).any()), bool(are_whole)

    return first.shape == second.shape and domain(first.values) == domain(second.values)
