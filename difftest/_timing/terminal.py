"""A timing in the terminal, and the words that the page shares with it."""

import statistics
from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.table import Table

from difftest._data.commands import quoted
from difftest._report.terminal import console, line
from difftest._report.text import counted, shown_path
from difftest._store.ownership import TIMES
from difftest._timing.records import CONFIDENCE, PASSES, Timing
from difftest._timing.run import Timed

COLUMNS = ("inputs", "pass", "time", "reference", "ratio", f"{CONFIDENCE:.0%} interval", "")
_STYLES = {"within": "green", "over": "bold red", "undecided": "yellow", "too noisy": "yellow"}


def duration(seconds: float) -> str:
    unit, factor = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{float(f'{seconds * factor:.3g}'):g} {unit}"


def grouped(timings: Sequence[Timing]) -> dict[str, list[Timing]]:
    """By a heading that names what is timed against what."""
    groups: dict[str, list[Timing]] = {}
    for timing in sorted(timings, key=lambda timing: timing.check != "output"):
        heading = (
            f"{timing.spelling or timing.op} in {timing.dtype} on {timing.target}, against {timing.reference}"
        )
        groups.setdefault(heading, []).append(timing)
    return groups


def cells(timing: Timing) -> list[str]:
    times = (duration(statistics.median(own)) for own in (timing.seconds, timing.reference_seconds))
    interval = " to ".join(f"{end:.2f}" for end in timing.interval)
    return [timing.inputs, PASSES[timing.check], *times, f"{timing.ratio:.2f}", interval, timing.standing]


def conclusion(timings: Sequence[Timing]) -> list[str]:
    """The sentences that sum the timings up, the gravest first."""
    counts, limit, total = (
        Counter[str](timing.standing for timing in timings),
        timings[0].at_most,
        len(timings),
    )
    bound = f"{limit:g} times the reference's time" if limit else ""
    sentences = {
        "over": f"Too slow: {counts['over']} of {counted(total, 'timing')} over {bound}.",
        "too noisy": f"The machine is too noisy to tell in {counts['too noisy']} of {counted(total, 'timing')}.",
        "undecided": f"Too near the limit to tell in {counts['undecided']} of {counted(total, 'timing')}.",
        "within": f"{counts['within']} of {counted(total, 'timing')} within {bound}.",
    }
    return [sentence for standing, sentence in sentences.items() if counts[standing]]


def show(timed: Timed) -> None:
    out, timings = console(), timed.timings
    for heading, own in grouped(timings).items():
        table = Table(*COLUMNS, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column in table.columns[2:5]:
            column.justify = "right"
        for timing in own:
            *texts, standing = cells(timing)
            table.add_row(*texts, line(standing, _STYLES.get(standing, "")))
        out.print("", line(heading, "bold"), sep="\n")
        out.print(table, soft_wrap=False)
    out.print()
    for reason, count in timed.untimed.most_common():
        out.print(line(f"Not timed: {reason} ({counted(count, 'call')})", "yellow"))
    if not timings:
        out.print(line("Nothing was timed.", "bold magenta"))
        return
    sentences = conclusion(timings) + ["The comparison above fails."] * (timed.ending.exit_code == 1)
    stored = quoted(shown_path(timed.ending.run.folder / TIMES))
    sentences.append(f"Each side had {counted(timings[0].threads, 'thread')}; saved in {stored}")
    out.print(line(" ".join(sentences), "bold red" if timed.exit_code else ""))
