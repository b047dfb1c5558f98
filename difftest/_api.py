"""The Python API."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from difftest._cluster import executor_for
from difftest._data.case import Case
from difftest._data.causes import Cause
from difftest._data.findings import Finding
from difftest._data.folders import PathHider
from difftest._data.manifests import INTERRUPTED
from difftest._data.results import Result
from difftest._models import run as model_run
from difftest._models import terminal as model_lines
from difftest._models.entries import Entries
from difftest._models.named import sweep
from difftest._models.named.table import Row, read_rows
from difftest._models.named.terminal import summary
from difftest._models.options import Models, model_options
from difftest._models.report import ModelReport, read_report
from difftest._plan.catalogue import check_cases
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._report.terminal import incomplete
from difftest._run.options import resolve
from difftest._run.pipeline import execute
from difftest._store.scratch import scratch_folder


@dataclass(frozen=True)
class Run:
    results: list[Result]
    findings: list[Finding]
    exit_code: int  # what the command would exit with
    problems: list[str]  # why the run is incomplete
    folder: Path | None  # None unless `out` was given
    causes: list[Cause] = field(default_factory=list)
    model: dict[str, Any] | None = None  # what model.json holds, for a run of a whole model
    unmet: list[str] = field(default_factory=list)  # what had to be compared of your kernels, and was not
    kept: list[str] = field(default_factory=list)  # the files in `folder` that you had edited or added
    models: list[dict[str, Any]] = field(
        default_factory=list
    )  # what models.json holds, for named architectures


def run(*selection: str | os.PathLike[str] | Case, **options: Any) -> Run:
    """Does what `difftest run` does, with ops, globs, files or cases, and its options as keywords.

    Nothing is kept on disk, scripts included, unless `out` names a folder. Wrong input raises `UsageError`.
    """
    cases = [item for item in selection if isinstance(item, Case)]
    check_cases(cases)
    named = [item for item in selection if not isinstance(item, Case)]
    with scratch_folder() as scratch:
        resolved = resolve({**options, "selection": named, "out": options.get("out") or scratch})
        return _run_of(execute(resolved, Progress(), executor_for, cases=cases), options)


def model(
    file: Models,
    *,
    port: Mapping[str, str | os.PathLike[str]] | None = None,
    map: Mapping[str, str] | None = None,
    steps: int | None = None,
    packages: Iterable[str] | Mapping[str, Iterable[str]] = (),
    stand_ins: bool = False,
    dtype: str | None = None,
    pretrained: str | os.PathLike[str] | None = None,
    forward_only: bool = False,
    export: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Run:
    """Does what `difftest model` does. `packages` are those of `--with`, and other options are keywords as for `run`."""
    with scratch_folder() as scratch:
        given = {**options, "out": options.get("out") or scratch}
        asked = model_options(
            file,
            port,
            map,
            packages,
            steps,
            given,
            dtype=dtype,
            pretrained=pretrained,
            stand_ins=stand_ins,
            forward_only=forward_only,
            export=export,
        )
        ending = (sweep if asked.named else model_run).execute(asked, Progress())
        return _run_of(ending, options)


def assert_model_agrees(file: Models, **options: Any) -> Run:
    """`model` for a test. It fails with the answer unless the command would exit with 0."""
    __tracebackhide__ = True
    ended = model(file, **options)
    if ended.exit_code:
        lines = list(summary([Row(**row) for row in ended.models]))
        if ended.model:
            report, entries = ModelReport.from_json(ended.model), Entries(ended.findings, ended.causes)
            lines = [*model_lines.answer(report), *model_lines.evidence(report, entries, ended.folder)]
        text = "\n".join(line.plain for line in [*lines, *incomplete(ended.problems)])
        raise AssertionError(PathHider({}).text(text))
    return ended


def _run_of(ending: Ending, options: Mapping[str, Any]) -> Run:
    if ending.exit_code == INTERRUPTED:
        raise KeyboardInterrupt
    stored, report = ending.run, read_report(ending.run)
    results = sorted(stored.results(), key=lambda result: ending.planned.get((result.unit, result.part), ()))
    folder = stored.folder if options.get("out") else None
    answer = report.to_json() if report else None
    problems, unmet = stored.info.problems, stored.info.unmet
    return Run(
        results,
        ending.findings,
        ending.exit_code,
        problems,
        folder,
        ending.causes,
        answer,
        unmet,
        stored.info.kept,
        list(map(asdict, read_rows(stored))),
    )
