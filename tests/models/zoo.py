"""A model with a layer for each default that differs in mindspore.nn."""

import torch
from torch import nn

torch.manual_seed(3)
TARGET = torch.randn(4, 3)


class Zoo(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3)
        self.batch = nn.BatchNorm2d(4)
        self.leaky = nn.LeakyReLU(inplace=True)
        self.pool = nn.MaxPool2d(2)
        self.line = nn.Conv1d(4, 4, 3, padding=1)
        self.norm = nn.LayerNorm(9)
        self.mlp = nn.Sequential(nn.Linear(9, 8), nn.GELU(), nn.Dropout(0.1), nn.Linear(8, 3))

    def forward(self, images, scale):
        x = self.pool(self.leaky(self.batch(self.conv(images))))
        x = self.norm(self.line(x.flatten(2)) * scale)
        return {"scores": self.mlp(x).mean(1), "features": x}


def make_model():
    return Zoo()


def make_inputs():
    return {"images": torch.randn(4, 2, 8, 8), "scale": 30.0}


criterion = nn.SmoothL1Loss()


def loss(output):
    return criterion(output["scores"], TARGET)


def make_optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=0.01)
