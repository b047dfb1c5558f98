"""The available cases: those of installed catalogues, and the user's."""

import copy
import fnmatch
import importlib
import pkgutil
import runpy
import sys
import tomllib
import traceback
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from difftest._data.callfile import check_layer, check_optimizer
from difftest._data.calls import ALIAS, PROGRAM, Call, is_layer, is_optimizer
from difftest._data.case import Case
from difftest._data.errors import UsageError, choose, read_text, unknown
from difftest._data.op_names import op_names
from difftest._workers.backends import adapter_class, entry_points

_PROGRAM = Case(PROGRAM)


@cache
def packages() -> list[ModuleType]:
    return [point.load() for point in metadata.entry_points(group="difftest.cases")]


def _hooks(name: str) -> list[Any]:
    return [getattr(package, name) for package in packages() if hasattr(package, name)]


def _completed(case: Case, family: str = "") -> Case:
    """Gives the case what the catalogues know of it, where it declares nothing itself."""
    for variant in (case, case._deterministic):
        variant.family = variant.family or family
        variant.conventional_grad = variant.conventional_grad or _stops_gradient(case.function)
        for hook in _hooks("sharing"):
            variant.sharing = variant.sharing or hook(case.op)
    return case


def _stops_gradient(source: str) -> bool:
    return any(hook(source) for hook in _hooks("stops_gradient"))


def shipped_rule_files(folder: Literal["known", "deliberate"] = "known") -> list[Path]:
    return [
        path for package in packages() for path in sorted(Path(package.__path__[0], folder).glob("*.toml"))
    ]


@cache
def retired_spellings() -> dict[str, list[str]]:
    files = (Path(package.__path__[0], "retired_spellings.toml") for package in packages())
    found = filter(Path.exists, files)
    return {name: texts for path in found for name, texts in tomllib.loads(read_text(path)).items()}


def cases_in(namespace: Mapping[str, Any]) -> list[Case]:
    public = [value for name, value in namespace.items() if not name.startswith("_")]
    found = [item for value in public for item in (value if isinstance(value, (list, tuple)) else [value])]
    return list(dict.fromkeys(item for item in found if isinstance(item, Case)))


@cache
def shipped_cases() -> dict[str, Case]:
    cases: dict[str, Case] = {}
    for package in packages():
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith("_"):
                for case in cases_in(vars(importlib.import_module(f"{package.__name__}.{module.name}"))):
                    cases.setdefault(case.name, _completed(case, module.name))
        for case in cases.values() if hasattr(package, "deep_samples") else ():
            case.deep += tuple(package.deep_samples(case.name))
    return cases


def load_case_file(path: Path, may_be_empty: bool = False) -> list[Case]:
    read_text(path)
    # The file's own folder is importable, as for a script, and gains no __pycache__.
    sys.path.insert(0, str(path.parent))
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        cases = cases_in(runpy.run_path(str(path), run_name=f"difftest_user_{path.stem}"))
    except SyntaxError as error:
        raise UsageError(f"{error.filename or path}:{error.lineno or 1}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        raise UsageError(f"{path}:{lines[-1] if lines else 1}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(str(path.parent))
        sys.dont_write_bytecode = writes_bytecode
    if not cases and not may_be_empty:
        raise UsageError(f"{path}:1: the file has no case; assign a Case to a name at its top level")
    check_cases(cases)
    return cases


def check_cases(cases: Iterable[Case]) -> None:
    seen: set[str] = set()
    for case in cases:
        for backend in {
            *case.spellings,
            *(declared.backend for declared in case.raises),
        } - entry_points().keys():
            raise UsageError(f"{case.origin}: {unknown('backend or option', backend, entry_points())}")
        if case.name in seen:
            raise UsageError(f"{case.origin}: there is already a case named {case.name!r}")
        if not case.samples:
            raise UsageError(f"{case.origin}: the case {case.name!r} has no samples")
        if case.op not in op_names() and not case.function and not case.spellings:
            raise UsageError(f"{case.origin}: {unknown('op', case.op, op_names())}")
        seen.add(case.name)


def why_no_step(case: Case) -> str:
    """Why the case's op cannot be a step of a program, or nothing if it can."""
    if case.function or case.reference or is_layer(case.op) or is_optimizer(case.op):
        return f"a step is a function, a method or an operator of PyTorch's, and {case.op} is not"
    # No `promise` is checked inside a program. An op whose promise only settles ties needs none on other values.
    if case.compare == "random" or (case.promise and case.compare == "close"):
        return f"{case.op} has more than one right result, so no program can be judged on it"
    return ""


class Catalogue:
    """The cases of one run, by name. A user's case replaces a shipped one of the same name."""

    def __init__(self, own: Iterable[Case] = ()) -> None:
        self._own = {case.name: _completed(case) for case in own}
        self._made: dict[str, Case] = {}

    @cached_property
    def cases(self) -> dict[str, Case]:
        return {**shipped_cases(), **self._own}

    def select(self, pattern: str) -> list[Case]:
        if set("*?[") & set(pattern):
            if not (matching := fnmatch.filter(self.cases, pattern.removeprefix("torch."))):
                raise UsageError(f"no op matches {pattern!r}; `difftest list` shows the catalogue")
            return [self.cases[name] for name in matching]
        name = self._name(pattern)
        named = [case for case in self.cases.values() if name in (case.name, case.label)]
        return named or [self._fallback(name)]

    def resolve(self, call: Call) -> Call:
        """Checks a call from a file, and puts its op's name in its proper form."""
        if call.steps:
            return replace(
                call, steps=tuple(self._resolve_step(*numbered) for numbered in enumerate(call.steps, 1))
            )
        if call.case:
            case = self.cases[choose("case", call.case, self.cases)]
            named = self._name(call.op) if call.op != case.op else case.op
            if named not in (case.op, case.name, case.label):
                own = [other.name for other in self.cases.values() if other.op == named]
                others = f"its cases are {', '.join(own)}" if own else "leave the case out"
                raise UsageError(f"the case {case.name} is for the op {case.op}, not {named}; {others}")
            call = replace(call, op=case.op, case=case.name)
        else:
            name = self._name(call.op)
            if name in self.cases and self.cases[name].op != name:
                call = replace(call, op=self.cases[name].op, case=name)
            elif name != call.op:
                call = replace(call, op=name)
        check_layer(call)
        check_optimizer(call)
        return replace(call, spelling=self._spelling(call)) if call.spelling.strip() else call

    def _spelling(self, call: Call) -> str:
        """Checks the call's spelling. A retired one, which an earlier release wrote, is accepted and means the case's first."""
        case = self.case_of(call)
        given = (spelling for listed in case.spellings.values() for spelling in listed)
        own = [spelling if isinstance(spelling, str) else spelling.text for spelling in given]
        own += ["function"] if case.function else []
        if call.spelling in own or call.spelling in retired_spellings().get(case.name, ()):
            return call.spelling
        # Results name the function that a backend found by the op's name, so a call file may name that too.
        by_name = (name for kind in entry_points() for name in adapter_class(kind)().names(case.op))
        return choose(f"spelling of {case.name}", call.spelling, filter(None, [*own, *by_name]))

    def _resolve_step(self, number: int, step: Call) -> Call:
        try:
            step = step if step.op == ALIAS else self.resolve(step)
            if reason := why_no_step(self.case_of(step)):
                raise UsageError(reason)
        except UsageError as error:
            raise UsageError(f"step {number}: {error}") from None
        return step

    def case_of(self, call: Call) -> Case:
        if call.steps:
            cases = {step.case or step.op: self.case_of(step) for step in call.steps}
            program = copy.copy(_PROGRAM)
            program.of_steps = cases
            program.conventional_grad = any(
                case.conventional_grad or _stops_gradient(case.op) for case in cases.values()
            )
            return program
        if call.op == ALIAS:
            return _PROGRAM
        return self.cases.get(call.case or call.op) or self._fallback(call.op)

    def _name(self, given: str) -> str:
        if given in self.cases or given in op_names():
            return given
        name = given.strip().removeprefix("torch.")
        name = f"nn.functional.{name[2:]}" if name.startswith("F.") else name
        return choose("op", name, (known for known in self.names() if known != PROGRAM))

    def names(self) -> Iterator[str]:
        yield from (*self.cases, PROGRAM)
        yield from (case.label for case in self.cases.values())
        yield from sorted(op_names())

    def _fallback(self, op: str) -> Case:
        if op not in self._made:
            makers = _hooks("fallback")
            self._made[op] = _completed(makers[0](op) if makers else Case(op))
        return self._made[op]
