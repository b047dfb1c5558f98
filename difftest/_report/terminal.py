"""A run in the terminal: a table, remarks, and last the answer. It is plain text when piped."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from difftest._data.causes import Cause
from difftest._data.commands import quoted
from difftest._data.findings import Finding
from difftest._data.manifests import RunInfo
from difftest._data.outcomes import BackendInfo
from difftest._report.cause_lines import CauseLines, command_for
from difftest._report.required import HOW_TO_ACCEPT, MISSING, UNMET
from difftest._report.tally import Ending, Tally
from difftest._report.text import blanked, clipped, counted, shown_path, some
from difftest._store.run_reader import StoredRun

MIN_BRIEF = 3
MAX_LISTED = 20  # lines of any one list above the causes
MAX_REASONS = 5
BRIEF_LISTED = 2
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
    new = [cause for cause in ending.causes if not cause.known]
    # A run of one op that passes has nothing to act on, and is to fit a screen.
    is_brief = not new and len(tally.cells) == 1
    out.print(line(_versions(info), "dim"))
    if tally.totals:
        out.print(_table(tally, info.targets, by_device=is_brief), soft_wrap=False)
    known = _known_lines(ending, BRIEF_LISTED if is_brief else MAX_LISTED)
    for text, style in known:
        out.print(line(clipped(text, out.width) if is_brief else text, style))
    for text, style in (
        *_capture_lines(ending),
        *_remarks(ending, BRIEF_LISTED if is_brief else MAX_REASONS),
    ):
        out.print(line(text, style))
    for kept in kept_files(ending.run):
        out.print(kept)
    lines = CauseLines(ending.run, {finding.id: finding for finding in ending.findings})
    out.print("", *_answer(ending, new, lines, out), sep="\n")


def _versions(info: RunInfo) -> str:
    def described(name: str, backend: BackendInfo) -> str:
        role = " (the reference)" if name == info.options.reference else " (recorded)" * backend.recorded
        own = [
            f"{package} {version}"
            for package, version in backend.versions.items()
            if package not in ("python", "numpy")
        ]
        return f"{name}{role}: {', '.join(own) or backend.version_text}"

    return "; ".join(described(name, backend) for name, backend in info.backends.items())


def _answer(ending: Ending, new: list[Cause], lines: CauseLines, out: Console) -> list[Text]:
    """What is wrong with the run, its counts, as many causes as fit the screen, and how to see the rest."""
    info, folder = ending.run.info, quoted(shown_path(ending.run.folder))
    uncompared = (line(text, "bold magenta") for text in info.uncompared if text not in info.problems)
    answer = [*uncompared, *incomplete(info.problems), _counts(ending, len(new))]
    if not new:
        return answer

    def with_closing(texts: list[Text], shown: int) -> list[Text]:
        one, every = (command_for(ending.run, words) for words in ("show ID", "show"))
        rest = [f"And {counted(len(new) - shown, 'more cause')}: `{every}` lists them all."] * (
            shown < len(new)
        )
        commands = f"`{one}` prints one in full. `difftest report {folder}` writes a page."
        return [*answer, *texts, *map(line, [*rest, commands])]

    def fits(texts: list[Text]) -> bool:
        # Two rows are left for the blank line above and the prompt below.
        return sum(-(-text.cell_len // out.width) for text in texts) <= out.height - 2

    numbered = list(enumerate(new[: out.height], 1))
    whole = with_closing([text for pair in numbered for text in lines.with_evidence(*pair)], len(numbered))
    if len(new) == 1 or fits(whole):
        return whole
    briefs = itertools.accumulate(list(lines.brief(*pair)) for pair in numbered)
    answers = [with_closing(texts, shown) for shown, texts in enumerate(briefs, 1)]
    return [texts for shown, texts in enumerate(answers, 1) if shown <= MIN_BRIEF or fits(texts)][-1]


def _table(tally: Tally, targets: list[str], by_device: bool) -> Table:
    """The counts of verdicts, with a row for each op and target, so that any number of targets fits the width."""
    verdicts = [verdict for verdict in _STYLES if tally.totals[verdict]]
    table = Table("op", "target", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for verdict in verdicts:
        table.add_column(verdict, justify="right", style=_STYLES[verdict])
    cells = dict(tally.cells)
    if sum(map(len, cells.values())) > MAX_ROWS:
        summed: dict[str, Counter[str]] = defaultdict(Counter)
        for row in cells.values():
            for target, counts in row.items():
                summed[target] += counts
        cells = {counted(len(cells), "op"): summed}
    for op in sorted(cells):
        rows = {target: cells[op][target] for target in sorted(cells[op], key=[*targets, *cells[op]].index)}
        for place, (target, counts) in enumerate((_modes_together(rows) if by_device else rows).items()):
            table.add_row(
                Text(op if place == 0 else ""),
                Text(target),
                *(str(counts[verdict] or "-") for verdict in verdicts),
            )
    return table


def _modes_together(rows: Mapping[str, Counter[str]]) -> dict[str, Counter[str]]:
    """One row for the modes of a backend and device. A mode in which nothing agrees keeps its own."""
    groups: dict[str, list[str]] = {}
    for target, counts in rows.items():
        groups.setdefault(target.rpartition("-")[0] if counts["agree"] else target, []).append(target)
    return {
        ",".join([first, *(other.rpartition("-")[2] for other in others)]): sum(
            map(rows.__getitem__, others), rows[first]
        )
        for first, *others in groups.values()
    }


def _known_lines(ending: Ending, most: int) -> Iterator[tuple[str, str]]:
    by_reason: dict[str, list[Finding]] = {}
    for finding in ending.findings:
        if finding.known:
            by_reason.setdefault(finding.reason, []).append(finding)
    if by_reason:
        part = f", {most} of {len(by_reason)}" * (len(by_reason) > most)
        yield f"Known differences{part} (--no-known shows them in full):", "yellow"
    for reason, group in list(by_reason.items())[:most]:
        ops = dict.fromkeys(finding.op for finding in group)
        backends = dict.fromkeys(finding.backend for finding in group)
        results = counted(sum(finding.count for finding in group), "result")
        yield f"  {some(ops, 4)} on {', '.join(backends)}, {results}: {reason}", ""


def _capture_lines(ending: Ending) -> Iterator[tuple[str, str]]:
    captures, heading = ending.tally.captures, "Graph capture in mode pijit, as graphs/breaks/compiles:"
    stats = {
        op: " | ".join("{} {graphs}/{breaks}/{compiles}".format(name, **own[name]) for name in sorted(own))
        for op, own in sorted(captures.items())[:MAX_LISTED]
    }
    if len(ending.tally.cells) == 1:
        yield from ((f"{heading} {text}", "") for text in stats.values())
    elif stats:
        yield heading, "bold"
        yield from ((f"  {op}: {text}", "") for op, text in stats.items())
    if len(captures) > MAX_LISTED:
        yield f"  and {counted(len(captures) - MAX_LISTED, 'more op')}", ""


def _remarks(ending: Ending, most: int) -> Iterator[tuple[str, str]]:
    info, tally = ending.run.info, ending.tally
    if tally.gaps:
        yield "Not compared:", "bold"
    yield from ((f"  {text}", "dim") for text in tally.gaps.lines(most))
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
