"""Asks difftest about many ports of one model, for which PyTorch's side is prepared once."""

import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from difftest._data.outcomes import Target
from difftest._models import examination
from difftest._models.options import model_options
from difftest._models.report import public_path
from difftest._models.setup import ModelSetup
from difftest._models.sides import ModelSide
from difftest._models.training import training_for
from difftest._models.verdicts import Verdicts

# The second step is the first to show a momentum.
STEPS = 2
BACKENDS = "ms,torch"


class Judgement(NamedTuple):
    guilty: tuple  # the paths, in order
    incomplete: bool
    message: str


@contextmanager
def judging(backends, net, port, seed):
    """Gives a function from a port's source to its judgement."""
    with tempfile.TemporaryDirectory() as folder:
        net_file, port_file = Path(folder, "net.py"), Path(folder, "port.py")
        net_file.write_text(net, encoding="utf-8")
        port_file.write_text(port, encoding="utf-8")
        asked = model_options(net_file, {"ms": port_file}, None, (), STEPS, {"backends": BACKENDS, "seed": seed})
        setup = ModelSetup(asked, backends, Path(folder))
        training = training_for(setup.prepared.snapshot, STEPS)

        def judge(source):
            port_file.write_text(source, encoding="utf-8")
            with closing(setup.connect(Target("ms"))) as client:
                layout = client.load().outcome.value[0]
                binding = setup.pair("ms", layout).binding
                client.bind(binding)
                found = examination.in_eager_mode(ModelSide(client, layout, binding, setup.scratch), setup.prepared, training)
                faults = Verdicts(found, setup.prepared, training, []).faults
            return Judgement(tuple(public_path(f.path) for f in faults), bool(found.gaps), faults[0].message if faults else str(found.gaps))

        try:
            yield judge
        finally:
            reference = setup.prepared.snapshot.reference
            reference.single.close()
            reference.double.close()
