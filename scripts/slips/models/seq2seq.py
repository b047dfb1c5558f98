"""A recurrent net: a stock GRU encodes, and a GRU cell that is written out decodes with attention."""

import torch
from torch import nn
from torch.nn import functional

DTYPE = torch.float32
DROPOUT = 0.25
FEATURES, WIDTH, STEPS = 4, 8, 3


class GRUCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.from_input, self.from_state = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x, state):
        x_reset, x_update, x_new = self.from_input(x).chunk(3, 1)
        h_reset, h_update, h_new = self.from_state(state).chunk(3, 1)
        reset, update = torch.sigmoid(x_reset + h_reset), torch.sigmoid(x_update + h_update)
        return (1.0 - update) * torch.tanh(x_new + reset * h_new) + update * state


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, state, memory=None, padding=None):
        scores = (self.query(state)[:, None] * memory).sum(2).masked_fill(padding, float("-inf"))
        return (scores.softmax(1)[:, :, None] * memory).sum(1)


class Seq2Seq(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.GRU(FEATURES, WIDTH // 2, batch_first=True, bidirectional=True)
        self.dropout, self.attention, self.cell = nn.Dropout(DROPOUT), Attention(), GRUCell()
        self.out = nn.Linear(WIDTH, 2)

    def forward(self, series, lengths):
        memory = self.dropout(self.encoder(series)[0])
        padding = torch.arange(series.shape[1]) >= lengths[:, None]
        state, states = torch.tanh(memory[:, 0]), []
        for _ in range(STEPS):
            state = self.cell(self.attention(state, memory=memory, padding=padding), state)
            states.append(state)
        return self.out(torch.stack(states, 1))


def make_model():
    return Seq2Seq().to(DTYPE)


def make_inputs():
    return torch.randn(3, 5, FEATURES).to(DTYPE), torch.tensor([5, 3, 4])


def loss(output):
    targets = torch.arange(18).reshape(3, STEPS, 2) / 6.0 - 1.5
    return functional.smooth_l1_loss(output.float(), targets, beta=0.5)


def make_optimizer(parameters):
    # The second moment underflows in float16.
    if torch.float16 == DTYPE:
        return torch.optim.SGD(parameters, lr=0.1, momentum=0.9, dampening=0.1)
    return torch.optim.RMSprop(parameters, lr=1e-3, alpha=0.95, weight_decay=1e-4)
