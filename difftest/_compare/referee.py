"""The referee: the same call in higher precision, and on inputs moved by a hair."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from difftest._compare.numbers import Opinion, widen
from difftest._data.arrays import COMPLEXES, Array, DType, Values, epsilon, is_inexact
from difftest._data.calls import Call
from difftest._data.trees import map_leaves

# For each call, the arrays to compare, or None where it could not be computed.
Evaluate = Callable[[Sequence[Call]], Sequence[Sequence[Values | None] | None]]
# Given an array's index, a mask of its elements and the judges' values for it, this gives the true values there
# from a source that owes nothing to a framework. NaN stands for no answer, and None for none at all.
Truth = Callable[[int, Values, Values], Values | None]

_SPREAD_DRAWS = 4
_KINK_DRAWS = 16
_JUMP = 1e-3
# The steps are so small that a smooth gradient, however steep, stays the same across them. Only a jump shows.
_KINK_STEP = 1e-12
_KINK_STEP_AT_ZERO = 1e-18


def wide_dtype(dtype: str) -> str:
    return "complex128" if dtype in COMPLEXES else "float64"


def in_double(call: Call, integers: bool = False) -> Call:
    def widened(leaf: Any) -> Any:
        if isinstance(leaf, Array) and (integers or is_inexact(leaf.dtype)):
            return leaf.holding(leaf.values, wide_dtype(leaf.dtype))
        return DType(wide_dtype(leaf.name)) if isinstance(leaf, DType) and is_inexact(leaf.name) else leaf

    dynamic = call.dynamic and replace(call.dynamic, then=map_leaves(widened, call.dynamic.then))
    return replace(call.mapped(widened), dynamic=dynamic)


class Referee:
    """Computes nothing until it is asked.

    `judges` compute in float64, and the first that answers is heard.
    The first of `truths` that answers overrules it. Each comes with its name.
    """

    def __init__(
        self,
        call: Call,
        judges: Sequence[tuple[str, Evaluate]],
        truths: Sequence[tuple[str, Truth]],
        integers: bool = False,
    ) -> None:
        self._call, self._judges, self._truths, self._integers = call, judges, truths, integers
        self._moved: dict[tuple[float, bool], list[Sequence[Values | None] | None]] = {}

    @cached_property
    def _wide(self) -> Call:
        return in_double(self._call, self._integers)

    @cached_property
    def _ruling(self) -> tuple[str, Evaluate, Sequence[Values | None]] | None:
        for source, evaluate in self._judges:
            if (truth := evaluate([self._wide])[0]) is not None:
                return source, evaluate, truth
        return None

    def opinion(self, index: int, dtype: str, doubted: Values | None = None) -> Opinion | None:
        if self._ruling is None or index >= len(self._ruling[2]):
            return None
        source, _, truths = self._ruling
        truth = truths[index]
        if truth is None:
            return None
        finite = all(np.isfinite(each.values).all() for each in self._call.arrays)
        spread = partial(self._spread, index, truth, dtype)
        for name, independent in self._truths if doubted is not None and doubted.shape == truth.shape else ():
            assert doubted is not None
            if (better := independent(index, doubted, truth)) is not None and not np.isnan(better).all():
                return Opinion(np.where(np.isnan(better), truth, better), spread, name, finite)
        return Opinion(truth, spread, source, finite)

    def independent_opinion(self, index: int, doubted: Values) -> Opinion | None:
        """The opinion, if one of `truths` gave it. In float64, an op such as `nextafter` is another op."""
        opinion = self.opinion(index, "float64", doubted)
        return opinion if opinion and opinion.source in dict(self._truths) else None

    def _spread(self, index: int, truth: Values, dtype: str) -> Values:
        moved = self._near(index, truth, epsilon(dtype), _SPREAD_DRAWS, keep_zeros=True)
        shifts = np.abs(moved - widen(truth))
        # The smaller shift of each opposite pair counts, so that a jump in the function excuses nothing.
        smooth = np.fmin(shifts[0::2], shifts[1::2])
        spread = np.where(np.isfinite(smooth), smooth, 0).max(axis=0)
        # At a tie the truth lies halfway up a jump, so both ways shift it. Unlike a slope, a jump is as high
        # across a far smaller step.
        if (spread > _JUMP).any() and (sides := self.one_sided(index)):
            height = sides[1] - sides[0]
            spread = np.where((spread > _JUMP) & (spread / 2 <= height) & (height <= 4 * spread), 0, spread)
        return np.asarray(spread)

    def one_sided(self, index: int) -> tuple[Values, Values] | None:
        """The least and the greatest that the array is just beside the inputs."""
        opinion = self.opinion(index, "float64")
        if opinion is None or opinion.truth.dtype.kind == "c":
            return None
        moved = self._near(index, opinion.truth, _KINK_STEP, _KINK_DRAWS, keep_zeros=False)
        return np.fmin.reduce(moved), np.fmax.reduce(moved)

    def _near(self, index: int, truth: Values, step: float, draws: int, *, keep_zeros: bool) -> Values:
        assert self._ruling
        if (step, keep_zeros) not in self._moved:
            rng = np.random.default_rng(0)
            calls = [call for _ in range(draws) for call in self._opposite_moves(rng, step, keep_zeros)]
            self._moved[step, keep_zeros] = list(self._ruling[1](calls))
        found = [
            each[index] if each and index < len(each) else None for each in self._moved[step, keep_zeros]
        ]
        return np.stack(
            [widen(each if each is not None and each.shape == truth.shape else truth) for each in found]
        )

    def _opposite_moves(self, rng: np.random.Generator, step: float, keep_zeros: bool) -> list[Call]:
        arrays = self._wide.arrays
        moves: list[Values | None] = []
        for each in arrays:
            direction = rng.uniform(0.5, 1, each.shape) * rng.choice([-1, 1], each.shape)
            if is_inexact(each.dtype):
                scale = (
                    each.values if keep_zeros else np.where(each.values == 0, _KINK_STEP_AT_ZERO, each.values)
                )
                moves.append(np.where(np.isfinite(each.values), step * direction * scale, 0))
            else:
                moves.append(None)
        return [
            self._wide.with_arrays(
                each if move is None else each.holding(each.values + sign * move)
                for each, move in zip(arrays, moves, strict=True)
            )
            for sign in (1, -1)
        ]
