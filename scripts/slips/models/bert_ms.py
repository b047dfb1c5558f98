"""bert.py on MindSpore."""

import math

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.experimental import optim

DTYPE = ms.float32
DROPOUT = 0.1
MASKED = float(np.finfo(ms.dtype_to_nptype(DTYPE)).min)
VOCABULARY, LENGTH, WIDTH, HEADS = 24, 6, 16, 2


class Embeddings(nn.Cell):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH + 2, WIDTH)
        self.types = nn.Embedding(2, WIDTH)
        self.norm = nn.LayerNorm((WIDTH,), epsilon=1e-12)
        self.dropout = nn.Dropout(p=DROPOUT)

    def construct(self, input_ids, token_types):
        x = self.words(input_ids) + self.types(token_types) + self.positions(ops.arange(LENGTH))
        return self.dropout(self.norm(x))


class SelfAttention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.query = nn.Dense(WIDTH, WIDTH)
        self.key = nn.Dense(WIDTH, WIDTH)
        self.value = nn.Dense(WIDTH, WIDTH)

    def construct(self, x, mask=None):
        shape = (-1, LENGTH, HEADS, WIDTH // HEADS)
        q = self.query(x).reshape(shape).swapaxes(1, 2)
        k = self.key(x).reshape(shape).swapaxes(1, 2)
        v = self.value(x).reshape(shape).swapaxes(1, 2)
        scores = ops.matmul(q, k.swapaxes(2, 3)) / math.sqrt(WIDTH // HEADS) + mask
        weights = ops.dropout(ops.softmax(scores, -1), p=DROPOUT, training=self.training)
        return ops.matmul(weights, v).swapaxes(1, 2).reshape(x.shape)


class FeedForward(nn.Cell):
    def __init__(self):
        super().__init__()
        self.up = nn.Dense(WIDTH, 32)
        self.act = nn.GELU(approximate=False)
        self.down = nn.Dense(32, WIDTH)

    def construct(self, x):
        return self.down(self.act(self.up(x)))


class Layer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.attention = SelfAttention()
        self.dense = nn.Dense(WIDTH, WIDTH)
        self.dropout = nn.Dropout(p=DROPOUT)
        self.attention_norm = nn.LayerNorm((WIDTH,), epsilon=1e-12)
        self.ffn = FeedForward()
        self.output_norm = nn.LayerNorm((WIDTH,), epsilon=1e-12)

    def construct(self, x, mask=None):
        x = self.attention_norm(self.dropout(self.dense(self.attention(x, mask=mask))) + x)
        return self.output_norm(ops.dropout(self.ffn(x), p=DROPOUT, training=self.training) + x)


class Pooler(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(WIDTH, WIDTH)
        self.act = nn.Tanh()

    def construct(self, x):
        return self.act(self.dense(x[:, 0]))


class Bert(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embeddings = Embeddings()
        self.layer = Layer()
        self.pooler = Pooler()
        self.classifier = nn.Dense(WIDTH, 3)

    def construct(self, input_ids=None, attention_mask=None, token_types=None):
        x = self.embeddings(input_ids, token_types)
        mask = (1.0 - attention_mask[:, None, None, :].astype(x.dtype)) * MASKED
        x = self.layer(x, mask=mask)
        return self.classifier(ops.dropout(self.pooler(x), p=DROPOUT, training=self.training)), x


def make_model():
    model = Bert()
    # An Embedding makes its table in float32, whatever its `dtype`.
    for weight in model.get_parameters():
        weight.set_dtype(DTYPE)
    return model


def loss(output):
    return ops.cross_entropy(output[0].astype(ms.float32), ms.Tensor([2, 0, 1], ms.int32), reduction="mean")


def make_optimizer(parameters):
    if ms.float16 == DTYPE:
        return optim.SGD(parameters, lr=0.05)
    matrices = [weight for weight in parameters if weight.ndim > 1]
    vectors = [weight for weight in parameters if weight.ndim == 1]
    groups = [{"params": matrices, "weight_decay": 0.01}, {"params": vectors, "weight_decay": 0.0}]
    return optim.AdamW(groups, lr=5e-5, betas=(0.9, 0.999), eps=1e-8)
