"""Recurrent and attention layers, with copied weights and no dropout."""

from __future__ import annotations

from typing import Any

import numpy as np

from difftest import Case, array
from difftest_cases._layer_calls import Setup, Shapes, layer, x

_INPUT, _HIDDEN, _WIDTH = 2, 3, 4
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_NONLINEARITY = ", nonlinearity=nonlinearity"


def _gate_state(kind: str, width: int = _INPUT, suffix: str = "", bias: bool = True) -> Shapes:
    rows = _GATES[kind] * _HIDDEN
    shapes = {
        "weight_ih": (rows, width),
        "weight_hh": (rows, _HIDDEN),
        "bias_ih": (rows,),
        "bias_hh": (rows,),
    }
    return {name + suffix: shape for name, shape in shapes.items() if bias or name.startswith("weight")}


def _hidden(kind: str, *shape: int) -> Any:
    return (x(*shape, _HIDDEN), x(*shape, _HIDDEN)) if kind == "LSTM" else x(*shape, _HIDDEN)


def _recurrent(kind: str) -> Case:
    def setup(label: str, *hidden: Any, **options: Any) -> Setup:
        directions = ("", "_reverse") if options.get("bidirectional") else ("",)
        state: dict[str, tuple[int, ...]] = {}
        for depth in range(options.get("num_layers", 1)):
            width = _HIDDEN * len(directions) if depth else _INPUT
            for direction in directions:
                state |= _gate_state(kind, width, f"_l{depth}{direction}", options.get("bias", True))
        return Setup(label, (_INPUT, _HIDDEN), (x(3, 2, _INPUT), *hidden), state, options)

    simple = kind == "RNN"
    return layer(
        kind,
        setup("from-zeros"),
        setup("from-a-state", _hidden(kind, 1, 2)),
        setup("batch-first", batch_first=True),
        setup("no-bias", bias=False),
        setup("deep-bidirectional", num_layers=2, bidirectional=True),
        *([setup("relu", nonlinearity="relu")] if simple else []),
        longest=64,  # Each step of a sequence is a call of its own.
        params="input_size, hidden_size, num_layers=1, "
        + ("nonlinearity='tanh', " if simple else "")
        + "bias=True, batch_first=False, dropout=0.0, bidirectional=False",
        ms=f"nn.{kind}(input_size, hidden_size, num_layers=num_layers, has_bias=bias, dropout=dropout, "
        f"batch_first=batch_first, bidirectional=bidirectional{_NONLINEARITY if simple else ''})",
    )


def _cell(kind: str) -> Case:
    sizes, inputs, simple = (_INPUT, _HIDDEN), (x(2, _INPUT), _hidden(kind, 2)), kind == "RNN"
    return layer(
        f"{kind}Cell",
        Setup("step", sizes, inputs, _gate_state(kind)),
        Setup("no-bias", sizes, inputs, _gate_state(kind, bias=False), {"bias": False}),
        Setup("from-zeros", sizes, inputs[:1], _gate_state(kind)),
        params="input_size, hidden_size, bias=True" + (", nonlinearity='tanh'" if simple else ""),
        ms=f"nn.{kind}Cell(input_size, hidden_size, has_bias=bias{_NONLINEARITY if simple else ''})",
    )


recurrent = [make(kind) for make in (_recurrent, _cell) for kind in _GATES]


def _within(part: str, shapes: Shapes) -> Shapes:
    return {f"{part}.{name}": shape for name, shape in shapes.items()}


def _affine(part: str, *weight: int) -> Shapes:
    return _within(part, {"weight": weight, "bias": weight[:1]})


_OUT = _affine("out_proj", _WIDTH, _WIDTH)
_ATTENTION = {"in_proj_weight": (3 * _WIDTH, _WIDTH), "in_proj_bias": (3 * _WIDTH,), **_OUT}
_SEPARATE = {
    **{f"{name}_proj_weight": (_WIDTH, width) for name, width in zip("qkv", (_WIDTH, 3, 5), strict=True)},
    "in_proj_bias": (3 * _WIDTH,),
    **_OUT,
}
_QUERY, _MEMORY = x(3, 2, _WIDTH), x(5, 2, _WIDTH)
# No mask hides a whole row, whose attention would be undefined.
_PADDING = array([[0, 0, 0, 1, 1], [0, 0, 0, 0, 1]], "bool")
_CAUSAL = array(np.triu(np.ones((3, 3)), 1), "bool")
_HEADS = (_WIDTH, 2)

attention = layer(
    "MultiheadAttention",
    Setup("cross", _HEADS, (_QUERY, _MEMORY, _MEMORY), _ATTENTION),
    Setup("batch-first", _HEADS, (_QUERY,) * 3, _ATTENTION, {"batch_first": True}),
    Setup("padding", _HEADS, (_QUERY, _MEMORY, _MEMORY, _PADDING), _ATTENTION),
    Setup("causal", _HEADS, (_QUERY, _QUERY, _QUERY, None, True, _CAUSAL), _ATTENTION),
    Setup("no-weights", _HEADS, (_QUERY, _MEMORY, _MEMORY, None, False), _ATTENTION),
    Setup("other-widths", _HEADS, (_QUERY, x(5, 2, 3), x(5, 2, 5)), _SEPARATE, {"kdim": 3, "vdim": 5}),
    params="embed_dim, num_heads, dropout=0.0, bias=True, add_bias_kv=False, add_zero_attn=False, "
    "kdim=None, vdim=None, batch_first=False",
    ms="nn.MultiheadAttention(embed_dim, num_heads, dropout=dropout, has_bias=bias, add_bias_kv=add_bias_kv, "
    "add_zero_attn=add_zero_attn, kdim=kdim, vdim=vdim, batch_first=batch_first)",
)


def _transformer(kind: str, inputs: tuple[Any, ...], *attentions: str) -> Case:
    state = {**_affine("linear1", 6, _WIDTH), **_affine("linear2", _WIDTH, 6)}
    for name in attentions:
        state |= _within(name, _ATTENTION)
    for number in range(1, len(attentions) + 2):
        state |= _affine(f"norm{number}", _WIDTH)
    init = (*_HEADS, 6, 0.0)
    return layer(
        f"Transformer{kind}Layer",
        Setup("plain", init, inputs, state),
        Setup("causal", init, (*inputs, _CAUSAL), state),
        Setup("norm-first-gelu", init, inputs, state, {"norm_first": True, "activation": "gelu"}),
        Setup("dropout", (*_HEADS, 6, 0.5), inputs, state, training=False),
        ms=f"nn.Transformer{kind}Layer",
        longest=64,  # With weights of this size, a wider layer saturates.
    )


transformers = [
    _transformer("Encoder", (_QUERY,), "self_attn"),
    _transformer("Decoder", (_QUERY, _MEMORY), "self_attn", "multihead_attn"),
]
