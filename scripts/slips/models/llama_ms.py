"""llama.py on MindSpore."""

from dataclasses import dataclass

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.experimental import optim

DTYPE = ms.float32
MASKED = float(np.finfo(ms.dtype_to_nptype(DTYPE)).min)
VOCABULARY, LENGTH, WIDTH, HEADS, KV_HEADS, HEAD = 24, 6, 16, 4, 2, 4
LABELS = [[3, 17, 5, 9, 21, 2], [8, 1, 13, 6, -100, -100]]


@dataclass
class Output:
    logits: object
    hidden: object


class RMSNorm(nn.Cell):
    def __init__(self, eps=1e-6):
        super().__init__()
        self.weight = ms.Parameter(ops.ones(WIDTH, DTYPE))
        self.eps = eps

    def construct(self, x):
        wide = x.astype(ms.float32)
        wide = wide * ops.rsqrt(ops.mean(wide**2, -1, keep_dims=True) + self.eps)
        return self.weight * wide.astype(x.dtype)


class Rotary(nn.Cell):
    def construct(self, x, positions):
        frequencies = 1.0 / 10000.0 ** (ops.arange(0, HEAD, 2).astype(ms.float32) / HEAD)
        angles = positions.astype(ms.float32)[:, None] * frequencies
        angles = ops.tile(angles, (1, 2))
        return ops.cos(angles).astype(x.dtype), ops.sin(angles).astype(x.dtype)


def rotate(x, cos, sin):
    first, second = ops.chunk(x, 2, -1)
    return x * cos + ops.cat((-second, first), -1) * sin


class Attention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.q_proj = nn.Dense(WIDTH, HEADS * HEAD, has_bias=False)
        self.k_proj = nn.Dense(WIDTH, KV_HEADS * HEAD, has_bias=False)
        self.v_proj = nn.Dense(WIDTH, KV_HEADS * HEAD, has_bias=False)
        self.o_proj = nn.Dense(HEADS * HEAD, WIDTH, has_bias=False)

    def construct(self, x, mask=None, rotation=None):
        shape = (x.shape[0], LENGTH, -1, HEAD)
        cos, sin = rotation
        q = rotate(self.q_proj(x).reshape(shape).swapaxes(1, 2), cos, sin)
        k = rotate(self.k_proj(x).reshape(shape).swapaxes(1, 2), cos, sin)
        v = self.v_proj(x).reshape(shape).swapaxes(1, 2)
        k = ops.repeat_elements(k, HEADS // KV_HEADS, 1)
        v = ops.repeat_elements(v, HEADS // KV_HEADS, 1)
        scores = ops.matmul(q, k.swapaxes(2, 3)) * HEAD**-0.5 + mask
        weights = ops.softmax(scores.astype(ms.float32), -1).astype(x.dtype)
        return self.o_proj(ops.matmul(weights, v).swapaxes(1, 2).reshape(x.shape))


class MLP(nn.Cell):
    def __init__(self):
        super().__init__()
        self.gate_proj = nn.Dense(WIDTH, 24, has_bias=False)
        self.up_proj = nn.Dense(WIDTH, 24, has_bias=False)
        self.down_proj = nn.Dense(24, WIDTH, has_bias=False)
        self.act = nn.SiLU()

    def construct(self, x):
        return self.down_proj(self.act(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.input_norm = RMSNorm(eps=1e-5)
        self.attention = Attention()
        self.post_norm = RMSNorm(eps=1e-5)
        self.mlp = MLP()

    def construct(self, x, mask=None, rotation=None):
        x = x + self.attention(self.input_norm(x), mask=mask, rotation=rotation)
        return x + self.mlp(self.post_norm(x))


class Llama(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.rotary = Rotary()
        self.layers = nn.CellList([Layer(), Layer()])
        self.norm = RMSNorm(eps=1e-5)
        self.head = nn.Dense(WIDTH, VOCABULARY, has_bias=False)
        self.head.weight = self.embed.embedding_table

    def construct(self, input_ids=None, attention_mask=None):
        x = self.embed(input_ids)
        positions = ops.arange(LENGTH)
        future = positions[None, :] > positions[:, None]
        hidden = ops.logical_or(future, attention_mask[:, None, None, :] == 0)
        mask = ops.masked_fill(ops.zeros(hidden.shape, x.dtype), hidden, MASKED)
        rotation = self.rotary(x, positions)
        for layer in self.layers:
            x = layer(x, mask=mask, rotation=rotation)
        x = self.norm(x)
        return Output(logits=self.head(x), hidden=x)


def make_model():
    model = Llama()
    # An Embedding makes its table in float32, whatever its `dtype`.
    for weight in model.get_parameters():
        weight.set_dtype(DTYPE)
    return model


def loss(output):
    logits = output.logits.astype(ms.float32)[:, :-1].reshape(-1, VOCABULARY)
    return ops.cross_entropy(logits, ms.Tensor(LABELS, ms.int32)[:, 1:].reshape(-1), reduction="mean")


def make_optimizer(parameters):
    if ms.float16 == DTYPE:
        return optim.SGD(parameters, lr=0.05, momentum=0.9)
    return optim.AdamW(parameters, lr=3e-4, betas=(0.9, 0.95), eps=1e-8, weight_decay=0.1)
