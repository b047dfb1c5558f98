"""What changed from one run to another."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from difftest._report.summary import STATES
from difftest._report.text import counted, one_line, some
from difftest._store.baseline import Baseline, Pair, Seen
from difftest._store.run_reader import StoredRun

BROKE = "Broke"
FIXED = "Fixed"
LOST = "No longer compared"
CHANGED = "Still failing, in another way"
KNOWN = "Known, and not compared before"
GAINED = "Newly compared, and agreeing"
_LISTED = (BROKE, FIXED, LOST, CHANGED, KNOWN)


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
    lost: int = 0  # results that were compared, are still selected, and are no longer compared
    # By heading, then by op, backend, check and transition.
    groups: dict[str, dict[tuple[str, str, str, str], _Change]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(_Change))
    )

    def note(self, pair: Pair, heading: str) -> None:
        self.counts[heading] += 1
        if heading not in _LISTED:
            return
        op, sample, backend, device, mode, check = pair.place
        result = pair.new
        change = self.groups[heading][
            op, backend, check, f"{_label(pair.old)} -> {_label(Seen.of(result) if result else None)}"
        ]
        change.count += 1
        change.places.add(f"{device}-{mode}")
        change.samples.add(sample)
        if result and result.verdict != "agree":
            change.message = change.message or one_line(result.message)
            change.repro = change.repro or result.repro


def compare(old: StoredRun, new: StoredRun) -> Changes:
    baseline, changes = Baseline(old), Changes()
    for pair in chain(baseline.pairs(new.results), baseline.vanished(new.results(), new.info)):
        changes.shared += bool(pair.old and pair.new)
        changes.lost += pair.lost
        if heading := _classify(pair, baseline.failed_alike(pair)):
            changes.note(pair, heading)
    return changes


def _label(seen: Seen | None) -> str:
    if seen is None:
        return "not run"
    notes = [*seen.kinds, *(["known"] if seen.known else [])]
    label = STATES["rejected" if seen.rejected else seen.verdict].label
    return f"{label} ({', '.join(notes)})" if notes else label


def _classify(pair: Pair, failed_alike: bool) -> str | None:
    old, new = pair.old, pair.new
    if pair.lost or (old and (old.compared or old.failing) and not (new and new.conclusive)):
        return LOST
    if new is None or not new.conclusive:
        return None
    if not new.failing:
        return (
            FIXED if old and old.failing else GAINED if new.compared and not (old and old.compared) else None
        )
    if failed_alike:
        return CHANGED if old and {*Seen.of(new).kinds} < {*old.kinds} else None
    if not old or not (old.compared or old.failing or old.rejected):
        return KNOWN if new.known else BROKE
    # A wrong dtype that was there before must not hide a wrong value, or a crash, that was not.
    return BROKE if not old.failing or (old.verdict == "differ" and not new.known) else CHANGED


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
    if counts[LOST] > changes.lost:
        harmless = "had crashed, were false alarms or are not selected, and fail nothing"
        yield f"{counts[LOST] - changes.lost:,} of those no longer compared {harmless}."
    gained = f", {counts[GAINED]:,} newly compared and agreeing" if counts[GAINED] else ""
    yield (
        f"{counts[BROKE]:,} broke, {counts[FIXED]:,} fixed, {counts[LOST]:,} no longer compared{gained}; "
        f"the runs share {counted(changes.shared, 'result')}."
    )
