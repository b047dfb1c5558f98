"""Gradients by finite differences in float64. They need only an op's outputs, so they owe nothing to autograd."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from difftest._compare.gradients import differentiated
from difftest._compare.referee import Truth
from difftest._compare.variations import in_double
from difftest._data.arrays import COMPLEXES, Array, Values, epsilon, is_inexact
from difftest._data.calls import Call
from difftest._data.case import Case
from difftest._data.steps import Cotangents
from difftest._data.trees import arrays_in, leaves

_STEP = 1e-5
# The two steps differ, or a jump that is symmetric about the point would look like a steep slope.
_SIDES = np.array([-1, 0.5])
_SMOOTH = 1e-3  # how far the slopes on the two sides may differ, relatively, where there is no kink
_SPOT_CHECKS = 8
_MOST_ELEMENTS = 1024


class FiniteDifferences:
    """A `Truth` for the gradients of one call."""

    def __init__(
        self, case: Case, call: Call, cotangents: Cotangents, outputs: Callable[[Sequence[Call]], list[Any]]
    ) -> None:
        """`outputs` runs calls, and gives None for one that fails."""
        self._case, self._call, self._cotangents, self._outputs = case, in_double(call), cotangents, outputs

    def __call__(self, index: int, doubted: Values, by_autograd: Values) -> Values | None:
        """Autograd's value has more digits, so it is kept wherever the differences confirm it."""
        elements = np.flatnonzero(doubted)[:_MOST_ELEMENTS]
        spots = elements[np.unique(np.linspace(0, len(elements) - 1, _SPOT_CHECKS).astype(int))]
        truth = self._truth_at(index, spots, by_autograd)
        overruled = ~np.isnan(truth) & (truth != by_autograd)
        return self._truth_at(index, elements, by_autograd) if overruled.any() else truth

    def _truth_at(self, index: int, elements: Values, by_autograd: Values) -> Values:
        position = [place for place, tensor in enumerate(self._call.arrays) if tensor.differentiable][index]
        given = self._call.arrays[position]
        axes = (1, 1j) if given.dtype in COMPLEXES else (1,)
        sizes = np.abs(given.values).ravel()
        scales = np.where(sizes > 0, sizes, sizes[np.isfinite(sizes)].max(initial=0) or 1)[elements]
        # A step stays well under 1, or it would take the stairs of an op such as `round` for a slope.
        steps = _STEP * np.minimum(scales, 100)
        moves = [
            (element, sign * axis * step)
            for element, step in zip(elements, steps, strict=True)
            for axis in axes
            for sign in _SIDES
        ]
        outputs = self._outputs([self._call, *(self._moved(position, *move) for move in moves)])
        truth = np.full(by_autograd.shape, np.nan, by_autograd.dtype)
        if outputs[0] is None or (centre := self._terms(outputs[0])) is None:
            return truth
        changes = [
            np.nan if (terms := self._terms(output, centre)) is None else terms.sum()
            for output in outputs[1:]
        ]
        left, right = (np.reshape(changes, (len(elements), len(axes), 2)) / _SIDES / steps[:, None, None]).T
        precision = max(epsilon(output.dtype) for output in arrays_in(outputs[0]) if is_inexact(output.dtype))
        noise = 64 * precision * np.abs(centre).sum() / steps
        slope, bend = np.dot(axes, (left + 2 * right) / 3), np.abs(left - right).sum(0)
        smooth = np.isfinite(slope) & (bend <= _SMOOTH * np.abs(slope) + noise)
        if self._case.ties:
            # Equal elements share a gradient by convention, even where moving one of them changes nothing.
            smooth &= (given.values.ravel() == given.values.ravel()[elements, None]).sum(1) == 1
        claimed = by_autograd.ravel()[elements]
        confirmed = np.abs(slope - claimed) <= _SMOOTH * np.abs(slope) + noise + bend
        # A slope that is lost in rounding may confirm autograd's value, but not replace it.
        above_noise = (
            (noise <= _SMOOTH * np.abs(slope))
            | (noise <= _SMOOTH * np.abs(slope - claimed))
            | (noise < _STEP)
        )
        truth.flat[elements] = np.where(
            smooth & confirmed, claimed, np.where(smooth & above_noise, slope, np.nan)
        )
        return truth

    def _moved(self, position: int, element: int, by: complex) -> Call:
        arrays = list(self._call.arrays)
        values = arrays[position].values.copy()
        values.flat[element] += by
        arrays[position] = arrays[position].holding(values)
        return self._call.with_arrays(arrays)

    def _terms(self, output: Any, less: Values | None = None) -> Values | None:
        """The terms of the sum that is differentiated. None if the outputs have changed their form."""
        try:
            found = dict(leaves(differentiated(self._case, self._call, output, lambda tensor: tensor.values)))
            terms = [
                (np.conj(weight.values) * found[path].reshape(weight.shape)).real.ravel()
                for path, weight in self._cotangents
            ]
        except (AttributeError, LookupError, TypeError, ValueError):
            return None
        return np.asarray(np.concatenate(terms).astype(float) - (0 if less is None else less))


def slopes_along(
    call: Call, tangents: Sequence[Array], evaluate: Callable[[Sequence[Call]], list[list[Values] | None]]
) -> Truth:
    """A `Truth` for the derivatives of what `evaluate` gives, along a tangent for each differentiable input."""
    sizes = np.abs(np.concatenate([given.values.ravel() for given in call.arrays if given.differentiable]))
    # All elements move at once, so the step suits the smallest of them.
    step = _STEP * np.clip(sizes[sizes > 0].min(initial=1), 1e-4, 1)

    def moved(by: float) -> Call:
        supply = iter(tangents)
        return call.with_arrays(
            given.holding(given.values + by * next(supply).values) if given.differentiable else given
            for given in call.arrays
        )

    @cache
    def around() -> list[list[Values] | None]:
        return evaluate([call, *(moved(side * step) for side in _SIDES)])

    def truth(index: int, doubted: Values, by_autograd: Values) -> Values | None:
        arrays = [values[index] for values in around() if values and values[index].shape == by_autograd.shape]
        if len(arrays) < 3 or any(values.dtype != np.float64 for values in arrays):
            return None
        centre, *beside = arrays
        left, right = ((values - centre) / (side * step) for values, side in zip(beside, _SIDES, strict=True))
        slope, bend = (left + 2 * right) / 3, np.abs(left - right)
        noise = 64 * epsilon("float64") * np.abs(centre).max(initial=0) / step
        smooth = np.isfinite(slope) & (bend <= _SMOOTH * np.abs(slope) + noise)
        confirmed = np.abs(slope - by_autograd) <= _SMOOTH * np.abs(slope) + noise + bend
        return np.asarray(np.where(smooth, np.where(confirmed, by_autograd, slope), np.nan))

    return truth
