"""For a backend that is a layer on another, this says which of the two is at fault."""

from contextlib import closing

from difftest._checks.comparer import Comparer
from difftest._checks.comparison import Comparison
from difftest._data.details import AtFault
from difftest._data.findings import Finding
from difftest._data.results import Kind

_PARTICULARS = ("where", "differing", "total", "found", "wanted", "change", "error_type", "error_text")


def blame(finding: Finding, shown: Comparison, native: Comparer) -> tuple[AtFault, str]:
    """Who is at fault, and the evidence. It repeats the call in `shown` on the backend that `native` compares."""
    with closing(native):
        [trial] = native.compare(
            shown.check, finding.place.mode, native.side.tasks_of(shown.task.planned)[:1]
        )
    framework = " ".join(next(iter(native.side.info.versions.items())))
    under = f"{trial.target.outcome.spelling or 'the native op'} on {framework}"
    otherwise: tuple[AtFault, str] = "undecided", f"{under} fails too, but in another way"
    verdict, kinds = (trial.judgement.verdict, trial.judgement.kinds) if trial.judgement else ("agree", [])
    if verdict == finding.verdict and finding.kind in (None, *kinds):
        # The wrong numbers of a labelled finding may be whatever was left in memory.
        is_leftover = finding.label and "index" in shown.detail
        is_alike = is_leftover or _particulars(trial, finding.kind) == _particulars(shown, finding.kind)
        return ("kernel", f"{under} fails in the same way") if is_alike else otherwise
    # Whether subnormal numbers are flushed is a setting of the thread, which earlier calls may have changed.
    if finding.label or finding.kind == "subnormal":
        return "undecided", f"{under} did not show it, but it may depend on what ran before"
    if finding.kind in ("aliasing", "strides") and not trial.target.outcome.memory:
        return "undecided", f"{under} does not tell where its results lie"
    if verdict == "agree" or kinds == ["dtype"]:
        return "adapter", f"{under} does not have this fault"
    if trial.judgement and trial.judgement.failing:
        return otherwise
    return "undecided", f"{under} could not be compared on this call ({verdict})"


def _particulars(comparison: Comparison, kind: Kind | None) -> list[object]:
    """What it shows of that kind: the error, or else the wrong numbers, shape or dtype."""
    judgement = comparison.judgement
    assert judgement
    if kind == "raises":
        return [judgement.failure.error]
    return [
        (
            mismatch.path,
            *map(mismatch.detail.get, _PARTICULARS),
            mismatch.discrepancy and mismatch.detail["elements"][0],
        )
        for mismatch in judgement.mismatches
        if mismatch.reported_kind == kind
    ]
