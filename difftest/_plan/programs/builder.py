"""Builds a random program. Each step is computed in NumPy too, whose views behave like PyTorch's.

So the shapes, the values and the aliasing are known, and a step that would be invalid, undefined or sensitive to
rounding is refused before it is added.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from difftest._data.arrays import Array, Values, array
from difftest._data.calls import ALIAS, Call, Ref
from difftest._data.trees import leaves, map_leaves
from difftest.families import REALS, draw

_LARGEST = 1e3
_MOST_ELEMENTS = 512
_MARGIN = 0.01  # how far a value keeps from a point where an op jumps or bends
# An op with the dtypes or types of its arguments. An op that is wrong alone is avoided with those only.
Signature = tuple[str, ...]
# This stands in place of the types, for a write to an input that a compiled function hides from its caller.
TO_AN_INPUT = "to an input"


class Refused(Exception):
    """The step does not suit the values at hand."""


@dataclass(frozen=True, eq=False)
class Value:
    ref: Ref
    data: Values
    dense: bool  # certainly contiguous, so that reshaping it gives a view

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def rank(self) -> int:
        return self.data.ndim


def signature(call: Call) -> Signature:
    types = (getattr(leaf, "dtype", type(leaf).__name__) for _, leaf in leaves((call.args, call.kwargs)))
    return (call.op, *dict.fromkeys(types))


def _shares_memory(target: Values, others: list[Values]) -> bool:
    return any(np.shares_memory(target, other) for other in others)


class ProgramBuilder:
    def __init__(self, rng: np.random.Generator, avoided: Container[Signature]) -> None:
        self.rng, self._avoided = rng, avoided
        self.inputs: list[Array] = []
        self._given: list[Values] = []
        self.steps: list[Call] = []
        self.alone: list[Call] = []  # each step as a plain call, on the values that it gets here
        self.floats: list[Value] = []
        # With either of these the program is called several times, and the values here hold for one round only.
        self.number: float | None = None  # the number that `again` will change
        self.overlaps = False  # whether two inputs overlap

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def chance(self, share: float) -> bool:
        return bool(self.rng.random() < share)

    def fresh(self, shape: tuple[int, ...], layout: str = "") -> Value:
        drawn = draw(self.rng, shape, "float32", REALS)
        return self.given(replace(drawn, layout=layout if drawn.takes(layout) else ""))

    def overlapping(self, shape: tuple[int, ...]) -> tuple[Value, Value]:
        """Two inputs in one tensor's memory, of which the second starts a row later."""
        self.overlaps = True
        both = draw(self.rng, (shape[0] + 1, *shape[1:]), "float32", REALS).values.copy()
        second = array(both[1:]).in_layout("overlapping")
        return self.given(array(both[:-1]), both[:-1]), self.given(second, both[1:])

    def given(self, tensor: Array, memory: Values | None = None) -> Value:
        self.inputs.append(tensor)
        data = tensor.values.copy() if memory is None else memory
        value = Value(Ref(f"x{len(self.inputs) - 1}"), data, not tensor.layout)
        self._given.append(value.data)
        self.floats += [value] * (tensor.dtype == "float32")
        return value

    def add(
        self,
        op: str,
        result: Any,
        *args: Any,
        dense: bool | None = None,
        partial: bool = False,
        **kwargs: Any,
    ) -> Value:
        """Adds a step whose result in NumPy is `result`. Only a `partial` one may hold a NaN."""
        data = np.asarray(result)
        within = (np.abs(data) <= _LARGEST) | (partial and np.isnan(data)) if data.dtype.kind == "f" else True
        if not 0 < data.size <= _MOST_ELEMENTS or not np.all(within):
            raise Refused
        operands = [leaf for _, leaf in leaves((args, kwargs)) if isinstance(leaf, Value)]
        ref = self._record(op, args, kwargs)
        value = Value(ref, data, all(operand.dense for operand in operands) if dense is None else dense)
        self.floats += [value] * (data.dtype.kind == "f" and not partial and bool(operands))
        return value

    def write(self, op: str, target: Value, after: Values, *args: Any) -> None:
        """Adds a step that leaves `after` in the target."""
        read = [leaf.data for _, leaf in leaves(args) if isinstance(leaf, Value)]
        # PyTorch leaves a write undefined if its elements overlap each other, or what it reads.
        overlaps = not target.data.flags.writeable or _shares_memory(target.data, read)
        is_avoided = (op, TO_AN_INPUT) in self._avoided and _shares_memory(target.data, self._given)
        if overlaps or is_avoided or not (np.abs(after) <= _LARGEST).all():
            raise Refused
        self._record(op, (target, *args), {})
        target.data[...] = after

    def keep_clear(self, distances: Values) -> None:
        """Refuses the step unless each of these distances to a jump or a kink is well above rounding."""
        if self.number is not None or self.overlaps or (np.abs(distances) < _MARGIN).any():
            raise Refused

    def _record(self, op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Ref:
        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Value):
                return leaf
            return array(leaf.data, leaf.data.dtype.name.replace("float64", "float32"))

        alone = Call("", op, *map_leaves(filled, (args, kwargs)))
        if signature(alone) in self._avoided:
            raise Refused
        self.alone += [alone] * (op != ALIAS and bool(alone.arrays))
        args, kwargs = map_leaves(lambda leaf: leaf.ref if isinstance(leaf, Value) else leaf, (args, kwargs))
        self.steps.append(Call("", op, args, kwargs))
        return Ref(f"v{len(self.steps) - 1}")
