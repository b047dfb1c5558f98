"""The command that runs one finding again."""

import shlex
from pathlib import Path

from difftest._data.findings import Finding
from difftest._data.options import Options
from difftest._report.text import shown_path


def rerun_command(finding: Finding, run_folder: Path, options: Options) -> str:
    """There is none for a recorded backend, which is on another machine."""
    backend, device, mode = finding.place
    if backend not in options.backends:
        return ""
    backends = list(dict.fromkeys((backend, options.reference)))
    checks = finding.detail["together"]["checks"] if "together" in finding.detail else [finding.check]
    words = ["difftest", "run", shown_path(run_folder / "findings" / finding.id / "call.jsonl")]
    words += ["--backends", ",".join(backends), "--devices", device]
    words += ["--modes", mode, "--checks", ",".join(checks)]
    if options.reference != "torch" or "@" in backend:
        words += ["--reference", options.reference]
    for path in options.case_files:
        words += ["--cases", shown_path(path)]
    for name in filter(options.python.get, backends):
        words += ["--python", f"{name}={options.python[name]}"]
    for name in ("seed", "timeout"):
        if getattr(options, name) != getattr(Options, name):
            words += [f"--{name}", str(getattr(options, name))]
    words += ["--no-known"] * (not options.known) + ["--inductor"] * options.inductor
    return shlex.join(words + ["--framework-threads"] * (not options.tuned))
