import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 4)
        self.activation = nn.LeakyReLU()

    def forward(self, x):
        return self.activation(self.linear(x))


def make_model():
    return Net()


def make_inputs():
    return (torch.randn(2, 3),)
