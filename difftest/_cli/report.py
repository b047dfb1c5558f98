"""`difftest report`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest._data.errors import IncompleteError, UsageError

_RUN_FILES = ("run.json", "results.jsonl", "findings.json", "causes.json", "model.json")


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where the page goes.", show_default="DIR/report.html")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a Markdown summary for CI.")
    ] = None,
    table: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a Markdown table of op by backend.")
    ] = None,
) -> None:
    """Write a run's report as one HTML file that needs no network."""
    from difftest._report import html
    from difftest._report import junit as junit_xml
    from difftest._report.markdown import render_summary, render_table
    from difftest._report.summary import Summary
    from difftest._run.stored_causes import with_causes_stored
    from difftest._store.run_reader import StoredRun

    run = StoredRun.open(folder)
    paths = (out or folder / "report.html", junit, markdown, table)
    offered = zip(paths, (html.render, junit_xml.render, render_summary, render_table), strict=True)
    requested = [(path, render) for path, render in offered if path is not None]
    _check_destinations(folder, [path for path, _ in requested])
    summary = Summary.of(run, with_causes_stored(run))
    for path, render in requested:
        _write(path, render(summary))
        typer.echo(f"Wrote {path}")


def _check_destinations(folder: Path, paths: list[Path]) -> None:
    taken = {(folder / name).resolve(): "belongs to the run" for name in _RUN_FILES}
    for path in paths:
        if path.is_dir():
            raise UsageError(f"{path} is a folder; name a file")
        if path.resolve() in taken:
            raise UsageError(f"{path} {taken[path.resolve()]}; name another file")
        taken[path.resolve()] = "is named for two reports"


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("w", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            file.write(text)
    except OSError as error:
        raise IncompleteError(f"cannot write {path}: {error.strerror}") from None
