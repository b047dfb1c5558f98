"""A call as one expression, in a backend's spelling."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from difftest._data import syntax
from difftest._data.arrays import Array
from difftest._data.calls import ALIAS, PROGRAM, Call, Ref, is_optimizer, op_arguments
from difftest._data.case import bind, signature
from difftest._data.errors import Unsupported
from difftest._data.steps import Step
from difftest._source.literals import literal, tuple_of
from difftest.adapter import Adapter

NUMBER = "k"  # the parameter that takes the numbers of a call's `again`
_BINARY = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# Operators are written as users write them, since the compilers treat syntax and dunder calls differently.
_OPERATORS = {
    **{name: f"a {symbol} b" for name, symbol in {**_BINARY, **_COMPARISONS}.items()},
    **{f"r{name}": f"b {symbol} a" for name, symbol in _BINARY.items()},
    **{f"i{name}": f"a {symbol}= b; a" for name, symbol in _BINARY.items()},
    "neg": "-a",
    "pos": "+a",
    "invert": "~a",
    "abs": "abs(a)",
    "getitem": "a[b]",
    "setitem": "a[b] = c; a",
}
_ATTRIBUTES = ("Tensor.T", "Tensor.mT")


def input_names(start: int = 0) -> Iterator[str]:
    return (f"x{index}" for index in itertools.count(start))


def express(step: Step, adapter: Adapter, namespace: dict[str, Any], start: int = 0) -> tuple[str, str]:
    """The spelling used, and the expression. Statements may precede it, joined by semicolons.

    For a layer or an optimizer the expression constructs it. `namespace` holds what the backend's preamble defines.
    """
    call, names = step.call, input_names(start)
    if call.steps:
        return PROGRAM, _program(step, adapter, namespace, start)
    if start:
        call = call.mapped(lambda leaf: Ref(f"x{start + leaf.number}") if isinstance(leaf, Ref) else leaf)
    call = call.with_number(Ref(NUMBER)) if call.again else call

    def source(value: Any) -> str:
        return literal(value, names, adapter.dtype_source)

    positional, named = op_arguments(call)
    args = ["list(parameters)"] if is_optimizer(call.op) else [source(value) for value in positional]
    kwargs = {name: source(value) for name, value in named.items()}
    spelling = step.spelling or _by_name(step, adapter, namespace)
    if not _is_callable_name(spelling, step.params):
        return spelling, _fill(spelling, step.params, args, kwargs, source)
    if spelling.startswith("Tensor.__"):
        # A program may compute with plain numbers, as in `k + 0.5`.
        has_operand = _starts_with_a_value(call) or not call.arrays
        return spelling, _operator(spelling[9:-2], args, kwargs, has_operand)
    if spelling in _ATTRIBUTES:
        if kwargs or len(args) != 1 or not _starts_with_a_value(call):
            raise Unsupported("an attribute takes one tensor")
        return spelling, args[0] + spelling.removeprefix("Tensor")
    if spelling == "op":
        return "function", _invocation("op", args, kwargs)
    function = look_up(spelling, namespace)
    if function is None:
        raise Unsupported(f"there is no {spelling}")
    kwargs = adapter.keywords(function, kwargs)
    if spelling.startswith("Tensor."):
        if not _starts_with_a_value(call):
            raise Unsupported("a method needs a tensor as its first argument")
        return spelling, _invocation(f"{args[0]}.{spelling[7:]}", args[1:], kwargs)
    return spelling, _invocation(spelling, args, kwargs)


def statements(expression: str) -> list[str]:
    if ";" not in expression:
        return [expression]
    # The expression is parsed, since the semicolon may be inside a string argument.
    return [ast.unparse(statement) for statement in syntax.parse(expression).body]


def _program(program: Step, adapter: Adapter, namespace: dict[str, Any], start: int) -> str:
    def renamed(leaf: Any) -> Any:
        """Programs that share a function must not share names."""
        if not (start and isinstance(leaf, Ref)):
            return leaf
        return Ref(f"x{start + leaf.number}" if leaf.is_input else f"{leaf.name}_{start}")

    call, used, lines = program.call, program.call.used, []
    for index, step in enumerate(program.inner):
        own, result = replace(step.call.mapped(renamed), again=call.again), Ref(f"v{index}")
        is_alias = own.op == ALIAS
        expression = own.args[0].name if is_alias else express(replace(step, call=own), adapter, namespace)[1]
        *before, value = statements(expression)
        lines += [*before, f"{renamed(result).name} = {value}"] if result in used else before or [value]
    names = [renamed(ref).name for ref in call.returns]
    return "; ".join([*lines, names[0] if len(names) == 1 else tuple_of(names)])


def _starts_with_a_value(call: Call) -> bool:
    return bool(call.args) and isinstance(call.args[0], (Array, Ref))


def _by_name(step: Step, adapter: Adapter, namespace: dict[str, Any]) -> str:
    if step.function:
        if not adapter.torch_module:
            raise Unsupported("the function is written in PyTorch's spelling")
        return "op"
    for name in adapter.names(step.call.op):
        if name.startswith("Tensor.__") or name in _ATTRIBUTES or look_up(name, namespace) is not None:
            return name
    raise Unsupported(f"there is no {step.call.op}")


def look_up(spelling: str, namespace: dict[str, Any]) -> Any:
    """The function that a spelling starts with, if there is one."""
    first, *rest = spelling.lstrip("(").partition("(")[0].split(".")
    found = namespace.get(first)
    for name in rest:
        found = getattr(found, name, None)
    return found if callable(found) else None


@cache
def _is_callable_name(spelling: str, params: str) -> bool:
    """Whether the spelling is a plain callable, and not a template.

    `ops.lerp` and `ops.Lerp()` take the call's arguments as they come.
    """
    parts = spelling.removesuffix("()").split(".")
    # A method of one of the call's arguments, such as `input.clone()`, only looks like a name.
    return all(map(str.isidentifier, parts)) and parts[0] not in signature(params).parameters


def _invocation(function: str, args: list[str], kwargs: dict[str, str]) -> str:
    return f"{function}({', '.join([*args, *(f'{name}={value}' for name, value in kwargs.items())])})"


def _operator(name: str, args: list[str], kwargs: dict[str, str], has_operand: bool) -> str:
    template = _OPERATORS[name]
    operands = 3 if name == "setitem" else 1 if name in ("neg", "pos", "invert", "abs") else 2
    if kwargs or len(args) != operands or not has_operand:
        raise Unsupported(f"the operator takes a tensor and {operands - 1} more operands")
    tree = _Substitute(dict(zip("abc", args)), set()).visit(syntax.parse(template))
    return "; ".join(ast.unparse(statement) for statement in tree.body)


def _fill(
    template: str, params: str, args: list[str], kwargs: dict[str, str], source: Callable[[Any], str]
) -> str:
    if not params:
        raise ValueError(f"the spelling {template!r} names arguments, so the case needs params")
    try:
        given = bind(params, args, kwargs)
    except TypeError as error:
        raise Unsupported(f"the spelling takes ({params}): {error}", lacks="argument") from None
    tree = syntax.parse_expression(template)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    sources, omitted = {}, set()
    for name, parameter in signature(params).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            sources[name] = f"({''.join(f'{item}, ' for item in given.get(name, ()))})"
        elif name not in given:
            omitted.add(name)
            sources[name] = source(parameter.default)
        elif name in used:
            sources[name] = given[name]
        elif parameter.default is parameter.empty or given[name] != source(parameter.default):
            raise Unsupported(f"{template} has no argument for {name}", lacks="argument")
    return ast.unparse(_Substitute(sources, omitted).visit(tree))


class _Substitute(ast.NodeTransformer):
    def __init__(self, sources: dict[str, str], omitted: set[str]) -> None:
        self.sources, self.omitted = sources, omitted

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return syntax.parse_expression(self.sources[node.id]).body if node.id in self.sources else node

    def visit_keyword(self, node: ast.keyword) -> ast.AST | None:
        # What the call leaves out stays out, so that the backend's own default shows.
        if isinstance(node.value, ast.Name) and node.value.id in self.omitted:
            return None
        return self.generic_visit(node)

    # A template may compute with an argument, and nobody would write `2 or 0` or `not True`.

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Or) and len(node.values) == 2:
            with contextlib.suppress(ValueError):
                return node.values[not ast.literal_eval(node.values[0])]
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not) and isinstance(node.operand, ast.Constant):
            return ast.Constant(not node.operand.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if ast.unparse(node.func) == "len":
            with contextlib.suppress(ValueError, TypeError):
                return ast.Constant(len(ast.literal_eval(node.args[0])))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        index = node.slice
        if isinstance(index, ast.Tuple):
            index.elts = [_as_slice(item) for item in index.elts]
        node.slice = _as_slice(index)
        return node


def _as_slice(node: ast.expr) -> ast.expr:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "slice"):
        return node
    lower, upper, step = (None if ast.unparse(part) == "None" else part for part in node.args)
    return ast.Slice(lower, upper, step)
