"""Measures, element by element, how much error rounding alone can put into a result.

Every measurement runs the call again on slightly other inputs. The draws are seeded, so a verdict depends neither on
the order of the comparisons nor on which of them asked first.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from difftest._compare.numbers import rounding, widen
from difftest._compare.variations import Evaluate, Judge, floating_inputs, task_in_double, varied
from difftest._data.arrays import Array, Values, epsilon, is_inexact, smallest_normal
from difftest._data.tasks import Task
from difftest._data.trees import arrays_in

DRAWS = (2, 10, 24)  # in each round of measuring
# The least relative step that a computation in this precision resolves to several digits. Its square, and so the
# function's curvature, is still below that precision.
_LEAST_STEP = {"float64": 2.0**-30, "float32": 2.0**-14, "float16": 2.0**-4}
# So far from the inputs every intermediate value is rounded anew, and its size is still much the same.
_NEARBY = 2.0**-6
# float32 resolves the first of these relative steps, and rounds the second away.
_PROBE_STEP, _FINE_STEP = 2.0**-12, 2.0**-24
_STEEP = 64  # the relative change of a result over that of its inputs
_MOST_ROUNDINGS = 2**10
_FEW = 16  # a cotangent of so few elements is a factor of many terms, and not the terms themselves
_BATCH_ELEMENTS = 2**18


class Precision(NamedTuple):
    """What a judge really computes an array in. A reference may cast to float32, whatever it is given."""

    dtype: str
    is_double: bool  # false also where that cannot be seen, as in a step function


class Sample(NamedTuple):
    """One round's measurement of one array."""

    sensitivity: Values  # the most that it moves when the inputs move by their last bit
    reference_error: Values  # the upper quartile of the reference's own error on nearby inputs


@dataclass
class Noise:
    task: Task  # in its own dtypes
    reference: Evaluate
    judge: Judge

    def __post_init__(self) -> None:
        self._samples: dict[tuple[float, str, int, bool], list[Sample]] = {}

    def precision(self, index: int) -> Precision:
        own = self.judge.arrays[index]
        assert own is not None
        if is_inexact(own.dtype.name) and epsilon(own.dtype.name) > epsilon("float64"):
            return Precision(own.real.dtype.name, False)
        coarse, quarter, fine = (shifts[index] for shifts in self._probe)
        curvature = np.abs(coarse - 4 * quarter)
        # Elements that move in proportion to the step, and by enough that float64 resolves even the finest step.
        moving = np.abs(coarse) > 2.0**-28 * np.abs(own)
        linear = moving & (curvature < 0.1 * np.abs(coarse))
        unresolved = np.abs(fine * _PROBE_STEP / _FINE_STEP - coarse) > (
            4 * curvature + 0.01 * np.abs(coarse)
        )
        # Where most elements bend within the coarse step, the few that seem straight are so by chance.
        if linear.sum() > moving.sum() / 2 and unresolved[linear].mean() > 0.9:
            return Precision("float32", False)
        # What passes through 16 bits does not move at all.
        numbers = np.isfinite(coarse) & (own != 0)
        return Precision("float64", not numbers.any() or bool((quarter[numbers] != 0).mean() > 0.5))

    def sample(self, index: int, dtype: str, round: int, by_element: bool) -> Sample:
        key = epsilon(dtype), self.precision(index).dtype, round, by_element
        if key not in self._samples:
            self._samples[key] = self._measured(dtype, *key[1:])
        return self._samples[key][index]

    def nearby(self, round: int, draw: int) -> Task:
        """A task in the call's own dtypes, whose results are of the same size and are rounded otherwise."""
        return _shrunk(self.task, _NEARBY, (1, round, draw))

    def summation(self, index: int) -> Values:
        """The share of its size that a plain sum of each element's terms may lose, in units of the sum's epsilon."""
        most = max(1, sum(given.size for given in floating_inputs(self.judge.task)))
        terms = np.minimum(self._terms[index], most)
        # Roundings are independent, and grow with the root of their number, unless the same term comes again and again.
        return np.asarray(terms / np.sqrt(np.minimum(terms, self._distinct_values[index])))

    @cached_property
    def _probe(self) -> list[list[Values]]:
        steps = _PROBE_STEP, _PROBE_STEP / 4, _FINE_STEP
        return self.judge.shifts([_shrunk(self.judge.task, step, (2,)) for step in steps])

    def _measured(self, dtype: str, precision: str, round: int, by_element: bool) -> list[Sample]:
        step, [centres] = max(epsilon(dtype), _LEAST_STEP[precision]), self.judge.aligned([self.judge.arrays])
        shifts: list[list[Values]] = []
        errors: list[list[Values]] = []
        for draws in self.batches(DRAWS[round]):
            steps = [(by, (0, round, draw)) for draw in draws for by in (step, step / 4)]
            moved = [_shrunk(self.judge.task, *how, dtype, fills_zeros=not by_element) for how in steps]
            shifts += self.judge.shifts(moved)
            if self._is_narrow:
                errors += self._errors_at([self.nearby(round, draw) for draw in draws], centres, dtype)
        samples = []
        for index, centre in enumerate(centres):
            full, quarter = (np.stack([row[index] for row in shifts[start::2]]) for start in (0, 1))
            sensitivity = _shift_without_jumps(full, quarter)
            if by_element:
                # Where such an op bends within a step, as the tangent of a huge number does, what was measured is the
                # function and not its rounding.
                sensitivity *= np.mean(np.abs(full - 4 * quarter) <= np.abs(full) / 4, axis=0) > 0.5
            elif step == epsilon(dtype):
                # Around a true zero that is a minimum, as in the variance of equal numbers, the shift grows with the
                # square of the step. Twice the step stands for the whole last bit, by which a rounded mean may be off.
                is_minimum = (centre == 0) & (np.abs(full - 16 * quarter) < np.abs(full) / 4)
                sensitivity = np.where(is_minimum, 4 * np.abs(full), sensitivity)
            error = upper_quartile([row[index] for row in errors])
            if epsilon(precision) >= epsilon(dtype):
                error = np.maximum(
                    error, self._own_rounding(full, quarter, centre, precision, step, by_element)
                )
            samples.append(Sample(_finite(sensitivity).max(axis=0) * (epsilon(dtype) / step), error))
        return samples

    def _own_rounding(
        self, full: Values, quarter: Values, centre: Values, precision: str, step: float, by_element: bool
    ) -> Values:
        """The judge's rounding error, for a call that nothing computes more precisely than the reference does."""
        off_line = _rounding_between(full, quarter)
        # More than the largest number could lose is a stair or a bend of the function.
        most = _MOST_ROUNDINGS * epsilon(precision) * self._largest_number
        if by_element:
            # Such an op has no sum that cancels to nothing, so a steep change is the function's own.
            is_rounding = (off_line <= most) & (np.abs(full).max(axis=0) <= _STEEP * step * np.abs(centre))
        else:
            # Terms that are larger still may cancel, but they leave most of the result's digits.
            is_rounding = off_line <= np.fmax(most, _PROBE_STEP * np.abs(centre))
        return np.asarray(_finite(np.where(is_rounding, off_line, 0)).max(axis=0) / 2)

    def batches(self, draws: int) -> list[range]:
        """The draws, as many at a time as take little memory. Each request to a worker has a cost of its own."""
        size = self.task.call.size + sum(
            np.size(values) for values in self.judge.arrays if values is not None
        )
        width = max(1, _BATCH_ELEMENTS // max(size, 1))
        return [range(draws)[start : start + width] for start in range(0, draws, width)]

    @cached_property
    def _largest_number(self) -> float:
        arrays = [given.values for given in floating_inputs(self.task)] + self.judge.aligned(
            [self.judge.arrays]
        )[0]
        return max(float(_finite(np.abs(values)).max(initial=1)) for values in arrays)

    @cached_property
    def _is_narrow(self) -> bool:
        """Whether the judge computes on wider inputs than the reference."""
        pairs = zip(floating_inputs(self.task), floating_inputs(self.judge.task), strict=False)
        return any(own.dtype != wide.dtype for own, wide in pairs)

    def _errors_at(self, tasks: list[Task], centres: list[Values], dtype: str) -> list[list[Values]]:
        own, truths = (
            self.judge.aligned(self.reference(tasks)),
            self.judge.values(list(map(task_in_double, tasks))),
        )
        return [
            [nearby_error(*arrays, dtype) for arrays in zip(*pair, centres, strict=True)]
            for pair in zip(own, truths, strict=True)
        ]

    @cached_property
    def _terms(self) -> list[Values]:
        """About how many input elements each element depends on.

        A quarter of the inputs is moved, then a sixteenth, and so on. An element of 4**k terms notices k of those moves.
        """
        largest = max((given.size for given in floating_inputs(self.judge.task)), default=1)
        noticed = [np.zeros(values.shape) for values in self.judge.aligned([self.judge.arrays])[0]]
        for level in range(1, (largest.bit_length() + 1) // 2):
            [shifts] = self.judge.shifts([_sparsely_shrunk(self.judge.task, level)])
            for count, shift in zip(noticed, shifts, strict=True):
                count += np.abs(shift) > 0
        # One element's count is a rough estimate, which may be low by luck.
        usual = [count[count > 0].mean() if count.any() else 0 for count in noticed]
        return [4 ** np.maximum(count, mean) for count, mean in zip(noticed, usual, strict=True)]

    @cached_property
    def _distinct_values(self) -> list[float]:
        """For each array, about how many different terms its sums have."""
        call, task = self.task.call, self.judge.task
        data = max([1, *(_effectively_distinct(given) for given in call.arrays if is_inexact(given.dtype))])
        directions = arrays_in((task.cotangents, task.tangents))
        few = min((_effectively_distinct(given) for given in directions if given.size > _FEW), default=data)
        if few == data:
            return [data] * len(self.judge.arrays)
        # A derivative that does not follow the data sums its few different cotangents or tangents alone.
        moved = replace(_shrunk(task, _PROBE_STEP, (4,)), cotangents=task.cotangents, tangents=task.tangents)
        [shifts] = self.judge.shifts([moved])
        return [data * few if _finite(shift).any() else few for shift in shifts]


def _effectively_distinct(given: Array) -> float:
    """How many different values make up the array's sum. A mask's one huge value outweighs all the others."""
    values, counts = np.unique(_finite(np.abs(widen(given.values))), return_counts=True)
    weights = counts * (values / values.max(initial=smallest_normal("float64")))
    return float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 1


def nearby_error(values: Values, truth: Values, centre: Values, dtype: str) -> Values:
    """The error of a nearby result, as it would be at `centre`. Mere rounding of a larger result shrinks with it."""
    error = np.abs(values - truth)
    return np.asarray(
        np.where(error <= rounding(truth, dtype), error * np.fmin(1, np.abs(centre / truth)), error)
    )


def upper_quartile(errors: list[Values]) -> Values:
    """The elementwise upper quartile of the errors.

    Unlike the largest, it leaves out the rare draw in which rounding takes a value across a jump.
    """
    return np.asarray(np.sort(_finite(np.stack(errors)), axis=0)[3 * len(errors) // 4] if errors else 0.0)


def _shrunk(
    task: Task, step: float, seed: tuple[int, ...], dtype: str = "float64", fills_zeros: bool = False
) -> Task:
    """Each input element loses a random share of `step`. Toward zero, a probability or a cosine stays in its domain.

    A number that is subnormal in `dtype` has the last bit of the least normal one. With `fills_zeros`, a zero of the
    data has that of a usual number beside it, since an elimination leaves rounding where its matrix had none.
    """
    rng = np.random.default_rng(seed)

    def lessened(part: Values) -> Values:
        size = np.abs(part)
        loss = np.sign(part) * np.maximum(step * size, np.minimum(step * smallest_normal(dtype), size))
        if fills_zeros and not size.all() and (others := size[np.isfinite(size) & (size > 0)]).size:
            loss = np.where(size == 0, -step * np.quantile(others, 0.5, method="lower"), loss)
        return np.asarray(np.where(np.isfinite(part), part - loss * rng.random(part.shape), part))

    def change(given: Array) -> Values:
        values = widen(given.values)
        if _holds_labels(given):
            return values
        moved = lessened(values.real).astype(values.dtype)
        if values.dtype.kind == "c":
            moved.imag = lessened(values.imag)
        return moved

    return varied(task, change)


def _sparsely_shrunk(task: Task, level: int) -> Task:
    rng = np.random.default_rng((3, level))

    def change(given: Array) -> Values:
        values = widen(given.values).ravel()
        if not _holds_labels(given):
            chosen = rng.choice(given.size, int(given.size / 4**level + rng.random()), replace=False)
            values[chosen] *= 1 - _NEARBY * rng.uniform(0.5, 1, len(chosen))
        return values.reshape(given.shape)

    return varied(task, change)


def _holds_labels(given: Array) -> bool:
    """Whether the array holds only -1, 0 and 1, and not only ones.

    A loss may test its target for being 1 or -1. An array of ones alone is more likely data.
    """
    values = given.values
    return bool(((values == 0) | (np.abs(values) == 1)).all() and (values != 1).any())


def _shift_without_jumps(full: Values, quarter: Values) -> Values:
    """The output's change over a full step of the inputs, or 0 at a jump.

    A slope changes the output in proportion to the step. A jump changes it as much over a quarter of the step.
    """
    full, quarter = np.abs(full), np.abs(quarter)
    return np.asarray(np.where(quarter <= 0.6 * full, np.minimum(full, 4 * quarter), 0))


def _rounding_between(full: Values, quarter: Values) -> Values:
    """An estimate of the reference's rounding error, or 0 at a jump.

    Where nothing is more precise than the reference, its error is how far three of its answers are off a line.
    """
    is_jump = np.abs(full - quarter) < 0.01 * np.abs(full)
    # The three errors enter with the weights 1, 4 and 3, whose root sum of squares is about 5.
    return np.asarray(np.where(is_jump, 0, np.abs(full - 4 * quarter) / 5))


def _finite(values: Values) -> Values:
    return np.asarray(np.where(np.isfinite(values), values, 0))
