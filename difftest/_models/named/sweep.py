"""A run of named architectures. Each is compared by itself, so that a crash or a hang costs one of them."""

import json
import tempfile
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path

from difftest._data.errors import IncompleteError, UsageError
from difftest._data.files import encoded
from difftest._data.model_library import ModelRequest
from difftest._data.options import Trait
from difftest._data.outcomes import Target
from difftest._data.results import Result
from difftest._models.comparison import ComparedTarget, Comparison
from difftest._models.examination import NOTHING_TO_COMPARE
from difftest._models.export import check_replaceable
from difftest._models.named.selection import ask_library, selected
from difftest._models.named.table import rows_of
from difftest._models.options import ModelOptions
from difftest._models.report import PHASES, BackendAnswer, ModelReport
from difftest._models.setup import ModelSetup
from difftest._models.storing import ModelRun, started_run
from difftest._models.verdicts import unit_of
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._report.text import counted, some
from difftest._run.inputs import check_unchanged
from difftest._store import run_writer
from difftest._store.ownership import MODEL, MODEL_FILES, MODELS
from difftest._store.progress import Part
from difftest._store.run_reader import StoredRun
from difftest._store.seals import short_digest


def execute(asked: ModelOptions, progress: Progress, resume: bool = False) -> Ending:
    """With `resume`, the classes that an earlier run of the same command has finished are kept."""
    if asked.export:
        check_replaceable(Path(asked.export))
    earlier = _earlier_run(asked) if resume else None
    if earlier:
        asked = replace(asked, run=replace(asked.run, out=str(earlier.folder)))
    with started_run(asked, "models") as started:
        run, info = started.run, started.run.info
        if len(started.backends) == 1 and info.problems:
            raise IncompleteError("; ".join(info.problems))
        classes = selected(asked, started.backends)
        if asked.export and len(classes) > 1:
            raise UsageError(f"--export is for one class, and this selects {some(classes, 5)}")
        settings = {**vars(asked), "run": asked.run.lacking(Trait.FREE)}
        versions = {name: backend.versions for name, backend in info.backends.items()}
        info.inputs |= {"options": short_digest(repr(settings)), "backends": short_digest(versions)}
        if earlier:
            check_unchanged(earlier, info)
        with run:
            sweep = _Sweep(asked, started, run.writer.resume(earlier, info) if earlier else set())
            if not earlier:
                run.writer.start(info)
            sweep.compare_all(classes, progress)
            return sweep.conclude(list(classes))


def _earlier_run(asked: ModelOptions) -> StoredRun | None:
    folder = Path(asked.run.out or run_writer.RUNS / "latest").resolve()
    if not (folder / "run.json").exists():
        return None
    if (run := StoredRun.open_unchecked(folder)).info.kind != "models":
        raise UsageError(f"{folder} is no run of named architectures, so this command cannot resume it")
    return run


class _Sweep:
    def __init__(self, asked: ModelOptions, started: ModelRun, done: set[Part]) -> None:
        self.asked, self.started, self.done = asked, started, done
        self.run, self.judging = started.run, started.judging
        self.reports: dict[str, ModelReport] = {}
        self._writing, self._is_open = threading.Lock(), True

    def compare_all(self, classes: dict[str, set[str]], progress: Progress) -> None:
        self.reports = {name: report for name in classes if (report := self._finished(name))}
        left = [name for name in classes if name not in self.reports]
        progress.stage("Comparing", len(left))
        # One class may be of real size, and then shows its own phases.
        self._progress = progress if len(left) == 1 else Progress()
        threads = ThreadPoolExecutor(self.asked.run.jobs)
        try:
            with self.run.comparing():
                names = {threads.submit(self._compare_and_store, name, classes[name]): name for name in left}
                for future in as_completed(names):
                    progress.advance(names[future], future.result())
        finally:
            # The deaths of the workers are no crashes of the models, so nothing is stored from here on.
            with self._writing:
                self._is_open = False
            threads.shutdown(wait=False, cancel_futures=True)
            self.started.session.manager.close()
            threads.shutdown()

    def _finished(self, name: str) -> ModelReport | None:
        """The report of a class whose results are all stored."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads((self.run.stored.folder / self._report_name(name)).read_bytes())
            if self.done and {(unit_of(name), target) for target in stored["parts"]} <= self.done:
                return ModelReport.from_json(stored)
        return None

    def _report_name(self, name: str) -> str:
        return self.run.writer.ledger.free_name(f"{MODEL_FILES}/{name}/{MODEL}")

    def _compare_and_store(self, name: str, unported: Collection[str]) -> list[Result]:
        report, parts = self._compared(name, unported)
        for compared in parts:
            if compared.unusable:
                report.backends[compared.target.backend].unusable = compared.unusable
                compared.results = [self._not_compared(name, compared)]
        with self._writing:
            if self._is_open:
                written: dict[str, tuple[str, str]] = {}
                for compared in parts:
                    self.started.write_scripts(compared, written)
                stored = {**report.to_json(), "parts": [str(compared.target) for compared in parts]}
                self.run.writer.ledger.write({self._report_name(name): encoded(run_writer.json_text(stored))})
                self.reports[name] = report
                for compared in parts:
                    if (unit_of(name), str(compared.target)) not in self.done:
                        self.started.add_results(compared)
        return [result for compared in parts for result in compared.results]

    def _not_compared(self, name: str, compared: ComparedTarget) -> Result:
        backend, device, mode = compared.target
        fields = name, "forward", backend, name, device, mode, "output"
        return Result(*fields, "skipped", unit=unit_of(name), message=compared.unusable)

    def _compared(self, name: str, unported: Collection[str]) -> tuple[ModelReport, list[ComparedTarget]]:
        def lacking(place: Target) -> Iterator[ComparedTarget]:
            yield ComparedTarget(
                place, unusable=f"{self.asked.port_libraries[place.backend]} has no port of it"
            )

        try:
            own = self._with_files(name)
            with (
                tempfile.TemporaryDirectory(dir=self.started.scratch) as folder,
                closing(ModelSetup(own, self.started.backends, Path(folder), self._progress)) as setup,
            ):
                comparison = Comparison(setup)
                parts = [
                    compared
                    for place in self.judging.places
                    for compared in (
                        lacking(place) if place.backend in unported else comparison.on(place, self.judging)
                    )
                ]
                self.run.info.problems += comparison.export(parts)
                return comparison.report, parts
        except (UsageError, IncompleteError) as problem:
            options = self.asked.run
            report = ModelReport(
                name, self.asked.steps, backends={name: BackendAnswer() for name in options.backends}
            )
            places = (place for place in self.judging.places if place != Target(options.reference))
            return report, [ComparedTarget(place, unusable=str(problem)) for place in places]

    def _with_files(self, name: str) -> ModelOptions:
        """The options for one class, whose files are written into the run's folder for the user to keep."""
        asked, named, reference = self.asked, self.asked.named, self.asked.run.reference
        assert named
        request, libraries = ModelRequest(name, named.dtype, named.pretrained), asked.port_libraries
        outcome = ask_library(
            asked, self.started.backends[reference], "sources", request, sorted({*libraries.values()})
        )
        if not outcome.ok:
            raise IncompleteError(f"it cannot be built on {reference}: {outcome.message}")
        with self._writing:
            ledger = self.run.writer.ledger
            names = {
                port: ledger.free_name(f"{MODEL_FILES}/{name}/{f'{port}_port' if port else 'model'}.py")
                for port in outcome.value
            }
            ledger.write({names[port]: encoded(text) for port, text in outcome.value.items()})
        paths = {port: str(self.run.stored.folder / path) for port, path in names.items()}
        ports = {backend: paths[port] for backend, port in libraries.items()}
        return replace(asked, name=name, file=paths[""], ports=asked.ports | ports)

    def conclude(self, classes: list[str]) -> Ending:
        run, info, folder = self.run, self.run.info, self.run.stored.folder
        reports = [self.reports[name] for name in classes if name in self.reports]
        self.started.report_findings(self.asked, reports)
        rows = [asdict(row) for report in reports for row in rows_of(report, info.options.reference)]
        run_writer.write_json(folder / MODELS, rows)
        if len(classes) == len(reports) == 1:
            run.writer.ledger.write(
                {run.writer.ledger.free_name(MODEL): encoded(run_writer.json_text(reports[0].to_json()))}
            )
        if left := [name for name in classes if name not in self.reports]:
            info.problems.append(
                f"stopped before {len(left)} of {len(classes)} architectures: {some(left, 5)}"
            )
        # A baseline has the classes that could never be compared, and fails the run for any that could.
        if not (run.conclusion.tally.new or self.started.baseline) and (gaps := self._unaccepted_gaps()):
            count = counted(len(gaps), "architecture")
            info.problems.append(f"{count} could not be compared in full: {some(gaps, 5)}")
        return self.started.seal()

    def _unaccepted_gaps(self) -> list[str]:
        gaps = (
            result
            for result in self.run.stored.results()
            if result.verdict == "skipped"
            and result.sample in PHASES
            and result.message not in NOTHING_TO_COMPARE
        )
        tested = (result for result in gaps if result.backend != self.asked.run.reference)
        return sorted({result.op for result in tested if not self.run.known.mark(result).reason})
