"""The `difftest` command. Commands import what they need when they run, so that `--help` is quick."""

import contextlib
import errno
import gc
import io
import sys
from functools import partial
from typing import Annotated, NoReturn

import typer

from difftest._cli import bisect, causes, diff, exec, machine, model, report, run, timing, trace
from difftest._cli.help_pages import Command, CommandGroup
from difftest._cli.signals import discard_output, stop_on_signals
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.files import OUT_OF_SPACE

_CANNOT_WRITE = (*OUT_OF_SPACE, errno.EPIPE)
# At Python's default of 700, a sixth of this process's time goes to collecting what is still in use.
ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000

app = typer.Typer(
    cls=CommandGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
_command = partial(app.command, cls=Command)
_command()(run.run)
_command()(model.model)
_command()(timing.time)
_command()(causes.show)
_command()(causes.known)
_command("list")(machine.list_cases)
_command()(report.report)
_command()(diff.diff)
_command()(bisect.bisect)
_command()(run.fuzz)
_command(context_settings={"ignore_unknown_options": True})(trace.trace)
_command()(run.record)
_command()(run.merge)
_command()(exec.exec)
_command()(machine.doctor)
app.add_typer(machine.env, name="env")


def _show_version(given: bool) -> None:
    if given:
        from importlib.metadata import version

        print(f"difftest {version('ms-difftest')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Differential testing of tensor ops and whole models across MindSpore, mindtorch and PyTorch."""


def _give_up(message: str, status: int) -> NoReturn:
    with contextlib.suppress(OSError):
        print(f"difftest: {message}", file=sys.stderr, flush=True)
    # On its way out Python would try again to write what is buffered, and replace the status if that fails.
    discard_output(stream.fileno() for stream in (sys.stdout, sys.stderr))
    sys.exit(status)


def main() -> None:
    stop_on_signals()
    # A terminal's encoding may lack a character of a rule's reason, and none has those of a name that is not UTF-8.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        try:
            app(prog_name="difftest")
        finally:
            sys.stdout.flush()
    except (UsageError, IncompleteError) as error:
        _give_up(str(error), 2 if isinstance(error, UsageError) else 3)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
            _give_up(f"cannot write {error.filename or 'its output'}: {error.strerror}", 3)
        # Python's own status would be 1, which means that a difference was found.
        sys.excepthook(*sys.exc_info())
        sys.exit(3)
