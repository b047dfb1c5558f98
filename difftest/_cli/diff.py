"""`difftest diff`."""

from pathlib import Path
from typing import Annotated

import typer

from difftest._cli.flags import argument, option
from difftest._data.errors import IncompleteError


def diff(
    old: Annotated[Path, argument("OLD", "The earlier run's folder.")],
    new: Annotated[Path, argument("NEW", "The later run's folder.")],
    limit: Annotated[int, option("N", "Entries under each heading; 0 lists all.", min=0)] = 50,
) -> None:
    """List what broke, what was fixed and what is no longer compared.

    Exits with 1 if something broke, or is still selected and no longer compared.
    """
    from difftest._bisect.causes import causes_with_histories
    from difftest._report import changes
    from difftest._store.run_reader import StoredRun

    before, after = StoredRun.open_unchecked(old), StoredRun.open_unchecked(new)
    found = changes.compare(before, after, causes_with_histories(before), causes_with_histories(after))
    if context := list(changes.context(before, after)):
        typer.echo("\n".join(context) + "\n")
    typer.echo("\n".join(changes.describe(found, after, limit)))
    damage = before.damage() or after.damage()
    if found.counts[changes.BROKE] or found.lost:
        typer.echo(f"Note: {damage}\n" if damage else "", nl=False)
        raise typer.Exit(1)
    if damage:
        raise IncompleteError(damage)
    if not found.shared:
        raise IncompleteError(
            "the runs share no result; run the same ops on the same backends, or on one version of each"
        )
    if after.info.state != "finished" or after.info.problems or after.info.exit == 3:
        raise IncompleteError(f"the run in {new} is incomplete, so more may have broken")
