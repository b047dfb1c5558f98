"""transformer.py, ported to MindSpore by hand. Each argument that transformer.py lacks undoes a default that differs."""

import math

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.experimental import optim

VOCABULARY, LENGTH, WIDTH, HEADS = 24, 8, 16, 2


class Attention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Dense(WIDTH, 3 * WIDTH)
        self.out = nn.Dense(WIDTH, WIDTH)
        future = np.triu(np.ones((LENGTH, LENGTH), bool), 1)
        self.future = ms.Parameter(ms.Tensor(future), requires_grad=False)

    def construct(self, x):
        batch = x.shape[0]
        parts = ops.chunk(self.qkv(x), 3, axis=-1)
        q, k, v = [part.reshape(batch, LENGTH, HEADS, -1).swapaxes(1, 2) for part in parts]
        scores = ops.matmul(q, k.swapaxes(-2, -1)) / math.sqrt(WIDTH // HEADS)
        weights = ops.softmax(ops.masked_fill(scores, self.future, -math.inf), axis=-1)
        return self.out(ops.matmul(weights, v).swapaxes(1, 2).reshape(batch, LENGTH, WIDTH))


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.norm1 = nn.LayerNorm((WIDTH,), epsilon=1e-5)
        self.norm2 = nn.LayerNorm((WIDTH,), epsilon=1e-5)
        self.attention = Attention()
        gelu = nn.GELU(approximate=False)
        self.mlp = nn.SequentialCell(nn.Dense(WIDTH, 2 * WIDTH), gelu, nn.Dense(2 * WIDTH, WIDTH))
        self.dropout = nn.Dropout(p=0.1)

    def construct(self, x):
        x = x + self.dropout(self.attention(self.norm1(x)))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.SequentialCell(Block(), Block())
        self.head = nn.Dense(WIDTH, VOCABULARY)

    def construct(self, tokens):
        x = self.tokens(tokens) + self.positions(ops.arange(LENGTH))
        return self.head(self.blocks(x))


def make_model():
    return Transformer()


def loss(output):
    logits = output.reshape(-1, VOCABULARY)
    return ops.cross_entropy(logits, (ops.arange(logits.shape[0]) % VOCABULARY).astype(ms.int32))


def make_optimizer(parameters):
    return optim.AdamW(parameters, lr=0.01)
