"""A run in the terminal: a table, the evidence, and last the answer. It is plain text when piped."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from difftest._data.causes import Cause
from difftest._data.commands import quoted
from difftest._data.findings import Finding
from difftest._report.cause_lines import CauseLines, command_for
from difftest._report.required import HOW_TO_ACCEPT, MISSING, UNMET
from difftest._report.tally import Ending, Tally
from difftest._report.text import blanked, counted, shown_path, some
from difftest._store.run_reader import StoredRun

MAX_DETAILED = 10
MIN_BRIEF = 3
MAX_LISTED = 20  # lines of any one list above the causes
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
        made.size = 200, 25
    return made


def line(text: str, style: str = "") -> Text:
    """Text from a file or a framework, made safe to print."""
    return Text(blanked(text), style)


def incomplete(problems: Iterable[str]) -> list[Text]:
    return [line(f"Incomplete: {problem}", "bold magenta") for problem in problems]


def kept_files(run: StoredRun) -> list[Text]:
    paths = [shown_path(run.folder / name) for name in run.info.kept]
    more = [f"  and {len(paths) - MAX_LISTED} more, which run.json lists"] * (len(paths) > MAX_LISTED)
    texts = [f"Kept, since you edited or added it: {path}" for path in paths[:MAX_LISTED]]
    return [line(text, "yellow") for text in texts + more]


def show(ending: Ending) -> None:
    out, info, tally = console(), ending.run.info, ending.tally

    for name, backend in info.backends.items():
        role = " (the reference)" if name == info.options.reference else " (recorded)" * backend.recorded
        out.print(line(f"{name}{role}: {backend.version_text}", "dim"))
    if tally.totals:
        out.print(_table(tally, info.targets), soft_wrap=False)
    for text, style in (*_known_lines(ending.findings), *_capture_lines(ending), *_remarks(ending)):
        out.print(line(text, style))
    for kept in kept_files(ending.run):
        out.print(kept)
    new = [cause for cause in ending.causes if not cause.known]
    lines = CauseLines(ending.run, {finding.id: finding for finding in ending.findings})
    for number, cause in enumerate(new[:MAX_DETAILED], 1):
        out.print("", *lines.with_evidence(number, cause), sep="\n")
    out.print("", *_answer(ending, new, lines, out), sep="\n")


def _answer(ending: Ending, new: list[Cause], lines: CauseLines, out: Console) -> list[Text]:
    """What is wrong with the run, its counts, as many causes as fit the screen, and how to see the rest."""
    info, folder = ending.run.info, quoted(shown_path(ending.run.folder))
    uncompared = (line(text, "bold magenta") for text in info.uncompared if text not in info.problems)
    answer = [*uncompared, *incomplete(info.problems), _counts(ending, len(new))]
    if not new:
        return answer

    def closing(left: int) -> list[Text]:
        one, every = (command_for(ending.run, words) for words in ("show ID", "show"))
        rest = f"And {counted(left, 'more cause')}: `{every}` lists them all."
        commands = f"`{one}` prints one in full. `difftest report {folder}` writes a page."
        return [line(rest), line(commands)] if left else [line(commands)]

    shown = 0
    for cause in new:
        longer = [*answer, *lines.brief(shown + 1, cause)]
        rows = sum(-(-text.cell_len // out.width) for text in longer + closing(len(new) - shown - 1))
        # Two rows are left for the blank line above and the prompt below.
        if rows > out.height - 2 and shown >= MIN_BRIEF:
            break
        answer, shown = longer, shown + 1
    return answer + closing(len(new) - shown)


def _table(tally: Tally, targets: list[str]) -> Table:
    """The counts of verdicts, with a row for each op and target, so that any number of targets fits the width."""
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
        cells = {counted(len(cells), "op"): {target: counts for target, counts in summed.items() if counts}}
    for op in sorted(cells):
        ordered = sorted(cells[op], key=[*targets, *cells[op]].index)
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
    for reason, group in list(by_reason.items())[:MAX_LISTED]:
        ops = dict.fromkeys(finding.op for finding in group)
        backends = dict.fromkeys(finding.backend for finding in group)
        results = counted(sum(finding.count for finding in group), "result")
        yield f"  {some(ops, 4)} on {', '.join(backends)}, {results}: {reason}", ""
    if len(by_reason) > MAX_LISTED:
        yield f"  and {counted(len(by_reason) - MAX_LISTED, 'more reason')}", ""


def _capture_lines(ending: Ending) -> Iterator[tuple[str, str]]:
    captures = ending.tally.captures
    if captures:
        yield "Graph capture in mode pijit, as graphs/breaks/compiles:", "bold"
    for op, by_backend in sorted(captures.items())[:MAX_LISTED]:
        stats = (
            "{} {graphs}/{breaks}/{compiles}".format(name, **by_backend[name]) for name in sorted(by_backend)
        )
        yield f"  {op}: {' | '.join(stats)}", ""
    if len(captures) > MAX_LISTED:
        yield f"  and {counted(len(captures) - MAX_LISTED, 'more op')}", ""


def _remarks(ending: Ending) -> Iterator[tuple[str, str]]:
    info, tally = ending.run.info, ending.tally
    if tally.uncompared:
        yield "Not compared, commonest reasons first:", "bold"
    for (backend, verdict, message), count in tally.uncompared.most_common(5):
        yield f"  {backend}, {count} {verdict}: {message}", "dim"
    for rule in info.stale:
        where = shown_path(rule.origin)
        yield f"Stale rule, whose scope ran and no longer differs: {where}: {rule.reason}", "yellow"
    for (backend, check, note), ops in tally.notes.items():
        yield f"Note: {some(ops, 6)} on {backend}, {check}: {note}", ""
    for note in info.notes:
        yield f"Note: {note}", ""
    for result in tally.errors:
        where = f"{result.op} ({result.sample}) on {result.target}"
        last_line = result.message.strip().rpartition("\n")[2]
        yield f"Error, of difftest's or the case's own, in {where}: {last_line}", "magenta"
    for heading, lines in (("Compared in the baseline, and no longer", info.lost), (UNMET, info.unmet)):
        for text in lines[:MAX_LISTED]:
            yield f"{heading}: {text}", "bold red"
        if len(lines) > MAX_LISTED:
            yield f"  and {len(lines) - MAX_LISTED} more, which run.json lists", "bold red"
    if info.unmet and not info.is_rerun:
        yield HOW_TO_ACCEPT, ""


def _counts(ending: Ending, new: int) -> Text:
    tally, folder = ending.tally, shown_path(ending.run.folder)
    counts = ", ".join(f"{tally.totals[verdict]} {verdict}" for verdict in _STYLES if tally.totals[verdict])
    if ending.run.info.state == "interrupted":
        command = ending.run.resume_command(folder)
        outcome = f"Interrupted; go on with `{command}`" if command else "Interrupted"
    elif not tally.conclusive:
        outcome = "Nothing was compared"
    else:
        findings = counted(sum(not finding.known for finding in ending.findings), "new finding")
        outcome = f"{counted(new, 'cause')}, from {findings}" if new else "Nothing new"
        if ending.run.info.lost:
            outcome = f"{outcome}, and coverage was lost" if new else "Coverage was lost"
        elif ending.exit_code == 3 and not new:
            outcome = "The run is incomplete"
        elif ending.run.info.unmet:
            outcome = f"{outcome}, and required comparisons are missing" if new else MISSING
    style = {0: "bold green", 1: "bold red"}.get(ending.exit_code, "bold magenta")
    summary = f"{counts or 'No results'}; {ending.run.info.seconds} s; saved in {folder}"
    return Text.assemble((blanked(f"{outcome}. "), style), blanked(summary))
