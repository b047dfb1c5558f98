"""`difftest run`, and the commands that share its pipeline."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from difftest._cli.flags import EARLIER, EVERY, Given, Names, Selection, argument, option, switch, taking
from difftest._data.errors import UsageError

if TYPE_CHECKING:
    from difftest._report.tally import Ending

_RESUME = "Continue the run in --out, or the latest."
_FAILED = "Rerun the findings of the run in --out, or the latest."
_RECORDING = Path("difftest-recording")


@taking(EVERY)
def run(
    given: Given,
    selection: Selection = None,
    resume: Annotated[bool, switch("--resume", _RESUME, rich_help_panel=EARLIER)] = False,
    failed: Annotated[bool, switch("--failed", _FAILED, rich_help_panel=EARLIER)] = False,
) -> None:
    """Compare ops across backends.

    Exits with 0 if nothing is new, 1 on a new difference, 2 on wrong usage, 3 if the run is incomplete.
    """
    from difftest._cluster import executor_for
    from difftest._report.progress import on_terminal
    from difftest._run import options, pipeline, reruns

    if resume and failed:
        raise UsageError("--resume and --failed exclude each other")
    with on_terminal() as progress:
        if resume:
            ending: Ending | None = reruns.resume(given, progress, executor_for)
        elif failed:
            ending = reruns.rerun_findings(given, progress, executor_for)
        else:
            ending = pipeline.execute(options.resolve(given), progress, executor_for)
    if ending is None:
        print("The last run had no new finding, so there is nothing to rerun.")
        return
    _show(ending)
    raise typer.Exit(ending.exit_code)


@taking(
    "backends devices dtypes reference self_check seed known known_files out jobs workers_per_card timeout python "
    "install inductor tuned verbose",
    modes="Default: eager, or all for programs.",
    checks="Default: output,grad, and again,overlap for programs.",
)
def fuzz(
    given: Given,
    selection: Annotated[Names, argument("[OP]...", "Ops, globs or case files.")] = None,
    programs: Annotated[bool, switch("--programs", "Generate programs of several steps.")] = False,
    minutes: Annotated[float, option("N", "How long to search.", min=0, max=10_000)] = 1,
) -> None:
    """Search beyond the fixed samples, and save what is found as a call file."""
    from difftest._cluster import executor_for
    from difftest._plan.fuzzing import Fuzzing
    from difftest._plan.programs.fuzzing import ProgramFuzzing
    from difftest._report.progress import on_terminal
    from difftest._report.text import shown_path
    from difftest._run import options, pipeline, scope

    if programs == bool(selection):
        raise UsageError("fuzz takes either ops, globs and case files, or --programs")
    defaults = (
        {"checks": "output,grad,again,overlap"} if programs else {"modes": "eager", "checks": "output,grad"}
    )
    resolved, seconds = options.resolve({**defaults, "depth": False, "cache": False, **given}), minutes * 60
    plan = (
        ProgramFuzzing(resolved.seed, seconds, resolved.inductor, resolved.dtypes)
        if programs
        else Fuzzing(scope.selection_for(resolved), seconds)
    )
    with on_terminal() as progress:
        ending = pipeline.execute(resolved, progress, executor_for, plan=plan, kind="fuzz")
    _show(ending)
    if ending.tally.new:
        print(f"The calls that differ are in {shown_path(ending.run.folder / 'found.jsonl')}")
    raise typer.Exit(ending.exit_code)


@taking(
    "all devices modes checks dtypes seed thorough depth cases shard jobs workers_per_card timeout python install "
    "inductor tuned batch verbose",
    backends="Default: those that are installed.",
)
def record(
    given: Given,
    selection: Selection = None,
    out: Annotated[Path, option("DIR", "The recording's folder.")] = _RECORDING,
) -> None:
    """Store calls and outcomes in a portable folder, for `difftest run --against DIR` elsewhere."""
    from difftest import _record
    from difftest._report.progress import on_terminal
    from difftest._report.text import shown_path

    with on_terminal() as progress:
        info = _record.record(_record.recording_options(given), progress)
    for heading, lines in (("Note", info.notes), ("Incomplete", info.problems)):
        for line in lines:
            print(f"{heading}: {line}")
    print(f"Recorded {', '.join(info.backends)}; nothing has been compared yet.")
    command = f"difftest run --against {out.name}"
    print(f"Copy {shown_path(out)} to a machine with the reference, and run: {command}")
    raise typer.Exit(3 if info.problems else 0)


@taking("out")
def merge(
    given: Given, parts: Annotated[list[Path], argument("DIR...", "The folders of a run's shards.")]
) -> None:
    """Join the shards of a run."""
    from difftest._merge import merge_runs

    ending = merge_runs(parts, given.get("out"))
    _show(ending)
    raise typer.Exit(ending.exit_code)


def _show(ending: "Ending") -> None:
    from difftest._report import terminal
    from difftest._trace import porting

    terminal.show(ending)
    # Only traced calls have anything to show there, and looking for them means reading all the results again.
    if ending.tally.has_meta:
        porting.show(ending.run)
