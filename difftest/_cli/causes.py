"""`difftest show` and `difftest known`."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from difftest._cli.flags import Names, argument, option, switch
from difftest._data.commands import quoted
from difftest._data.errors import UsageError, read_text
from difftest._data.files import is_stream, write_output

if TYPE_CHECKING:
    from difftest._data.causes import Cause
    from difftest._store.run_reader import StoredRun

_IDS = "A cause's id or its start, its number in the list, or the id of one of its findings."
_RUN = "The run's folder. Default: the latest here that has the cause."
_OUT = "Add the rules to this file. Default: print them."
_PYTEST = "Print a regression test for the cause, which needs only pytest, NumPy and the framework."
Folder = Annotated[Path | None, option("DIR", _RUN, "--run")]


def show(
    ids: Annotated[Names, argument("[ID]...", _IDS)] = None,
    folder: Folder = None,
    as_test: Annotated[bool, switch("--pytest", _PYTEST)] = False,
) -> None:
    """Print a cause in full, or with no ID list them all."""
    from difftest._bisect.causes import causes_with_histories
    from difftest._report.cause_lines import CauseLines, command_for
    from difftest._report.cause_lookup import look_up
    from difftest._report.terminal import console
    from difftest._report.text import counted

    if as_test and len(ids or ()) != 1:
        raise UsageError("--pytest takes one cause, as in `difftest show 1 --pytest`")
    run, causes, chosen = look_up(ids or [], folder, causes_with_histories)
    if ids and as_test:
        return _print_test(run, chosen[0], ids[0])
    lines, out = CauseLines(run, {finding.id: finding for finding in run.findings()}), console()
    for place, cause in enumerate(chosen):
        out.print(*["\n"] * bool(place), *lines.full(causes.index(cause) + 1, cause), sep="\n")
    if not chosen:
        for number, cause in enumerate(causes, 1):
            out.print(lines.listed(number, cause))
        more = f" `{command_for(run, 'show ID')}` prints one in full." if causes else ""
        unfinished = "" if run.info.state == "finished" else " The run has not finished, so it may have more."
        out.print(f"{counted(len(causes), 'cause')}.{more}{unfinished}")


def _print_test(run: "StoredRun", cause: "Cause", name: str) -> None:
    """`name` is what the user asked for. If that is one of the cause's findings, the test is that one's."""
    from difftest._report.posting import for_posting
    from difftest._report.regression_test import regression_test
    from difftest._report.text import shown_path
    from difftest._store.ledger import data_of
    from difftest._workers.backends import adapter_class, entry_points
    from difftest.adapter import ScriptKit

    posted = for_posting(run)
    own = [finding for finding in posted.findings() if finding.id in cause.findings]
    finding = min(
        own,
        key=lambda finding: (finding.id.lower() != name.strip().lower(), cause.findings.index(finding.id)),
    )
    if not (script := run.text_of(finding.repro)):
        how = "with --no-known" if finding.known else "without --no-triage"
        lacking = (
            f"its script {finding.repro} is gone" if finding.repro else f"it has no script; run its op {how}"
        )
        raise UsageError(f"there is no test for {cause.id}, since {lacking}")
    kind = run.info.backends[finding.backend].kind if finding.backend in run.info.backends else ""
    kit = adapter_class(kind).scripts if kind in entry_points() else ScriptKit()
    place = cause.findings.index(finding.id)
    headline = posted.treat(cause.titles[place] if place and cause.titles else cause.headline or cause.title)
    try:
        test = regression_test(finding, headline, script, kit)
    except SyntaxError as error:
        raise UsageError(f"{shown_path(run.folder / finding.repro)}:{error.lineno}: {error.msg}") from None
    # A test is UTF-8 whatever the locale, also one that the shell makes of this output.
    typer.echo(test if sys.stdout.isatty() else test.encode(), nl=False)
    if (data := run.folder / data_of(finding.repro)).exists():
        typer.echo(f"The test reads {shown_path(data)}, so copy that beside it.", err=True)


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
