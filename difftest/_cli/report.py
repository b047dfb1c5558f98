"""`difftest report`."""

import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from difftest._cli.flags import argument, option
from difftest._data.errors import UsageError
from difftest._data.files import destination, encoded, is_stream, standard_stream, write_output


class _Kind(NamedTuple):
    suffixes: tuple[str, ...]
    mark: bytes  # stands near the start of a report of this kind


_KINDS = {
    "--out": _Kind((".html", ".htm"), b"<title>difftest: "),
    "--junit": _Kind((".xml",), b'<testsuites name="difftest"'),
    "--markdown": _Kind((".md", ".markdown"), b"## difftest: "),
    "--table": _Kind((".md", ".markdown"), b"`difftest report --table`"),
}
_INPUT_SUFFIXES = (".py", ".jsonl", ".ndjson", ".json", ".toml", ".tensors", ".npz")
_TELLING_SUFFIXES = {*_INPUT_SUFFIXES, *(suffix for kind in _KINDS.values() for suffix in kind.suffixes)}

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
    from difftest._data.causes import Cause
    from difftest._data.records import from_fields
    from difftest._models import page as model_page
    from difftest._models.named import page as table_page
    from difftest._report import html
    from difftest._report import junit as junit_xml
    from difftest._report.markdown import render_summary, render_table
    from difftest._report.posting import for_posting
    from difftest._report.summary import Summary
    from difftest._run.stored_causes import with_causes_stored
    from difftest._store.ledger import Ledger
    from difftest._store.ownership import PAGE
    from difftest._store.run_reader import StoredRun
    from difftest._timing import page as timing_page
    from difftest._timing.records import read_timings

    run = StoredRun.open(folder)
    own_page = folder / PAGE
    named = zip(_KINDS, (out or own_page, junit, markdown, table), strict=True)
    paths = {flag: path for flag, path in named if path}
    _check_destinations(run, paths)
    is_own_page = out is None or os.path.realpath(out) == os.path.join(os.path.realpath(folder), PAGE)
    if (
        out is None
        and Ledger(folder).is_users(PAGE)
        and not (own_page.is_file() and not own_page.stat().st_size)
    ):
        raise UsageError(
            f"{own_page} was edited or is not difftest's, so it is kept; name another file with --out"
        )
    stored, posted = with_causes_stored(run), for_posting(run)
    histories = read_histories(posted)
    causes = with_histories(
        [from_fields(Cause, posted.treat(cause.to_json())) for cause in stored], histories
    )
    timings = read_timings(posted)
    is_right = all(cause.known for cause in causes)
    headline = bisection_page.headline(histories) or timing_page.headline(timings) * is_right
    summary = Summary(posted, causes, headline)
    sections = [
        *table_page.sections(posted),
        *model_page.sections(posted),
        *bisection_page.sections(histories, causes),
        *timing_page.sections(timings),
    ]
    page = partial(html.render, sections=sections)
    renderers: list[Callable[[Summary], str]] = [page, junit_xml.render, render_summary, render_table]
    takes_stdout = any(standard_stream(path) is sys.stdout for path in paths.values())
    for flag, render in zip(_KINDS, renderers, strict=True):
        if flag == "--out" and is_own_page:
            destination(own_page)
            Ledger(folder).write({PAGE: encoded(render(summary))})
        elif flag in paths:
            write_output(paths[flag], [render(summary)])
        else:
            continue
        typer.echo(f"Wrote {paths[flag]}", err=takes_stdout)


def _check_destinations(run: "StoredRun", paths: dict[str, Path]) -> None:
    from difftest._store import ownership

    options = run.info.options
    stored = [file for file in ownership.files_of_run(run.folder) if file.name != ownership.PAGE]
    stored += [run.folder / "run.json", *ownership.files_of_findings(run.folder)]
    files = {flag: path for flag, path in paths.items() if not is_stream(path)}
    targets = [os.path.realpath(path) for path in files.values()]
    for (flag, path), target in zip(files.items(), targets, strict=True):
        if os.path.isdir(path):
            raise UsageError(f"{path} is a folder; name a file")
        if targets.count(target) > 1:
            raise UsageError(f"{path} is named for two reports; name another file")
        if ownership.is_stored(path) or ownership.is_among(path, stored):
            raise UsageError(f"{path} belongs to the run, or to another; name another file")
        inputs = ownership.with_data_files([*options.selection, *options.cases, *options.known_files])
        if ownership.is_among(path, inputs):
            raise UsageError(f"{path} is an input of the run; name another file")
        _check_kind(flag, Path(target))


def _check_kind(flag: str, path: Path) -> None:
    """A name that tells nothing, as that of a CI job's summary does, is taken if the file is new, empty or a report."""
    kind, suffix = _KINDS[flag], path.suffix.lower()
    if suffix in kind.suffixes:
        return
    if suffix in _TELLING_SUFFIXES:
        raise UsageError(f"{flag} names a file that ends in {kind.suffixes[0]}, not {path.name}")
    with contextlib.suppress(OSError), path.open("rb") as file:
        if (start := file.read(1000)) and not any(other.mark in start for other in _KINDS.values()):
            raise UsageError(f"{path} exists and is not a report; name another file")
