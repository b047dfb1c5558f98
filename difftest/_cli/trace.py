"""`difftest trace`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest._cli.flags import Names, option

_ARGS = "The script's arguments. Put -- before any that trace also has."
_PYTHON = "The interpreter for the script, if not the torch backend's."


def trace(
    script: Annotated[Path, typer.Argument(help="A PyTorch script. It runs unchanged, in this folder.")],
    args: Annotated[Names, typer.Argument(help=_ARGS)] = None,
    out: Annotated[Path, option("FILE.jsonl", "The call file to write.")] = Path("calls.jsonl"),
    python: Annotated[str | None, option("PATH", _PYTHON)] = None,
    keep: Annotated[int, option("N", "Calls to keep for each op, line and signature.", min=1)] = 2,
    max_size: Annotated[int, option("MIB", "The most MiB of tensors to keep.", min=1)] = 256,
    install: Annotated[bool, typer.Option(help="Build the backend's environment if it is missing.")] = True,
) -> None:
    """Run a PyTorch script and record its tensor calls, for `difftest run` to check."""
    from difftest._trace import run

    run.trace(script, args or [], out, python, keep, max_size * 2**20, install)
