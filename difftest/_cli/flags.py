"""Options that several commands share. None means that the user left one out."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from difftest._checks import check_names


def _option(panel: str, help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


_WHAT, _HOW, _KNOWN = "What to compare", "How to run", "What counts as new"

Selection = Annotated[
    list[str] | None,
    Argument(
        metavar="[OP | GLOB | FILE.py | FILE.jsonl]...",
        help="Default: the quick tier of the catalogue.",
        show_default=False,
    ),
]
All = Annotated[bool | None, _option(_WHAT, "Every op in the catalogue.", "--all")]
Backends = Annotated[
    list[str] | None,
    _option(
        _WHAT,
        "Of ms, mindtorch, torch, mint, numpy, or a version such as ms@2.7.0. Default: the first three.",
        metavar="LIST",
    ),
]
Devices = Annotated[
    list[str] | None, _option(_WHAT, "Of cpu, gpu, ascend. Default: all present.", metavar="LIST")
]
Modes = Annotated[
    list[str] | None, _option(_WHAT, "Of eager, graph, lax, pijit. Default: all.", metavar="LIST")
]
Checks = Annotated[
    list[str] | None,
    _option(_WHAT, f"Of {', '.join(check_names())}. Default: all.", metavar="LIST"),
]
Dtypes = Annotated[list[str] | None, _option(_WHAT, "Such as float32,int64. Default: all.", metavar="LIST")]
Reference = Annotated[
    str | None, _option(_WHAT, "Default: torch if listed, else the first backend.", metavar="BACKEND")
]
NoSelfCheck = Annotated[
    bool, _option(_WHAT, "Do not test the reference's own other modes and devices.", "--no-self-check")
]
Seed = Annotated[int | None, _option(_WHAT, "Seeds the samples and cotangents. Default: 0.", metavar="N")]
Thorough = Annotated[bool | None, _option(_WHAT, "Every sample in the compiled modes too.", "--thorough")]
Cases = Annotated[
    list[Path] | None, _option(_WHAT, "Load a case file without selecting its cases.", metavar="FILE.py")
]
Shard = Annotated[
    str | None, _option(_WHAT, "Run part I of N; `difftest merge` joins the parts.", metavar="I/N")
]

NoKnown = Annotated[bool, _option(_KNOWN, "Report known differences as new.", "--no-known")]
KnownFiles = Annotated[
    list[Path] | None, _option(_KNOWN, "More known differences.", "--known", metavar="FILE.toml")
]

Out = Annotated[
    Path | None, _option(_HOW, "The run's folder. Default: a new one in difftest-runs/.", metavar="DIR")
]
Jobs = Annotated[int | None, _option(_HOW, "Default: as many as the cores and memory allow.", metavar="N")]
Timeout = Annotated[float | None, _option(_HOW, "For one call. Default: 20.", metavar="SECONDS")]
Pythons = Annotated[list[str] | None, _option(_HOW, "A backend's interpreter.", metavar="BACKEND=PATH")]
NoInstall = Annotated[bool, _option(_HOW, "Never build an environment.", "--no-install")]
Inductor = Annotated[bool | None, _option(_HOW, "Compile torch with Inductor, not aot_eager.", "--inductor")]
FrameworkThreads = Annotated[
    bool, _option(_HOW, "Keep the frameworks' own threading.", "--framework-threads")
]
NoBatch = Annotated[bool, _option(_HOW, "Compile each call alone.", "--no-batch")]
Verbose = Annotated[bool | None, _option(_HOW, "Show the frameworks' logs.", "--verbose", "-v")]

# Each flag that switches an option off, and that option.
_NEGATIONS = {
    "no_known": "known",
    "no_self_check": "self_check",
    "no_install": "install",
    "no_batch": "batch",
    "no_triage": "triage",
    "framework_threads": "tuned",
}


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments as options."""
    plain = {
        name: value
        for name, value in arguments.items()
        if name not in _NEGATIONS and value not in (None, [], ())
    }
    return plain | {option: False for flag, option in _NEGATIONS.items() if arguments.get(flag)}
