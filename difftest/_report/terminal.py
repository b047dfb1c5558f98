"""A run in the terminal: live progress, then a table and each difference once. Plain text when piped."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from difftest._data.findings import Finding
from difftest._data.results import Result
from difftest._report import porting
from difftest._report.bug_report import facts, shown_path, title
from difftest._report.tally import Tally
from difftest._run.pipeline import Ending, Progress

MAX_FINDINGS = 50
MAX_KNOWN = 20
MAX_ROWS = 120
_STYLES = {
    "agree": "green",
    "known": "yellow",
    "differ": "bold red",
    "crash": "bold red",
    "timeout": "bold red",
    "unsupported": "dim",
    "skipped": "dim",
    "error": "bold magenta",
}


def console() -> Console:
    made = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


class _LiveProgress(Progress):
    """Starts with its first stage, so that it does not draw over an environment's build."""

    def __init__(self, errors: Console) -> None:
        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}"),
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        self.bar = Bar(
            *columns, TextColumn("{task.fields[now]}", markup=False), console=errors, transient=True
        )
        self.task = self.bar.add_task("", now="")
        self.total = self.done = self.new = self.results = 0

    def stage(self, name: str, total: int) -> None:
        self.total, self.done = total, 0
        self.bar.reset(self.task, total=total, description=name, now="")
        self.bar.start()

    def advance(self, what: str, results: Iterable[Result] = ()) -> None:
        for result in results:
            self.results += 1
            self.new += result.new
        self.done += 1
        counts = f"{self.results} results, {self.new} new differences; " if self.results else ""
        self.bar.update(
            self.task, completed=self.done, total=max(self.total, self.done), now=counts + _printable(what)
        )


@contextlib.contextmanager
def progress() -> Iterator[Progress]:
    errors = Console(stderr=True)
    if not errors.is_terminal:
        yield Progress()
        return
    live = _LiveProgress(errors)
    try:
        yield live
    finally:
        live.bar.stop()


def show(ending: Ending) -> None:
    out, info, tally = console(), ending.run.info, ending.tally

    def say(text: str = "", style: str = "") -> None:
        out.print(Text(_printable(text), style))

    for name, backend in info["backends"].items():
        versions = ", ".join(f"{package} {version}" for package, version in backend["versions"].items())
        role = (
            " (the reference)"
            if name == info["options"]["reference"]
            else " (recorded)"
            if backend.get("recorded")
            else ""
        )
        say(f"{name}{role}: {versions}", "dim")
    if tally.totals:
        out.print(_table(tally, info["targets"]), soft_wrap=False)
    new = [finding for finding in ending.findings if not finding.known]
    for number, finding in enumerate(new[:MAX_FINDINGS], 1):
        say(
            f"{number}. {title(finding)}" + (f" ({finding.count} results)" if finding.count > 1 else ""),
            "bold red",
        )
        rows = facts(finding)
        if finding.repro:
            rows.append(("script", shown_path(ending.run.folder / finding.repro)))
        if finding.command:
            rows.append(("rerun", finding.command))
        for name, text in rows:
            out.print(Text.assemble((f"   {name:12} ", "dim"), _printable(text)))
        say()
    if len(new) > MAX_FINDINGS:
        say(
            f"{len(new) - MAX_FINDINGS} more findings: see `difftest report {shown_path(ending.run.folder)}`\n"
        )
    for text, style in (*_known_lines(ending.findings), *_capture_lines(ending), *_remarks(ending)):
        say(text, style)
    if lines := porting.summary(ending.run):
        say("\n" + "\n".join(lines))
    out.print(_closing_line(ending, len(new)))


def _table(tally: Tally, targets: list[str]) -> Table:
    """Targets go down and verdicts across, which fits a terminal however many targets there are."""
    verdicts = [verdict for verdict in _STYLES if tally.totals[verdict]]
    table = Table("op", "target", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for verdict in verdicts:
        table.add_column(verdict, justify="right", style=_STYLES[verdict])
    cells = dict(tally.cells)
    if sum(map(len, cells.values())) > MAX_ROWS:
        summed = {
            target: sum((row[target] for row in cells.values() if target in row), Counter[str]())
            for target in targets
        }
        cells = {f"{len(cells)} ops": {target: counts for target, counts in summed.items() if counts}}
    for op in sorted(cells):
        ordered = sorted(
            cells[op], key=lambda target: targets.index(target) if target in targets else len(targets)
        )
        for place, target in enumerate(ordered):
            counts = [str(cells[op][target][verdict] or "-") for verdict in verdicts]
            table.add_row(Text(op if place == 0 else ""), Text(target), *counts)
    return table


def _known_lines(findings: list[Finding]) -> Iterator[tuple[str, str]]:
    by_reason: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.known:
            by_reason.setdefault(finding.reason, []).append(finding)
    if by_reason:
        yield "Known differences (--no-known shows them in full):", "yellow"
    for reason, group in list(by_reason.items())[:MAX_KNOWN]:
        ops, backends = (
            list(dict.fromkeys(getattr(each, name) for each in group)) for name in ("op", "backend")
        )
        named = ", ".join(ops[:4]) + (f" and {len(ops) - 4} more" if len(ops) > 4 else "")
        yield f"  {named} on {', '.join(backends)}, {sum(each.count for each in group)} results: {reason}", ""
    if len(by_reason) > MAX_KNOWN:
        yield f"  and {len(by_reason) - MAX_KNOWN} more causes", ""


def _capture_lines(ending: Ending) -> Iterator[tuple[str, str]]:
    captures = ending.tally.captures
    if captures:
        yield "Graph capture in mode pijit, as graphs/breaks/compiles:", "bold"
    for op, by_backend in sorted(captures.items())[:MAX_KNOWN]:
        stats = (
            f"{backend} {each['graphs']}/{each['breaks']}/{each['compiles']}"
            for backend, each in sorted(by_backend.items())
        )
        yield f"  {op}: {' | '.join(stats)}", ""
    if len(captures) > MAX_KNOWN:
        yield f"  and {len(captures) - MAX_KNOWN} more ops", ""


def _remarks(ending: Ending) -> Iterator[tuple[str, str]]:
    info, tally = ending.run.info, ending.tally
    if tally.uncompared:
        yield "Not compared, commonest causes first:", "bold"
    for (backend, verdict, message), count in tally.uncompared.most_common(5):
        yield f"  {backend}, {count} {verdict}: {message}", "dim"
    for rule in info["stale"]:
        yield (
            f"Stale rule, whose scope ran and no longer differs: {shown_path(rule['origin'])}: {rule['reason']}",
            "yellow",
        )
    for note in (*tally.notes, *info["notes"]):
        yield f"Note: {note}", ""
    for result in tally.errors:
        last_line = result.message.strip().splitlines()[-1:]
        yield (
            f"Error, of difftest's or the case's own, in {result.op} ({result.sample}) on {result.target}: {''.join(last_line)}",
            "magenta",
        )
    for problem in info["problems"]:
        yield f"Incomplete: {problem}", "bold magenta"


def _closing_line(ending: Ending, new: int) -> Text:
    tally, folder = ending.tally, shown_path(ending.run.folder)
    counts = ", ".join(f"{tally.totals[verdict]} {verdict}" for verdict in _STYLES if tally.totals[verdict])
    if ending.run.info["state"] == "interrupted":
        outcome = f"Interrupted; go on with `difftest run --resume --out {folder}`"
    elif not tally.compared:
        outcome = "Nothing was compared"
    else:
        outcome = f"{new} new finding{'s' * (new != 1)}" if new else "Nothing new"
    style = {0: "bold green", 1: "bold red"}.get(ending.exit_code, "bold magenta")
    return Text.assemble(
        (f"\n{outcome}. ", style),
        f"{counts or 'No results'}; {ending.run.info['seconds']} s; saved in {folder}",
    )


def _printable(text: str) -> str:
    """A call file's or a framework's text must not steer the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else " " for each in text)
