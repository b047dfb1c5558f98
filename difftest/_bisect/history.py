"""Reads a call's history from what each release gave, and says which release to run next."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from difftest._bisect.records import TRENDS, History, HistoryKey, ReleaseResult, Trend
from difftest._data.results import KINDS, Result
from difftest._data.sentences import first_sentences, listed

# A failing result's state is its kind, or else its verdict.
_FAILURES = ("crash", "timeout", *KINDS)
_GOOD = ("agree", "rejected")
_LACKING = "unsupported"
_MESSAGE_LENGTH = 200


class ReleaseState(NamedTuple):
    release: str
    seen: ReleaseResult
    is_bad: bool


def states_of(results: Iterable[Result]) -> dict[HistoryKey, ReleaseResult]:
    """The state of each of one release's results. Each call's output must come before its gradients."""
    found: dict[HistoryKey, ReleaseResult] = {}
    places = Counter[tuple[str, ...]]()
    for result in results:
        # A spelling is identified by its position among the call's spellings: a release that lacks the op names none.
        place = (result.unit, result.op, result.sample, result.device, result.mode, result.check)
        key = HistoryKey._make((*place, places[place]))
        places[place] += 1
        state = "rejected" if result.rejected else result.failure.name
        message = "" if state in _GOOD else first_sentences(result.message, _MESSAGE_LENGTH)
        found[key] = ReleaseResult(state, result.spelling, message, result.finding)
        output = found.get(key._replace(check="output"))
        if state == "skipped" and output and output.state in _FAILURES:
            found[key] = output  # A call that fails has lost its gradient too.
    return found


def changed(
    before: Mapping[HistoryKey, ReleaseResult], after: Mapping[HistoryKey, ReleaseResult]
) -> set[HistoryKey]:
    return {key for key in before.keys() & after.keys() if before[key].state != after[key].state}


def next_releases(
    releases: Sequence[str],
    judged: Mapping[str, Mapping[HistoryKey, ReleaseResult]],
    unstable: Iterable[HistoryKey],
) -> list[str]:
    """First the newest and the oldest release, and then the middle of each range over which a stable result changes."""
    if ends := [end for end in dict.fromkeys([*releases[-1:], *releases[:1]]) if end not in judged]:
        return ends
    places = [place for place, release in enumerate(releases) if release in judged]
    return [
        releases[(low + high) // 2]
        for low, high in itertools.pairwise(places)
        if high - low > 1 and changed(judged[releases[low]], judged[releases[high]]).difference(unstable)
    ]


def histories(
    backend: str,
    releases: Sequence[str],
    judged: Mapping[str, Mapping[HistoryKey, ReleaseResult]],
    unstable: Mapping[HistoryKey, set[str]],
    beside: Mapping[str, Mapping[str, str]],
) -> list[History]:
    """The history of each result that some release compared, regressions first.

    `unstable` has the other states that each unstable result showed when it was repeated.
    `beside` has the versions of the other packages in each release's environment.
    """
    found = []
    for key in dict.fromkeys(key for states in judged.values() for key in states):
        seen = {release: judged[release][key] for release in releases if key in judged.get(release, ())}
        if steps := list(_steps(seen)):
            summary = _summary(steps, releases, beside)
            found.append(_history(backend, key, seen, steps, summary, unstable.get(key)))
    return sorted(found, key=_rank)


def _steps(seen: Mapping[str, ReleaseResult]) -> Iterator[ReleaseState]:
    """The releases that count. Lack of support counts, as bad, only once an earlier release has had the op."""
    had_the_op = False
    for release, result in seen.items():
        if result.state in (*_GOOD, *_FAILURES) or (had_the_op and result.state == _LACKING):
            yield ReleaseState(release, result, result.state not in _GOOD)
            had_the_op |= result.state != "rejected"


def _history(
    backend: str,
    key: HistoryKey,
    seen: Mapping[str, ReleaseResult],
    steps: list[ReleaseState],
    summary: str,
    further: set[str] | None,
) -> History:
    turns = [pair for pair in itertools.pairwise(steps) if pair[0].is_bad != pair[1].is_bad]
    broke, mended = ([pair for pair in turns if pair[1].is_bad == wanted][-1:] for wanted in (True, False))
    failure = next((step.seen for step in reversed(steps) if step.is_bad), ReleaseResult(""))
    newest_first = list(seen.values())[::-1]
    trend: Trend = "always" if steps[0].is_bad else "never"
    if further is not None:
        is_always = all(step.is_bad for step in steps) and further.issubset(_FAILURES)
        trend, broke, mended = "always" if is_always else "mixed", [], []
    elif turns:
        trend = "mixed" if broke and mended else "regressed" if broke else "fixed"
    return History(
        key.op,
        key.sample,
        key.check,
        trend,
        last_good=next((before.release for before, _ in broke), None),
        first_bad=next((after.release for _, after in broke), None),
        last_bad=next((before.release for before, _ in mended), None),
        first_good=next((after.release for _, after in mended), None),
        run=list(seen),
        states={release: result.state for release, result in seen.items()},
        unstable=further is not None,
        backend=backend,
        device=key.device,
        mode=key.mode,
        spelling=next((result.spelling for result in newest_first if result.spelling), ""),
        kind=failure.state,
        message=failure.message,
        summary="unstable, so it was not bisected" if further is not None else summary,
        finding=next((result.finding for result in newest_first if result.finding), ""),
    )


def _summary(
    steps: list[ReleaseState], releases: Sequence[str], beside: Mapping[str, Mapping[str, str]]
) -> str:
    """Words the state on the newest release, and the release in which that state began."""
    last = steps[-1]
    alike = list(itertools.takewhile(lambda step: _is_like(step, last), reversed(steps)))
    first, earlier = alike[-1], steps[: -len(alike)]
    if not earlier:
        word = "fails" if last.is_bad else "right"
        parts = [f"{word} on {listed([step.release for step in steps])}, and no earlier release was compared"]
    else:
        before = earlier[-1]
        if last.is_bad:
            then = f"fails in another way ({before.seen.state})" if before.is_bad else "is right"
            since = "gone since" if last.seen.state == _LACKING else "since"
            parts = [f"{since} {first.release}", f"{before.release} {then}"]
        else:
            parts = [f"fixed in {first.release}", f"{before.release} fails"]
        if between := releases[releases.index(before.release) + 1 : releases.index(first.release)]:
            parts.append(f"{listed(list(between))} could not be judged")
        if others := [step.release for step in earlier if step.is_bad != before.is_bad]:
            parts.append(f"{others[-1]} {'is right' if before.is_bad else 'fails too'}")
        parts += _other_changes(beside[before.release], beside[first.release])
    return "; ".join(parts)


def _other_changes(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    """Names the packages that change with the release. Another NumPy or Python may be what changed the result."""
    for package, version in before.items():
        if version.split(".")[:2] != after.get(package, version).split(".")[:2]:
            yield f"{package} changes there too, from {version} to {after[package]}"


def _is_like(step: ReleaseState, other: ReleaseState) -> bool:
    return step.seen.state == other.seen.state or not (step.is_bad or other.is_bad)


def _rank(history: History) -> tuple[object, ...]:
    order = (*_FAILURES[: _FAILURES.index("raises")], _LACKING, *_FAILURES, "")
    return (
        not history.is_regression,
        history.unstable,
        TRENDS.index(history.history),
        order.index(history.kind),
        history.op,
        history.check != "output",
        history.check,
        history.sample,
        history.device,
        history.mode,
        history.spelling,
    )
