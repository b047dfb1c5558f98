"""`difftest run`, and the commands that share its pipeline."""

from pathlib import Path
from typing import Annotated

import typer

from difftest._cli import flags

_RECORDING = Path("difftest-recording")


def run(
    selection: flags.Selection = None,
    all: flags.All = None,
    backends: flags.Backends = None,
    devices: flags.Devices = None,
    modes: flags.Modes = None,
    checks: flags.Checks = None,
    dtypes: flags.Dtypes = None,
    reference: flags.Reference = None,
    no_self_check: flags.NoSelfCheck = False,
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
    scheduler: flags.Scheduler = None,
    baseline: flags.Baseline = None,
    against: flags.Against = None,
    resume: flags.Resume = False,
    failed: flags.Failed = False,
) -> None:
    """Compare ops across backends.

    Exits with 0 if nothing is new, 1 on a new difference, 2 on wrong usage, 3 if the run is incomplete.
    """
    given = flags.given({name: value for name, value in locals().items() if name not in ("resume", "failed")})
    from difftest._data.errors import UsageError
    from difftest._report import terminal
    from difftest._report.progress import on_terminal
    from difftest._report.tally import Ending
    from difftest._run import options, pipeline, reruns

    if resume and failed:
        raise UsageError("--resume and --failed exclude each other")
    with on_terminal() as progress:
        if resume:
            ending: Ending | None = reruns.resume(given, progress)
        elif failed:
            ending = reruns.rerun_findings(given, progress)
        else:
            ending = pipeline.execute(options.resolve(given), progress)
    if ending is None:
        print("The last run had no new finding, so there is nothing to rerun.")
        return
    terminal.show(ending)
    raise typer.Exit(ending.exit_code)


def fuzz(
    selection: Annotated[
        flags.Names, typer.Argument(metavar="[OP]...", help="Ops, globs or case files.")
    ] = None,
    programs: Annotated[bool, typer.Option("--programs", help="Generate programs of several steps.")] = False,
    minutes: Annotated[float, typer.Option(min=0, max=10_000, metavar="N", help="How long to search.")] = 1,
    backends: flags.Backends = None,
    devices: flags.Devices = None,
    modes: Annotated[
        list[str] | None, typer.Option(metavar="LIST", help="Default: eager, or all for programs.")
    ] = None,
    checks: Annotated[
        list[str] | None, typer.Option(metavar="LIST", help="Default: output,grad, and again for programs.")
    ] = None,
    dtypes: flags.Dtypes = None,
    reference: flags.Reference = None,
    no_self_check: flags.NoSelfCheck = False,
    seed: flags.Seed = None,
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
    verbose: flags.Verbose = None,
) -> None:
    """Search beyond the fixed samples, and save what is found as a call file."""
    given = flags.given(
        {name: value for name, value in locals().items() if name not in ("minutes", "programs")}
    )
    from difftest._data.errors import UsageError
    from difftest._plan.fuzzing import Fuzzing
    from difftest._plan.programs.fuzzing import ProgramFuzzing
    from difftest._report import terminal
    from difftest._report.progress import on_terminal
    from difftest._report.text import shown_path
    from difftest._run import options, pipeline, scope

    if programs == bool(selection):
        raise UsageError("fuzz takes either ops, globs and case files, or --programs")
    if programs and dtypes:
        raise UsageError("programs are generated in float32, so --programs takes no --dtypes")
    defaults = {"checks": "output,grad,again"} if programs else {"modes": "eager", "checks": "output,grad"}
    resolved, seconds = options.resolve({**defaults, "depth": False, "cache": False, **given}), minutes * 60
    with on_terminal() as progress:
        if programs:
            ending = pipeline.execute(
                resolved, progress, plan=ProgramFuzzing(resolved.seed, seconds, resolved.inductor)
            )
        else:
            ending = pipeline.execute(
                resolved, progress, plan=Fuzzing(scope.selection_for(resolved), seconds)
            )
    terminal.show(ending)
    if ending.tally.new:
        print(f"The calls that differ are in {shown_path(ending.run.folder / 'found.jsonl')}")
    raise typer.Exit(ending.exit_code)


def record(
    selection: flags.Selection = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The recording's folder.")] = _RECORDING,
    all: flags.All = None,
    backends: Annotated[
        flags.Names, typer.Option(metavar="LIST", help="Default: those that are installed.")
    ] = None,
    devices: flags.Devices = None,
    modes: flags.Modes = None,
    checks: flags.Checks = None,
    dtypes: flags.Dtypes = None,
    seed: flags.Seed = None,
    thorough: flags.Thorough = None,
    shallow: flags.Shallow = False,
    cases: flags.Cases = None,
    shard: flags.Shard = None,
    jobs: flags.Jobs = None,
    workers_per_card: flags.WorkersPerCard = None,
    timeout: flags.Timeout = None,
    python: flags.Pythons = None,
    no_install: flags.NoInstall = False,
    inductor: flags.Inductor = None,
    framework_threads: flags.FrameworkThreads = False,
    no_batch: flags.NoBatch = False,
    verbose: flags.Verbose = None,
) -> None:
    """Store calls and outcomes in a portable folder, for `difftest run --against DIR` elsewhere."""
    given = flags.given(locals())
    from difftest._report.progress import on_terminal
    from difftest._report.text import shown_path
    from difftest._run import make_recording

    with on_terminal() as progress:
        info = make_recording.record(make_recording.options_at_hand(given), progress)
    for line in [f"Note: {each}" for each in info.notes] + [f"Incomplete: {each}" for each in info.problems]:
        print(line)
    print(f"Recorded {', '.join(info.backends)}; nothing has been compared yet.")
    print(
        f"Copy {shown_path(out)} to a machine with the reference, and run: difftest run --against {out.name}"
    )
    raise typer.Exit(3 if info.problems else 0)


def merge(
    parts: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The folders of a run's shards.")],
    out: flags.Out = None,
) -> None:
    """Join the shards of a run."""
    from difftest._report import terminal
    from difftest._run.merge import merge_runs

    ending = merge_runs(parts, out)
    terminal.show(ending)
    raise typer.Exit(ending.exit_code)
