"""A run of a user's model from start to end."""

from contextlib import closing
from pathlib import Path

from difftest._models.comparison import Comparison
from difftest._models.export import check_replaceable
from difftest._models.options import ModelOptions
from difftest._models.setup import ModelSetup
from difftest._models.storing import started_run
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._store.ownership import MODEL
from difftest._store.run_writer import write_json


def execute(asked: ModelOptions, progress: Progress) -> Ending:
    """A model that does not load, or whose weights do not pair, is refused before a file is written."""
    if asked.export:
        check_replaceable(Path(asked.export))
    with started_run(asked, "model") as started:
        run, problems, written = started.run, started.run.info.problems, dict[str, tuple[str, str]]()
        with closing(ModelSetup(asked, started.backends, started.scratch, progress)) as setup:
            comparison, judging, parts = Comparison(setup), started.judging, []
            with run:
                run.writer.start(run.info)
                with run.comparing():
                    for place in judging.places:
                        for compared in comparison.on(place, judging):
                            started.write_scripts(compared, written)
                            started.add_results(compared)
                            parts.append(compared)
                            problems += [compared.unusable] * bool(compared.unusable)
                            problems += [
                                f"{compared.target} was not compared in full: {gap}" for gap in compared.gaps
                            ]
                    problems += comparison.export(parts)
                started.report_findings(asked, [comparison.report])
                write_json(run.stored.folder / MODEL, comparison.report.to_json())
                return started.seal()
