"""The options of `run`, most of which other commands share. None means that the user left one out."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from difftest._checks import check_names

_WHAT, _HOW, _KNOWN, _EARLIER = "What to compare", "How to run", "What counts as new", "Earlier runs"
_BACKENDS = (
    "Of ms, mindtorch, torch, mint, mindnlp, numpy, or a version such as ms@2.7.0. Default: the first three."
)
_OPS, _QUICK_TIER = "[OP | GLOB | FILE.py | FILE.jsonl]...", "Default: the quick tier of the catalogue."
Names = list[str] | None


def _value(panel: str, metavar: str, help: str, *names: str) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


def _switch(panel: str, name: str, help: str, *more_names: str) -> Any:
    return Option(name, *more_names, help=help, rich_help_panel=panel, show_default=False)


Selection = Annotated[Names, Argument(metavar=_OPS, help=_QUICK_TIER, show_default=False)]
All = Annotated[bool | None, _switch(_WHAT, "--all", "Every op in the catalogue.")]
Backends = Annotated[Names, _value(_WHAT, "LIST", _BACKENDS)]
Devices = Annotated[Names, _value(_WHAT, "LIST", "Of cpu, gpu, ascend. Default: all present.")]
Modes = Annotated[Names, _value(_WHAT, "LIST", "Of eager, graph, lax, pijit. Default: all.")]
Checks = Annotated[Names, _value(_WHAT, "LIST", f"Of {', '.join(check_names())}. Default: all.")]
Dtypes = Annotated[Names, _value(_WHAT, "LIST", "Such as float32,int64. Default: all.")]
Reference = Annotated[
    str | None, _value(_WHAT, "BACKEND", "Default: torch if listed, else the first backend.")
]
NoSelfCheck = Annotated[
    bool,
    _switch(
        _WHAT, "--no-self-check", "Do not test the reference: its other modes and devices, or its values."
    ),
]
Seed = Annotated[int | None, _value(_WHAT, "N", "Seeds the samples and cotangents. Default: 0.")]
Thorough = Annotated[bool | None, _switch(_WHAT, "--thorough", "Every sample in the compiled modes too.")]
Shallow = Annotated[bool, _switch(_WHAT, "--shallow", "Leave out the deep samples, and further derivatives.")]
Cases = Annotated[
    list[Path] | None, _value(_WHAT, "FILE.py", "Load a case file without selecting its cases.")
]
Shard = Annotated[str | None, _value(_WHAT, "I/N", "Run part I of N; `difftest merge` joins the parts.")]

NoKnown = Annotated[bool, _switch(_KNOWN, "--no-known", "Report known differences as new.")]
KnownFiles = Annotated[list[Path] | None, _value(_KNOWN, "FILE.toml", "More known differences.", "--known")]

Out = Annotated[Path | None, _value(_HOW, "DIR", "The run's folder. Default: a new one in difftest-runs/.")]
Jobs = Annotated[int | None, _value(_HOW, "N", "Default: as many as the cores and memory allow.")]
WorkersPerCard = Annotated[int | None, _value(_HOW, "N", "Default: 2 on a GPU, 1 on Ascend.")]
Timeout = Annotated[float | None, _value(_HOW, "SECONDS", "For one call. Default: 20.")]
Pythons = Annotated[Names, _value(_HOW, "BACKEND=PATH", "A backend's interpreter.")]
NoInstall = Annotated[bool, _switch(_HOW, "--no-install", "Never build an environment.")]
Inductor = Annotated[bool | None, _switch(_HOW, "--inductor", "Compile torch with Inductor, not aot_eager.")]
FrameworkThreads = Annotated[
    bool, _switch(_HOW, "--framework-threads", "Keep the frameworks' own threading.")
]
NoBatch = Annotated[bool, _switch(_HOW, "--no-batch", "Compile each call alone.")]
NoCache = Annotated[bool, _switch(_HOW, "--no-cache", "Neither take nor keep the reference's outcomes.")]
Verbose = Annotated[bool | None, _switch(_HOW, "--verbose", "Show the frameworks' logs.", "-v")]
NoTriage = Annotated[bool, _switch(_HOW, "--no-triage", "Do not confirm, shrink or write reproducers.")]
ShrinkSeconds = Annotated[float | None, _value(_HOW, "SECONDS", "For each finding. Default: 2.")]
Scheduler = Annotated[str | None, _value(_HOW, "ADDRESS", "Run on this Dask cluster.")]

Baseline = Annotated[Path | None, _value(_EARLIER, "DIR", "Fail only on what this run did not have.")]
Against = Annotated[Path | None, _value(_EARLIER, "DIR", "Replay and judge this recording.")]
Resume = Annotated[bool, _switch(_EARLIER, "--resume", "Continue the run in --out, or the latest.")]
Failed = Annotated[
    bool, _switch(_EARLIER, "--failed", "Rerun the findings of the run in --out, or the latest.")
]

# Each flag that switches an option off, and that option.
_NEGATIONS = {
    "no_known": "known",
    "shallow": "depth",
    "no_self_check": "self_check",
    "no_install": "install",
    "no_batch": "batch",
    "no_cache": "cache",
    "no_triage": "triage",
    "framework_threads": "tuned",
}


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments as options."""
    present = {name: value for name, value in arguments.items() if value not in (None, [], ())}
    plain = {name: value for name, value in present.items() if name not in _NEGATIONS}
    return plain | {option: False for flag, option in _NEGATIONS.items() if arguments.get(flag)}
