"""A run of many architectures in the terminal: the counts, the ports that are silently wrong, then those that raise."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.text import Text

from difftest._models import terminal as of_one_model
from difftest._models.named.table import COLUMNS, Row, read_rows
from difftest._models.report import read_report
from difftest._report.tally import Ending
from difftest._report.terminal import console, line
from difftest._report.text import counted, one_line, shown_path, some
from difftest._store.ownership import MODELS

# The states of a row, with the words for their count and the most entries that are listed for each.
_STATES = {
    "agrees": ("agree", 0),
    "silently wrong": ("silently wrong", 20),
    "raises": ("raise", 8),
    "known": ("have known differences", 0),
    "agrees in part": ("agree as far as they were compared", 2),
    "not compared": ("not compared", 3),
}
_WIDTH = 150


def show(ending: Ending) -> None:
    report = read_report(ending.run)
    if report and any(backend.targets for backend in report.backends.values()):
        of_one_model.show(ending)
    else:
        table = line(
            f"{shown_path(ending.run.folder / MODELS)} has each class's phases, reason, line and script."
        )
        console().print(*summary(read_rows(ending.run)), table, *of_one_model.closing(ending), sep="\n")


def summary(rows: Sequence[Row]) -> Iterator[Text]:
    by_backend = _grouped(rows, [row.backend for row in rows])
    for backend, own in by_backend.items():
        yield from _counts(backend, own)
    for backend, own in by_backend.items():
        for state in ("silently wrong", "raises", "not compared", "agrees in part"):
            yield from _listed(backend, state, [row for row in own if row.state == state])
    yield line("")
    for backend, own in by_backend.items():
        ran, wrong = (
            {op for row in own for op in getattr(row, name)} for name in ("stand_ins", "wrong_kernels")
        )
        yield from map(line, of_one_model.stand_in_notes(backend, sorted(ran), sorted(wrong), most=8))


def _grouped(rows: Sequence[Row], keys: Sequence[str]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row, key in zip(rows, keys, strict=True):
        groups[key].append(row)
    return groups


def _counts(backend: str, rows: Sequence[Row]) -> Iterator[Text]:
    states = Counter(row.state for row in rows)
    counts = ", ".join(f"{states[state]} {words}" for state, (words, _) in _STATES.items() if states[state])
    colour = (
        "red"
        if states.keys() & {"silently wrong", "raises"}
        else "green"
        if states.keys() == {"agrees"}
        else "magenta"
    )
    yield line(f"{backend}, {counted(len(rows), 'architecture')}: {counts}", f"bold {colour}")
    for phase in COLUMNS:
        own = Counter(row.agreements[phase] for row in rows)
        yield line(
            f"  {phase:11}{own['agrees']:4} agree{own['differs']:6} differ{own['not compared']:6} not compared"
        )


def _listed(backend: str, state: str, rows: Sequence[Row]) -> Iterator[Text]:
    """Classes that fail at one line, or for one reason, are one entry, and the largest entries come first.

    Of equally large ones, those with a wrong output come before those that only train or generate wrongly.
    """
    if not rows:
        return
    yield line("")
    yield line(f"{state.capitalize()} on {backend}:", "bold")
    rows = sorted(rows, key=lambda row: row.forward != "differs")
    keys = [row.name if row.silent else row.line or row.reason for row in rows]
    groups, most = sorted(_grouped(rows, keys).values(), key=len, reverse=True), _STATES[state][1]
    for first, *others in groups[:most]:
        names = first.name + f" and {len(others)} more" * bool(others)
        said = f"{first.module}, {first.phase}, at {first.line}" if first.silent else first.reason
        yield line("  " + one_line(f"{names}: {said}", _WIDTH))
    if rest := [row.name for group in groups[most:] for row in group]:
        yield line(f"  And {some(rest, 4)}.")
