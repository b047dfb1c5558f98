"""A model's run in the terminal: the answer, then the evidence, and last the counts."""

from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from difftest._data.commands import quoted
from difftest._models.entries import NOT_SHOWN, Entries, Entry, standing_in_words
from difftest._models.examination import NOTHING_TO_COMPARE
from difftest._models.losses import loss_verdict
from difftest._models.report import (
    BackendAnswer,
    Checkpoint,
    Culprit,
    ModelReport,
    TargetAnswer,
    read_report,
    shown_name,
)
from difftest._report.tally import Ending
from difftest._report.terminal import console, incomplete, kept_files, line
from difftest._report.text import counted, shown_path, some

MAX_ENTRIES = 8  # shown in full for each target


def show(ending: Ending) -> None:
    report = read_report(ending.run)
    assert report
    entries = Entries(ending.findings, ending.causes)
    console().print(
        *answer(report), *evidence(report, entries, ending.run.folder), *closing(ending), sep="\n"
    )


def _line(text: str, style: str = "") -> Text:
    return line(text.replace("\n", " "), style)


def answer(report: ModelReport) -> Iterator[Text]:
    """For each backend: how each phase stands, the first guilty module, and its line."""
    for name, backend in report.backends.items():
        if backend.unusable:
            yield _line(f"{name}: not compared, since {backend.unusable}", "bold magenta")
        for target in backend.targets:
            standings = ", ".join(standing_in_words(target, phase) for phase in target.standings)
            states = {
                state
                for phase, state in target.standings.items()
                if target.gaps.get(phase) not in NOTHING_TO_COMPARE
            }
            colour = (
                "red" if states & {"differs", "inherits"} else "green" if states == {"agrees"} else "magenta"
            )
            summary = "; ".join(filter(None, [standings, target.captured]))
            yield _line(f"{_place(name, target)}: {summary}", f"bold {colour}")
        if first := _first(backend):
            library, own = _lines(first)
            source = f", at {library or own}" if library or own else ""
            yield _line(f"  First guilty module: {_named(first)}{source}")
            if library and own:
                yield _line(f"  Your line is {own}")
            yield _line(f"  {first.why or first.message}")
    if checkpoint := report.checkpoint:
        yield _line(checkpoint_in_words(checkpoint), "bold magenta" if checkpoint.problem else "bold")


def checkpoint_in_words(checkpoint: Checkpoint) -> str:
    if checkpoint.problem:
        return f"{checkpoint.path} was not written: {checkpoint.problem}."
    outputs = "PyTorch's outputs" + ", but for the known differences" * checkpoint.has_known_differences
    wrote = f"Wrote {counted(checkpoint.tensors, 'tensor')} to {checkpoint.path}."
    return f"{wrote} A fresh port that loads it on {checkpoint.backend} gives {outputs}."


def _first(backend: BackendAnswer) -> Culprit | None:
    """Of the first guilty module's faults, a new one comes before a known one."""
    culprits = (culprit for target in backend.targets for culprit in target.culprits)
    faults = (culprit for culprit in culprits if culprit.module == backend.first)
    return min(faults, key=lambda culprit: culprit.known, default=None)


def _lines(culprit: Culprit) -> tuple[str, str]:
    """The library's line and the user's, each with its code."""
    library = culprit.library_line and f"{culprit.library_line}: {culprit.library_code}"
    return library, culprit.line and f"{culprit.line}: {culprit.code}"


def _place(name: str, target: TargetAnswer) -> str:
    return f"{name} ({target.device}, {target.mode})"


def _named(culprit: Culprit) -> str:
    return f"{shown_name(culprit.module)} ({culprit.kind})"


def evidence(report: ModelReport, entries: Entries, folder: Path | None) -> Iterator[Text]:
    for name, backend in report.backends.items():
        for target in backend.targets:
            if listed := entries.of(target):
                yield _line("")
                count = counted(len({culprit.module for culprit in target.culprits}), "guilty module")
                yield _line(f"{count} on {_place(name, target)}, as they ran:", "bold")
            for number, entry in enumerate(listed[:MAX_ENTRIES], 1):
                yield from map(_line, _entry_lines(number, entry, folder))
            if rest := listed[MAX_ENTRIES:]:
                names = (name for first, others in rest for name in (shown_name(first.module), *others))
                yield _line(f"And {some(dict.fromkeys(names), 10)}.")
    if remarks := list(_remarks(report)):
        yield from map(_line, ["", *remarks])


def _entry_lines(number: int, entry: Entry, folder: Path | None) -> Iterator[str]:
    culprit = entry.culprit
    yield f"{number}. {_named(culprit)}, {culprit.phase}{' (known)' * culprit.known}: {culprit.message}"
    library, own = _lines(culprit)
    script = shown_path(folder / culprit.script) if folder and culprit.script else ""
    rows = {
        "also": some(entry.others, 5),
        "why": culprit.why,
        "library": library,
        "line": own,
        "script": script if culprit.shown_by_script else f"{script} ({NOT_SHOWN})".lstrip(),
    }
    yield from (f"   {label:8}{text}" for label, text in rows.items() if text)


def _remarks(report: ModelReport) -> Iterator[str]:
    yield from (f"Note: {note}" for note in report.notes)
    for name, backend in report.backends.items():
        yield from (f"Note on {name}: {note}" for note in backend.notes)
        yield from stand_in_notes(name, backend.stand_ins, backend.wrong_kernels)
        for target in backend.targets:
            for gap in dict.fromkeys(target.gaps.values()):
                phases = " and ".join(phase for phase, reason in target.gaps.items() if reason == gap)
                yield f"Not compared on {_place(name, target)}, {phases}: {gap}"
            if verdict := loss_verdict(target, report.losses):
                yield f"Training on {_place(name, target)}: {verdict}"


def stand_in_notes(backend: str, ran: list[str], wrong: list[str], most: int = 100) -> Iterator[str]:
    if wrong:
        yield f"Wrong kernels on {backend}, with which a right port differs: {some(wrong, most)}. Stand-ins took their place."
    if ran:
        yield f"Stand-ins ran on {backend}, so this verdict is on the port and not on their kernels: {some(ran, most)}."


def closing(ending: Ending) -> Iterator[Text]:
    info, folder = ending.run.info, shown_path(ending.run.folder)
    yield _line("")
    yield from kept_files(ending.run)
    yield from (
        _line(f"Compared in the baseline, and no longer: {lost}", "red") for lost in info.lost[:MAX_ENTRIES]
    )
    yield from incomplete(info.problems)
    new = sum(not cause.known for cause in ending.causes)
    failure = "Coverage was lost" if ending.exit_code == 1 else "The run is incomplete"
    outcome = counted(new, "cause") if new else failure if ending.exit_code else "Nothing new"
    if info.state == "interrupted":
        if info.kind == "models":
            yield _line("The same command with --resume goes on from here.")
        outcome = f"Interrupted, with {counted(new, 'cause')} so far"
    page = f"`difftest report {quoted(folder)}` writes a page with plots."
    yield _line(f"{outcome}; {info.seconds} s; saved in {folder}. {page}")
