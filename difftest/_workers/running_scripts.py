"""Runs a script's text in a worker that has run nothing, not even the preamble, and that has all its threads."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from difftest._data.files import replace_file
from difftest._data.outcomes import Outcome
from difftest._source.scripts import SCRIPT
from difftest._workers.client import Worker, WorkerLost
from difftest._workers.pool import outcome_of_loss


def run_script(
    worker: Worker, files: Mapping[str, bytes], folders: Mapping[str, str], observed: str, limit: float
) -> Outcome:
    """Ends the worker. If the script raises, the outcome's value is that of its expression `observed`.

    The script lies as it does in a run's folder, where it looks up the user's `folders`.
    """
    with closing(worker), tempfile.TemporaryDirectory(dir=worker.traits.scratch) as run:
        (folder := Path(run, "findings", "script")).mkdir(parents=True)
        replace_file(Path(run, "run.json"), [json.dumps({"folders": dict(folders)})])
        for name, content in files.items():
            replace_file(folder / name, [content])
        try:
            outcome: Outcome = worker.ask("script", str(folder / SCRIPT), observed, limit=limit)
        except WorkerLost as lost:
            return outcome_of_loss(lost)
        return outcome
