"""A vision transformer in eval mode, with a stock attention layer, and without a loss or an optimizer."""

import torch
from torch import nn
from torch.nn import functional

DTYPE = torch.float32
WIDTH, PATCHES = 12, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, eps=1e-6), nn.LayerNorm(WIDTH, eps=1e-6)
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 24), nn.GELU(), nn.Linear(24, WIDTH))
        self.layer_scale = nn.Parameter(torch.full((WIDTH,), 0.1))

    def forward(self, x):
        y = self.norm1(x)
        x = x + self.attention(y, y, y, need_weights=False)[0]
        return x + self.layer_scale * self.mlp(self.norm2(x))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 4, 4)
        self.token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(torch.randn(1, PATCHES + 1, WIDTH) * 0.02)
        self.block, self.norm, self.head = Block(), nn.LayerNorm(WIDTH, eps=1e-6), nn.Linear(WIDTH, 6)

    def forward(self, images):
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat((self.token.expand(len(x), -1, -1), x), 1) + self.positions
        x = self.norm(self.block(x))
        return {"embedding": functional.normalize(self.head(x[:, 0]), dim=-1), "pooled": x[:, 1:].mean(1)}


def make_model():
    return ViT().to(DTYPE).eval()


def make_inputs():
    return (torch.randn(2, 3, 8, 8).to(DTYPE),)
