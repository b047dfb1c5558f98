"""A run, reduced in one pass over its results to what the reports show."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from difftest._data.causes import Cause
from difftest._data.op_families import distinct_name
from difftest._data.outcomes import BackendInfo, Target
from difftest._data.results import FAILING, Result
from difftest._data.sentences import first_sentences
from difftest._report.required import MISSING
from difftest._report.text import counted, one_line, printable
from difftest._store.run_reader import StoredRun


class CellState(NamedTuple):
    symbol: str
    label: str
    meaning: str


# Verdicts as reports show them, with known differences and calls that both sides reject set apart.
# Several results are shown by the first state that any of them has.
STATES = {
    "crash": CellState("‼", "crash", "the call killed its worker"),
    "timeout": CellState("∞", "timeout", "the call did not end in time"),
    "differ": CellState("≠", "differ", "compared, and not the same"),
    "error": CellState("?", "error", "not compared: difftest's or the case's own fault"),
    "known": CellState("△", "known", "a difference, crash or timeout that is already known"),
    "agree": CellState("✓", "agree", "compared, and the same"),
    "unsupported": CellState(
        "∅", "unsupported", "not compared: no such op, kernel, dtype, argument, gradient or mode"
    ),
    "skipped": CellState("»", "skipped", "not compared, for a stated reason"),
    "rejected": CellState("=", "both reject", "both sides raise, so they agree but no value was compared"),
}
NOT_COMPARED = ("unsupported", "skipped", "error", "rejected")
_EXAMPLES = 3  # kept of each state, for each op, target and check
_REASON_LENGTH = 200


def state_of(result: Result) -> str:
    if result.failing:
        return "known" if result.known else result.verdict
    return "rejected" if result.rejected else result.verdict


def gravest(states: Iterable[str]) -> str:
    return min(states, key=list(STATES).index)


class Example(NamedTuple):
    sample: str
    kind: str
    message: str


@dataclass(slots=True)
class ResultGroup:
    """The results of one check of one op on one target."""

    counts: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # by dtype, verdict and state
    examples: dict[str, list[Example]] = field(default_factory=dict)  # by state
    reasons: dict[tuple[str, str], dict[str, None]] = field(default_factory=dict)  # by dtype and state
    kinds: set[str] = field(default_factory=set)

    def states(self) -> Counter[str]:
        states: Counter[str] = Counter()
        for (_, _, state), count in self.counts.items():
            states[state] += count
        return states


class Summary:
    def __init__(self, run: StoredRun, causes: list[Cause], feature_headline: str) -> None:
        """`feature_headline` is what a feature has to say first, in place of the number of new causes."""
        self.run, self.causes, self._feature_headline = run, causes, feature_headline
        self.findings = {finding.id: finding for finding in run.findings()}
        self.groups: dict[tuple[str, Target, str], ResultGroup] = defaultdict(ResultGroup)
        self.backends: dict[str, Counter[str]] = defaultdict(Counter)  # counts by state
        self.compared: dict[str, set[str]] = defaultdict(set)  # each backend's distinct ops
        # For each finding, its plainest result in each dtype.
        self.other_dtypes: dict[str, dict[str, Result]] = defaultdict(dict)
        self.spellings: dict[str, set[str]] = defaultdict(set)  # by op
        self.conclusive = 0
        for result in run.results():
            self._add(result)
        # Results arrive in any order, and a report should not depend on it.
        order = {name: index for index, name in enumerate(run.info.backends)}
        names = sorted(self.backends, key=lambda name: (order.get(name, len(order)), name))
        self.backends = {name: self.backends[name] for name in names}

    def _add(self, result: Result) -> None:
        state = state_of(result)
        group = self.groups[result.op, Target(result.backend, result.device, result.mode), result.check]
        group.counts[result.dtype, result.verdict, state] += 1
        self.backends[result.backend][state] += 1
        self.conclusive += result.conclusive
        self.spellings[result.op].add(result.spelling)
        if result.compared:
            self.compared[result.backend].add(distinct_name(result.op))
        if state == "agree":
            return
        if result.failing:
            group.kinds.update(result.kinds or [result.failure.name])
        else:
            reasons = group.reasons.setdefault((result.dtype, state), {})
            if len(reasons) < _EXAMPLES:
                reasons[first_sentences(result.message, _REASON_LENGTH)] = None
        if result.finding in self.findings and result.dtype != self.findings[result.finding].dtype:
            others = self.other_dtypes[result.finding]
            rivals = result, others.get(result.dtype, result)
            others[result.dtype] = min(
                rivals, key=lambda rival: (bool(rival.edge), rival.detail.get("size", 0), rival.key)
            )
        examples = group.examples.setdefault(state, [])
        if len(examples) < _EXAMPLES:
            message = first_sentences(result.reason if result.known else result.message, _REASON_LENGTH)
            example = Example(result.sample, result.kind or "", printable(message))
            if all(example[1:] != other[1:] for other in examples):
                examples.append(example)

    @property
    def noun(self) -> str:
        """What the `op` of a result names."""
        return "module" if self.run.info.kind in ("model", "models") else "op"

    @property
    def reference(self) -> str:
        """The reference's backend, unless it is all that the run tests."""
        name = self.run.info.reference.rsplit("-", 2)[0]
        return name if self.backends.keys() - {name} else ""

    @property
    def ops(self) -> list[str]:
        return sorted({op for op, _, _ in self.groups}, key=lambda op: (op.lower(), op))

    @property
    def targets(self) -> list[Target]:
        planned = {name: index for index, name in enumerate(self.run.info.targets)}
        backends = list(self.backends)
        targets = {target for _, target, _ in self.groups}
        return sorted(
            targets, key=lambda target: (backends.index(target.backend), planned.get(str(target), 0), target)
        )

    @property
    def totals(self) -> Counter[str]:
        return sum(self.backends.values(), Counter())

    @property
    def new_causes(self) -> list[Cause]:
        return [cause for cause in self.causes if not cause.known]

    @property
    def problems(self) -> list[str]:
        """Why the run is incomplete, if it is."""
        totals, state = self.totals, self.run.info.state
        problems = [one_line(line, 500) for line in self.run.info.problems]
        if state != "finished":
            problems.insert(0, f"The run has not finished ({one_line(state)}), so results are missing.")
        if totals["error"] and not problems:
            problems.append(f"Results with the verdict error, which were not compared: {totals['error']:,}.")
        if not self.conclusive and not problems and not self.run.info.unmet:
            problems.append("Nothing was compared.")
        return problems

    @property
    def headline(self) -> str:
        if self._feature_headline:
            return self._feature_headline
        if self.new_causes:
            return counted(len(self.new_causes), "new cause")
        # A run that was cut short has results but no findings yet.
        if failing := sum(self.totals[state] for state in FAILING):
            return counted(failing, "new failing result")
        if self.run.info.lost:
            return "Coverage was lost"
        if self.problems:
            return "The run is incomplete"
        return MISSING if self.run.info.unmet else "Nothing new found"

    def versions(self, backend: str) -> str:
        return self.run.info.backends.get(backend, BackendInfo()).version_text
