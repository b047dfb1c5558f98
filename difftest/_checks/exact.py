"""The true values and derivatives of an elementwise op, from its case's formula in arbitrary precision."""

from dataclasses import dataclass, replace

import numpy as np

from difftest._checks.sides import Reference
from difftest._data.arrays import Array, Values, array, is_inexact, wide_dtype
from difftest._data.tasks import PlannedCall, Task
from difftest._data.trees import leaves

MAX_ELEMENTS = 2048
_MAX_OF_LONG = 64  # a long sample repeats the few values of a short one


@dataclass(frozen=True)
class Exact:
    """The truth for one call. Each method gives it at the elements of a mask, with NaN where it has none."""

    reference: Reference
    planned: PlannedCall
    output: Array  # the reference's

    @classmethod
    def of(cls, reference: Reference, planned: PlannedCall) -> "Exact | None":
        """None unless the case has a formula, and the call gives one floating element for each of its inputs'."""
        case, call = planned.case, planned.call
        if (
            not (case.formula or case.spellings.get(reference.formulas_kind or ""))
            or case.promise
            or case.through
        ):
            return None
        output = reference.outputs([planned])[0].value if call.is_plain and call.arrays else None
        if not isinstance(output, Array) or not is_inexact(output.dtype) or case.compare == "random":
            return None
        # NaN, the infinities and the sign of zero are conventions of floating point, on which mpmath has no say.
        numbers = [leaf for _, leaf in leaves((call.args, call.kwargs)) if isinstance(leaf, float)]
        if any(not np.isfinite(number) or (number == 0 and np.signbit(number)) for number in numbers):
            return None
        try:
            pointwise = np.broadcast_shapes(*(given.shape for given in call.arrays)) == output.shape
        except ValueError:
            return None
        return cls(reference, planned, output) if pointwise else None

    def of_task(self, task: Task, index: int, mask: Values) -> Values | None:
        """The true outputs or gradients of a task that differs from the planned call only in its numbers."""
        exact = replace(self, planned=task.planned)
        if task.form != "output":
            return exact.gradient(task.cotangents[0][1], index, mask)
        return exact.values(mask) if index == 0 else None

    def values(self, mask: Values, moves: tuple[float, float] = (0, 0)) -> Values | None:
        """`moves` are relative changes of the first input and of the others."""
        elements = _spread_out(np.flatnonzero(mask), self._most_elements)
        found = self._run(elements, moves, None)
        if not isinstance(found, Array):
            return None
        truth = np.full(self.output.shape, np.nan, complex)
        truth.flat[elements] = found.values
        return _like(self.output, truth)

    def gradient(
        self, cotangent: Array, index: int, mask: Values, moves: tuple[float, float] = (0, 0)
    ) -> Values | None:
        given = [tensor for tensor in self.planned.call.arrays if tensor.differentiable][index]
        # An input that is broadcast gets a sum over all the output elements that it feeds.
        sources = np.broadcast_to(np.arange(given.size).reshape(given.shape), self.output.shape).ravel()
        chosen = _spread_out(np.flatnonzero(mask), self._most_elements * given.size // max(sources.size, 1))
        elements = np.flatnonzero(np.isin(sources, chosen))
        found = self._run(elements, moves, cotangent)
        if not isinstance(found, tuple):
            return None
        truth = np.full(given.size, np.nan, complex)
        truth[chosen] = 0
        np.add.at(truth, sources[elements], found[index].values)
        return _like(given, truth.reshape(given.shape))

    @property
    def _most_elements(self) -> int:
        return _MAX_OF_LONG if self.planned.call.edge == "long" else MAX_ELEMENTS

    def _run(self, elements: Values, moves: tuple[float, float], cotangent: Array | None) -> object:
        def picked(given: Array, move: float = 0) -> Array:
            values = np.broadcast_to(given.values, self.output.shape).ravel()[elements]
            if given.dtype == "bool" and not move:
                return array(values, "bool")
            if not is_inexact(given.dtype):
                # An op with a floating result first rounds integers to the precision of that result.
                values = array(values, self.output.dtype).values.real
            wide = wide_dtype(given.dtype)
            return array(values.astype(wide) * (1 + move), wide, constant=not given.differentiable)

        side, call = self.reference.formulas(), self.planned.call
        if side is None or not elements.size:
            return None
        task = side.tasks_of(self.planned)[0]
        task = replace(task, spelling=self.planned.case.formula or task.spelling, exact=True)
        if cotangent is not None:
            task = replace(task, form="grad", cotangents=(((), picked(cotangent)),))
        vectors = call.with_arrays(picked(given, moves[place > 0]) for place, given in enumerate(call.arrays))
        return side.runners["eager"].run([task.with_call(vectors)])[0].value


def _spread_out(elements: Values, most: int) -> Values:
    return (
        elements if len(elements) <= most else elements[np.linspace(0, len(elements) - 1, most).astype(int)]
    )


def _like(model: Array, truth: Values) -> Values:
    """The truth as real or complex as `model`. A real array has none where the formula gave a complex number."""
    return truth if model.values.dtype.kind == "c" else np.where(truth.imag == 0, truth.real, np.nan)
