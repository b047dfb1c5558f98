"""How far a tensor of a model is from the truth, and how far it may be."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from difftest._data.arrays import Values
from difftest._models.sides import Bundle
from difftest._models.worker.records import gradient_of

_OWN_ERROR_FACTOR = 10  # a backend may be this many times as far from the truth as the reference is
# Masks hold the dtype's limit or near it. Such elements would dominate every tolerance, so they count as infinite.
_HUGE = 1e30


@dataclass(frozen=True)
class TensorError:
    """`size` and `allowed` are absolute. `size` is infinite where the shapes differ, or only one side is finite."""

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

    @property
    def relative_size(self) -> float:
        return self.relative(self.size)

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


def _error_of(actual: Values, right: Values, allowed: float, scale: float) -> TensorError:
    shapes = (actual.shape, right.shape)
    if actual.shape != right.shape or not right.size:
        return TensorError(0.0 if actual.shape == right.shape else np.inf, allowed, scale, shapes)
    apart = distances(actual, right)
    at = tuple(map(int, np.unravel_index(np.argmax(apart), apart.shape)))
    return TensorError(float(apart[at]), allowed, scale, shapes, at, actual[at].item(), right[at].item())


def _jump(up: Values, middle: Values, down: Values) -> float:
    """The size of a discontinuity near a point, from values there and a little to either side.

    A smooth function's second difference is next to nothing. Where rounding may put a ReLU on the other side of
    its kink, it is the whole jump of the gradient.
    """
    if not up.shape == middle.shape == down.shape:
        return 0.0
    with np.errstate(all="ignore"):
        centre = _comparable(middle)
        return largest(np.asarray((_comparable(up) - centre) + (_comparable(down) - centre)))


class Expectation:
    """The true tensors of one pass, and the tolerance of each.

    `own` is what PyTorch gives in the model's dtype. `floor` is the least tolerance, as a share of a tensor's largest
    element. Given a sign, `perturbed` returns the true tensors for weights that are moved a little in that direction.
    """

    def __init__(
        self, truth: Bundle, own: Bundle, floor: float, perturbed: Callable[[int], Bundle] | None = None
    ) -> None:
        self.truth, self.floor, self._perturbed = truth, floor, perturbed
        self.scales: dict[str, float] = {}
        self._own_errors: dict[str, float] = {}
        self._layer_scales: dict[str, float] = defaultdict(float)
        for name in truth:
            right = truth[name]
            self.scales[name] = largest(right)
            given = own.get(name, right)
            self._own_errors[name] = largest(distances(given, right)) if given.shape == right.shape else 0.0
            self._layer_scales[_layer_of(name)] = max(self._layer_scales[_layer_of(name)], self.scales[name])

    @cached_property
    def _jumps(self) -> dict[str, float]:
        if self._perturbed is None:
            return {}
        up, down = self._perturbed(1), self._perturbed(-1)
        return {
            name: _jump(up[name], self.truth[name], down[name])
            for name in self.truth
            if name in up and name in down
        }

    def errors(
        self,
        actual: Bundle,
        *,
        against: Bundle | None = None,
        share: float = 1,
        slack: Mapping[str, float] = {},
    ) -> dict[str, TensorError]:
        """The error of each tensor that both sides have, measured from the truth or else from `against`.

        `share` scales the least tolerance, and `slack` adds to it for the tensors that it names.
        """
        found = {}
        for name in (key for key in self.truth if key in actual and key in (against or self.truth)):
            least = share * self.floor * self._layer_scales[_layer_of(name)] + slack.get(name, 0)
            right = (against or self.truth)[name]
            allowed = max(
                _OWN_ERROR_FACTOR * self._own_errors[name], least if right.dtype.kind in "fc" else 0
            )
            error = _error_of(actual[name], right, allowed, self.scales[name])
            # Discontinuities cost two more passes to measure, so they are looked for only after a failure.
            if error.exceeds and np.isfinite(error.size):
                error = replace(error, allowed=allowed + 2 * self._jumps.get(name, 0))
            found[name] = error
        return found


def _layer_of(name: str) -> str:
    """The gradients of a layer's weights share one scale, since that of a bias before a normalisation is pure rounding."""
    return name.rpartition(".")[0] if name.startswith(gradient_of("held ")) else name
