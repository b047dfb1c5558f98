"""`difftest model`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest._cli.flags import Given, Names, argument, option, taking

_FILE = "Plain PyTorch, with make_model() and make_inputs(), and perhaps loss(output) and make_optimizer(parameters)."
_PORT = "Your hand port for a backend that cannot run PyTorch's code, such as ms=port.py."
_MAP = "The port's path for a module or weight of PyTorch's, such as blocks.*.mlp=layers.*.ffn. Repeat it for more."
_WITH = (
    "Also provide this package, to every backend or to one, such as ms=mindone==0.5.0. Repeat it for more."
)


@taking(
    "devices self_check known known_files out python install inductor tuned verbose",
    backends="Default: those with a port, mindtorch and torch.",
    modes="Default: eager.",
    seed="Seeds the weights and inputs. Default: 0.",
    timeout="For one pass through the model. Default: 600.",
)
def model(
    given: Given,
    file: Annotated[Path, argument("FILE.py", _FILE)],
    port: Annotated[Names, option("BACKEND=FILE", _PORT)] = None,
    renames: Annotated[Names, option("PATH=PATH", _MAP, "--map")] = None,
    steps: Annotated[int, option("N", "Steps of training.")] = 3,
    packages: Annotated[Names, option("[BACKEND=]PACKAGE", _WITH, "--with")] = None,
) -> None:
    """Compare a whole model, and name the first layer that goes wrong.

    Exits with 0 if it agrees, 1 if a module is guilty, 2 on wrong usage, 3 if the run is incomplete.
    """
    from difftest._models import run as model_run
    from difftest._models import terminal
    from difftest._models.options import model_options
    from difftest._report.progress import on_terminal

    asked = model_options(file, port, renames, packages or (), steps, given)
    with on_terminal() as progress:
        ending = model_run.execute(asked, progress)
    terminal.show(ending)
    raise typer.Exit(ending.exit_code)
