"""Changes to source that keep its comments."""

from __future__ import annotations

import ast
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Mapping

from difftest._data import syntax
from difftest._data.arrays import DTYPES
from difftest.adapter import Adapter


def rewritten(source: str, rule: Callable[[ast.AST], str | None]) -> str:
    """The source with other text for each outermost expression or parameter for which the rule has some."""

    def changes(node: ast.AST) -> Iterator[tuple[ast.expr | ast.arg, str]]:
        if isinstance(node, (ast.expr, ast.arg)) and (text := rule(node)) is not None:
            yield node, text
        elif not isinstance(node, ast.JoinedStr):  # Before Python 3.12 its parts have no true positions.
            for child in ast.iter_child_nodes(node):
                yield from changes(child)

    # Columns count bytes.
    data = source.encode()
    starts = [0, 0, *itertools.accumulate(map(len, data.splitlines(keepends=True)))]
    spans = (
        (
            starts[node.lineno] + node.col_offset,
            starts[node.end_lineno or 0] + (node.end_col_offset or 0),
            text,
        )
        for node, text in changes(syntax.parse(source))
    )
    for start, end, text in sorted(spans, reverse=True):
        data = data[:start] + text.encode() + data[end:]
    return data.decode()


def substituted(source: str, replacements: Mapping[str, str]) -> str:
    """The keys are names, or subscripts of names such as `grads[0]`."""

    def rule(node: ast.AST) -> str | None:
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
            return replacements.get(ast.unparse(node))
        name = node.id if isinstance(node, ast.Name) else node.arg if isinstance(node, ast.arg) else ""
        return replacements.get(name)

    return re.sub(
        r"(?m)^def (\w+)\(",
        lambda match: f"def {replacements.get(match[1], match[1])}(",
        rewritten(source, rule),
    )


def inlined(source: str, function: str, spell: Callable[..., str | None]) -> str:
    """Replaces each call of the function by what `spell` makes of the source of its arguments."""

    def rule(node: ast.AST) -> str | None:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == function:
            return spell(*(inlined(ast.unparse(argument), function, spell) for argument in node.args))
        return None

    return rewritten(source, rule)


def with_one_call(expression: str) -> str:
    """For a spelling that makes a call again for each of its outputs: that call as a statement, and then the rest."""
    nodes = (node.value for node in ast.walk(syntax.parse(expression)) if isinstance(node, ast.Subscript))
    calls = [ast.unparse(node) for node in nodes if isinstance(node, ast.Call)]
    repeated = next((call for call in calls if calls.count(call) > 1), None)
    if repeated is None or ";" in expression:
        return expression
    rest = rewritten(expression, lambda node: "parts" if ast.unparse(node) == repeated else None)
    return f"parts = {repeated}; {rest}"


def with_plain_tensors(source: str, adapter: Adapter, has_bfloat16: bool) -> str:
    """The source with the framework's own calls in place of the preamble's `tensor` and `to_numpy`."""
    kit = adapter.scripts

    def made(values: str, dtype: str) -> str | None:
        name = dtype.strip("'")
        return kit.tensor.format(values=values, dtype=adapter.dtype_source(name)) if name in DTYPES else None

    def read(tensor: str) -> str:
        return kit.to_numpy.format(kit.widened.format(tensor) if has_bfloat16 else tensor)

    def as_a_method(node: ast.AST) -> str | None:
        if not (isinstance(node, ast.Call) and ast.unparse(node.func) == "Tensor.broadcast_to"):
            return None
        tensor, *shape = map(ast.unparse, node.args)
        return f"{tensor}.broadcast_to({', '.join(shape)})" if tensor.startswith("tensor(") else None

    return (
        inlined(inlined(rewritten(source, as_a_method), "tensor", made), "to_numpy", read)
        if kit.tensor
        else source
    )


def without_alias(source: str) -> str:
    """A worker's program without its name `run`, where that is only a second name for a function."""
    alias = re.search(r"(?m)^run = (\w+)\n", source)
    return substituted(source.replace(alias[0], ""), {"run": alias[1]}) if alias else source


def names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def without_unused(source: str) -> str:
    """Drops the functions and imports at the top level that nothing uses. Each statement must have its own lines.

    An import with a comment stays, since it is there for its effect.
    """
    tree, lines = syntax.parse(source), source.split("\n")
    read = {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}

    def is_used(alias: ast.alias) -> bool:
        # A submodule may be reached through another name of its package.
        package, _, module = (alias.asname or alias.name).rpartition(".")
        return module in (attributes if package else read)

    for node in reversed(tree.body):
        start, end = node.lineno - 1, node.end_lineno
        if isinstance(node, (ast.Import, ast.ImportFrom)) and "#" not in lines[start]:
            node.names = list(filter(is_used, node.names))
            lines[start:end] = [ast.unparse(node)] * bool(node.names)
        elif (name := _function_name(node)) and name not in read:
            while start and lines[start - 1].startswith("#"):
                start -= 1
            del lines[start:end]
    return source if lines == source.split("\n") else without_unused("\n".join(lines))


def _function_name(node: ast.stmt) -> str:
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
        return node.targets[0].id if isinstance(node.targets[0], ast.Name) else ""
    return node.name if isinstance(node, ast.FunctionDef) and not node.decorator_list else ""


def with_standard_imports_first(source: str) -> str:
    """Other imports keep their place, since a framework may need a setting before it is imported."""
    lines, first = source.split("\n"), list[str]()
    for node in reversed(syntax.parse(source).body):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            modules = (
                [node.module or ""] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
            )
            if all(module.partition(".")[0] in sys.stdlib_module_names for module in modules):
                first += lines[node.lineno - 1 : node.end_lineno]
                del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join([*first, *lines])
