"""Declares stand-ins, and decides for each call whether one runs or the real op does."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Callable, TypeVar

import mindspore as ms

from .arguments import Invalid, Unhandled

Op = Callable[..., Any]
# Calls the op that it is given, with arguments made from a 2 by 2 float32 tensor.
Trial = Callable[[Op, Any], Any]
Function = TypeVar("Function", bound=Op)

# Layers and composite functions keep their own references to the ops that they call.
_HOLDERS = ("mindspore.mint", "mindspore.nn", "mindspore.ops")


@dataclass(frozen=True)
class StandIn:
    name: str
    op: str
    function: Op
    trial: Trial | None
    applies: Callable[..., bool] | None


@dataclass
class _State:
    installed: bool = False
    in_use: frozenset[str] = frozenset()
    called: dict[str, bool] = field(default_factory=dict)
    bypassed: bool = False


STAND_INS: dict[str, StandIn] = {}
# For each op, the primitives that layers call in its place, and how many of their arguments are the op's.
_PRIMITIVES: dict[str, dict[str, int | None]] = {}
_state = _State()


def stand_in(
    *ops: str, trial: Trial | None, only: tuple[str, Callable[..., bool]] | None = None
) -> Callable[[Function], Function]:
    """Declares a function to be the stand-in of these ops, which are named from the module `mindspore`.

    An op whose kernel exists but can be wrong has no `trial`. `only` has a label and a test of the arguments, for a
    stand-in that takes just some calls.
    """

    def declare(function: Function) -> Function:
        for op in ops:
            if find(op) is not None:  # An op that this release lacks is missing on every device.
                name = f"{op}({only[0]})" if only else op
                STAND_INS[name] = StandIn(name, op, function, trial, only[1] if only else None)
        return function

    return declare


def reached_through(op: str, *primitives: str, arguments: int | None = None) -> None:
    """Declares primitives whose arguments, or the first few of them, are those of an op."""
    _PRIMITIVES.setdefault(op, {}).update(dict.fromkeys(primitives, arguments))


def find(op: str) -> Any:
    """What this name means now, or None."""
    return functools.reduce(lambda owner, name: getattr(owner, name, None), op.split("."), ms)


def real(op: str) -> Op:
    """The real op, for a stand-in to call."""
    return lambda *args, **kwargs: find(op)(*args, **kwargs)


@contextmanager
def real_ops() -> Iterator[None]:
    """Makes every dispatcher call its real op, and record nothing."""
    before, _state.bypassed = _state.bypassed, True
    try:
        yield
    finally:
        _state.bypassed = before


def install() -> None:
    """Puts a dispatcher wherever a port can reach an op that has a stand-in. It runs no op."""
    if _state.installed:
        return
    _state.installed = True
    by_op: dict[str, list[StandIn]] = {}
    for each in STAND_INS.values():
        by_op.setdefault(each.op, []).append(each)
    # A function can have several names. It gets one dispatcher, with the stand-ins of them all.
    functions: dict[int, tuple[Op, list[StandIn]]] = {}
    for op, candidates in by_op.items():
        owner, _, name = op.rpartition(".")
        original = find(op)
        if inspect.isclass(find(owner)):
            setattr(find(owner), name, _dispatcher(original, candidates))
        else:
            functions.setdefault(id(original), (original, []))[1].extend(candidates)
        for primitive, arguments in _PRIMITIVES.get(op, {}).items():
            _dispatch_primitive(primitive, candidates, arguments)
    _replace_everywhere({key: _dispatcher(*function) for key, function in functions.items()})


def use(names: Iterable[str]) -> None:
    """Makes exactly these stand-ins run from now on, and forgets which ops were called."""
    chosen = frozenset(names)
    if unknown := chosen - STAND_INS.keys():
        raise ValueError(f"There is no stand-in named {', '.join(sorted(unknown))}.")
    install()
    _state.in_use, _state.called = chosen, {}


def called() -> dict[str, bool]:
    """The stand-ins that could have taken a call since `use`, and whether each did."""
    return dict(sorted(_state.called.items()))


def _replace_everywhere(dispatchers: dict[int, Op]) -> None:
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(_HOLDERS):
            names = vars(module)
            names.update({name: dispatchers[id(v)] for name, v in names.items() if id(v) in dispatchers})


def _dispatch_primitive(name: str, candidates: list[StandIn], arguments: int | None) -> None:
    primitive = getattr(importlib.import_module("mindspore.ops.auto_generate"), name, None)
    if primitive is not None:
        taken = slice(1, None if arguments is None else 1 + arguments)
        primitive.__call__ = _dispatcher(primitive.__call__, candidates, taken)


def _dispatcher(original: Op, candidates: list[StandIn], taken: slice = slice(None)) -> Op:
    # MindSpore's compiler follows `__wrapped__`, and so compiles the real op.
    @functools.wraps(original)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if not _state.bypassed:
            fitting = [c for c in candidates if c.applies is None or c.applies(*args[taken], **kwargs)]
            for candidate in fitting:
                if candidate.name in _state.in_use:
                    return _run(candidate, args[taken], kwargs)
            for candidate in fitting:
                _state.called[candidate.name] = False
        return original(*args, **kwargs)

    return dispatch


def _run(chosen: StandIn, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _state.called[chosen.name] = True
    try:
        with real_ops():
            return chosen.function(*args, **kwargs)
    except Unhandled as error:
        raise Unhandled(f"The stand-in for {chosen.op} does not handle {error}.") from None
    except Invalid as error:
        raise ValueError(f"For {chosen.op}, {error}.") from None
