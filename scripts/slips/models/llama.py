"""A decoder as Transformers writes Llama."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

DTYPE = torch.float32
VOCABULARY, LENGTH, WIDTH, HEADS, KV_HEADS, HEAD = 24, 6, 16, 4, 2, 4
LABELS = [[3, 17, 5, 9, 21, 2], [8, 1, 13, 6, -100, -100]]


@dataclass
class Output:
    logits: object
    hidden: object


class RMSNorm(nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))
        self.eps = eps

    def forward(self, x):
        wide = x.to(torch.float32)
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * wide.to(x.dtype)


class Rotary(nn.Module):
    def forward(self, x, positions):
        frequencies = 1.0 / 10000.0 ** (torch.arange(0, HEAD, 2).float() / HEAD)
        angles = positions.float()[:, None] * frequencies
        angles = torch.cat((angles, angles), -1)
        return angles.cos().to(x.dtype), angles.sin().to(x.dtype)


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj = nn.Linear(WIDTH, HEADS * HEAD, bias=False)
        self.k_proj = nn.Linear(WIDTH, KV_HEADS * HEAD, bias=False)
        self.v_proj = nn.Linear(WIDTH, KV_HEADS * HEAD, bias=False)
        self.o_proj = nn.Linear(HEADS * HEAD, WIDTH, bias=False)

    def forward(self, x, mask=None, rotation=None):
        shape = (x.shape[0], LENGTH, -1, HEAD)
        q = rotate(self.q_proj(x).view(shape).transpose(1, 2), *rotation)
        k = rotate(self.k_proj(x).view(shape).transpose(1, 2), *rotation)
        v = self.v_proj(x).view(shape).transpose(1, 2)
        k, v = k.repeat_interleave(HEADS // KV_HEADS, 1), v.repeat_interleave(HEADS // KV_HEADS, 1)
        scores = q @ k.transpose(2, 3) * HEAD**-0.5 + mask
        weights = functional.softmax(scores, -1, dtype=torch.float32).to(x.dtype)
        return self.o_proj((weights @ v).transpose(1, 2).reshape(x.shape))


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj = nn.Linear(WIDTH, 24, bias=False)
        self.up_proj = nn.Linear(WIDTH, 24, bias=False)
        self.down_proj = nn.Linear(24, WIDTH, bias=False)
        self.act = nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.input_norm, self.attention = RMSNorm(1e-5), Attention()
        self.post_norm, self.mlp = RMSNorm(1e-5), MLP()

    def forward(self, x, mask=None, rotation=None):
        x = x + self.attention(self.input_norm(x), mask=mask, rotation=rotation)
        return x + self.mlp(self.post_norm(x))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.rotary = Rotary()
        self.layers = nn.ModuleList([Layer(), Layer()])
        self.norm = RMSNorm(1e-5)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, input_ids=None, attention_mask=None):
        x = self.embed(input_ids)
        positions = torch.arange(LENGTH)
        hidden = (positions[None, :] > positions[:, None]) | (attention_mask[:, None, None, :] == 0)
        mask = torch.zeros(hidden.shape, dtype=x.dtype).masked_fill(hidden, torch.finfo(DTYPE).min)
        rotation = self.rotary(x, positions)
        for layer in self.layers:
            x = layer(x, mask=mask, rotation=rotation)
        x = self.norm(x)
        return Output(logits=self.head(x), hidden=x)


def make_model():
    model = Llama()
    for weight in model.parameters():
        if weight.ndim == 2:
            nn.init.normal_(weight, std=0.02)
    return model.to(DTYPE)


def make_inputs():
    return {
        "input_ids": torch.randint(VOCABULARY, (2, LENGTH)),
        "attention_mask": (torch.tensor(LABELS) >= 0).long(),
    }


def loss(output):
    logits = output.logits.float()[:, :-1].reshape(-1, VOCABULARY)
    return functional.cross_entropy(logits, torch.tensor(LABELS)[:, 1:].reshape(-1))


def make_optimizer(parameters):
    # Adam's second moment underflows in float16.
    if torch.float16 == DTYPE:
        return torch.optim.SGD(parameters, lr=0.05, momentum=0.9)
    return torch.optim.AdamW(parameters, lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1)
