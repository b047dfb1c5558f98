"""The command that runs one finding again."""

from pathlib import Path

from difftest._data.commands import command_line
from difftest._data.findings import Finding
from difftest._data.options import OFF_FLAGS, Options, Trait
from difftest._report.text import shown_path


def rerun_command(finding: Finding, run_folder: Path, options: Options) -> str:
    """The command, which is empty for a recorded backend, since that is on another machine."""
    flags = rerun_flags(finding, options)
    calls = shown_path(run_folder / finding.call_file)
    return command_line(["difftest", "run", calls, *flags]) if flags else ""


def rerun_flags(finding: Finding, options: Options) -> list[str]:
    backend, device, mode = finding.place
    if backend not in options.backends:
        return []
    backends = list(dict.fromkeys((backend, options.reference)))
    checks = finding.detail["together"]["checks"] if "together" in finding.detail else [finding.check]
    words = ["--backends", ",".join(backends), "--devices", device]
    words += ["--modes", mode, "--checks", ",".join(checks)]
    if options.reference != "torch" or "@" in backend:
        words += ["--reference", options.reference]
    for path in options.case_files:
        words += ["--cases", shown_path(path)]
    for name in filter(options.python.get, backends):
        words += ["--python", f"{name}={options.python[name]}"]
    repeated = options.having(Trait.REPEATED).items()
    changed = {name: value for name, value in repeated if value != getattr(Options, name)}
    switches = [name for name, value in changed.items() if isinstance(value, bool)]
    words += [word for name in changed if name not in switches for word in (f"--{name}", str(changed[name]))]
    return words + [f"--{OFF_FLAGS.get(name, name)}" for name in switches]
