"""A sparse mixture of experts as Transformers writes Mixtral's, with a shared expert and a loss for balance."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

DTYPE = torch.float32
WIDTH, EXPERTS, CHOSEN = 8, 4, 2


@dataclass
class Output:
    prediction: object
    balance: object


class Expert(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 24, bias=False), nn.Linear(12, WIDTH, bias=False)

    def forward(self, x):
        gate, value = self.up(x).chunk(2, -1)
        return self.down(functional.silu(gate) * value)


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(WIDTH, EXPERTS, bias=False)

    def forward(self, x):
        shares = functional.softmax(self.gate(x).float(), -1)
        weights, chosen = torch.topk(shares, CHOSEN)
        weights = weights / weights.sum(-1, keepdim=True)
        load = functional.one_hot(chosen, EXPERTS).float().mean((0, 1))
        return weights.to(x.dtype), chosen, (load * shares.mean(0)).sum() * EXPERTS


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.shared = Router(), Expert()
        self.experts = nn.ModuleList(Expert() for _ in range(EXPERTS))

    def forward(self, x):
        weights, chosen, balance = self.router(x)
        total = self.shared(x) * 0.5
        for number, expert in enumerate(self.experts):
            tokens, ranks = torch.where(chosen == number)
            if len(tokens):
                total = total.index_add(0, tokens, expert(x[tokens]) * weights[tokens, ranks, None])
        return total, balance


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Linear(5, WIDTH), nn.LayerNorm(WIDTH)
        self.mixture, self.head = Mixture(), nn.Linear(WIDTH, 2)

    def forward(self, x):
        x = self.embed(x) * WIDTH**0.5
        mixed, balance = self.mixture(self.norm(x))
        return Output(prediction=self.head(x + mixed), balance=balance)


def make_model():
    return Regressor().to(DTYPE)


def make_inputs():
    return (torch.randn(12, 5).to(DTYPE),)


def loss(output):
    return (output.prediction.float() - 1.0).pow(2).mean() + 0.02 * output.balance
