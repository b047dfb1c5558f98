"""Ways to declare a command's parameters, and the flags for a run's options, which several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from difftest._checks import check_names
from difftest._data.options import OFF_FLAGS, Options

_WHAT, _HOW, _KNOWN, EARLIER = "What to compare", "How to run", "What counts as new", "Earlier runs"
_BACKENDS = (
    "Of ms, mindtorch, torch, mint, mindnlp, numpy, or a version such as ms@2.7.0. Default: the first three."
)
Names = list[str] | None
Given = dict[str, Any]  # the options that the user gave, by their names in `Options`
_Function = Callable[..., None]


def argument(metavar: str, help: str = "") -> Any:
    return Argument(metavar=metavar, help=help, show_default=False)


def option(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, metavar=metavar or None, help=help, **settings)


def switch(name: str, help: str, **settings: Any) -> Any:
    return option("", help, name, **settings)


class _Flag(NamedTuple):
    panel: str
    help: str
    metavar: str = ""
    type: Any = bool
    names: tuple[str, ...] = ()  # where they do not follow from the option's own name


# By the option that each sets, in the order of the help pages.
_FLAGS = {
    "all": _Flag(_WHAT, "Every op in the catalogue."),
    "backends": _Flag(_WHAT, _BACKENDS, "LIST", Names),
    "devices": _Flag(_WHAT, "Of cpu, gpu, ascend. Default: all present.", "LIST", Names),
    "modes": _Flag(_WHAT, "Of eager, graph, lax, pijit. Default: all.", "LIST", Names),
    "checks": _Flag(_WHAT, f"Of {', '.join(check_names())}. Default: all.", "LIST", Names),
    "dtypes": _Flag(_WHAT, "Such as float32,int64. Default: all.", "LIST", Names),
    "reference": _Flag(_WHAT, "Default: torch if listed, else the first backend.", "BACKEND", str),
    "self_check": _Flag(_WHAT, "Do not test the reference: its other modes and devices, or its values."),
    "seed": _Flag(_WHAT, "Seeds the samples and cotangents. Default: 0.", "N", int),
    "thorough": _Flag(_WHAT, "Every sample in the compiled modes too."),
    "depth": _Flag(_WHAT, "Leave out the deep samples, and further derivatives."),
    "cases": _Flag(_WHAT, "Load a case file without selecting its cases.", "FILE.py", list[Path]),
    "shard": _Flag(_WHAT, "Run part I of N; `difftest merge` joins the parts.", "I/N", str),
    "known": _Flag(_KNOWN, "Report known differences as new."),
    "known_files": _Flag(_KNOWN, "More known differences.", "FILE.toml", list[Path], ("--known",)),
    "out": _Flag(_HOW, "The run's folder. Default: a new one in difftest-runs/.", "DIR", Path),
    "jobs": _Flag(_HOW, "Default: as many as the cores and memory allow.", "N", int),
    "workers_per_card": _Flag(_HOW, "Default: 2 on a GPU, 1 on Ascend.", "N", int),
    "timeout": _Flag(_HOW, "For one call. Default: 20.", "SECONDS", float),
    "python": _Flag(_HOW, "A backend's interpreter.", "BACKEND=PATH", Names),
    "install": _Flag(_HOW, "Never build an environment."),
    "inductor": _Flag(_HOW, "Compile torch with Inductor, not aot_eager."),
    "tuned": _Flag(_HOW, "Keep the frameworks' own threading."),
    "batch": _Flag(_HOW, "Compile each call alone."),
    "cache": _Flag(_HOW, "Neither take nor keep the reference's outcomes."),
    "verbose": _Flag(_HOW, "Show the frameworks' logs.", names=("--verbose", "-v")),
    "triage": _Flag(_HOW, "Do not confirm, shrink or write scripts."),
    "shrink_seconds": _Flag(_HOW, "For each finding. Default: 2.", "SECONDS", float),
    "scheduler": _Flag(_HOW, "Run on this Dask cluster.", "ADDRESS", str),
    "baseline": _Flag(EARLIER, "Fail only on what this run did not have.", "DIR", Path),
    "against": _Flag(EARLIER, "Replay and judge this recording.", "DIR", Path),
}
_OPS = "[OP | GLOB | FILE.py | FILE.jsonl]..."
Selection = Annotated[Names, argument(_OPS, "Default: the quick tier of the catalogue.")]
EVERY = " ".join(_FLAGS)


def taking(names: str, **helps: str) -> Callable[[_Function], _Function]:
    """Gives a command the flags of the named options. Those named as keywords get that help text.

    The command's first parameter then receives the options that the user gave, with those among its own parameters.
    """
    shared = [_parameter(name, helps.get(name)) for name in _FLAGS if name in (*names.split(), *helps)]

    def decorate(command: _Function) -> _Function:
        _, *own = inspect.signature(command).parameters.values()

        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            given = {
                name: False if name in OFF_FLAGS else value
                for name, value in arguments.items()
                if name in vars(Options()) and value not in (None, [], ())
            }
            command(given, **{parameter.name: arguments[parameter.name] for parameter in own})

        parameters = [*shared, *(parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own)]
        vars(with_flags)["__signature__"] = inspect.Signature(parameters)
        return with_flags

    return decorate


def _parameter(name: str, help: str | None) -> inspect.Parameter:
    flag = _FLAGS[name]
    names = flag.names or [f"--{OFF_FLAGS.get(name, name).replace('_', '-')}"]
    declared = option(flag.metavar, help or flag.help, *names, rich_help_panel=flag.panel, show_default=False)
    annotation = Annotated[flag.type | None, declared]  # type: ignore[name-defined]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
