"""The Python API."""

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from difftest._data.case import Case
from difftest._data.causes import Cause
from difftest._data.findings import Finding
from difftest._data.manifests import INTERRUPTED
from difftest._data.results import Result
from difftest._plan.catalogue import check_cases
from difftest._report.progress import Progress
from difftest._run.options import resolve
from difftest._run.pipeline import execute


@dataclass(frozen=True)
class Run:
    results: list[Result]
    findings: list[Finding]
    exit_code: int  # what the command would exit with
    problems: list[str]  # why the run is incomplete
    folder: Path | None  # None unless `out` was given
    causes: list[Cause] = field(default_factory=list)


def run(*selection: str | os.PathLike[str] | Case, **options: Any) -> Run:
    """Does what `difftest run` does, with ops, globs, files or cases, and its options as keywords.

    Nothing is kept on disk, reproducers included, unless `out` names a folder. Wrong input raises `UsageError`.
    """
    cases = [each for each in selection if isinstance(each, Case)]
    check_cases(cases)
    named = [each for each in selection if not isinstance(each, Case)]
    with tempfile.TemporaryDirectory() as scratch:
        resolved = resolve({**options, "selection": named, "out": options.get("out") or scratch})
        ending = execute(resolved, Progress(), cases=cases)
        if ending.exit_code == INTERRUPTED:
            raise KeyboardInterrupt
        stored, folder = ending.run, ending.run.folder if options.get("out") else None
        results = list(stored.results())
        return Run(results, ending.findings, ending.exit_code, stored.info.problems, folder, ending.causes)
