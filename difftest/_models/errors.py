"""How far a tensor of a model is from the truth, and how far each of its elements may be."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from difftest._compare.floats import SENSITIVITY_FACTOR, SUMMATION_FACTOR
from difftest._compare.numbers import gross, is_half, relative_rounding
from difftest._data.arrays import Values, epsilon, is_inexact, smallest_normal
from difftest._models.sides import Bundle

# Disturbed runs of PyTorch. Those after the first few are there for the rare draw that crosses a kink.
_ROUND, _FIRST_DRAWS, _MOST_DRAWS = 3, 4, 16
_LARGE = 2**17  # elements; such a tensor's noise is measured only while it is in doubt itself
BEYOND_LUCK = 100  # times its tolerance
_FEW = 8  # elements
# Masks hold the dtype's limit, or an infinity. Past this size there is no telling them apart.
_HUGE = 1e30


def disturbance_step(dtype: str) -> float:
    """The most that a disturbed run moves an operand, as a share of its size."""
    return relative_rounding(dtype) / 4


class Precision(NamedTuple):
    """How a tensor is computed."""

    dtype: str
    terms: float = 1  # about how many are summed into each element, where that may be very many


@dataclass(frozen=True)
class TensorError:
    """The worst element. `size` and `allowed` are absolute, and `size` is infinite where there is no distance."""

    size: float
    allowed: float
    scale: float  # the largest true element among those that are wrong, or among all if none is
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # the backend's and the true one
    dtype: str
    index: tuple[int, ...] = ()
    actual: complex = 0
    right: complex = 0
    wrong: int = 0  # elements past their tolerance
    resolution: float | None = None  # the least relative error of the whole tensor that would have shown

    @property
    def exceeds(self) -> bool:
        return self.size > self.allowed

    @property
    def is_misshapen(self) -> bool:
        return self.shapes[0] != self.shapes[1]

    @property
    def is_gross(self) -> bool:
        """Whether it is a wrong value, and not an imprecise one."""
        return not is_inexact(self.dtype) or self.relative_size > gross(self.dtype) / 10

    @property
    def is_blunt(self) -> bool:
        return self.resolution is not None and self.resolution > gross(self.dtype)

    @property
    def relative_size(self) -> float:
        return self.relative(self.size)

    def relative(self, size: float) -> float:
        return size / self.scale if self.scale else size


def _comparable(values: Values) -> Values:
    numbers = values if values.dtype.kind in "fc" and values.itemsize >= 4 else values.astype("float64")
    # Looking is several times as quick as a copy.
    if numbers.dtype.kind == "c" or -_HUGE < numbers.min(initial=0) <= numbers.max(initial=0) < _HUGE:
        return numbers
    return np.asarray(np.clip(numbers, -_HUGE, _HUGE))


def _sizes(values: Values) -> Values:
    """Each element's size, or 0 where it is NaN or stands for an infinity."""
    sizes = np.asarray(np.abs(_comparable(values)))
    return sizes if sizes.max(initial=0) < _HUGE else np.where(sizes < _HUGE, sizes, 0)


def distances(actual: Values, right: Values) -> Values:
    with np.errstate(all="ignore"):
        first, second = _comparable(actual), _comparable(right)
        apart = np.asarray(np.abs(first - second))
        if apart.max(initial=0) < _HUGE / 2:
            return apart
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        return np.where(same, 0, np.where(apart < _HUGE / 2, apart, np.inf))


def largest(values: Values) -> float:
    """The size of the largest finite element."""
    return float(_sizes(values).max(initial=0))


def error_of(actual: Values, rights: Iterable[Values], allowed: Values, dtype: str) -> TensorError:
    """An element is right if it is near to that of any of `rights`, the first of which is the truth."""
    truth, *others = rights
    shapes = (actual.shape, truth.shape)
    if actual.shape != truth.shape or not truth.size:
        return TensorError(0.0 if actual.shape == truth.shape else np.inf, 0, largest(truth), shapes, dtype)
    apart, sizes = distances(actual, truth), _sizes(truth)
    for other in others:
        apart = np.minimum(apart, distances(actual, other))
    wrong, scale = apart > allowed, float(sizes.max())
    with np.errstate(all="ignore"):
        worst = np.argmax(np.where(wrong, apart, 0) if wrong.any() else np.nan_to_num(apart / allowed))
        resolution = float(np.min(allowed / sizes, initial=np.inf, where=sizes > 0))
    if wrong.any():
        # A mask beside the wrong elements must not make their error look small, nor a tail make it look large.
        scale = max(float(sizes[wrong].max()), min(scale, 1))
    at = tuple(map(int, np.unravel_index(worst, truth.shape)))
    return TensorError(
        float(apart[at]),
        float(np.broadcast_to(allowed, truth.shape)[at]),
        scale,
        shapes,
        dtype,
        at,
        actual[at].item(),
        truth[at].item(),
        int(wrong.sum()),
        # A tensor that cannot be told from zero, like the gradient of a bias before a normalisation, has no relative error.
        resolution if is_inexact(dtype) and resolution < 1 else None,
    )


class Expectation:
    """The true tensors of one pass, and the tolerance of each element.

    `own` is what PyTorch gives in the model's dtypes. `disturbed` runs it again for a draw's number, and gives None if
    that fails. Each draw costs a pass, so noise is measured only for as long as some element is in doubt.
    `by_module` says that each tensor comes from the code of one module.
    """

    def __init__(
        self,
        truth: Bundle,
        own: Bundle,
        precision: Callable[[str], Precision],
        disturbed: Callable[[int], Bundle | None],
        by_module: bool,
    ) -> None:
        self.truth, self.own, self.precision, self._disturbed = truth, own, precision, disturbed
        # For each tensor, the file with the most that its elements have moved.
        self._noise: dict[str, Bundle] = {}
        self._draws, self._by_module = Counter[str](), by_module

    def errors(
        self,
        actual: Mapping[str, Values],
        names: Iterable[str] | None = None,
        *,
        against: Bundle | None = None,
        share: float = 1,
    ) -> dict[str, TensorError]:
        """The error of each tensor that both sides have, from PyTorch's or else from `against`.

        `share` scales every tolerance.
        """

        def error(name: str) -> TensorError:
            rights = self.rights(name)
            allowed = self.tolerance(name, rights) * share
            dtype = self.precision(name).dtype
            return error_of(actual[name], [against[name]] if against else rights, allowed, dtype)

        sides = (actual, self.truth, against or self.truth)
        found = {
            name: error(name)
            for name in (self.truth if names is None else names)
            if all(name in side for side in sides)
        }
        while doubted := [name for name, own in found.items() if self._may_be_noise(name, own)]:
            # Judging again takes as long as a draw, so after the first they come a few at a time.
            for _ in range(_ROUND if all(self._draws[name] for name in doubted) else 1):
                self._measure_noise(doubted)
            found |= {name: error(name) for name in doubted}
        return found

    def _may_be_noise(self, name: str, error: TensorError) -> bool:
        """In one module, a draw that crosses a kink moves few elements."""
        count = math.prod(error.shapes[1])
        is_everywhere = error.wrong > max(count / 2, _FEW) and error.size > BEYOND_LUCK * error.allowed
        most = _FIRST_DRAWS if self._by_module and is_everywhere else _MOST_DRAWS
        return error.exceeds and not error.is_misshapen and name in self.own and self._draws[name] < most

    def rights(self, name: str) -> list[Values]:
        """The truth, and PyTorch's own answer. They part where it overflows, or masks with its dtype's least number."""
        truth, own = self.truth[name], self.own.get(name)
        if own is None or own.shape == truth.shape:
            return [truth] if own is None else [truth, own]
        # Rounding has changed a choice, such as a token's expert, and a backend in the same dtype follows PyTorch's.
        return [own]

    def tolerance(self, name: str, rights: list[Values]) -> Values:
        dtype, terms = self.precision(name)
        noise = self._noise[name][name] if name in self._noise else None
        noise = noise if noise is not None and noise.shape == rights[0].shape else None
        if not is_inexact(dtype):
            # An index or a count is exact, unless rounding decides it.
            return np.zeros(()) if noise is None else np.where(noise > 0, np.inf, 0)
        sizes = np.minimum(_sizes(rights[0]), _sizes(rights[-1]))
        summed_in = "float32" if is_half(dtype) else dtype
        growth = SUMMATION_FACTOR * math.sqrt(terms) * epsilon(summed_in)
        # Kernels approximate `exp`, `log` and `erf` to a rounding of 1, and not of a small result in their tails.
        tails = relative_rounding(summed_in) * min(float(sizes.max(initial=0)), 1)
        allowed = np.fmax(
            max(relative_rounding(dtype), growth) * np.fmax(sizes, smallest_normal(dtype)), tails
        )
        if noise is None:
            return np.asarray(allowed)
        factor = max(SENSITIVITY_FACTOR, 2 * growth / disturbance_step(dtype))
        return np.asarray(np.fmax(allowed, factor * _pooled(noise, sizes)))

    def _measure_noise(self, doubted: Sequence[str]) -> None:
        """Takes the next draw that one of these tensors lacks."""
        draw = min(self._draws[name] for name in doubted)
        wanted = {*doubted, *(name for name in self.own if self.own.size_of(name) < _LARGE)}
        names = [name for name in self.own if name in wanted and self._draws[name] == draw]
        self._draws.update(names)
        if moved := self._disturbed(draw):
            noise = Bundle(self.truth.folder, ((name, self._largest_shift(name, moved)) for name in names))
            self._noise |= dict.fromkeys(names, noise)

    def _largest_shift(self, name: str, moved: Bundle) -> Values:
        own = self.own[name]
        values = moved.get(name, own)
        # A tensor whose very shape hangs on rounding cannot be compared.
        shift = _sizes(distances(values, own)) if values.shape == own.shape else np.full(own.shape, np.inf)
        shift = shift.astype("float32", copy=False) if own.itemsize < 8 else shift
        return np.asarray(np.maximum(self._noise[name][name], shift)) if name in self._noise else shift


def _pooled(noise: Values, sizes: Values) -> Values:
    """Each element's noise, or the usual noise of the elements of its order of magnitude if that is more.

    Few draws may move an element very little, by luck. Its peers make up for that, and larger elements lend it nothing.
    """
    is_measured = (noise > 0) & (noise < np.inf) & (sizes > 0)
    if not is_measured.any():
        return noise
    orders = np.frexp(sizes)[1]
    orders -= orders.min()
    count = int(orders.max()) + 1
    members = np.bincount(orders[is_measured], minlength=count)
    logs = np.bincount(orders[is_measured], np.log(noise[is_measured]), count)
    usual = np.where(members > 0, np.exp(logs / np.maximum(members, 1)), 0).astype(noise.dtype)
    return np.asarray(np.maximum(noise, np.where(sizes > 0, usual[orders], 0)))
