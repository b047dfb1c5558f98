"""Asks difftest about many ports of one model, for which PyTorch's side is prepared once.

No script is written or run, since a script only ever clears a fault that does not repeat.
"""

import tempfile
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from difftest._data.outcomes import Target
from difftest._models.options import model_options
from difftest._models.report import public_path
from difftest._models.setup import ModelSetup
from difftest._models.targets import TargetExaminer, UnusableModel, unexpected_gaps
from difftest._models.training import training_for
from difftest._models.verdicts import Verdicts
from difftest._report.progress import Progress
from difftest._run.options import resolve
from difftest._run.session import Session

# The second step is the first to show a momentum.
STEPS = 2
_BACKENDS = "ms,torch"


class Judgement(NamedTuple):
    guilty: tuple  # the paths, in order
    incomplete: bool
    message: str


@contextmanager
def started_backends():
    with closing(Session(resolve({"backends": _BACKENDS, "modes": "eager"}))) as session:
        backends = {name: session.manager.backends[name] for name in session.start()}
        if session.problems:
            raise RuntimeError("; ".join(session.problems))
        # PyTorch's optimizers import Dynamo, which takes a second in each worker. Once a worker in a compiled mode
        # has been asked for, later ones inherit it.
        backends["torch"].parent.fork("cpu", "graph").close()
        yield backends


def _judgement(examiner):
    try:
        found = examiner.examine()
    except UnusableModel as problem:
        return Judgement((), True, str(problem))
    with closing(found.side):
        faults, gaps = list(Verdicts(found, [], lambda result: result).failing), unexpected_gaps(found)
    guilty = tuple(dict.fromkeys(public_path(fault.path) for fault in faults))
    return Judgement(guilty, bool(gaps), faults[0].message if faults else "; ".join(gaps))


@contextmanager
def judging(backends, net, port, seed, most_steps=STEPS):
    """Gives a function from a port's source to its judgement."""
    with tempfile.TemporaryDirectory() as folder:
        net_file, port_file = Path(folder, "net.py"), Path(folder, "port.py")
        net_file.write_text(net, encoding="utf-8")
        port_file.write_text(port, encoding="utf-8")
        asked = model_options(
            net_file, {"ms": port_file}, None, (), most_steps, {"backends": _BACKENDS, "seed": seed}
        )
        setup = ModelSetup(asked, backends, Path(folder), Progress())
        training = cache(partial(training_for, setup.prepared.snapshot))

        def judge(source, steps=most_steps):
            port_file.write_text(source, encoding="utf-8")
            return _judgement(TargetExaminer(setup, training(steps), Target("ms")))

        try:
            yield judge
        finally:
            setup.close()
