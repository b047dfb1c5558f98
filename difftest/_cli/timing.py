"""`difftest time`."""

import math
from typing import Annotated

import typer

from difftest._cli.flags import Given, Selection, option, taking
from difftest._data.errors import UsageError

_AT_MOST = "Fail if a call takes over this many times the reference's time."


@taking(
    "all backends devices dtypes reference seed thorough depth cases known known_files out jobs workers_per_card "
    "timeout python install inductor cache verbose triage shrink_seconds baseline",
    modes="Of eager, graph, lax, pijit. Default: eager.",
    checks="Of output, grad. Default: both.",
)
def time(
    given: Given,
    selection: Selection = None,
    at_most: Annotated[float | None, option("RATIO", _AT_MOST)] = None,
    threads: Annotated[
        int | None, option("N", "For each side. Default: one for each core.", min=1, max=1024)
    ] = None,
) -> None:
    """Compare ops, and time those that agree against the reference.

    Exits with 0 if all is well, 1 if a call differs or is too slow, 2 on wrong usage, 3 if nothing was timed.
    """
    from difftest._report import terminal as comparison
    from difftest._report.progress import on_terminal
    from difftest._run import options
    from difftest._timing import terminal
    from difftest._timing.run import time_calls
    from difftest._workers.capacity import cores_at_hand

    if at_most is not None and not 0 < at_most < math.inf:
        raise UsageError(f"--at-most takes a ratio above 0, such as 1.1, not {at_most}")
    fixed = {"self_check": False, "shard": "", "against": "", "scheduler": ""}
    resolved = options.resolve({"modes": "eager", "checks": "output,grad", **given, **fixed})
    with on_terminal() as progress:
        timed = time_calls(resolved, at_most, threads or cores_at_hand(), progress)
    comparison.show(timed.ending)
    terminal.show(timed)
    raise typer.Exit(timed.exit_code)
