"""A model's run in the terminal: the answer, then the evidence, and last the counts."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from difftest._models.report import BackendAnswer, Culprit, ModelReport, TargetAnswer, read_report, shown_name
from difftest._report.tally import Ending
from difftest._report.terminal import console, incomplete, line
from difftest._report.text import counted, shown_path, some

MAX_CULPRITS = 8  # shown in full for each target


def show(ending: Ending) -> None:
    report = read_report(ending.run)
    assert report
    console().print(*answer(report), *evidence(report, ending.run.folder), *_closing(ending), sep="\n")


def _line(text: str, style: str = "") -> Text:
    return line(text.replace("\n", " "), style)


def answer(report: ModelReport) -> Iterator[Text]:
    """For each backend: how each phase stands, the first guilty module, and its line."""
    for name, backend in report.backends.items():
        for target in backend.targets:
            standings = ", ".join(f"{phase} {standing}" for phase, standing in target.standings.items())
            states = set(target.standings.values())
            colour = "red" if "differs" in states else "green" if states == {"agrees"} else "magenta"
            summary = "; ".join(filter(None, [standings, target.captured]))
            yield _line(f"{_place(name, target)}: {summary}", f"bold {colour}")
        if first := _first(backend):
            source = f", at {first.line}: {first.code}" if first.line else ""
            yield _line(f"  First guilty module: {_named(first)}{source}")
            yield _line(f"  {first.why or first.message}")


def _first(backend: BackendAnswer) -> Culprit | None:
    culprits = (culprit for target in backend.targets for culprit in target.culprits)
    return next((culprit for culprit in culprits if culprit.module == backend.first), None)


def _place(name: str, target: TargetAnswer) -> str:
    return f"{name} ({target.device}, {target.mode})"


def _named(culprit: Culprit) -> str:
    return f"{shown_name(culprit.module)} ({culprit.kind})"


def evidence(report: ModelReport, folder: Path | None) -> Iterator[Text]:
    for name, backend in report.backends.items():
        for target in backend.targets:
            if target.culprits:
                yield _line("")
                count = counted(len(target.culprits), "guilty module")
                yield _line(f"{count} on {_place(name, target)}, as they ran:", "bold")
            for number, culprit in enumerate(target.culprits[:MAX_CULPRITS], 1):
                known = " (known)" * culprit.known
                yield _line(f"{number}. {_named(culprit)}, {culprit.phase}{known}: {culprit.message}")
                rows = {
                    "why": culprit.why,
                    "line": culprit.line and f"{culprit.line}: {culprit.code}",
                    "script": shown_path(folder / culprit.script) if folder and culprit.script else "",
                }
                yield from (_line(f"   {label:7}{text}") for label, text in rows.items() if text)
            if rest := target.culprits[MAX_CULPRITS:]:
                yield _line(f"And {some((shown_name(culprit.module) for culprit in rest), 10)}.")
    if remarks := list(_remarks(report)):
        yield from map(_line, ["", *remarks])


def _remarks(report: ModelReport) -> Iterator[str]:
    yield from (f"Note: {note}" for note in report.notes)
    for name, backend in report.backends.items():
        yield from (f"Note on {name}: {note}" for note in backend.notes)
        for target in backend.targets:
            for gap in dict.fromkeys(target.gaps.values()):
                phases = " and ".join(phase for phase, reason in target.gaps.items() if reason == gap)
                yield f"Not compared on {_place(name, target)}, {phases}: {gap}"
            if target.standings["training"] == "differs" and len(target.losses) == len(report.losses) > 1:
                own, right = _first_and_last(target.losses), _first_and_last(report.losses)
                yield f"In {counted(report.steps, 'step')} the loss goes from {own} on {name}, and from {right} on PyTorch."


def _first_and_last(losses: list[float | None]) -> str:
    return " to ".join("no number" if loss is None else f"{loss:.4g}" for loss in (losses[0], losses[-1]))


def _closing(ending: Ending) -> Iterator[Text]:
    info, folder = ending.run.info, shown_path(ending.run.folder)
    yield _line("")
    yield from incomplete(info.problems)
    new = sum(not cause.known for cause in ending.causes)
    outcome = counted(new, "cause") if new else "The run is incomplete" if ending.exit_code else "Nothing new"
    page = f"`difftest report {shlex.quote(folder)}` writes a page with plots."
    yield _line(f"{outcome}; {info.seconds} s; saved in {folder}. {page}")
