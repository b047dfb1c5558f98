"""`difftest bisect`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest._cli.flags import Given, Names, argument, option, switch, taking

_RELEASES = "Such as 2.7.0,2.8.0. Default: the stable ones on the index."
_RUN = "The run that has the causes. Default: the latest."
_WHAT = "What `run` takes, or a run's folder, or the ids of its causes."


@taking(
    "all devices modes checks dtypes seed thorough depth cases shard known known_files out jobs workers_per_card "
    "timeout python install inductor tuned batch cache verbose triage shrink_seconds",
    reference="Default: torch.",
)
def bisect(
    given: Given,
    selection: Annotated[Names, argument("[OP | GLOB | FILE | RUN | CAUSE]...", _WHAT)] = None,
    backend: Annotated[
        str | None, option("NAME", "Default: that of the stored findings, or else ms.")
    ] = None,
    releases: Annotated[Names, option("LIST", _RELEASES)] = None,
    folder: Annotated[Path | None, option("DIR", _RUN, "--run")] = None,
    remove: Annotated[bool, switch("--remove", "At the end, remove the environments it built.")] = False,
    resume: Annotated[bool, switch("--resume", "Continue the bisection in --out, or the latest.")] = False,
) -> None:
    """Say which release of a backend broke a call, or fixed it.

    Exits with 0 if nothing has regressed, 1 if something has, 2 on wrong usage, 3 if the answer is incomplete.
    """
    from difftest._bisect import run as bisection
    from difftest._bisect import terminal
    from difftest._bisect.request import request_for
    from difftest._report.progress import on_terminal
    from difftest._report.text import blanked

    if resume and not (selection or "all" in given or folder):
        request = bisection.unfinished_request(given.get("out"))
    else:
        request = request_for(given, backend, releases or (), folder)
    with on_terminal() as progress:
        done = bisection.bisect(request, progress, lambda text: print(blanked(text), flush=True), remove)
    terminal.show(done)
    raise typer.Exit(done.exit_code)
