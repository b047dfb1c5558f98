"""What changed from one run to another."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from difftest._data.results import FAILING, Result
from difftest._report.summary import STATES, state_of
from difftest._report.text import counted, one_line, some
from difftest._store.run_reader import StoredRun

BROKE = "Broke"
FIXED = "Fixed"
LOST = "No longer compared"
CHANGED = "Still failing, in another way"
KNOWN = "Known, and not compared before"
GAINED = "Newly compared, and agreeing"
_LISTED = (BROKE, FIXED, LOST, CHANGED, KNOWN)


class _Seen(NamedTuple):
    verdict: str  # or "rejected", or "not run"
    kinds: tuple[str, ...] = ()
    known: bool = False
    conclusive: bool = False

    def __str__(self) -> str:
        label = STATES[self.verdict].label if self.verdict in STATES else self.verdict
        notes = [*self.kinds, *(["known"] if self.known else [])]
        return f"{label} ({', '.join(notes)})" if notes else label


_ABSENT = _Seen("not run")


@dataclass
class _Change:
    """The results of one op and check on one backend that changed alike."""

    count: int = 0
    places: set[str] = field(default_factory=set)
    samples: set[str] = field(default_factory=set)
    message: str = ""
    repro: str = ""


@dataclass
class Changes:
    counts: Counter[str] = field(default_factory=Counter)  # results, by heading
    shared: int = 0  # results that both runs have
    # By heading, then by op, backend, check and transition.
    groups: dict[str, dict[tuple[str, str, str, str], _Change]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(_Change))
    )

    def note(self, key: tuple[str, ...], old: _Seen, new: _Seen, result: Result | None = None) -> None:
        heading = _classify(old, new)
        if heading is None:
            return
        self.counts[heading] += 1
        if heading not in _LISTED:
            return
        op, sample, backend, _, device, mode, check = key
        change = self.groups[heading][op, backend, check, f"{old} -> {new}"]
        change.count += 1
        change.places.add(f"{device}-{mode}")
        change.samples.add(sample)
        if result and result.verdict != "agree":
            change.message = change.message or one_line(result.message)
            change.repro = change.repro or result.repro


def compare(old: Iterable[Result], new: Iterable[Result]) -> Changes:
    # The names are interned, since a full sweep has hundreds of thousands of keys made of a few thousand names.
    before = {tuple(map(sys.intern, result.key)): _seen(result) for result in old}
    changes = Changes()
    for result in new:
        earlier = before.pop(result.key, _ABSENT)
        changes.shared += earlier is not _ABSENT
        changes.note(result.key, earlier, _seen(result), result)
    for key, earlier in before.items():
        changes.note(key, earlier, _ABSENT)
    return changes


def _seen(result: Result) -> _Seen:
    if not result.failing:
        return _Seen(state_of(result), conclusive=result.conclusive)
    kinds = result.kinds or ([result.kind] if result.kind else [])
    return _Seen(result.verdict, tuple(kinds) if result.verdict == "differ" else (), result.known, True)


def _classify(old: _Seen, new: _Seen) -> str | None:
    if not new.conclusive:
        return LOST if old.conclusive else None
    if not old.conclusive:
        return GAINED if new.verdict not in FAILING else KNOWN if new.known else BROKE
    if old.verdict not in FAILING:
        if new.verdict in FAILING:
            return BROKE
        return LOST if (old.verdict, new.verdict) == ("agree", "rejected") else None
    if new.verdict not in FAILING:
        return FIXED
    if (old.verdict, set(old.kinds)) == (new.verdict, set(new.kinds)):
        return None
    # A wrong dtype that was there before must not hide a wrong value, or a crash, that was not.
    worse = old.verdict == "differ" and (new.verdict != "differ" or not set(new.kinds) <= set(old.kinds))
    return BROKE if worse and not new.known else CHANGED


def context(old: StoredRun, new: StoredRun) -> Iterator[str]:
    """What else is not the same in the two runs, and may explain a change."""
    before, after = old.info, new.info
    for name in filter(after.backends.get, before.backends):
        for package, version in before.backends[name].versions.items():
            if (now := after.backends[name].versions.get(package, version)) != version:
                yield one_line(f"{name}: {package} {version} -> {now}")
    if before.options.seed != after.options.seed:
        seeds = f"{before.options.seed}, {after.options.seed}"
        yield one_line(f"The seeds differ ({seeds}), so samples of one name may hold other values.")
    if before.reference != after.reference:
        yield one_line(f"The references differ ({before.reference}, {after.reference}).")
    if before.state != "finished":
        yield "The old run did not finish, so some results have nothing to be compared with."


def describe(changes: Changes, new: StoredRun, limit: int) -> Iterator[str]:
    """Lines for the terminal, with at most `limit` entries under a heading unless that is 0."""
    for heading in _LISTED:
        groups = sorted(changes.groups[heading].items())
        if not groups:
            continue
        ops = counted(len({op for (op, _, _, _), _ in groups}), "op")
        yield f"{heading}: {counted(changes.counts[heading], 'result')} of {ops}"
        for (op, backend, check, transition), change in groups[: limit or None]:
            places = ", ".join(sorted(change.places))
            yield "  " + one_line(f"{op} on {backend} ({places}), {check}: {transition}", 400)
            yield f"      {counted(change.count, 'result')}: {some(sorted(change.samples), 3)}"
            if change.message:
                yield f"      {change.message}"
            if change.repro:
                yield f"      reproducer: {one_line(new.folder / change.repro, 1000)}"
        if 0 < limit < len(groups):
            yield f"  and {len(groups) - limit:,} more; --limit 0 lists them all"
        yield ""
    counts = changes.counts
    gained = f", {counts[GAINED]:,} newly compared and agreeing" if counts[GAINED] else ""
    yield (
        f"{counts[BROKE]:,} broke, {counts[FIXED]:,} fixed, {counts[LOST]:,} no longer compared{gained}; "
        f"the runs share {counted(changes.shared, 'result')}."
    )
