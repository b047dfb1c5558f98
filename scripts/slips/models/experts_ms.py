"""experts.py on MindSpore."""

from dataclasses import dataclass

import mindspore as ms
from mindspore import nn, ops

DTYPE = ms.float32
WIDTH, EXPERTS, CHOSEN = 8, 4, 2


@dataclass
class Output:
    prediction: object
    balance: object


class Expert(nn.Cell):
    def __init__(self):
        super().__init__()
        self.up = nn.Dense(WIDTH, 24, has_bias=False, dtype=DTYPE)
        self.down = nn.Dense(12, WIDTH, has_bias=False, dtype=DTYPE)

    def construct(self, x):
        gate, value = ops.chunk(self.up(x), 2, -1)
        return self.down(ops.silu(gate) * value)


class Router(nn.Cell):
    def __init__(self):
        super().__init__()
        self.gate = nn.Dense(WIDTH, EXPERTS, has_bias=False, dtype=DTYPE)

    def construct(self, x):
        shares = ops.softmax(self.gate(x).astype(ms.float32), -1)
        weights, chosen = ops.topk(shares, CHOSEN)
        weights = weights / ops.sum(weights, -1, keepdim=True)
        load = ops.mean(ops.one_hot(chosen, EXPERTS).astype(ms.float32), (0, 1))
        return weights.astype(x.dtype), chosen.astype(ms.int64), ops.sum(load * ops.mean(shares, 0)) * EXPERTS


class Mixture(nn.Cell):
    def __init__(self):
        super().__init__()
        self.router = Router()
        self.shared = Expert()
        self.experts = nn.CellList([Expert() for _ in range(EXPERTS)])

    def construct(self, x):
        weights, chosen, balance = self.router(x)
        total = self.shared(x) * 0.5
        for number, expert in enumerate(self.experts):
            places = ops.nonzero(chosen == number)
            if places.shape[0]:
                routed = expert(x[places[:, 0]]) * ops.gather_nd(weights, places)[:, None]
                total = ops.tensor_scatter_add(total, places[:, :1], routed)
        return total, balance


class Regressor(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embed = nn.Dense(5, WIDTH, dtype=DTYPE)
        self.norm = nn.LayerNorm((WIDTH,), epsilon=1e-5, dtype=DTYPE)
        self.mixture = Mixture()
        self.head = nn.Dense(WIDTH, 2, dtype=DTYPE)

    def construct(self, x):
        x = self.embed(x) * WIDTH**0.5
        mixed, balance = self.mixture(self.norm(x))
        return Output(prediction=self.head(x + mixed), balance=balance)


def make_model():
    return Regressor()


def loss(output):
    return ops.mean((output.prediction.astype(ms.float32) - 1.0) ** 2) + 0.02 * output.balance
