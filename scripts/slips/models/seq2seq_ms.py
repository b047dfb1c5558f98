"""seq2seq.py on MindSpore."""

import mindspore as ms
from mindspore import nn, ops
from mindspore.experimental import optim

DTYPE = ms.float32
DROPOUT = 0.25
MASKED = float("-inf")
FEATURES, WIDTH, STEPS = 4, 8, 3


class GRUCell(nn.Cell):
    def __init__(self):
        super().__init__()
        self.from_input = nn.Dense(WIDTH, 3 * WIDTH, dtype=DTYPE)
        self.from_state = nn.Dense(WIDTH, 3 * WIDTH, dtype=DTYPE)

    def construct(self, x, state):
        x_reset, x_update, x_new = ops.chunk(self.from_input(x), 3, 1)
        h_reset, h_update, h_new = ops.chunk(self.from_state(state), 3, 1)
        reset = ops.sigmoid(x_reset + h_reset)
        update = ops.sigmoid(x_update + h_update)
        return (1.0 - update) * ops.tanh(x_new + reset * h_new) + update * state


class Attention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.query = nn.Dense(WIDTH, WIDTH, has_bias=False, dtype=DTYPE)

    def construct(self, state, memory=None, padding=None):
        scores = ops.masked_fill(ops.sum(self.query(state)[:, None] * memory, 2), padding, MASKED)
        return ops.sum(ops.softmax(scores, 1)[:, :, None] * memory, 1)


class Seq2Seq(nn.Cell):
    def __init__(self):
        super().__init__()
        # An LSTM gets wrong gradients in float16 on MindSpore 2.10, so no port with one is right.
        self.encoder = nn.GRU(FEATURES, WIDTH // 2, batch_first=True, bidirectional=True, dtype=DTYPE)
        self.dropout = nn.Dropout(p=DROPOUT)
        self.attention = Attention()
        self.cell = GRUCell()
        self.out = nn.Dense(WIDTH, 2, dtype=DTYPE)

    def construct(self, series, lengths):
        memory = self.dropout(self.encoder(series)[0])
        padding = ops.arange(series.shape[1]) >= lengths[:, None]
        state, states = ops.tanh(memory[:, 0]), []
        for _ in range(STEPS):
            state = self.cell(self.attention(state, memory=memory, padding=padding), state)
            states.append(state)
        return self.out(ops.stack(states, 1))


def make_model():
    return Seq2Seq()


def loss(output):
    targets = ops.arange(18).astype(ms.float32).reshape(3, STEPS, 2) / 6.0 - 1.5
    return ops.smooth_l1_loss(output.astype(ms.float32), targets, beta=0.5, reduction="mean")


def make_optimizer(parameters):
    if ms.float16 == DTYPE:
        return optim.SGD(parameters, lr=0.1, momentum=0.9, dampening=0.1)
    return optim.RMSprop(parameters, lr=1e-3, alpha=0.95, eps=1e-8, weight_decay=1e-4)
