"""`difftest trace`."""

from pathlib import Path
from typing import Annotated

import typer


def trace(
    script: Annotated[Path, typer.Argument(help="A PyTorch script. It runs unchanged, in this folder.")],
    args: Annotated[
        list[str] | None,
        typer.Argument(help="The script's arguments. Put -- before any that trace also has."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE.jsonl", help="The call file to write.")] = Path(
        "calls.jsonl"
    ),
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The interpreter for the script, if not the torch backend's."),
    ] = None,
    keep: Annotated[
        int, typer.Option(min=1, metavar="N", help="Calls to keep for each op, line and signature.")
    ] = 2,
    max_size: Annotated[
        int, typer.Option(min=1, metavar="MIB", help="The most MiB of tensors to keep.")
    ] = 256,
    install: Annotated[bool, typer.Option(help="Build the backend's environment if it is missing.")] = True,
) -> None:
    """Run a PyTorch script and record its tensor calls, for `difftest run` to check."""
    from difftest._trace import run

    run.trace(script, args or [], out, python, keep, max_size * 2**20, install)
