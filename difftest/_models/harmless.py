"""Finds the tensors that differ between modules to no effect: another mask constant, order or division of work.

Such a tensor is not overridden, so the port's own value goes on, while all the others still are. Then no fault
elsewhere can make it look harmful, and a real fault in it shows in what follows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from difftest._compare.numbers import gross, relative_rounding
from difftest._data.arrays import Values, is_inexact
from difftest._models.errors import distances, largest
from difftest._models.narrowing import ModuleIncomparable
from difftest._models.observing import Observation, observed
from difftest._models.sides import ModelSide
from difftest._models.snapshots import Crossing, Snapshot
from difftest._models.worker.records import gradient_of

_MOST_PASSES = 200
_MOST_MODULES = 8  # that a difference may pass through before it is undone
# A softmax turns two mask constants into weights that differ by far less than this, and than any rounding.
_NO_CHANGE = 2.0**-34


def without_harmless(side: ModelSide, snapshot: Snapshot, seen: Observation) -> Observation:
    """The pass in which each harmless difference keeps the backend's own value."""
    search = _Search(side, snapshot, seen)
    possible = [crossing for crossing in _differing(seen) if search.is_possible(crossing, seen)]
    for group in _groups(possible, seen):
        differing = _differing(search.seen)
        if rest := [crossing for crossing in group if crossing in differing]:
            search.seen = search.keeping(rest) or search.seen
    return search.seen


def _differing(seen: Observation) -> list[Crossing]:
    errors = {name: error for name, error in seen.errors.items() if error.exceeds}
    return [crossing for crossing in seen.crossings if crossing.maker and crossing.leaf.name in errors]


def _groups(crossings: Sequence[Crossing], seen: Observation) -> Iterator[tuple[Crossing, ...]]:
    """Tensors may be harmless only together. Masks come first, all at once, since each layer gets the same one."""
    constants = tuple(crossing for crossing in crossings if not crossing.leaf.requires_grad)
    by_call = (tuple(group) for _, group in groupby(crossings, lambda item: (item.call.key, item.is_output)))
    alone = ((crossing,) for crossing in crossings)
    inputs = [crossing for crossing in crossings if not crossing.is_output and crossing.caller]
    callers = dict.fromkeys(crossing.caller.key for crossing in inputs if crossing.caller)
    by_caller = (tuple(each for each in inputs if each.caller and each.caller.key == key) for key in callers)
    rearranged = (group for group in by_caller if all(_is_rearranged(each, seen) for each in group))
    return filter(None, dict.fromkeys([constants, *rearranged, *by_call, *alone]))


def _is_rearranged(crossing: Crossing, seen: Observation) -> bool:
    """Whether it has PyTorch's elements in another order, as after a sort with ties, or broadcast."""
    name = crossing.leaf.name
    values, right = seen.values[name], seen.expectation.rights(name)[-1]
    if values.shape == right.shape:
        has_them_all = _are_near(np.sort(values, None), np.sort(right, None), crossing)
        return has_them_all and not _are_near(values, right, crossing)
    sizes = zip(values.shape[::-1], right.shape[::-1], strict=False)
    if not all(1 in pair or pair[0] == pair[1] for pair in sizes):
        return False
    values, right = np.broadcast_arrays(values, right)
    return _are_near(values, right, crossing)


def _are_near(first: Values, second: Values, crossing: Crossing) -> bool:
    dtype = crossing.leaf.dtype
    allowed = relative_rounding(dtype) * largest(second) if is_inexact(dtype) else 0
    return bool((distances(first, second) <= allowed).all())


class _Search:
    def __init__(self, side: ModelSide, snapshot: Snapshot, seen: Observation) -> None:
        self.side, self.snapshot, self.seen, self.passes = side, snapshot, seen, 0

    def is_possible(self, crossing: Crossing, seen: Observation) -> bool:
        """Whether the difference could be harmless, as far as that can be told without another pass."""
        if crossing.user is None:
            return False
        return (
            not crossing.leaf.requires_grad
            or _is_rearranged(crossing, seen)
            or self._is_unfelt(crossing, seen)
            or self._may_be_undone(crossing)
        )

    def _is_unfelt(self, crossing: Crossing, seen: Observation) -> bool:
        """Whether PyTorch's gradient is blind to the difference, as a softmax is to a shift and to masked scores.

        This tells it from one that a small weight only makes faint.
        """
        name = crossing.leaf.name
        cotangent, values = self.snapshot.cotangents[gradient_of(name)], seen.values[name]
        rights = seen.expectation.rights(name)
        if not cotangent.shape == values.shape == rights[-1].shape:
            return not cotangent.any()
        felt = (cotangent != 0) & (distances(values, rights[-1]) > seen.expectation.tolerance(name, rights))
        with np.errstate(all="ignore"):
            terms = (np.conj(cotangent[felt]) * (values[felt] - rights[-1][felt].astype(complex))).real
            return bool(abs(terms.sum()) <= gross(crossing.leaf.dtype) * np.linalg.norm(terms) < np.inf)

    def _may_be_undone(self, crossing: Crossing) -> bool:
        """Whether code that the tensor reaches later looks wrong too, so that the two may cancel."""
        assert crossing.user
        user, seen = crossing.user, self.seen
        later = set(seen.crossings[seen.crossings.index(crossing) + 1 :])
        makers = [other.maker for other in _differing(seen) if other in later and other.maker]
        around = {user.key, *(caller.key for caller in self.snapshot.callers_of(user))}
        return any(
            maker.key in around or (not crossing.is_output and user in self.snapshot.callers_of(maker))
            for maker in (*makers, *(self.snapshot.calls[key] for key in seen.failed))
        )

    def keeping(self, group: Sequence[Crossing]) -> Observation | None:
        """The pass in which these tensors are the backend's own, if their difference dies out."""
        before, spreading, kept = self.seen, group, self.seen.request.kept
        for _ in range(_MOST_MODULES):
            kept |= {crossing.leaf.name for crossing in spreading}
            if (after := self._observed(kept)) is None:
                return None
            changed = [
                name for name in after.errors if name in before.values and _has_changed(before, after, name)
            ]
            unlike = before.expectation.errors(after.values, changed, against=before.values)
            spoilt = {name for name in changed if after.errors[name].exceeds and unlike[name].exceeds}
            # A mask that is handed on inside a module which could not run before is still the same difference.
            spreading = [
                crossing
                for crossing in _differing(after)
                if crossing.leaf.name in spoilt
                or not (
                    crossing.leaf.name in before.values or crossing.leaf.requires_grad or crossing.is_output
                )
            ]
            if not spoilt and not spreading:
                return after if self._has_died_out(group, after, changed) else None
            # Until a new order has reached all that it goes to, the rest mixes two orders and says nothing.
            if rearranged := [each for each in spreading if each.user and _is_rearranged(each, after)]:
                spreading = rearranged
                continue
            is_followed = spoilt <= {crossing.leaf.name for crossing in spreading}
            if not (is_followed and all(self.is_possible(crossing, after) for crossing in spreading)):
                return None
        return None

    def _observed(self, kept: frozenset[str]) -> Observation | None:
        """None if the backend's own values make something fail."""
        self.passes += 1
        if self.passes > _MOST_PASSES:
            return None
        try:
            after = observed(self.side, self.snapshot, replace(self.seen.request, kept=kept))
        except ModuleIncomparable:
            return None
        # A call that crashed before is skipped now, and stays failed.
        lost = {key: reply for key, reply in self.seen.failed.items() if key in after.request.skipped}
        after = replace(after, failed=lost | after.failed)
        return None if after.miscounted or after.failed.keys() - self.seen.failed.keys() else after

    def _has_died_out(self, group: Sequence[Crossing], after: Observation, changed: Sequence[str]) -> bool:
        """A difference that merely became too small to see is still a fault."""
        before = self.seen
        mended = any(before.errors[name].exceeds and not after.errors[name].exceeds for name in changed)
        if mended or len(after.failed) < len(before.failed):
            return True
        return all(
            _is_rearranged(crossing, before)
            or (self._is_unfelt(crossing, before) if crossing.leaf.requires_grad else not changed)
            for crossing in group
        )


def _has_changed(before: Observation, after: Observation, name: str) -> bool:
    first, second = before.values[name], after.values[name]
    if first.shape != second.shape:
        return True
    return bool((distances(first, second) > _NO_CHANGE * min(largest(first), 1)).any())
