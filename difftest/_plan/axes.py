"""Learns from the reference which axes of a call must be equal, and makes the call in other shapes."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from difftest._data.arrays import Array, Values, is_index, is_inexact
from difftest._data.calls import Call
from difftest._data.trees import Path, leaves, map_leaves
from difftest._plan.structure import has_structure
from difftest._plan.trials import Trial, Trials
from difftest.families._values import draw

_MOST_TRIALS = 250  # for each size that the call has
_PROBE_FACTOR = 3
# Terms of this range make a sum that grows, and yet stays below float16's largest number.
_ONE_SIGN = (0.25, 1.0)


class Size(NamedTuple):
    """Where a size stands in a call: an axis of one of its arrays, or an integer among its arguments."""

    path: Path
    axis: int | None


@dataclass(frozen=True)
class Dimension:
    """Sizes that must change together."""

    sizes: frozenset[Size]
    length: int  # in the call that it was learned from
    power: float  # the outputs grow as this power of its length


@dataclass(frozen=True)
class Shapes:
    """How the reference lets one small call vary."""

    base: Call
    dimensions: tuple[Dimension, ...]
    output_size: int
    has_indices: bool  # the outputs hold integers, as those of `argmax` do

    def resized(
        self, lengths: Mapping[Dimension, int], rng: np.random.Generator, one_sign: bool = False
    ) -> Call:
        return _resized(self.base, _by_size(lengths), rng, one_sign)

    def is_in_first_input(self, dimension: Dimension) -> bool:
        path, _ = next(_arrays(self.base))
        return any(size.path == path for size in dimension.sizes)

    def largest(self, lengths: Mapping[Dimension, int]) -> int:
        """The number of elements in the largest input or output that the call would have."""
        sizes = _by_size(lengths)
        inputs = (math.prod(_shape(path, given, sizes)) for path, given in _arrays(self.base))
        growth = math.prod((length / own.length) ** own.power for own, length in lengths.items())
        return max(*inputs, round(self.output_size * growth))


def learn(base: Call, trials: Trials) -> Shapes | None:
    """None if the reference does not take the call itself."""
    [trial] = trials.of([base])
    if not trial.ok:
        return None
    by_length: dict[int, list[Size]] = {}
    for path, given in _arrays(base):
        for axis, length in enumerate(given.shape):
            by_length.setdefault(length, []).append(Size(path, axis))
    for path, leaf in leaves((base.args, base.kwargs)):
        if type(leaf) is int and leaf in by_length:
            by_length[leaf].append(Size(path, None))
    # An axis of one element may be there to be broadcast, and says nothing of which others it goes with.
    found = (
        Dimension(sizes, length, round(math.log(longer.size / trial.size, _PROBE_FACTOR), 1))
        for length, equal in by_length.items()
        if length > 1
        for sizes, longer in _smallest_sets(base, equal, length * _PROBE_FACTOR, trials)
    )
    dimensions = tuple(dimension for dimension in found if _can_grow(base, dimension))
    return Shapes(base, dimensions, trial.size, trial.has_integers and is_inexact(base.dtype))


def _smallest_sets(
    base: Call, equal: Sequence[Size], length: int, trials: Trials
) -> Iterator[tuple[frozenset[Size], Trial]]:
    """The smallest sets of these sizes that the reference lets change together, each with its trial."""
    left, spent = list(equal), 0
    for count in range(1, len(equal) + 1):
        axes = [size for size in left if size.axis is not None]
        is_too_many = spent + math.comb(len(left), count) > _MOST_TRIALS
        chosen = [axes, left] if is_too_many else itertools.combinations(left, count)
        sets = [frozenset(own) for own in chosen if any(size.axis is not None for size in own)]
        rng = np.random.default_rng(0)
        tried = trials.of([_resized(base, dict.fromkeys(own, length), rng, False) for own in sets])
        for own, trial in zip(sets, tried, strict=True):
            if trial.ok and own <= {*left}:
                left = [size for size in left if size not in own]
                yield own, trial
        if is_too_many:
            return
        spent += len(sets)


def _can_grow(base: Call, dimension: Dimension) -> bool:
    """Whether longer inputs would be as valid. The reference takes many an invalid one without a word."""
    arrays = dict(_arrays(base))
    grown = [(arrays[path], axis) for path, axis in dimension.sizes if axis is not None]
    if any(is_inexact(given.dtype) and has_structure(given.values) for given, _ in grown):
        return False
    # A longer index repeats itself, and an op that writes to one place twice may keep either value.
    indices = [(given, axis) for given, axis in grown if is_index(given, base.dtype)]
    places = {
        tuple(given.values.take(place, axis).tobytes() for given, axis in indices)
        for place in range(dimension.length)
    }
    return len(places) < dimension.length


def of_other_ranks(base: Call, rank: int, rng: np.random.Generator) -> Iterator[Call]:
    """The call with leading axes added or dropped: in its first array and all of that rank, and then in the first alone."""
    first = base.arrays[0]
    added = rank - len(first.shape)
    leading = [2 if axis % 3 < 2 else 1 for axis in range(added)]

    def changed(given: Array) -> Array:
        if added < 0:
            return given.holding(given.values[(0,) * -added])
        tiled = np.broadcast_to(given.values, (*leading, *given.shape))
        is_free = is_inexact(given.dtype) and not has_structure(given.values)
        return given.holding(_drawn(given, tiled.shape, rng, False) if is_free else tiled)

    alike = tuple(len(given.shape) == len(first.shape) for given in base.arrays)
    alone = tuple(given is first for given in base.arrays)
    # The reference may not check that an index fits, so none is left behind in its old rank.
    for chosen in [alike] * all(alike) if has_index(base) else dict.fromkeys([alike, alone]):
        yield base.with_arrays(
            changed(own) if is_chosen else own for own, is_chosen in zip(base.arrays, chosen, strict=True)
        )


def _by_size(lengths: Mapping[Dimension, int]) -> dict[Size, int]:
    return {size: length for dimension, length in lengths.items() for size in dimension.sizes}


def _arrays(call: Call) -> Iterator[tuple[Path, Array]]:
    return ((path, leaf) for path, leaf in leaves((call.args, call.kwargs)) if isinstance(leaf, Array))


def has_index(call: Call) -> bool:
    return any(is_index(given, call.dtype) for given in call.arrays)


def _shape(path: Path, given: Array, lengths: Mapping[Size, int]) -> tuple[int, ...]:
    return tuple(lengths.get(Size(path, axis), length) for axis, length in enumerate(given.shape))


def _resized(base: Call, lengths: Mapping[Size, int], rng: np.random.Generator, one_sign: bool) -> Call:
    paths = (path for path, _ in leaves((base.args, base.kwargs)))
    # Indices of one length get the same picks, so that those which belong together stay so.
    picks: dict[tuple[int, int], Values] = {}

    def resized(leaf: Any) -> Any:
        path = next(paths)
        if not isinstance(leaf, Array):
            return lengths.get(Size(path, None), leaf)
        if (shape := _shape(path, leaf, lengths)) == leaf.shape:
            return leaf
        if leaf.values.dtype.kind == "f" and (leaf.values % 1).any():
            return leaf.holding(_drawn(leaf, shape, rng, one_sign))
        values = leaf.values
        for axis, change in enumerate(zip(leaf.shape, shape, strict=True)):
            if change[0] != change[1]:
                values = values.take(picks.setdefault(change, rng.integers(change[0], size=change[1])), axis)
        return leaf.holding(values)

    args, kwargs = map_leaves(resized, (base.args, base.kwargs))
    return replace(base, args=args, kwargs=kwargs)


def _drawn(like: Array, shape: tuple[int, ...], rng: np.random.Generator, one_sign: bool) -> Values:
    """Other values between the array's own, which are in the op's domain. Whole numbers may be classes, and are kept."""
    own = like.values
    if own.dtype.kind != "f" or not np.isfinite(own).all() or not (own % 1).any() or own.min() == own.max():
        return np.asarray(rng.choice(own.ravel(), shape))
    low, high = float(own.min()), float(own.max())
    if one_sign and max(low, _ONE_SIGN[0]) < min(high, _ONE_SIGN[1]):
        low, high = max(low, _ONE_SIGN[0]), min(high, _ONE_SIGN[1])
    return draw(rng, shape, like.dtype, (low, high), reach=(high - low) / 2).values
