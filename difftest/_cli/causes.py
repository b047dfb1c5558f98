"""`difftest show` and `difftest known`."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from difftest._cli.flags import Names, argument, option
from difftest._data.commands import quoted
from difftest._data.errors import UsageError, read_text
from difftest._data.files import is_stream, write_output

_IDS = "A cause's id or its start, its number in the list, or the id of one of its findings."
_RUN = "The run's folder. Default: the latest here that has the cause."
_OUT = "Add the rules to this file. Default: print them."
Folder = Annotated[Path | None, option("DIR", _RUN, "--run")]


def show(ids: Annotated[Names, argument("[ID]...", _IDS)] = None, folder: Folder = None) -> None:
    """Print a cause in full, or with no ID list them all."""
    from difftest._bisect.causes import causes_with_histories
    from difftest._report.cause_lines import CauseLines, command_for
    from difftest._report.cause_lookup import look_up
    from difftest._report.terminal import console
    from difftest._report.text import counted

    run, causes, chosen = look_up(ids or [], folder, causes_with_histories)
    lines, out = CauseLines(run, {finding.id: finding for finding in run.findings()}), console()
    for place, cause in enumerate(chosen):
        out.print(*["\n"] * bool(place), *lines.full(causes.index(cause) + 1, cause), sep="\n")
    if not chosen:
        for number, cause in enumerate(causes, 1):
            out.print(lines.listed(number, cause))
        more = f" `{command_for(run, 'show ID')}` prints one in full." if causes else ""
        unfinished = "" if run.info.state == "finished" else " The run has not finished, so it may have more."
        out.print(f"{counted(len(causes), 'cause')}.{more}{unfinished}")


def known(
    ids: Annotated[list[str], argument("ID...", _IDS)],
    folder: Folder = None,
    out: Annotated[Path | None, option("FILE.toml", _OUT)] = None,
) -> None:
    """Write rules that make these causes known, for you to edit."""
    from difftest._bisect.causes import causes_with_histories
    from difftest._data.options import Options
    from difftest._report.cause_lookup import look_up
    from difftest._report.posting import for_posting, hider_for
    from difftest._report.rule_drafts import drafts
    from difftest._report.text import counted
    from difftest._run.scope import rules_for

    run, _, chosen = look_up(ids, folder, causes_with_histories)
    titled = [replace(cause, title=hider_for(run.info).text(cause.title)) for cause in chosen]
    texts = list(drafts(for_posting(run, wildcard="*"), titled))
    if out is None:
        # A file of rules is UTF-8 whatever the locale, also one that the shell makes of this output.
        typer.echo("\n".join(texts) if sys.stdout.isatty() else "\n".join(texts).encode(), nl=False)
        return
    if is_stream(out):
        write_output(out, ["\n".join(texts)])
        return
    for name in {out.name, os.path.basename(os.path.realpath(out))}:
        if not name.lower().endswith(".toml") or name in ("pyproject.toml", "difftest.toml"):
            raise UsageError(f"--out names a file of rules such as known.toml, not {name}")
    before, content = "", b""
    if os.path.isfile(out):
        # This refuses a file that does not hold rules, so that a mistyped --out spoils nothing.
        rules_for(Options(known_files=(str(out),), adapters=run.info.options.adapters))
        before, content = read_text(out), out.read_bytes()
    if added := [text for text in texts if text not in before]:
        new = "\n".join([""] * bool(before) + added)
        write_output(out, [content, new.replace("\n", "\r\n") if b"\r\n" in content else new])
    had = f"; it had those of {len(texts) - len(added)} already" * (added != texts)
    typer.echo(f"Added the rules of {counted(len(added), 'cause')} to {out}{had}.")
    typer.echo(f"Edit their reasons and scopes, then run with --known {quoted(str(out))}")
