"""Harmless rewrites of a port. Each gets source as `ast.unparse` writes it, and leaves it alone where it does not fit."""

import ast
import re
from functools import partial


def _transformed(change, source):
    """`change` gets each node, children first, and returns the node that takes its place or None."""

    class Transformer(ast.NodeTransformer):
        def visit(self, node):
            return change(self.generic_visit(node)) or node

    return ast.unparse(Transformer().visit(ast.parse(source))) + "\n"


def _calls_own_cell(node):
    return isinstance(node, ast.Call) and re.fullmatch(r"self\.\w+|layer", ast.unparse(node.func))


def _keywords_reversed(node):
    if _calls_own_cell(node):
        node.keywords.reverse()
    if isinstance(node, ast.FunctionDef) and node.name == "construct" and (count := len(node.args.defaults)):
        node.args.args[-count:] = reversed(node.args.args[-count:])


def _keywords_by_position(node):
    if _calls_own_cell(node) and all(one.arg != "need_weights" for one in node.keywords):
        node.args, node.keywords = [*node.args, *(one.value for one in node.keywords)], []


def _arithmetic_reordered(node):
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return ast.BinOp(node.left, ast.Mult(), ast.BinOp(ast.Constant(1.0), ast.Div(), node.right))
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Mult)):
        # Children then run in another order too.
        node.left, node.right = node.right, node.left


def _tuple_for_dataclass(source):
    fields = re.findall(r"(?m)^    (\w+): object$", source)
    for number, name in enumerate(fields):
        source = re.sub(rf"\b{name}=", "", source).replace(f"output.{name}", f"output[{number}]")
    return source.replace("return Output(", "return (")


def _mask_constant(value, source):
    return re.sub(r"(?m)^MASKED = .*$", f"MASKED = {value}", source)


def _edited(edits, source):
    if not all(old in source for old in edits):
        return source
    for old, new in edits.items():
        source = source.replace(old, new)
    return source


def _decorated(cell, source):
    return re.sub(
        rf"(?s)(class {cell}\(.*?)    def construct", r"\1    @ms.jit\n    def construct", source, count=1
    )


def _recomputed(name, source):
    return re.sub(rf"(?m)^        self\.{name} = .*\n", rf"\g<0>        self.{name}.recompute()\n", source)


_OF_ANY_MODEL = {
    "mask of -1e4": partial(_mask_constant, "-10000.0"),
    "mask of -65504": partial(_mask_constant, "-65504.0"),
    "keywords in another order": partial(_transformed, _keywords_reversed),
    "positional for keyword": partial(_transformed, _keywords_by_position),
    "tuple for dataclass": _tuple_for_dataclass,
    "arithmetic in another order": partial(_transformed, _arithmetic_reordered),
}
# The edits that need to know a model, each from the old text to the new.
_EDITS = {
    "llama": {
        "scale moved into a child": {
            " * HEAD ** (-0.5)": "",
            "self.q_proj = nn.Dense(": "self.q_proj = Scaled(",
            "class Attention(": (
                "class Scaled(nn.Dense):\n    def construct(self, x):\n"
                "        return super().construct(x) * HEAD ** (-0.5)\nclass Attention("
            ),
        },
        "fused module": {
            "self.act(self.gate_proj(x)) * self.up_proj(x)": (
                "(lambda gate, up: ops.silu(gate) * up)(*ops.chunk("
                "ops.dense(x, ops.cat((self.gate_proj.weight, self.up_proj.weight))), 2, -1))"
            ),
            "        self.act = nn.SiLU()\n": "",
        },
    },
    "bert": {
        "fused module": {
            "self.act(self.up(x))": "ops.gelu(self.up(x))",
            "        self.act = nn.GELU(approximate=False)\n": "",
        },
        "dropout as a layer": {
            "ops.dropout(self.ffn(x), p=DROPOUT, training=self.training)": "self.ffn_dropout(self.ffn(x))",
            "self.ffn = FeedForward()": "self.ffn, self.ffn_dropout = FeedForward(), nn.Dropout(p=DROPOUT)",
        },
    },
    "resnet": {
        "split module": {
            "        self.relu = nn.ReLU()\n": "        self.relu = nn.ReLU()\n        self.last_relu = nn.ReLU()\n",
            "return self.relu(": "return self.last_relu(",
        },
        # Without a group, this class does not decay the weights of a normalisation.
        "another optimizer class": {
            "optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=0.0001,": (
                "nn.SGD([{'params': parameters, 'weight_decay': 0.0001}], 0.1, momentum=0.9,"
            )
        },
    },
    "seq2seq": {
        "split module": {
            "ops.softmax(scores, 1)": "self.softmax(scores)",
            "        self.query = ": "        self.softmax = nn.Softmax(1)\n        self.query = ",
        }
    },
    "experts": {
        "scale moved out of a child": {
            ", ops.sum(load * ops.mean(shares, 0)) * EXPERTS)": ", ops.sum(load * ops.mean(shares, 0)))",
            "return (total, balance)": "return (total, balance * EXPERTS)",
        }
    },
    "vit": {
        "fused module": {"self.mlp(self.norm2(x))": "self.mlp[2](ops.gelu(self.mlp[0](self.norm2(x))))"},
    },
}
# The cell that is compiled, and the layer that is recomputed. MindSpore would draw a dropout in that layer anew.
_CELLS = {
    "llama": ("MLP", "attention"),
    "bert": ("FeedForward", "ffn"),
    "resnet": ("Block", "conv2"),
    "seq2seq": ("GRUCell", "cell"),
    "experts": ("Expert", "shared"),
    "vit": ("Block", "mlp"),
}


def rewrites_of(model):
    """By name, functions from source to source."""
    edited = {name: partial(_edited, edits) for name, edits in _EDITS[model].items()}
    cell, layer = _CELLS[model]
    return {
        **_OF_ANY_MODEL,
        **edited,
        "jit": partial(_decorated, cell),
        "recompute": partial(_recomputed, layer),
    }
