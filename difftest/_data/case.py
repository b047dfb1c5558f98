"""A case: one op's samples, its spellings on each backend, and how its results compare."""

from __future__ import annotations

import ast
import copy
import hashlib
import inspect
import math
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, cast

import numpy as np

from difftest._data import syntax
from difftest._data.calls import Call, is_layer, op_arguments

RULES = ("close", "elementwise", "equal", "exact", "random")
SHARING = ("same", "optional", "unspecified")
# Given a backend, one of its databases and an op, this returns the op's calls, or none if the backend is not installed.
Borrow = Callable[[str, str, str], list[Call]]


@dataclass(frozen=True)
class Context:
    """What a family knows while it makes a case's samples."""

    name: str  # the case's
    op: str
    seed: int
    thorough: bool
    borrow: Borrow
    deep: bool = False  # whether the run takes the case's deep samples

    def rng(self, *labels: object) -> np.random.Generator:
        """Seeded by the run's seed, the case and the labels alone, so that nothing else changes a sample."""
        digest = hashlib.sha256(repr((self.seed, self.name, *labels)).encode()).digest()
        return np.random.default_rng(int.from_bytes(digest[:8], "little"))


# A family of samples is a list of such functions.
Samples = Callable[[Context], Iterable[Call]]


@dataclass(frozen=True)
class Spelling:
    """A spelling for only the calls that `when` accepts. It gets the call's arguments."""

    text: str
    when: Callable[..., object]


@dataclass(frozen=True)
class Raises:
    """Declares that `backend` raises `type`, with `message` as its first line; `...` there is any text."""

    backend: str
    type: str
    message: str
    check: str = "output"
    spelling: str | None = None
    when: Callable[..., object] | None = None


@dataclass(frozen=True)
class Captures:
    """What the `capture` check expects of `backend`, or of every backend, in place of the reference's stats."""

    graphs: int = 1
    breaks: int = 0
    backend: str | None = None


class Case:
    """One op's declaration. Further keywords name a backend and give its spellings."""

    def __init__(
        self,
        name: str,
        samples: Samples | Sequence[Samples] = (),
        *,
        op: str | None = None,
        params: str = "",
        function: Callable[..., Any] | str | None = None,
        compare: str = "close",
        promise: Callable[..., Any] | None = None,
        grad: bool | str = True,
        ties: bool = False,
        defaults: dict[str, Any] | None = None,
        raises: Sequence[Raises] = (),
        captures: Sequence[Captures] = (),
        vmap: bool = False,
        dynamic: bool = False,
        quick: bool = True,
        random: Callable[..., object] | None = None,
        conventional_grad: bool = False,
        normwise: bool = False,
        sharing: str = "",
        formula: str = "",
        compiled: bool = True,
        deep: bool | Sequence[Samples] = True,
        reference: str = "",
        longest: int | None = None,
        **spellings: str | Spelling | Sequence[str | Spelling] | Callable[..., Any] | None,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z_][\w.]*(:[\w.]+)?", name):
            raise ValueError(f"a case's name is like 'lerp' or 'max:dim', not {name!r}")
        if compare not in RULES:
            raise ValueError(f"compare is one of {', '.join(RULES)}, not {compare!r}")
        if sharing and sharing not in SHARING:
            raise ValueError(f"sharing is one of {', '.join(SHARING)}, not {sharing!r}")
        if longest is not None and (type(longest) is not int or longest < 64):
            raise ValueError(f"longest is a whole number from 64 on, not {longest!r}")
        self.name = name
        self.label = name.partition(":")[0]
        self.op = op or self.label
        self.samples: tuple[Samples, ...] = (samples,) if callable(samples) else tuple(samples)
        if not all(map(callable, self.samples)):
            raise ValueError("samples come from difftest.families, such as sample(array([1, 2]))")
        self.function, function_params = _function_source(function) if function else ("", "")
        self.params = params or function_params
        self.compare = compare
        self.promise = promise
        self.promise_source = _promise_source(promise) if promise else ""
        self.grad = grad is not False and compare != "random"
        self.through = grad if isinstance(grad, str) else ""
        self.ties = ties
        self.normwise = normwise
        self.sharing = sharing  # if it is empty, the catalogue decides
        self.defaults = defaults or {}
        self.raises = tuple(raises)
        self.captures = tuple(captures)
        self.vmap = vmap
        self.dynamic = dynamic
        self.quick = quick
        self.compiled = compiled
        self.is_deepened = deep is not False
        self.deep: tuple[Samples, ...] = () if isinstance(deep, bool) else tuple(deep)
        self.reference = reference
        self.longest = longest
        self.of_steps: dict[str, Case] = {}  # for a program, the cases of its steps by name
        # The function as it is written for a backend that lacks PyTorch's API.
        self.own_functions = {
            backend: _function_source(cast(Any, given))[0]
            for backend, given in spellings.items()
            if inspect.isfunction(given) or (isinstance(given, str) and given.lstrip().startswith("def "))
        }
        spellings.update(dict.fromkeys(self.own_functions, "op"))
        self.spellings = {backend: _listed(backend, given) for backend, given in spellings.items()}
        self.formula = formula and str(_listed("formula", formula)[0])
        self.origin = _declaring_line()
        self.folder = os.path.dirname(os.path.abspath(self.origin.rpartition(":")[0]))
        self.family = ""  # the catalogue's module that holds it
        self.conventional_grad = conventional_grad
        signature(self.params)
        self._random, self._deterministic = random, self
        if random:
            # The promise is for the calls that `random` accepts. The others compare as `compare` says.
            self._deterministic = plain = copy.copy(self)
            plain._random, plain.promise, plain.promise_source = None, None, ""
            self.compare, self.grad = "random", False

    def __repr__(self) -> str:
        return f"Case({self.name!r})"

    @cached_property
    def named_dtypes(self) -> frozenset[str]:
        """The dtypes that its author wrote out, or float32 if all come from the default lists of families."""
        context = Context(self.name, self.op, 0, False, lambda *_: [])
        calls = (call for family in self.samples for call in family(context))
        return frozenset(
            {call.dtype for call in calls if call.dtype and not call.default_dtype} or {"float32"}
        )

    @property
    def must_be_exact(self) -> bool:
        return self.compare in ("equal", "exact")

    @property
    def works_by_element(self) -> bool:
        """Whether each element of an output or a gradient stands by itself, whatever the others are."""
        return (self.compare == "elementwise" or self.must_be_exact) and self.promise is None


# Users see the class `Case`, so what only difftest asks of a case is in the functions below.


def case_for(case: Case, call: Call) -> Case:
    """The case as it applies to one call. A random op's call may be deterministic, as dropout's is in eval mode."""
    return case if _accepts(case._random, call) else case._deterministic


def is_random(case: Case, call: Call) -> bool:
    return case_for(case, call).compare == "random"


def spellings_of(case: Case, backend: str, call: Call) -> list[str]:
    """The call's spellings. An empty one means the op's own name, and an empty list that the backend lacks the op."""
    if backend not in case.spellings:
        return [""]
    given = case.spellings[backend]
    texts = [
        spelling.text if isinstance(spelling, Spelling) else spelling
        for spelling in given
        if not isinstance(spelling, Spelling) or _accepts(spelling.when, call)
    ]
    return texts if texts or not given else [""]


def declared_error(case: Case, backend: str, spelling: str, check: str, call: Call) -> Raises | None:
    for declared in case.raises:
        in_scope = (declared.backend, declared.check) == (backend, check)
        if in_scope and declared.spelling in (None, spelling) and _accepts(declared.when, call):
            return declared
    return None


def matches_error(declared: Raises, error_type: str, message: str) -> bool:
    pattern = ".*".join(map(re.escape, declared.message.strip().split("...")))
    first_line = next((line.strip() for line in message.splitlines() if line.strip("- ")), "")
    # Graph mode puts the message in single quotes.
    return error_type == declared.type and bool(re.fullmatch(f"{pattern}|'{pattern}'", first_line))


def with_defaults(case: Case, call: Call) -> Call | None:
    """The call with PyTorch's defaults spelled out, if it omits any of the case's `defaults`."""
    if not case.defaults:
        return None
    args, kwargs = op_arguments(call)
    try:
        given = bind(case.params, args, kwargs) if case.params else kwargs
    except TypeError:
        return None
    omitted = {name: value for name, value in case.defaults.items() if name not in given}
    fuller = {**kwargs, **omitted}
    spelled_out = replace(call, kwargs={**call.kwargs, "options": fuller} if is_layer(call.op) else fuller)
    return spelled_out if omitted else None


@cache
def signature(params: str) -> inspect.Signature:
    # Evaluating is safe here, because `params` comes from a case file, which is code already.
    return inspect.signature(eval(f"lambda {params}: None", {"inf": math.inf}))


def bind(params: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a call gives, by name."""
    return dict(signature(params).bind(*args, **kwargs).arguments)


def _declaring_line() -> str:
    """The nearest caller outside difftest: families make cases on their caller's behalf."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "difftest":
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


@cache
def _promise_source(promise: Callable[..., Any]) -> str:
    """Dozens of cases share one promise, and every command makes them all."""
    return "\n".join(_sources(promise).values())


def _sources(function: Callable[..., Any], found: dict[Any, str] | None = None) -> dict[Any, str]:
    """The source of a promise, then that of each plain function that it calls, for a script to copy."""
    found = {} if found is None else found
    found[function] = textwrap.dedent(inspect.getsource(function))
    for name in re.findall(r"(?<![.\w])(\w+)\(", found[function]):
        helper = getattr(function, "__globals__", {}).get(name)
        if inspect.isfunction(helper) and helper.__name__ == name and helper not in found:
            _sources(helper, found)
    return found


def _accepts(when: Callable[..., object] | None, call: Call) -> bool:
    if when is None:
        return True
    args, kwargs = call.arguments
    try:
        inspect.signature(when).bind(*args, **kwargs)
    except TypeError:
        return False
    return bool(when(*args, **kwargs))


def _listed(backend: str, given: Any) -> tuple[str | Spelling, ...]:
    listed = () if given is None else tuple(given) if isinstance(given, (list, tuple)) else (given,)
    for spelling in listed:
        text = spelling.text if isinstance(spelling, Spelling) else spelling
        if not isinstance(text, str):
            raise ValueError(f"{backend}= is not an option of Case, and {spelling!r} is not a spelling")
        try:
            syntax.parse_expression(text)
        except SyntaxError as error:
            raise ValueError(f"the spelling {text!r} is not a Python expression: {error.msg}") from None
    return listed


def _function_source(function: Callable[..., Any] | str) -> tuple[str, str]:
    """The function as `op`, and its parameters. A first parameter `torch` becomes the backend's module."""
    source = function if isinstance(function, str) else inspect.getsource(function)
    node = syntax.parse(textwrap.dedent(source)).body[0]
    if not isinstance(node, ast.FunctionDef):
        raise ValueError("a function case needs a def: MindSpore's graph parser rejects most lambdas")
    if node.args.args and node.args.args[0].arg == "torch":
        del node.args.args[0]
    for argument in (*node.args.args, *node.args.kwonlyargs):
        argument.annotation = None
    if ast.get_docstring(node) is not None:
        del node.body[0]
    node.name, node.decorator_list, node.returns = "op", [], None
    return ast.unparse(node), ast.unparse(node.args)
