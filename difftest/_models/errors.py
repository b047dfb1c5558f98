"""How far a tensor of a model is from the truth, and how far it may be."""

from dataclasses import dataclass

import numpy as np

from difftest._data.arrays import Values

OWN_ERROR_FACTOR = 10  # a backend may be this many times as far from the truth as the reference is
# Masks fill with the dtype's limit or near it. Such elements would drown the others, so they count as infinite.
_HUGE = 1e30


@dataclass(frozen=True)
class Error:
    """Sizes are absolute. `size` is infinite where the shapes differ, or one side is not finite."""

    size: float
    allowed: float
    scale: float  # the largest true element
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # the backend's and the true one
    index: tuple[int, ...] = ()  # of the worst element
    actual: complex = 0
    right: complex = 0

    @property
    def exceeds(self) -> bool:
        return self.size > self.allowed or self.is_misshapen

    @property
    def is_misshapen(self) -> bool:
        return self.shapes[0] != self.shapes[1]

    def relative(self, size: float) -> float:
        return size / self.scale if self.scale else size


def _comparable(values: Values) -> Values:
    numbers = values if values.dtype.kind in "fc" and values.itemsize >= 4 else values.astype("float64")
    if numbers.dtype.kind == "c" or not numbers.size or max(-numbers.min(), numbers.max()) < _HUGE:
        return numbers
    return np.where(np.abs(numbers) >= _HUGE, numbers * np.inf, numbers)


def distances(actual: Values, right: Values) -> Values:
    with np.errstate(all="ignore"):
        first, second = _comparable(actual), _comparable(right)
        apart = np.asarray(np.abs(first - second))
        if not np.isnan(apart).any():
            return apart
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        return np.where(same, 0, np.where(np.isnan(apart), np.inf, apart))


def largest(values: Values) -> float:
    """The size of the largest finite element."""
    with np.errstate(all="ignore"):
        sizes = np.abs(_comparable(values))
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))


def error_of(actual: Values, right: Values, allowed: float, scale: float) -> Error:
    shapes = (actual.shape, right.shape)
    if actual.shape != right.shape or not right.size:
        return Error(0.0 if actual.shape == right.shape else np.inf, allowed, scale, shapes)
    apart = distances(actual, right)
    index = tuple(map(int, np.unravel_index(np.argmax(apart), apart.shape)))
    return Error(
        float(apart[index]), allowed, scale, shapes, index, actual[index].item(), right[index].item()
    )


def jump(up: Values, middle: Values, down: Values) -> float:
    """The size of a discontinuity near a point, from values there and a little to either side.

    A smooth function's second difference is next to nothing. Where rounding may put a ReLU on the other side of
    its kink, it is the whole jump of the gradient.
    """
    if not up.shape == middle.shape == down.shape:
        return 0.0
    with np.errstate(all="ignore"):
        centre = _comparable(middle)
        return largest(np.asarray((_comparable(up) - centre) + (_comparable(down) - centre)))
