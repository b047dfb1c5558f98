"""A bisection's answer: its histories in groups, for the page and for the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rich.text import Text

from difftest._bisect.records import History
from difftest._bisect.run import Bisected
from difftest._data.causes import Cause
from difftest._data.commands import quoted
from difftest._report.cause_lines import command_for
from difftest._report.terminal import console, incomplete, kept_files, line
from difftest._report.text import counted, one_line, shown_path, some
from difftest._store.ownership import HISTORIES
from difftest._store.run_reader import StoredRun

REGRESSED = "Regressed"
_RIGHT = "Right on every release that was compared"
_HEADINGS = {
    "mixed": "Broken and fixed again",
    "fixed": "Fixed",
    "always": "Failing on every release that was compared",
    "never": _RIGHT,
}
_MAX_REGRESSIONS, _MAX_OTHERS = 20, 5


@dataclass
class HistoryGroup:
    """The results of one op that changed alike."""

    first: History
    count: int = 0
    checks: dict[str, None] = field(default_factory=dict)
    modes: dict[str, None] = field(default_factory=dict)
    cause: Cause | None = None

    @property
    def scope(self) -> str:
        return f"{', '.join(self.checks)} in {', '.join(self.modes)}; {counted(self.count, 'result')}"


def heading_of(history: History) -> str:
    if history.unstable:
        return "Unstable"
    return REGRESSED if history.is_regression else _HEADINGS[history.history]


def grouped(histories: Iterable[History], causes: Iterable[Cause]) -> dict[str, list[HistoryGroup]]:
    """The groups under each heading, in the order of the histories. What has never failed is left out."""
    by_finding = {id: cause for cause in causes for id in cause.findings}
    groups: dict[str, dict[tuple[str, ...], HistoryGroup]] = {}
    for history in histories:
        if (heading := heading_of(history)) != _RIGHT:
            key = history.op, history.summary, history.kind
            group = groups.setdefault(heading, {}).setdefault(key, HistoryGroup(history))
            group.count += 1
            group.checks[history.check] = group.modes[history.mode] = None
            group.cause = group.cause or by_finding.get(history.finding)
    return {heading: list(own.values()) for heading, own in groups.items()}


def show(bisected: Bisected) -> None:
    lines = _lines(bisected.run, bisected.histories, bisected.causes)
    console().print(
        *map(line, bisected.notes),
        *lines,
        *kept_files(bisected.run),
        *incomplete(bisected.problems),
        sep="\n",
    )


def _lines(run: StoredRun, histories: Sequence[History], causes: Sequence[Cause]) -> Iterator[Text]:
    counts = Counter(map(heading_of, histories))
    for heading, groups in grouped(histories, causes).items():
        most = _MAX_REGRESSIONS if heading == REGRESSED else _MAX_OTHERS
        ops = {group.first.op for group in groups}
        title = f"\n{heading}: {counted(counts[heading], 'result')} of {counted(len(ops), 'op')}"
        yield Text(title, "bold red" if heading == REGRESSED else "bold")
        for group in groups[:most]:
            yield from map(line, _of_group(group, run))
        if len(groups) > most:
            others = dict.fromkeys(group.first.op for group in groups[most:])
            yield line(f"  and more, of {some(others, 8)}")
    parts = ", ".join(f"{count:,} {heading.lower()}" for heading, count in counts.items())
    total = counted(len(histories), "result")
    yield Text(f"\nOf {total}: {parts}." if parts else "\nNothing was compared.", "bold")
    page = f"`difftest report {quoted(shown_path(run.folder))}` writes a page"
    cause = f", and `{command_for(run, 'show ID')}` prints a cause" * bool(causes)
    yield line(f"Each is in {shown_path(run.folder / HISTORIES)}. {page}{cause}.")


def _of_group(group: HistoryGroup, run: StoredRun) -> Iterator[str]:
    first, cause = group.first, group.cause
    yield f"  {first.op}: {first.summary}"
    yield f"      {group.scope}, such as {first.sample}"
    if first.kind:
        yield f"      {first.kind}: {one_line(first.message, 160)}"
    if cause:
        report = f", {shown_path(run.folder / cause.report)}" if cause.report else ""
        yield f"      cause {cause.id}{report}"
