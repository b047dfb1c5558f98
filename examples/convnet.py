"""A small residual convolutional network that learns which channel is brightest, in plain PyTorch.

It runs as a script, for `difftest trace`, and has the four functions that `difftest model` calls.
"""

import argparse

import torch
from torch import nn
from torch.nn import functional as F

CHANNELS, WIDTH = 3, 8


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(WIDTH)

    def forward(self, x):
        return F.relu(x + self.norm(self.conv(x)))


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(CHANNELS, WIDTH, 3, padding=1)
        self.residual = Residual()
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(WIDTH, CHANNELS)

    def forward(self, images):
        x = F.leaky_relu(self.stem(images))
        x = F.max_pool2d(x, 2)
        x = self.residual(x)
        x = F.adaptive_avg_pool2d(x, 1)
        return self.head(self.dropout(torch.flatten(x, 1)))


def make_model():
    return ConvNet()


def make_inputs():
    return (torch.randn(4, CHANNELS, 8, 8),)


def loss(output):
    return F.cross_entropy(output, torch.arange(len(output)) % CHANNELS)


def make_optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


def batch():
    images = torch.randn(4, CHANNELS, 8, 8)
    return images, images.mean(dim=(2, 3)).argmax(dim=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    model = make_model()
    optimizer = make_optimizer(model.parameters())
    for step in range(steps):
        images, labels = batch()
        loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item()!r}")

    model.eval()
    with torch.no_grad():
        images, labels = batch()
        accuracy = (model(images).argmax(dim=1) == labels).float().mean()
    print(f"accuracy {accuracy.item():.2f}")


if __name__ == "__main__":
    main()
