"""`difftest bisect`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest._cli import flags

_WHAT = "What `run` takes, or a run's folder, or the ids of its causes."
_OWN = ("backend", "releases", "folder", "remove", "resume")


def bisect(
    selection: Annotated[
        flags.Names,
        typer.Argument(metavar="[OP | GLOB | FILE | RUN | CAUSE]...", help=_WHAT, show_default=False),
    ] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: that of the stored findings, or else ms.")
    ] = None,
    releases: Annotated[
        flags.Names,
        typer.Option(metavar="LIST", help="Such as 2.7.0,2.8.0. Default: the stable ones on the index."),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--run", metavar="DIR", help="The run that has the causes. Default: the latest."),
    ] = None,
    remove: Annotated[
        bool, typer.Option("--remove", help="At the end, remove the environments it built.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the bisection in --out, or the latest.")
    ] = False,
    all: flags.All = None,
    devices: flags.Devices = None,
    modes: flags.Modes = None,
    checks: flags.Checks = None,
    dtypes: flags.Dtypes = None,
    reference: Annotated[str | None, typer.Option(metavar="BACKEND", help="Default: torch.")] = None,
    seed: flags.Seed = None,
    thorough: flags.Thorough = None,
    shallow: flags.Shallow = False,
    cases: flags.Cases = None,
    shard: flags.Shard = None,
    no_known: flags.NoKnown = False,
    known_files: flags.KnownFiles = None,
    out: flags.Out = None,
    jobs: flags.Jobs = None,
    workers_per_card: flags.WorkersPerCard = None,
    timeout: flags.Timeout = None,
    python: flags.Pythons = None,
    no_install: flags.NoInstall = False,
    inductor: flags.Inductor = None,
    framework_threads: flags.FrameworkThreads = False,
    no_batch: flags.NoBatch = False,
    no_cache: flags.NoCache = False,
    verbose: flags.Verbose = None,
    no_triage: flags.NoTriage = False,
    shrink_seconds: flags.ShrinkSeconds = None,
) -> None:
    """Say which release of a backend broke a call, or fixed it.

    Exits with 0 if nothing has regressed, 1 if something has, 2 on wrong usage, 3 if the answer is incomplete.
    """
    given = flags.given({name: value for name, value in locals().items() if name not in _OWN})
    from rich.text import Text

    from difftest._bisect import run as bisection
    from difftest._bisect import terminal as history_lines
    from difftest._bisect.request import request_for
    from difftest._report.progress import on_terminal
    from difftest._report.terminal import console
    from difftest._report.text import blanked

    if resume and not (selection or all or folder):
        request = bisection.unfinished_request(out)
    else:
        request = request_for(given, backend, releases or (), folder)
    with on_terminal() as progress:
        done = bisection.bisect(request, progress, lambda text: print(blanked(text), flush=True), remove)
    console().print(
        *(Text(blanked(each)) for each in done.notes),
        *history_lines.lines(done.run, done.histories, done.causes),
        *(Text(blanked(f"Incomplete: {each}"), "bold magenta") for each in done.problems),
        sep="\n",
    )
    raise typer.Exit(done.exit_code)
