"""A finding's script: the plainest text that shows its bug in a fresh worker."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from difftest._checks.assertions import Observed
from difftest._checks.comparison import Comparison
from difftest._checks.judgement import Judgement
from difftest._checks.sides import Side
from difftest._compare.numbers import same, widen
from difftest._data.arrays import Array
from difftest._data.failures import error_line
from difftest._data.findings import NOT_SHOWN, UNSTABLE, Finding
from difftest._data.gists import gist
from difftest._data.outcomes import Mode, Outcome, Target
from difftest._source.scripts import heading, needed_settings
from difftest._triage.script_text import Style, Text, Writer

_CONFIRMATIONS = 3
# Given a script's files, its mode, the expression to observe and whether it is known to hang, this runs it.
RunScript = Callable[[Mapping[str, bytes], Mode, str, bool], Outcome]


@dataclass(frozen=True)
class Reproducer:
    files: dict[str, bytes]
    label: str  # the finding's, or a new one if no script shows the bug
    in_other_modes: dict[Mode, str] = field(default_factory=dict)  # scripts that fail alike, for a test


class Search:
    """Tries the styles, plainest first, and each with as few settings as will do."""

    def __init__(
        self, side: Side, shown: Comparison, judgement: Judgement, finding: Finding, run: RunScript | None
    ) -> None:
        self.side, self.judgement, self.finding, self.run = side, judgement, finding, run
        self.mode, self.check = shown.target.mode, shown.check.name
        self.shown, self._ran = shown, dict[str, Outcome]()

    def without_earlier_calls(self) -> "Search | None":
        """A search for a script that only makes the call, or repeats it, if that shows the bug every time."""
        if not self.run or self.shown.batch or self.shown.task.call.written is not None:
            return None
        alone = replace(self.finding, label="")
        repeated = replace(self.finding, detail=self.finding.detail | {"repeated": True})
        searches = (
            Search(self.side, replace(self.shown, earlier=()), self.judgement, finding, self.run)
            for finding in (alone, repeated)
        )
        return next((search for search in searches if search._always_shows()), None)

    def _always_shows(self) -> bool:
        assert self.run
        if (text := self._writer(0).text(Style.PLAIN, self.mode, ())) is None:
            return False
        source = text.observed.source if text.observed else ""
        outcomes = (self.run(text.files(""), self.mode, source, False) for _ in range(_CONFIRMATIONS))
        return all(self._fails_alike(outcome, text.observed, by_value=False) for outcome in outcomes)

    def reproducer(self, headline: str, hang_seconds: float, other_modes: Sequence[Mode]) -> Reproducer:
        writer, label = self._writer(hang_seconds), self.finding.label

        def top(mode: Mode, label: str = label) -> str:
            target = Target(self.side.name, self.side.device, mode)
            return heading(headline, self.side.adapter, self.side.info, target, label)

        @cache
        def text(style: Style, kept: tuple[str, ...], mode: Mode = self.mode) -> Text | None:
            return writer.text(
                style, mode, (setting for setting in self._settings(mode) if setting not in kept)
            )

        def shows(style: Style, kept: Sequence[str], by_value: bool, mode: Mode = self.mode) -> bool:
            written = text(style, tuple(kept), mode)
            return written is not None and self._shows(written, top(mode), mode, by_value)

        def choices(by_value: bool) -> Iterator[tuple[Style, Sequence[str]]]:
            if shows(Style.CONSTRUCTOR, (), by_value):
                yield Style.CONSTRUCTOR, ()
            for style in (Style.PLAIN, Style.WORKERS_PROGRAM):
                kept = needed_settings(every, lambda some, style=style: shows(style, some, by_value))  # type: ignore[misc]
                if kept is not None:
                    yield style, kept
            if shows(Style.WORKERS, every, by_value):
                yield Style.WORKERS, every

        every = self._settings(self.mode)
        # Values that are leftover memory differ from run to run, so a script that fails on others will do at last.
        passes = ((False,) if label else (True, False)) if self.run else ()
        chosen = next((choice for by_value in passes for choice in choices(by_value)), None)
        if chosen is None:
            label = label or NOT_SHOWN
            styles = [Style.PLAIN] * (label == UNSTABLE) + [Style.WORKERS_PROGRAM]
            chosen = next(style for style in styles if text(style, tuple(every))), every
        style, kept = chosen
        final = text(style, tuple(kept))
        assert final
        others = {
            mode: top(mode) + written.code
            for mode in other_modes
            if not (label or final.large_arrays)
            and shows(style, kept, False, mode)
            and (written := text(style, tuple(kept), mode))
        }
        return Reproducer(final.files(top(self.mode, label)), label, others)

    def _writer(self, hang_seconds: float) -> Writer:
        repeats = self.finding.label == UNSTABLE or "repeated" in self.finding.detail
        return Writer(self.side, self.shown, self.judgement, hang_seconds, repeats)

    def _settings(self, mode: Mode) -> Sequence[str]:
        return self.side.adapter.optional_settings(self.side.device, mode, self.check)

    def _shows(self, text: Text, top: str, mode: Mode, by_value: bool) -> bool:
        assert self.run
        observed, hangs = text.observed.source if text.observed else "", self.judgement.verdict == "timeout"
        if text.code not in self._ran:
            self._ran[text.code] = self.run(text.files(top), mode, observed, hangs)
        return self._fails_alike(self._ran[text.code], text.observed, by_value)

    def _fails_alike(self, outcome: Outcome, observed: Observed | None, by_value: bool) -> bool:
        if self.judgement.verdict != "differ":
            return outcome.status == self.judgement.verdict
        first = self.judgement.mismatches[0]
        if first.kind == "raises":
            # The worker says in its own words that it could not make an input, and then quotes the error.
            reported, raised = error_line(self.finding.detail), outcome.error_fields
            is_alike = gist(outcome.error) == gist(reported) or (
                self.shown.target.outcome.in_inputs and gist(raised["error_text"]) in gist(reported)
            )
            return outcome.status == "raised" and is_alike
        if first.kind == "message" or (first.subject == "promised" and not first.discrepancy):
            return outcome.status == "raised" and outcome.error_type not in ("NameError", "ImportError")
        if outcome.error_type != "AssertionError" or observed is None:
            return outcome.error_type == "AssertionError"
        if not isinstance(outcome.value, Array) or outcome.value.shape != observed.wrong.shape:
            return False
        return not by_value or _is_as_wrong(outcome.value.values, observed)


def _is_as_wrong(values: np.ndarray, observed: Observed) -> bool:
    """Whether a script gave what its worker did. Its threads may round otherwise, by far less than the error."""
    given, wrong, right = map(widen, (values, observed.wrong, observed.right))
    with np.errstate(all="ignore"):
        errors = np.abs(wrong - right)
        margin = np.max(errors, where=np.isfinite(errors), initial=0) / 10
        return bool((same(given, wrong) | (np.abs(given - wrong) <= margin)).all())
