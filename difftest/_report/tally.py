"""Counts of a run's results, and the exit status that follows from them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from difftest._data.causes import Cause
from difftest._data.findings import Finding
from difftest._data.manifests import RunInfo
from difftest._data.results import Result
from difftest._data.sentences import first_sentences
from difftest._report.required import Required
from difftest._report.uncompared import Uncompared
from difftest._store.run_reader import StoredRun

_MAX_ERRORS = 10  # results with the verdict error that are kept for the terminal
_MAX_REASONS = 5000  # distinct messages of uncompared results that are counted


@dataclass
class Tally:
    # The counts of verdicts, by op and target.
    cells: dict[str, dict[str, Counter[str]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(Counter))
    )
    totals: Counter[str] = field(default_factory=Counter)
    errors: list[Result] = field(default_factory=list)
    # The ops that have each note, by its backend, check and text.
    notes: dict[tuple[str, str, str], dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    uncompared: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # backend, verdict and message
    gaps: Uncompared = field(default_factory=Uncompared)  # the same results, in words
    captures: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)  # by op and backend
    by_backend: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    required: Required = field(default_factory=Required)
    new: int = 0
    conclusive: int = 0
    has_meta: bool = False

    def add(self, result: Result) -> None:
        verdict = "known" if result.known else result.verdict
        self.cells[result.op][result.target][verdict] += 1
        self.totals[verdict] += 1
        self.new += result.new
        self.has_meta |= result.meta is not None
        self.required.add(result)
        self.gaps.add(result)
        state = (
            "compared" if result.compared or result.failing else "rejected" if result.rejected else "other"
        )
        self.by_backend[result.backend][state] += 1
        self.conclusive += result.conclusive
        if result.verdict == "error" and len(self.errors) < _MAX_ERRORS:
            self.errors.append(result)
        if result.verdict in ("unsupported", "skipped"):
            reason = (result.backend, result.verdict, first_sentences(result.message, 110))
            if reason in self.uncompared or len(self.uncompared) < _MAX_REASONS:
                self.uncompared[reason] += 1
        if result.check == "capture" and result.capture:
            shown = self.captures.setdefault(result.op, {})
            if result.failing or result.backend not in shown:
                shown[result.backend] = result.capture
        if result.note:
            self.notes[result.backend, result.check, result.note][result.op] = None

    def compared_nothing(self, backend: str) -> bool:
        """Whether no value was compared on the backend.

        Calls that both sides reject count only where they are all that a backend was given.
        """
        states = self.by_backend[backend]
        return not states["compared"] and (not states["rejected"] or bool(states["other"]))

    def exit_code(self, info: RunInfo) -> int:
        if info.problems or self.totals["error"] or not (self.conclusive or info.unmet):
            return 3
        return 1 if self.new or info.lost or info.unmet else 0


@dataclass(frozen=True)
class Ending:
    """A run that has ended, with what its summary needs."""

    run: StoredRun
    tally: Tally
    findings: list[Finding]
    causes: list[Cause]
    exit_code: int
    # The position of each unit and target in the plan. results.jsonl has them in the order in which they ended.
    planned: dict[tuple[str, str], tuple[int, ...]] = field(default_factory=dict)
