"""`difftest report`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from difftest._cli.flags import argument, option
from difftest._data.errors import IncompleteError, UsageError

# An existing file with such a suffix is not overwritten: it may be an input of a run whose stored paths are stale.
_INPUT_SUFFIXES = (".py", ".jsonl", ".ndjson", ".json", ".toml", ".tensors", ".npz")

if TYPE_CHECKING:
    from difftest._store.run_reader import StoredRun


def report(
    folder: Annotated[Path, argument("DIR", "A run's folder.")],
    out: Annotated[Path | None, option("FILE", "Where the page goes. Default: DIR/report.html.")] = None,
    junit: Annotated[Path | None, option("FILE", "Also write JUnit XML.")] = None,
    markdown: Annotated[Path | None, option("FILE", "Also write a Markdown summary for CI.")] = None,
    table: Annotated[Path | None, option("FILE", "Also write a Markdown table of op by backend.")] = None,
) -> None:
    """Write a run's report as one HTML file that needs no network."""
    from difftest._bisect import page as bisection_page
    from difftest._bisect.causes import with_histories
    from difftest._bisect.files import read_histories
    from difftest._models import page as model_page
    from difftest._report import html
    from difftest._report import junit as junit_xml
    from difftest._report.markdown import render_summary, render_table
    from difftest._report.summary import Summary
    from difftest._run.stored_causes import with_causes_stored
    from difftest._store.run_reader import StoredRun

    run = StoredRun.open(folder)
    paths = (out or folder / "report.html", junit, markdown, table)
    _check_destinations(run, list(filter(None, paths)), is_page_named=out is not None)
    histories = read_histories(run)
    causes = with_histories(with_causes_stored(run), histories)
    summary = Summary(run, causes, bisection_page.headline(histories))
    sections = [*model_page.sections(run), *bisection_page.sections(histories, causes)]
    page = partial(html.render, sections=sections)
    renderers: list[Callable[[Summary], str]] = [page, junit_xml.render, render_summary, render_table]
    for path, render in zip(paths, renderers, strict=True):
        if path:
            _write(path, render(summary))
            typer.echo(f"Wrote {path}")


def _check_destinations(run: "StoredRun", paths: list[Path], is_page_named: bool) -> None:
    from difftest._store import ownership

    options, page = run.info.options, run.folder / ownership.PAGE
    if not is_page_named and page.is_file() and page.stat().st_size and not ownership.is_page(page):
        raise UsageError(f"{page} is not difftest's, and would be overwritten; name another file with --out")
    stored = [run.folder / "run.json", *(file for file in ownership.files_of_run(run.folder) if file != page)]
    for number, path in enumerate(paths):
        if path.is_dir():
            raise UsageError(f"{path} is a folder; name a file")
        if path.resolve() in [earlier.resolve() for earlier in paths[:number]]:
            raise UsageError(f"{path} is named for two reports; name another file")
        if ownership.is_stored(path) or ownership.is_among(path, stored):
            raise UsageError(f"{path} belongs to the run, or to another; name another file")
        inputs = ownership.with_data_files([*options.selection, *options.cases, *options.known_files])
        if ownership.is_among(path, inputs):
            raise UsageError(f"{path} is an input of the run; name another file")
        if (
            path.is_file()
            and path.resolve().suffix.lower() in _INPUT_SUFFIXES
            and not ownership.is_page(path)
        ):
            raise UsageError(f"{path} exists and is not a report; name another file")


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
