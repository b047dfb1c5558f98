"""`difftest model`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest._cli import flags

_FILE = "Plain PyTorch, with make_model() and make_inputs(), and perhaps loss(output) and make_optimizer(parameters)."
_PORT = "Your hand port for a backend that cannot run PyTorch's code, such as ms=port.py."
_MAP = "The port's path for a module or weight of PyTorch's, such as blocks.*.mlp=layers.*.ffn. Repeat it for more."


def model(
    file: Annotated[Path, typer.Argument(metavar="FILE.py", help=_FILE)],
    port: Annotated[flags.Names, typer.Option(metavar="BACKEND=FILE", help=_PORT, show_default=False)] = None,
    renames: Annotated[
        flags.Names, typer.Option("--map", metavar="PATH=PATH", help=_MAP, show_default=False)
    ] = None,
    steps: Annotated[int, typer.Option(metavar="N", help="Steps of training.")] = 3,
    backends: Annotated[
        flags.Names,
        typer.Option(
            metavar="LIST", help="Default: those with a port, mindtorch and torch.", show_default=False
        ),
    ] = None,
    devices: flags.Devices = None,
    modes: Annotated[
        flags.Names, typer.Option(metavar="LIST", help="Default: eager.", show_default=False)
    ] = None,
    packages: Annotated[
        flags.Names,
        typer.Option(
            "--with",
            metavar="PACKAGE",
            help="Also provide this package. Repeat it for more.",
            show_default=False,
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", help="Seeds the weights and inputs. Default: 0.", show_default=False),
    ] = None,
    no_self_check: flags.NoSelfCheck = False,
    known_files: flags.KnownFiles = None,
    no_known: flags.NoKnown = False,
    out: flags.Out = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="For one pass through the model. Default: 600.", show_default=False
        ),
    ] = None,
    python: flags.Pythons = None,
    no_install: flags.NoInstall = False,
    inductor: flags.Inductor = None,
    framework_threads: flags.FrameworkThreads = False,
    verbose: flags.Verbose = None,
) -> None:
    """Compare a whole model, and name the first layer that goes wrong.

    Exits with 0 if it agrees, 1 if a module is guilty, 2 on wrong usage, 3 if the run is incomplete.
    """
    own = ("file", "port", "renames", "steps", "packages")
    given = flags.given({name: value for name, value in locals().items() if name not in (*own, "own")})
    from difftest._models import run as model_run
    from difftest._models.options import model_options
    from difftest._report import terminal
    from difftest._report.progress import on_terminal

    asked = model_options(file, port, renames, packages or (), steps, given)
    with on_terminal() as progress:
        ending = model_run.execute(asked, progress)
    terminal.show_model(ending)
    raise typer.Exit(ending.exit_code)
