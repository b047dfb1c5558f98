"""An earlier run as the measure of a later one, for `--baseline` and `difftest diff`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from difftest._data.failures import Failure
from difftest._data.manifests import JUDGING, RunInfo
from difftest._data.results import Result, Verdict, why_uncompared
from difftest._store.call_names import CallIdentity, CallNames, call_of
from difftest._store.run_reader import StoredRun

# For a kind, what a run from before `JUDGING` rose may have called the same difference.
_ONCE_CALLED = {
    "subnormal": ("value", "nonfinite", "precision", "subgradient"),
    "value": ("subgradient",),
    "precision": ("subgradient",),
    "subgradient": ("value", "precision"),
    "accepts": ("default",),
}


class Place(NamedTuple):
    """What identifies a result, apart from its spelling."""

    op: str
    call: str  # its name in `CallNames`
    backend: str
    device: str
    mode: str
    check: str


class BriefResult(NamedTuple):
    """As much of a result as comparing two runs needs."""

    verdict: Verdict
    kinds: tuple[str, ...]
    known: bool
    rejected: bool
    compared: bool
    failing: bool
    dtype: str
    spelling: str
    finding: str
    sample: str

    @classmethod
    def of(cls, result: Result) -> "BriefResult":
        kinds = result.failure.kinds if result.verdict == "differ" else ()
        flags = result.known, result.rejected, result.compared, result.failing
        names = map(sys.intern, (result.dtype, result.spelling, result.finding, result.sample))
        return cls(result.verdict, kinds, *flags, *names)


class Pair(NamedTuple):
    place: Place
    old: BriefResult | None
    new: Result | None
    selected: bool = True  # whether the later run's options take the old result's call, target and check
    corrected: bool = False  # the old failure came from a wrong spelling, or is now known as a limitation

    @property
    def sample(self) -> str:
        return next(result.sample for result in (self.new, self.old) if result)

    @property
    def lost(self) -> bool:
        """Whether it was compared, is still selected, and is no longer compared."""
        if not (self.old and self.old.compared and self.selected) or self.corrected:
            return False
        # A call that the target once accepted wrongly, and now rejects like the reference, is mended.
        mended = self.new is not None and self.new.rejected and "accepts" in self.old.kinds
        return not (self.new and (self.new.compared or self.new.failing)) and not mended


def _place(result: Result, name: str, check: str) -> Place:
    # The names are interned, since a full sweep has hundreds of thousands of places made of a few thousand names.
    return Place(*map(sys.intern, (result.op, name, result.backend, result.device, result.mode, check)))


class Baseline:
    """An earlier run's results by place, to be paired with a later run's."""

    def __init__(self, run: StoredRun, renamed: Mapping[str, str] = {}) -> None:
        """`renamed` has the later run's name for each backend that has another name there."""
        self._info, self._outdated = run.info, run.info.judging < JUDGING
        self._places: dict[Place, list[BriefResult]] = defaultdict(list)
        self._reference_wrong: set[tuple[str, str, str]] = set()
        # A damaged baseline can still fail a run, but cannot prove that the run lost no coverage.
        self._names, self.damage = CallNames(), run.damage()
        for result in run.results():
            result = replace(result, backend=renamed[result.backend]) if result.backend in renamed else result
            name = self._names.add_earlier(result)
            self._places[_place(result, name, result.check)].append(BriefResult.of(result))
            if result.failing and result.detail.get("wrong"):
                self._reference_wrong.add((result.op, name, result.check))

    def _place_of(self, later: Result, check: str) -> Place:
        return _place(later, self._names.name_of(call_of(later)), check)

    def pairs(self, results: Callable[[], Iterable[Result]]) -> Iterator[Pair]:
        """Each new result with its counterpart. One whose spelling is new takes an old spelling that is gone."""
        spellings: dict[Place, set[str]] = defaultdict(set)
        for result in results():
            self._names.recognise(result)
        for result in results():
            spellings[self._place_of(result, result.check)].add(result.spelling)
        for result in results():
            place = self._place_of(result, result.check)
            before = self._places.get(place, ())
            same = (earlier for earlier in before if earlier.spelling == result.spelling)
            gone = (earlier for earlier in before if earlier.spelling not in spellings[place])
            old = next(same, None) or next(gone, None)
            yield Pair(place, old, result, corrected=self._corrected(old, result))

    def _corrected(self, old: BriefResult | None, new: Result) -> bool:
        if not (self._outdated and old and old.failing and new.verdict in ("unsupported", "skipped")):
            return False
        return old.spelling != new.spelling or old.kinds == ("raises",)

    def vanished(
        self, results: Iterable[Result], info: RunInfo, planned_calls: Iterable[CallIdentity] = ()
    ) -> Iterator[Pair]:
        """The old results that have no counterpart at all. A call is selected if it has a result, or was planned."""
        places = {self._place_of(result, result.check) for result in results}
        calls = {(call[0], self._names.name_of(call)) for call in planned_calls}
        calls |= {place[:2] for place in places}
        options, before = info.options, self._info.options
        # These two options also choose the few samples that compiled modes take.
        same_samples = (options.thorough, options.dtypes) == (before.thorough, before.dtypes)
        for place, old in self._places.items():
            if place not in places:
                target = "-".join(place[2:5])
                # The reference has a result of its own only while it fails, so one that vanishes is mended.
                planned = (
                    target in info.targets
                    and target != info.reference
                    and options.wants("checks", place.check)
                )
                yield from (
                    Pair(place, earlier, None, same_samples and planned and place[:2] in calls)
                    for earlier in old
                )

    def failed_alike(self, pair: Pair) -> bool:
        """Whether the earlier run had the new result's failure, under the name that it gave to it."""
        new, old = pair.new, pair.old
        if new is None or not new.failing:
            return False
        if new.failed_check != new.check and not (old and old.failing):
            of_stage = self._places.get(self._place_of(new, new.failed_check), ())
            old = next((earlier for earlier in of_stage if earlier.failing), None)
        # A fault of the reference was once shown under the name of the target that disagreed with it.
        is_of_reference = self._outdated and new.detail.get("wrong") == "reference"
        if is_of_reference and (new.op, pair.place.call, new.check) in self._reference_wrong:
            return True
        if old is None or old.verdict != new.verdict:
            return False
        if self._outdated and old.spelling != new.spelling:
            return True
        renamed = (kind for kind in new.failure.kinds if {*self._old_names(kind, new)} & {*old.kinds})
        return new.failure.is_within(Failure(old.verdict, (*old.kinds, *renamed)))

    def _old_names(self, kind: str, result: Result) -> tuple[str, ...]:
        if not self._outdated:
            return ()
        # An elementwise gradient's error was once gross or not by the size of its whole array.
        regraded = kind in ("value", "precision", "subnormal") and result.failed_check != "output"
        return (*_ONCE_CALLED.get(kind, ()), *(("value", "precision") if regraded else ()))

    def mark(self, results: Sequence[Result]) -> list[Result]:
        """The results, with those known that failed alike before."""
        return [
            replace(result, known=True, reason="it is in the baseline")
            if result.new and self.failed_alike(pair)
            else result
            for result, pair in zip(results, self.pairs(lambda: results), strict=True)
        ]

    def lost(
        self, results: Callable[[], Iterable[Result]], info: RunInfo, planned_calls: Iterable[CallIdentity]
    ) -> list[str]:
        """A line for each op, target, check and cause, whose results are no longer compared."""
        counts = Counter(
            (pair.place.op, "-".join(pair.place[2:5]), pair.place.check, why_uncompared(pair.new))
            for pairs in (self.pairs(results), self.vanished(results(), info, planned_calls))
            for pair in pairs
            if pair.lost
        )
        return [
            f"{op} on {target}, {check}, {count} now {why}"
            for (op, target, check, why), count in sorted(counts.items())
        ]
