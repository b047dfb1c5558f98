"""A small causal transformer that learns to count, in plain PyTorch.

It runs as a script, for `difftest trace`, and has the four functions that `difftest model` calls.
"""

import argparse
import math

import torch
from torch import nn
from torch.nn import functional as F

VOCABULARY, LENGTH, WIDTH, HEADS = 24, 8, 16, 2


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("future", torch.ones(LENGTH, LENGTH).triu(1).bool())

    def forward(self, x):
        batch = x.size(0)
        parts = self.qkv(x).chunk(3, dim=-1)
        q, k, v = (part.reshape(batch, LENGTH, HEADS, -1).transpose(1, 2) for part in parts)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
        weights = F.softmax(scores.masked_fill(self.future, float("-inf")), dim=-1)
        return self.out((weights @ v).transpose(1, 2).reshape(batch, LENGTH, WIDTH))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        x = x + self.dropout(self.attention(self.norm1(x)))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions(torch.arange(LENGTH))
        return self.head(self.blocks(x))


def make_model():
    return Transformer()


def make_inputs():
    return (torch.randint(0, VOCABULARY, (4, LENGTH)),)


def loss(output):
    logits = output.reshape(-1, VOCABULARY)
    return F.cross_entropy(logits, torch.arange(len(logits)) % VOCABULARY)


def make_optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=0.01)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    model = make_model()
    optimizer = make_optimizer(model.parameters())
    for step in range(steps):
        text = (torch.randint(0, VOCABULARY, (4, 1)) + torch.arange(LENGTH + 1)) % VOCABULARY
        logits = model(text[:, :-1])
        loss = F.cross_entropy(logits.reshape(-1, VOCABULARY), text[:, 1:].reshape(-1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item()!r}")


if __name__ == "__main__":
    main()
