"""Adds to each cause what a bisection found of its results."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from difftest._bisect.files import read_histories
from difftest._bisect.records import History
from difftest._data.causes import Cause
from difftest._run.stored_causes import causes_of
from difftest._store.run_reader import StoredRun


def causes_with_histories(run: StoredRun) -> list[Cause]:
    """The causes of any stored run, with their histories if a bisection made it."""
    return with_histories(causes_of(run), read_histories(run))


def with_histories(causes: Sequence[Cause], histories: Sequence[History]) -> list[Cause]:
    """The causes with what a bisection found of their results. Among the new and the known, regressions come first."""
    if not histories:
        return list(causes)
    by_finding: dict[str, list[History]] = defaultdict(list)
    for history in histories:
        by_finding[history.finding].append(history)

    def with_its_history(cause: Cause) -> Cause:
        own = [history for id in cause.findings for history in by_finding[id]]
        # A gradient that fails only with its output would repeat, or blur, what the output's history says.
        relevant = [history for history in own if history.is_regression or history.check == own[0].check]
        relevant.sort(key=lambda history: not history.is_regression)
        counts = Counter(history.summary for history in relevant)
        parts = (f"{summary} ({count} of {len(relevant)} results)" for summary, count in counts.items())
        text = next(iter(counts)) if len(counts) == 1 else ". ".join(parts)
        return replace(cause, history=text, regressed=any(history.is_regression for history in own))

    return sorted(map(with_its_history, causes), key=lambda cause: (cause.known, not cause.regressed))
