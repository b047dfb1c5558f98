"""Mutation operators over a port's source, which know no model.

An operator gets a node, and yields the source of each node that could stand in its place by mistake.
"""

import ast
import re
from dataclasses import dataclass

_SIMILAR_LAYERS = {
    "nn.ReLU": ["nn.ReLU6()", "nn.LeakyReLU(0.01)"],
    "nn.LeakyReLU": ["nn.ReLU()"],
    "nn.GELU": ["nn.ReLU()", "nn.FastGelu()"],
    "nn.SiLU": ["nn.GELU()", "nn.HSwish()"],
    "nn.Tanh": ["nn.Hardtanh()", "nn.Identity()"],
}
_SIMILAR_ACTIVATIONS = {
    "ops.silu": "ops.gelu",
    "ops.sigmoid": "ops.hardsigmoid",
    "ops.tanh": "ops.hardtanh",
    "ops.softmax": "ops.log_softmax",
}
_SIMILAR_FUNCTIONS = {
    "ops.sum": "ops.mean",
    "ops.mean": "ops.sum",
    "ops.rsqrt": "ops.sqrt",
    "ops.cos": "ops.sin",
    "ops.sin": "ops.cos",
    "nn.AvgPool2d": "nn.MaxPool2d",
    "nn.MaxPool2d": "nn.AvgPool2d",
}
_SIMILAR_DROPOUTS = {
    "nn.Dropout": "nn.Dropout1d",
    "nn.Dropout2d": "nn.Dropout",
    "ops.dropout": "ops.dropout1d",
}
_SIMILAR_OPTIMIZERS = {"optim.AdamW": "optim.Adam", "optim.Adam": "optim.AdamW"}
_OTHER_OPERATOR = {ast.Add: "-", ast.Sub: "+", ast.Mult: "+", ast.Div: "*"}
_OTHER_COMPARISONS = {ast.Gt: [">=", "<"], ast.GtE: [">", "<"], ast.Eq: ["!="]}


@dataclass(frozen=True)
class Mutant:
    operator: str
    function: str  # the function that holds the site
    lines: range  # of the statement that holds the site, in the right port
    layer: str  # in `__init__`, the path from `self` to the layer whose making is changed
    change: str
    source: str


def _text(node):
    return f"({ast.unparse(node)})"


def _callee(node):
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _call(name, args, keywords=()):
    return f"{name}({', '.join(map(ast.unparse, [*args, *keywords]))})"


def _renamed(node, table):
    if _callee(node) in table:
        yield _call(table[_callee(node)], node.args, node.keywords)


def _is_layer_call(node):
    """A bare name is a layer in a loop, or a function of the port's own."""
    return re.fullmatch(r"(self\.)?\w+", _callee(node))


def _is_dropout(node):
    return _callee(node) in ("self.dropout", "ops.dropout")


def _is_binary(node, *operators):
    return isinstance(node, ast.BinOp) and isinstance(node.op, operators)


def constant(node):
    if not (isinstance(node, ast.Constant) and type(node.value) is float):
        return
    if 0.5 < node.value < 1:
        # A momentum may be meant in the opposite sense, or be a little nearer to 1.
        yield from (f"{1 - node.value:.6g}", f"{(1 + node.value) / 2:.6g}")
    else:
        yield repr(float(f"{node.value * (10 if node.value < 0.005 else 2) or 0.01:.6g}"))


def axis_or_index(node):
    if isinstance(node, ast.Constant) and type(node.value) is int and not isinstance(node.parent, ast.List):
        counts_from_the_end = isinstance(node.parent, ast.UnaryOp)
        yield str(node.value + 1 if counts_from_the_end or not node.value else node.value - 1)


def default_left_out(node):
    for keyword in node.keywords if isinstance(node, ast.Call) else ():
        if keyword.arg != "dtype":
            yield _call(_callee(node), node.args, [other for other in node.keywords if other is not keyword])
    if "padding=" in ast.unparse(node) and _callee(node).startswith("nn.Conv"):
        yield _call(_callee(node), node.args, [one for one in node.keywords if not one.arg.startswith("pad")])


def activation(node):
    yield from _SIMILAR_LAYERS.get(_callee(node), ())
    yield from _renamed(node, _SIMILAR_ACTIVATIONS)


def function(node):
    if _callee(node) in ("ops.sum", "ops.mean"):
        # The two spell their keywords differently.
        yield _call(_SIMILAR_FUNCTIONS[_callee(node)], [*node.args, *(one.value for one in node.keywords)])
    else:
        yield from _renamed(node, _SIMILAR_FUNCTIONS)


def operator(node):
    if _is_binary(node, *_OTHER_OPERATOR):
        yield f"{_text(node.left)} {_OTHER_OPERATOR[type(node.op)]} {_text(node.right)}"
    if isinstance(node, ast.UnaryOp) and not isinstance(node.operand, ast.Constant):
        yield _text(node.operand)


def term_dropped(node):
    if _is_binary(node, ast.Add, ast.Sub, ast.Mult, ast.Div):
        yield from map(_text, (part for part in (node.left, node.right) if not _is_literal(part)))


def call_dropped(node):
    takes_input_first = _is_layer_call(node) or re.fullmatch(r"ops\.\w+", _callee(node))
    if takes_input_first and node.args and not _is_literal(node.args[0]) and not _is_dropout(node):
        yield _text(node.args[0])


def arguments_swapped(node):
    items = node.args if isinstance(node, ast.Call) else node.elts if isinstance(node, ast.Tuple) else []
    is_shape_or_index = isinstance(node.parent, ast.Subscript) or "shape" in ast.unparse(node.parent)
    if len(items) > 1 and not is_shape_or_index and not any(map(_is_literal, items[-2:])):
        swapped = [*items[:-2], items[-1], items[-2]]
        yield _call(_callee(node), swapped, getattr(node, "keywords", ()))
    if _is_binary(node, ast.Sub):
        yield f"{_text(node.right)} - {_text(node.left)}"


def _is_literal(node):
    """Whether it names only constants, which the ports spell in capitals."""
    return all(
        part.id.isupper() or part.id == "math" for part in ast.walk(node) if isinstance(part, ast.Name)
    )


def layout(node):
    if _callee(node).endswith(".swapaxes"):
        yield _text(node.func.value)
    if _callee(node).endswith(".swapaxes") and _callee(node.func.value).endswith(".reshape"):
        # Reshaping straight to the final shape gives that shape, with the elements in another order.
        yield f"{_text(node.func.value)}.reshape({_text(node)}.shape)"
    if _callee(node) == "ops.repeat_elements":
        yield "ops.cat([{}] * {}, {})".format(*map(_text, node.args))
    if _callee(node) == "ops.tile":
        yield "ops.repeat_elements({}, {}[-1], -1)".format(*map(_text, node.args))


def mask(node):
    for other in _OTHER_COMPARISONS.get(type(node.ops[0]), ()) if isinstance(node, ast.Compare) else ():
        yield f"{_text(node.left)} {other} {_text(node.comparators[0])}"
    if _callee(node) == "ops.logical_or":
        yield from (*map(_text, node.args), _call("ops.logical_and", node.args))
    if isinstance(node, ast.Name) and node.id == "MASKED":
        yield from ("-1.0", "-10.0")
    if isinstance(node, ast.Subscript) and ast.unparse(node).endswith("None, :]"):
        # The mask hides queries, and not keys.
        yield f"{_text(node)}.swapaxes(-1, -2)"


def stop_gradient(node):
    is_operand = _is_binary(node.parent, ast.Add, ast.Mult) and isinstance(node, (ast.Name, ast.Attribute))
    if _is_layer_call(node) or (is_operand and not _is_literal(node)):
        yield f"ops.stop_gradient({_text(node)})"


def scale(node):
    if isinstance(node.parent, (ast.Assign, ast.Return)) and node is node.parent.value:
        yield f"{_text(node)} * 1.01"


def dropout(node):
    if _is_dropout(node):
        yield _text(node.args[0])
    if isinstance(node, ast.Name) and node.id == "DROPOUT":
        yield from ("1.5 * DROPOUT", "1 - DROPOUT")
    if isinstance(node, ast.Attribute) and node.attr == "training":
        yield from ("False", "not self.training")
    if _callee(node) == "nn.Dropout":
        yield _call("nn.Dropout", [keyword.value for keyword in node.keywords])
    yield from _renamed(node, _SIMILAR_DROPOUTS)
    # It moves before the call that feeds it, or after the sum that it feeds.
    if _is_dropout(node) and isinstance(inner := node.args[0], ast.Call) and inner.args:
        moved = ast.parse(_call(_callee(node), inner.args[:1], node.keywords), mode="eval").body
        yield _call(_callee(inner), [moved, *inner.args[1:]], inner.keywords)
    if _is_binary(node, ast.Add) and _is_dropout(node.left):
        total = ast.BinOp(node.left.args[0], node.op, node.right)
        yield _call(_callee(node.left), [total], node.left.keywords)


def untied(node):
    is_assigned = isinstance(node.parent, ast.Assign) and node is node.parent.value
    if is_assigned and isinstance(node, ast.Attribute):
        yield _text(node.parent.targets[0])


def optimizer(node):
    yield from constant(node)
    yield from default_left_out(node)
    yield from _renamed(node, _SIMILAR_OPTIMIZERS)
    if _callee(node) in ("optim.SGD", "optim.Adam"):
        # The classes of `nn` take like settings, and treat some of them differently.
        names = {"lr": "learning_rate"}
        keywords = [
            ast.keyword(names.get(one.arg, one.arg), one.value) for one in node.keywords if one.arg != "betas"
        ]
        yield _call(_callee(node).replace("optim", "nn"), node.args, keywords)
    if _callee(node) == "optim.AdamW":
        rate = next(keyword.value for keyword in node.keywords if keyword.arg == "lr")
        yield _call("nn.AdamWeightDecay", [*node.args, rate])
    if isinstance(node, ast.Constant) and type(node.value) is float and isinstance(node.parent, ast.Dict):
        yield "0.0"


_IN_CONSTRUCTORS = (dropout, constant, default_left_out, activation, function, untied)
_IN_RUNNING_CODE = (
    *(dropout, mask, constant, axis_or_index, default_left_out, activation, function, operator),
    *(term_dropped, call_dropped, arguments_swapped, layout, stop_gradient, scale),
)
_BY_FUNCTION = {"__init__": _IN_CONSTRUCTORS, "make_optimizer": (optimizer,), "make_model": ()}
OPERATORS = {
    mutate.__name__.replace("_", " ") for mutate in (*_IN_CONSTRUCTORS, *_IN_RUNNING_CODE, optimizer)
}


def _ancestors(node):
    while node := node.parent:
        yield node


def _layer(node, statement):
    """The path from `self` to the layer that the statement makes, or changes, at this node."""
    if not isinstance(statement, ast.Assign):
        return ""
    path = ast.unparse(statement.targets[0]).split(".")[1:]
    if _callee(statement.value) == "nn.SequentialCell" and node is not statement.value:
        part = next(part for part in (node, *_ancestors(node)) if part.parent is statement.value)
        return f"{path[0]}.{statement.value.args.index(part)}"
    return path[0] if isinstance(statement.value, ast.Call) or len(path) > 1 else ""


def _replaced(source, node, text):
    lines = source.encode().splitlines(keepends=True)
    start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
    end = sum(map(len, lines[: node.end_lineno - 1])) + node.end_col_offset
    spliced = source.encode()[:start] + f"({text})".encode() + source.encode()[end:]
    return ast.unparse(ast.parse(spliced)) + "\n"


def mutants_of(source):
    """Every operator at every site where it fits. Of several mutants with one source, only the first is given."""
    tree = ast.parse(source)
    tree.parent, seen = None, {ast.unparse(tree) + "\n"}
    for parent in ast.walk(tree):
        for child in ast.iter_child_nodes(parent):
            child.parent = parent
    for holder in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        nodes = (node for line in holder.body for node in ast.walk(line) if isinstance(node, ast.expr))
        for node in nodes:
            statement = next(part for part in _ancestors(node) if isinstance(part, ast.stmt))
            for mutate in _BY_FUNCTION.get(holder.name, _IN_RUNNING_CODE):
                for text in mutate(node):
                    if (mutated := _replaced(source, node, text)) in seen:
                        continue
                    seen.add(mutated)
                    yield Mutant(
                        mutate.__name__.replace("_", " "),
                        holder.name,
                        range(statement.lineno, statement.end_lineno + 1),
                        _layer(node, statement) if holder.name == "__init__" else "",
                        f"line {node.lineno}: {ast.unparse(node)} -> {ast.unparse(ast.parse(text))}",
                        mutated,
                    )
