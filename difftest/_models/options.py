"""What `difftest model` is asked to do, checked before anything starts."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from difftest._data.commands import command_line
from difftest._data.errors import UsageError, choose, read_text
from difftest._data.options import Options
from difftest._models.libraries import DTYPES, NamedModels, named_models
from difftest._report.text import shown_path
from difftest._run.options import configured, resolve
from difftest._workers import backends
from difftest._workers.packages import is_path, name_of, requirement

MAX_STEPS, _STEPS = 1000, 3
Models = str | os.PathLike[str] | Iterable[str]  # a file, or named architectures
_TIMEOUT = 600.0  # for one pass through the model
Pairs = Mapping[str, Any] | Iterable[str] | str | None
Requirements = Mapping[str, Iterable[str] | str] | Iterable[str] | str
# No requirement has a lone `=` after its name, and no URL after an `@` is only a version.
_FOR_ONE_BACKEND = re.compile(r"\s*([\w.-]+(?:@v?\d[\w.+-]*)?)\s*=(?!=)\s*(.*)", re.DOTALL)
_EVERY_BACKEND = ""


@dataclass(frozen=True)
class ModelOptions:
    file: str
    ports: dict[str, str]  # by backend
    renames: dict[str, str]
    packages: dict[str, list[str]]  # by the backend that `--with` names
    steps: int
    run: Options
    stand_ins: bool = False
    # For named architectures, `file` and the ports from libraries are written for each class, whose `name` is then set.
    named: NamedModels | None = None
    port_libraries: dict[str, str] = field(default_factory=dict)  # by backend
    name: str = ""
    forward_only: bool = False
    export: str = ""  # the checkpoint's absolute path
    exporting: str = ""  # the backend whose port it is for

    def command(self, backend: str, mode: str, name: str = "") -> str:
        """Runs one backend again, and of named architectures only the class `name`."""
        words = ["difftest", "model", f"{self.named.prefix}:{name}" if self.named else shown_path(self.file)]
        words += (
            ["--port", f"{backend}={self.port_libraries[backend]}"] if backend in self.port_libraries else []
        )
        words += ["--port", f"{backend}={shown_path(self.ports[backend])}"] if backend in self.ports else []
        words += ["--backends", ",".join(dict.fromkeys([backend, self.run.reference])), "--modes", mode]
        words += ["--steps", str(self.steps), *(["--seed", str(self.run.seed)] if self.run.seed else [])]
        words += ["--forward-only"] * self.forward_only
        if self.named:
            words += ["--dtype", self.named.dtype] * (self.named.dtype != DTYPES[0])
            source = (
                shown_path(self.named.pretrained)
                if os.path.isabs(self.named.pretrained)
                else self.named.pretrained
            )
            words += ["--pretrained", source] * bool(source)
        words += ["--stand-ins"] * (self.stand_ins and not self.named)
        for pair in self.renames.items() if backend in {*self.ports, *self.port_libraries} else ():
            words += ["--map", "=".join(pair)]
        owners = {*_owners(backend), *_owners(self.run.reference)}
        for owner in filter(owners.__contains__, self.packages):
            for package in self.packages[owner]:
                words += ["--with", f"{owner}={package}" if owner else package]
        return command_line(words)

    def packages_for(self, backend: str) -> list[str]:
        """What is asked of a package for this backend replaces what is asked of it for all."""
        chosen: list[str] = []
        for owner in _owners(backend):
            own = self.packages.get(owner, [])
            chosen = [package for package in chosen if name_of(package) not in map(name_of, own)] + own
        return chosen


def model_options(
    models: Models,
    port: Pairs,
    renames: Pairs,
    packages: Requirements,
    steps: int | None,
    given: Mapping[str, Any],
    *,
    dtype: str | None = None,
    pretrained: str | os.PathLike[str] | None = None,
    stand_ins: bool = False,
    forward_only: bool = False,
    export: str | os.PathLike[str] | None = None,
) -> ModelOptions:
    texts = [os.fspath(model) for model in ([models] if isinstance(models, (str, os.PathLike)) else models)]
    named = named_models(texts, dtype, os.fspath(pretrained or ""))
    # A named architecture has no optimizer to judge.
    steps = (0 if named else _STEPS) if steps is None else steps
    if type(steps) is not int or not 0 <= steps <= MAX_STEPS:
        raise UsageError(f"steps is a whole number from 0 to {MAX_STEPS}, not {steps!r}")
    aliases = configured().adapters
    pairs = _pairs(port, "--port takes BACKEND=FILE, such as ms=port.py")
    files = {backends.canonical_name(name, aliases): _port(path, named) for name, path in pairs.items()}
    others = [backends.with_role("reference")] if named else _running_pytorchs_code()
    defaults = {"modes": "eager", "timeout": _TIMEOUT, "backends": [*files, *others]}
    given = {name: value for name, value in given.items() if value is not None}
    selection = (
        [f"{named.prefix}:{pattern}" for pattern in named.patterns] if named else [_python_file(texts[0])]
    )
    run = resolve({**defaults, **given, "selection": selection})
    # The truth comes from PyTorch, whether or not it is listed.
    if backends.find(run.reference, None, run.adapters).kind != (
        reference := backends.with_role("reference")
    ):
        run = resolve({"reference": reference}, run)
    if named and run.backends == (run.reference,) and set(run.modes) == {"eager"}:
        raise UsageError(f"there is nothing to compare with {run.reference}; add {_ways_to_test(named)}")
    ports = _ports(files, run)
    mapped = _pairs(renames, "--map takes PYTORCH_PATH=PORT_PATH, such as blocks.*.mlp=layers.*.ffn")
    if mapped and not ports:
        raise UsageError("--map names paths in a port, and there is no --port")
    libraries = {backend: port for backend, port in ports.items() if not os.path.isabs(port)}
    own = {backend: port for backend, port in ports.items() if backend not in libraries}
    file, added = "" if named else run.selection[0], _packages(packages, run)
    asked = ModelOptions(
        file,
        own,
        mapped,
        added,
        steps,
        run,
        stand_ins or bool(named),
        named,
        libraries,
        forward_only=forward_only,
    )
    return asked if export is None else _with_export(asked, Path(export).expanduser(), list(ports))


def _with_export(asked: ModelOptions, path: Path, ported: list[str]) -> ModelOptions:
    kits = {name: backends.find(name, None, asked.run.adapters).adapter.models for name in ported}
    suffixes = {name: kit.checkpoints for name, kit in kits.items() if kit and kit.checkpoints}
    if not suffixes:
        raise UsageError("--export writes a checkpoint for a port, so it needs --port ms=FILE")
    backend, own = next(iter(suffixes.items()))
    if path.suffix not in own:
        raise UsageError(f"--export takes a file that ends in {' or '.join(own)}, not {path}")
    if asked.named and not asked.named.pretrained:
        raise UsageError("--export needs --pretrained here, since a tiny model's weights are random")
    return replace(asked, export=os.path.abspath(path), exporting=backend)


def _port(given: str, named: NamedModels | None) -> str:
    """The absolute path of a file, or the name of a library of ports."""
    if named and not given.lower().endswith(".py"):
        return choose("library of ports", given, named.library.ports)
    return _python_file(given)


def _ways_to_test(named: NamedModels) -> str:
    ports = [f"--port ms={port}" for port in named.library.ports]
    return " or ".join([*ports, "--backends with one that runs PyTorch's code, such as mindnlp,torch"])


def _owners(backend: str) -> list[str]:
    """The names under which `--with` reaches a backend, the widest first. Packages for `ms` serve `ms@2.7.0` too."""
    return list(dict.fromkeys([_EVERY_BACKEND, backend.partition("@")[0], backend]))


def _packages(given: Requirements, run: Options) -> dict[str, list[str]]:
    def listed(texts: Iterable[str] | str) -> Iterable[str]:
        return [texts] if isinstance(texts, str) else texts

    if isinstance(given, Mapping):
        given = [f"{owner}={text}" for owner, texts in given.items() for text in listed(texts)]
    packages: dict[str, list[str]] = {}
    for text in listed(given):
        named = None if is_path(text) else _FOR_ONE_BACKEND.fullmatch(text)
        owner, package = named.groups() if named else (_EVERY_BACKEND, text)
        if named and re.fullmatch(r"(\d+\.[\w.+*]*|\d*)", package) and not is_path(package):
            raise UsageError(
                f"--with takes PACKAGE==VERSION or BACKEND=PACKAGE, such as ms=mindone==0.5.0, not {text!r}"
            )
        owner = owner and backends.canonical_name(owner, run.adapters)
        if not any(owner in _owners(name) for name in run.backends):
            raise UsageError(
                f"--with names {owner}, which is not among the backends: {', '.join(run.backends)}"
            )
        packages.setdefault(owner, []).append(requirement(package))
    return packages


def _running_pytorchs_code() -> list[str]:
    adapters = {name: backends.adapter_class(name) for name in backends.entry_points()}
    kits = {name: adapter.models for name, adapter in adapters.items() if adapter.default}
    return [name for name, kit in kits.items() if kit and not kit.ported]


def _ports(files: Mapping[str, str], run: Options) -> dict[str, str]:
    """By backend. A port for `ms` serves `ms@2.7.0` too."""
    targets = [name for name in run.backends if name != run.reference]
    for name in files.keys() - {*targets, *(target.partition("@")[0] for target in targets)}:
        raise UsageError(
            f"--port names {name}, which is not among the backends that are compared with {run.reference}"
        )
    ports = {name: path for name in targets if (path := files.get(name) or files.get(name.partition("@")[0]))}
    for name in targets:
        kit = backends.find(name, None, run.adapters).adapter.models
        if kit is None:
            raise UsageError(f"the backend {name} does not run models")
        if kit.ported and name not in ports:
            raise UsageError(
                f"{name} cannot run PyTorch's code; name your port of the model with --port {name}=FILE"
            )
    return ports


def _pairs(given: Pairs, usage: str) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {str(name).strip(): os.fspath(value) for name, value in given.items()}
    pairs: dict[str, str] = {}
    for text in [given] if isinstance(given, str) else given or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise UsageError(f"{usage}, not {text!r}")
        if pairs.setdefault(name, value) != value:
            raise UsageError(f"{name} is given twice, as {pairs[name]} and as {value}")
    return pairs


def _python_file(given: str | os.PathLike[str]) -> str:
    path = Path(given).expanduser()
    if path.suffix.lower() != ".py":
        raise UsageError(f"{path}: a model is a Python file that defines make_model()")
    try:
        compile(read_text(path), str(path), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise UsageError(f"{path}:{error.lineno or 1}: {error.msg}") from None
    return os.path.abspath(path)
