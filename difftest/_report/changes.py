"""What changed from one run to another."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from difftest._data.causes import Cause
from difftest._data.sentences import first_sentences
from difftest._report.summary import STATES
from difftest._report.text import counted, one_line, printable, some
from difftest._store.baseline import Baseline, BriefResult, Pair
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
    causes: set[str] = field(default_factory=set)


@dataclass
class Changes:
    before: dict[str, Cause]  # each run's causes, by the ids of their findings and gravest first
    after: dict[str, Cause]
    broken: Counter[str] = field(default_factory=Counter)  # results, by the id of their cause
    fixed: Counter[str] = field(default_factory=Counter)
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
        op, _, backend, device, mode, check = pair.place
        result = pair.new
        change = self.groups[heading][
            op, backend, check, f"{_label(pair.old)} -> {_label(BriefResult.of(result) if result else None)}"
        ]
        change.count += 1
        change.places.add(f"{device}-{mode}")
        change.samples.add(pair.sample)
        earlier = self.before.get(pair.old.finding) if pair.old else None
        later = self.after.get(result.finding) if result else None
        if cause := later or earlier:
            change.causes.add(cause.id)
            self.broken[cause.id] += heading == BROKE
            self.fixed[cause.id] += heading == FIXED
        if result and result.verdict != "agree":
            change.message = change.message or printable(first_sentences(result.message, 200))
            change.repro = change.repro or result.repro


def counterparts(old: StoredRun, new: StoredRun) -> dict[str, str]:
    """The new run's name for a backend that only the old one has, such as `ms@2.10.0` for `ms@2.7.0`."""
    unmatched: dict[tuple[str, bool], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, (own, other) in enumerate(((old.info, new.info), (new.info, old.info))):
        for name in own.backends.keys() - other.backends.keys():
            unmatched[own.backends[name].kind, name == own.options.reference][side].append(name)
    return {before[0]: after[0] for before, after in unmatched.values() if len(before) == len(after) == 1}


def compare(old: StoredRun, new: StoredRun, before: Sequence[Cause], after: Sequence[Cause]) -> Changes:
    by_finding = [{id: cause for cause in causes for id in cause.findings} for causes in (before, after)]
    baseline, changes = Baseline(old, counterparts(old, new)), Changes(by_finding[0], by_finding[1])
    for pair in chain(baseline.pairs(new.results), baseline.vanished(new.results(), new.info)):
        changes.shared += bool(pair.old and pair.new)
        changes.lost += pair.lost
        if heading := _classify(pair, baseline.failed_alike(pair)):
            changes.note(pair, heading)
    return changes


def _label(seen: BriefResult | None) -> str:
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
        return CHANGED if old and {*BriefResult.of(new).kinds} < {*old.kinds} else None
    if not old or not (old.compared or old.failing or old.rejected):
        return KNOWN if new.known else BROKE
    # A wrong dtype that was there before must not hide a wrong value, or a crash, that was not.
    return BROKE if not old.failing or (old.verdict == "differ" and not new.known) else CHANGED


def context(old: StoredRun, new: StoredRun) -> Iterator[str]:
    """What else is not the same in the two runs, and may explain a change."""
    before, after = old.info, new.info
    renamed = counterparts(old, new)
    for name, backend in before.backends.items():
        later = renamed.get(name, name)
        if later != name:
            yield one_line(f"{name} is compared with {later}.")
        for package, version in backend.versions.items() if later in after.backends else ():
            if (now := after.backends[later].versions.get(package, version)) != version:
                yield one_line(f"{later}: {package} {version} -> {now}")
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
            if change.causes:
                yield f"      cause: {some(sorted(change.causes), 3)}"
            if change.repro:
                yield f"      reproducer: {one_line(new.folder / change.repro, 1000)}"
        if 0 < limit < len(groups):
            yield f"  and {len(groups) - limit:,} more; --limit 0 lists them all"
        yield ""
    yield from _cause_lines("broke", changes.after, changes.broken, limit)
    yield from _cause_lines("was fixed", changes.before, changes.fixed, limit)
    counts = changes.counts
    if counts[LOST] > changes.lost:
        harmless = "had crashed, were false alarms or are not selected, and fail nothing"
        yield f"{counts[LOST] - changes.lost:,} of those no longer compared {harmless}."
    gained = f", {counts[GAINED]:,} newly compared and agreeing" if counts[GAINED] else ""
    yield (
        f"{counts[BROKE]:,} broke, {counts[FIXED]:,} fixed, {counts[LOST]:,} no longer compared{gained}; "
        f"the runs share {counted(changes.shared, 'result')}."
    )


def _cause_lines(verb: str, by_finding: dict[str, Cause], changed: Counter[str], limit: int) -> Iterator[str]:
    """The causes of the results that changed. A cause that is merely absent is not listed as fixed."""
    causes = list({cause.id: cause for cause in by_finding.values() if changed[cause.id]}.values())
    if not causes:
        return
    yield f"Behind what {verb}, gravest first: {counted(len(causes), 'cause')}"
    for cause in causes[: limit or None]:
        share = f"{changed[cause.id]:,} of its {counted(cause.count, 'result')}"
        yield printable(f"  {cause.title} [{cause.id}; {cause.class_name}; {share}]")
    if 0 < limit < len(causes):
        yield f"  and {len(causes) - limit:,} more; --limit 0 lists them all"
    yield ""
