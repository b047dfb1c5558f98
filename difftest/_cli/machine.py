"""Commands that show or set up what this machine has: `list`, `doctor` and `env`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from difftest._cli.flags import Given, Names, argument, switch, taking
from difftest._cli.help_pages import Command, CommandGroup

_SELFTEST = "Also check placement, precision, crash recovery and a planted bug on each device."
env = typer.Typer(cls=CommandGroup, help="List, build and remove the environments that difftest manages.")


def list_cases(
    selection: Annotated[Names, argument("[OP | GLOB | FILE.py]...")] = None,
    quick: Annotated[bool, switch("--quick", "Only the quick tier.")] = False,
) -> None:
    """Show the catalogue."""
    from difftest._run import options, scope

    cases = scope.selection_for(options.resolve({"selection": selection or (), "all": not selection})).cases
    rows = {}
    for case in sorted(cases, key=lambda case: case.name, reverse=True):
        if case.quick or not quick:
            family = case.family or Path(case.origin.rpartition(":")[0]).stem
            rows[case.label] = family, case.compare, "quick" if case.quick else ""
    width = max(map(len, ["op", *rows]))
    family_width = max(map(len, ["family", *(row[0] for row in rows.values())]))
    for label, (family, compare, tier) in [("op", ("family", "compared as", "tier")), *sorted(rows.items())]:
        print(f"{label:{width}}  {family:{family_width}}  {compare:13}{tier}".rstrip())


@taking("backends python")
def doctor(given: Given, selftest: Annotated[bool, switch("--selftest", _SELFTEST)] = False) -> None:
    """Show each backend's interpreter, versions, devices and modes, and how to mend what is missing."""
    from difftest import _selftest
    from difftest._data.outcomes import DEVICES
    from difftest._run import options
    from difftest._run.session import Session
    from difftest._workers.backends import entry_points

    configured = options.configured()
    everything = [*entry_points(), *configured.adapters, *configured.backends]
    session = Session(options.resolve({"backends": everything, **given, "install": False, "modes": "eager"}))
    with contextlib.closing(session):
        started = session.start()
    for name, backend in session.manager.backends.items():
        print(f"{name}\n  interpreter  {backend.python or 'none'}")
        if name not in started:
            mend = f"run `difftest env build {name}`, or name an interpreter with --python {name}=PATH"
            print(f"  problem      {session.manager.failures[name]}\n  to mend it   {mend}")
            continue
        absent = ", ".join(device for device in DEVICES if device not in backend.info.devices)
        modes = (mode for mode in backend.adapter.modes if mode not in backend.missing_modes)
        print(f"  versions     {backend.info.version_text}")
        print(f"  devices      {', '.join(backend.info.devices)}{absent and f' (not found: {absent})'}")
        print(f"  modes        {', '.join(modes)}")
        for device, cause in backend.info.missing_devices.items():
            print(f"  no {device:9} {cause}")
        for mode, cause in backend.missing_modes.items():
            mend = "install that Python, then remove and build the environment with `difftest env`"
            print(f"  no {mode:9} {cause}; {mend}")
    if selftest and not _selftest.passes(session.options, started):
        raise typer.Exit(1)
    if "backends" in given and session.problems:
        raise typer.Exit(3)


@env.callback(invoke_without_command=True)
def _by_default_list(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_environments()


@env.command("list", cls=Command)
def list_environments() -> None:
    """Show the environments that are built."""
    from difftest._workers import environments

    built = environments.built()
    for name, marker in built.items():
        print(f"{name}\n  folder    {environments.folder_of(name)}\n  python    {marker['python']}")
        print(f"  packages  {', '.join(marker['requirements'])}")
    if not built:
        print(
            f"No environment is built in {environments.cache_folder()}. `difftest env build mindtorch` builds one."
        )


@env.command(cls=Command)
def build(backends: Annotated[list[str], argument("BACKEND...", "Such as mindtorch or ms@2.7.0.")]) -> None:
    """Build the environments of these backends."""
    from difftest._data.errors import UsageError
    from difftest._workers import environments
    from difftest._workers.backends import find

    for backend in [find(name) for name in backends]:
        environment = backend.adapter.environment(backend.version)
        if environment is None:
            raise UsageError(f"difftest has no environment to build for {backend.name}")
        print(f"{backend.name}: {environments.build(environment)}")


@env.command(cls=Command)
def remove(names: Annotated[list[str], argument("NAME...", "An environment, or its backend.")]) -> None:
    """Remove environments."""
    from difftest._data.errors import choose
    from difftest._workers import environments
    from difftest._workers.backends import entry_points, find

    for name in names:
        if name.partition("@")[0] in entry_points():
            backend = find(name)
            environment = backend.adapter.environment(backend.version)
            name = environment.name if environment else name
        folders = [path.name for path in environments.folder_of("").glob("*") if path.is_dir()]
        name = choose("environment", name, folders)
        environments.remove(name)
        print(f"Removed {name}")
