"""The referee finds the true values of one task, and their noise. It computes nothing until it is asked."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from difftest._compare.limits import limits
from difftest._compare.noise import DRAWS, Noise, nearby_error, upper_quartile
from difftest._compare.numbers import widen
from difftest._compare.variations import Evaluate, Judge, task_in_double, varied
from difftest._data.arrays import Array, Values
from difftest._data.tasks import Task

# Given an array's index, a mask of its elements and the judge's values for it, this gives the true values there.
# NaN stands for no answer, and None for none at all.
Truth = Callable[[int, Values, Values], Values | None]
# The same from arbitrary precision, for any task like the referee's own.
ExactTruth = Callable[[Task, int, Values], Values | None]

EXACT = "mpmath"
FORMULA = "its formula in NumPy, in float64"
DIFFERENCES = "finite differences in float64"
DIFFERENCES_ERROR = 1e-3  # relative to a slope that they give
# The steps are so small that a smooth gradient, however steep, stays the same across them. Only a jump shows.
_KINK_STEP = 1e-12
_KINK_STEP_AT_ZERO = 1e-18


class Opinion(NamedTuple):
    """The referee's view of one array."""

    truth: Values
    # The source is empty if the truth was not really computed in double precision, and so convicts nobody.
    source: str
    error: Values | float = 0  # of the truth itself


@dataclass
class Referee:
    """The threads that judge one unit share it, and hold its `lock` while they ask."""

    task: Task  # as the reference runs it
    reference_name: str
    reference: Evaluate
    formula: Evaluate | None = None
    exact: ExactTruth | None = None
    differences: Truth | None = None
    widens_integers: bool = False

    def __post_init__(self) -> None:
        self.lock = threading.RLock()
        self._one_sided: dict[int, list[tuple[Values, Values]]] = {}

    @cached_property
    def judge(self) -> Judge | None:
        """Where nothing runs in float64, the reference's own answer is the best that there is."""
        wide = task_in_double(self.task, self.widens_integers)
        candidates = (
            (f"{self.reference_name} in float64", self.reference, wide),
            (FORMULA, self.formula, wide),
            (self.reference_name, self.reference, self.task),
        )
        for name, evaluate, task in candidates:
            if evaluate and (arrays := evaluate([task])[0]) is not None:
                return Judge(name, evaluate, task, arrays)
        return None

    @cached_property
    def noise(self) -> Noise:
        assert self.judge
        return Noise(self.task, self.reference, self.judge)

    @property
    def has_finite_inputs(self) -> bool:
        return all(np.isfinite(given.values).all() for given in self.task.call.arrays)

    def estimate(self, index: int, shape: tuple[int, ...]) -> Values | None:
        """The judge's values. Ask nothing else of an array for which there are none."""
        arrays = self.judge.arrays if self.judge else ()
        found = arrays[index] if -len(arrays) <= index < len(arrays) else None
        return widen(found) if found is not None and found.shape == shape else None

    def opinion(self, index: int, doubted: Values) -> Opinion:
        """The judge's values, checked at the doubted elements by sources that owe nothing to its kernels."""
        estimate, is_double = self.estimate(index, doubted.shape), self.noise.precision(index).is_double
        assert self.judge and estimate is not None
        truth, error, sources = estimate, np.zeros(doubted.shape), []
        for source, ask in self._sources(is_double):
            if doubted.any() and (found := ask(index, doubted, estimate)) is not None:
                answered = doubted & ~np.isnan(found)
                if source == DIFFERENCES:
                    error = np.where(answered & (found != estimate), DIFFERENCES_ERROR * np.abs(found), error)
                elif source == EXACT and (sized := answered & (found != 0) & np.isfinite(found)).any():
                    # Where mpmath has no answer, the judge is taken to be as far off as it is at worst where mpmath has one.
                    share = np.abs(estimate / found - 1)[sized].max()
                    error = np.nan_to_num(np.where(answered, 0, 2 * share * np.abs(estimate)), posinf=0)
                truth, doubted = np.where(answered, found, truth), doubted & ~answered
                sources += [source] * bool(answered.any())
        return Opinion(truth, next(iter(sources), self.judge.name * is_double), error)

    def opinion_on_nonfinite(self, index: int, doubted: Values, by_element: bool) -> tuple[Opinion, Values]:
        """The opinion, and a mask of the elements that it decides.

        What a NaN leads to is a convention. So is how far an infinity spreads, in an op that combines elements.
        """
        if self.has_finite_inputs:
            opinion = self.opinion(index, doubted)
            assert self.judge
            # A constant does not show what it was computed in, but a judge that did not overflow had the range for it.
            decided = np.isfinite(opinion.truth) | bool(opinion.source)
            return opinion._replace(source=opinion.source or self.judge.name), decided
        inputs = [given.values for given in self.task.call.arrays]
        has_infinity = any(np.isinf(values).any() for values in inputs)
        has_limit = has_infinity and (by_element or _stays_in_place(inputs, doubted))
        truth = self._limits[index] if has_limit else np.full(doubted.shape, np.nan)
        return Opinion(truth, "the limit in float64"), ~np.isnan(truth)

    def exact_errors(self, index: int, doubted: Values, round: int) -> Values:
        """The upper quartile of the reference's error on nearby inputs, where only arbitrary precision can show it."""
        assert self.judge
        if not (self.exact and doubted.any()):
            return np.zeros(())
        tasks = [self.noise.nearby(round, draw) for draw in range(DRAWS[round])]
        truths = [self.exact(task, index, doubted) for task in tasks]
        pairs = zip(self.judge.aligned(self.reference(tasks)), truths, strict=True)
        centre = self.judge.aligned([self.judge.arrays])[0][index]
        return upper_quartile(
            [nearby_error(own[index], truth, centre, "float64") for own, truth in pairs if truth is not None]
        )

    def slopes(self, index: int, doubted: Values) -> Values | None:
        """What finite differences alone give for a derivative."""
        estimate = self.estimate(index, doubted.shape)
        assert estimate is not None
        return self.differences(index, doubted, estimate) if self.differences else None

    def one_sided(self, index: int, draws: int) -> tuple[Values, Values]:
        """The elementwise minimum and maximum of a real array, over `draws` pairs of small, opposite moves of the inputs."""
        if draws not in self._one_sided:
            self._one_sided[draws] = self._beside(draws)
        return self._one_sided[draws][index]

    def _sources(self, is_double: bool) -> list[tuple[str, Truth]]:
        sources: list[tuple[str, Truth]] = []
        if exact := self.exact:
            sources.append((EXACT, lambda index, doubted, _: exact(self.task, index, doubted)))
        if self.formula:
            sources.append((FORMULA, lambda index, *_: self._by_formula[index]))
        # Differences of outputs that went through fewer bits are steps, and not slopes.
        if self.differences and is_double and not self.task.case.conventional_grad:
            sources.append((DIFFERENCES, self.differences))
        return sources

    @cached_property
    def _by_formula(self) -> Sequence[Values]:
        assert self.judge and self.formula
        return self.judge.aligned(self.formula([task_in_double(self.task, self.widens_integers)]))[0]

    @cached_property
    def _limits(self) -> list[Values]:
        assert self.judge
        return limits(self.judge)

    def _beside(self, count: int) -> list[tuple[Values, Values]]:
        assert self.judge

        def beside(task: Task, draw: int, sign: int) -> Task:
            rng = np.random.default_rng(draw)

            def change(given: Array) -> Values:
                values = given.values
                direction = sign * rng.uniform(0.5, 1, given.shape) * rng.choice([-1, 1], given.shape)
                scale = np.where(values == 0, _KINK_STEP_AT_ZERO, np.where(np.isfinite(values), values, 0))
                return np.asarray(values + _KINK_STEP * direction * scale)

            return varied(task, change)

        least = greatest = [values.real for values in self.judge.aligned([None])[0]]
        for draws in self.noise.batches(count):
            for row in self.judge.values(
                [beside(self.judge.task, draw, sign) for draw in draws for sign in (1, -1)]
            ):
                least = [np.fmin(low, values.real) for low, values in zip(least, row, strict=True)]
                greatest = [np.fmax(high, values.real) for high, values in zip(greatest, row, strict=True)]
        return list(zip(least, greatest, strict=True))


def _stays_in_place(inputs: list[Values], nonfinite: Values) -> bool:
    """Whether outputs are not finite only where an input is not, and finite ones lie beside them.

    That shows an op to work by element, though its case may not say so.
    """
    given = np.any([~np.isfinite(values) for values in inputs if values.shape == nonfinite.shape], axis=0)
    return bool((given | ~nonfinite).all() and (nonfinite.size == 1 or not given.all()))
